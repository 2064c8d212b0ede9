"""TF-IDF vectors of a stream of texts, held in temporary files instead of memory."""

import re
import tempfile
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import count
from typing import IO

import numpy as np
from scipy.sparse import csr_matrix

_WORD = re.compile(r"\w\w+")
_BLOCK = 2000


def _mapped(file: IO[bytes], kind: type) -> np.ndarray:
    """Map a nameless file into memory. The mapping outlives it, and the system frees both."""
    file.flush()
    return np.asarray(np.memmap(file, kind)) if file.tell() else np.zeros(0, kind)


class Vectors:
    """A unit vector for each text, with the weights of scikit-learn's `TfidfVectorizer()`."""

    def __init__(self, texts: Iterable[str]) -> None:
        numbers: dict[str, int] = defaultdict(count().__next__)
        edges = array("q", [0])
        with tempfile.TemporaryFile() as words, tempfile.TemporaryFile() as weights:
            for text in texts:
                seen = Counter(_WORD.findall(unicodedata.normalize("NFC", text).lower()))
                words.write(array("i", map(numbers.__getitem__, seen)))
                weights.write(array("d", seen.values()))
                edges.append(edges[-1] + len(seen))
            self._words, self._weights = _mapped(words, np.int32), _mapped(weights, np.float64)
        self._edges, self.width = np.array(edges), max(len(numbers), 1)
        self._weigh()

    def _weigh(self) -> None:
        document_counts = np.zeros(self.width, dtype=np.int64)
        np.add.at(document_counts, self._words, 1)
        rarity = np.log((1 + len(self)) / (1 + document_counts)) + 1
        for start in range(0, len(self), _BLOCK):
            edges = self._edges[start : start + _BLOCK + 1]
            place = slice(edges[0], edges[-1])
            rows = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
            weights = self._weights[place] * rarity[self._words[place]]
            self._weights[place] = weights / np.sqrt(np.bincount(rows, weights**2))[rows]

    def __len__(self) -> int:
        return len(self._edges) - 1

    def row(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a text's words, as numbers, and their weights."""
        place = slice(self._edges[index], self._edges[index + 1])
        return self._words[place], self._weights[place]

    def block(self, rows: range) -> csr_matrix:
        """Return consecutive rows as a sparse matrix."""
        edges = self._edges[rows.start : rows.stop + 1]
        place = slice(edges[0], edges[-1])
        parts = (self._weights[place], self._words[place], edges - edges[0])
        return csr_matrix(parts, shape=(len(rows), self.width), copy=True)
