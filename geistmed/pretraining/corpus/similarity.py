"""Finding near-duplicates by the cosine of TF-IDF vectors, which wait in temporary files.

The exact method compares every text with every kept one. MinHash takes time that grows with the
corpus, and not with its square. It only proposes candidates, whose true cosine decides.
"""

import os
import re
import tempfile
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import IO, Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from sparse_dot_topn import sp_matmul_topn

from geistmed import progress

_WORD = re.compile(r"\w\w+")
_WEIGHED_AT_ONCE = 2000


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
        for start in range(0, len(self), _WEIGHED_AT_ONCE):
            edges = self._edges[start : start + _WEIGHED_AT_ONCE + 1]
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


BLOCK = 1000  # rows that the exact method compares at once


class Match(NamedTuple):
    """The row of a removed text, and that of the kept text that is nearest to it."""

    removed: int
    kept: int
    similarity: float


def exact_matches(vectors: Vectors, threshold: float, fixed: int) -> Iterator[Match]:
    """Yield a match for each row that is too like a kept one. The first `fixed` rows all stay."""

    def similar(rows: Any, columns: Any, most: int) -> Any:
        return sp_matmul_topn(rows, columns, most, threshold, sort=True, n_threads=os.cpu_count())

    earlier: list[tuple[np.ndarray, Any]] = []  # each block's kept rows, and those as columns
    with progress.bar("Comparing", len(vectors)) as advance:
        for start in range(0, len(vectors), BLOCK):
            rows = range(start, min(start + BLOCK, len(vectors)))
            block = vectors.block(rows)
            best, nearest = np.zeros(len(rows)), np.full(len(rows), -1)
            for kept_rows, columns in earlier if rows.stop > fixed else ():
                closest = similar(block, columns, 1).tocoo()
                is_better = closest.data > best[closest.row]
                better = closest.row[is_better]
                best[better], nearest[better] = (
                    closest.data[is_better],
                    kept_rows[closest.col[is_better]],
                )

            # Inside the block, whether a row is kept depends on those before it.
            within = similar(block, block.T.tocsr(), len(rows)).toarray()  # (rows, rows)
            is_kept = np.zeros(len(rows), dtype=bool)
            for place, row in enumerate(rows):
                to_kept = within[place] * is_kept
                if to_kept.max() > best[place]:
                    best[place], nearest[place] = to_kept.max(), start + to_kept.argmax()
                if row < fixed or nearest[place] < 0:
                    is_kept[place] = True
                else:
                    yield Match(row, int(nearest[place]), float(best[place]))
            if is_kept.any():
                earlier.append((start + np.flatnonzero(is_kept), block[is_kept].T.tocsr()))
            advance(len(rows), "")


BANDS, HASHES = 64, 3
# Letters from one template crowd the same buckets. These two bound the work for each text.
DEPTH = 4  # the latest kept texts that are taken from each bucket
CANDIDATES = 12  # those of them that share the most buckets are compared
_TABLE = 2**16
_WORDS_AT_ONCE = 10_000


def _band_keys(vectors: Vectors) -> np.ndarray:
    """Return keys of shape (rows, bands). Texts that share a band's key are likely to be similar.

    Each hash draws one word, with its share of the squared length as its chance. Plain MinHash
    draws all words alike, and misses texts whose cosine comes from a few rare ones.
    """
    random = np.random.default_rng(0)
    clocks = random.standard_exponential((_TABLE, BANDS * HASHES), dtype=np.float32)
    mixers = random.integers(2**62, size=HASHES) * 2 + 1
    keys = np.zeros((len(vectors), BANDS), dtype=np.int32)
    for row in progress.track(range(len(vectors)), "Hashing", len(vectors)):
        words, weights = vectors.row(row)
        if len(words) > _WORDS_AT_ONCE:  # the lightest words of a book are hardly ever drawn
            heaviest = np.argpartition(weights, -_WORDS_AT_ONCE)[-_WORDS_AT_ONCE:]
            words, weights = words[heaviest], weights[heaviest]
        if len(words):
            times = clocks[words % _TABLE]  # (words, hashes)
            times /= np.square(weights, dtype=np.float32)[:, None]
            keys[row] = words[times.argmin(axis=0)].reshape(BANDS, HASHES) @ mixers >> 32
    return keys


def _link_buckets(keys: np.ndarray) -> np.ndarray:
    """Replace each key with the last row before it that has the same one, or with -1."""
    for band in keys.T:
        order = np.argsort(band, kind="stable")
        is_same = band[order[1:]] == band[order[:-1]]
        band[:] = -1
        band[order[1:][is_same]] = order[:-1][is_same]
    return keys


def minhash_matches(vectors: Vectors, threshold: float, fixed: int) -> Iterator[Match]:
    """Yield the matches that `exact_matches` would, though some can be missed."""
    previous = _link_buckets(_band_keys(vectors))
    is_removed = np.zeros(len(vectors), dtype=bool)
    dense = np.zeros(vectors.width)
    for row in progress.track(range(len(vectors)), "Comparing", len(vectors)):
        links = previous[row]
        # Earlier links lead to kept rows already, so one step passes all removed ones.
        stale = np.flatnonzero((links >= 0) & is_removed[links])
        links[stale] = previous[links[stale], stale]
        if row < fixed:
            continue

        words, weights = vectors.row(row)
        dense[words] = weights
        best = Match(row, -1, threshold)
        for other in _candidates(previous, row):
            other_words, other_weights = vectors.row(other)
            if (similarity := float(dense[other_words] @ other_weights)) > best.similarity:
                best = Match(row, other, similarity)
        dense[words] = 0
        if best.kept >= 0:
            is_removed[row] = True
            yield best


def _candidates(previous: np.ndarray, row: int) -> list[int]:
    """List the earlier kept rows that share the most buckets with `row`."""
    votes = Counter[int]()
    rows, bands = np.full(BANDS, row), np.arange(BANDS)
    for _ in range(DEPTH):
        rows = previous[rows, bands]
        rows, bands = rows[rows >= 0], bands[rows >= 0]
        if not len(rows):
            break
        votes.update(rows.tolist())
    return [other for other, _ in votes.most_common(CANDIDATES)]
