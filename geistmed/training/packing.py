"""Packing documents into rows of whole sentences. No token is lost."""

import hashlib
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from geistmed.data.words import sentence_starts
from geistmed.errors import GeistmedError, count_of
from geistmed.grouping import groups_of
from geistmed.tasks.encoding import PlainTokenizer
from geistmed.training.boundaries import WordBoundaries

# The tokenizer spreads a chunk over all cores, and needs about 100 bytes for each character.
CHUNK_CHARACTERS = 1_000_000
WORD = re.compile(r"[^\W_]+|\S")


@dataclass
class CorpusSize:
    """How much text a `Packer` has read, and how many rows it has made of it."""

    documents: int = 0
    words: int = 0
    tokens: int = 0  # without start and end tokens
    rows: int = 0


class Packer:
    """A cutter of texts into rows of at most `length` tokens.

    With the packing "sentences", a row goes on into the next document; with "documents", it does
    not. Each document's part of a row has its own start and end token.
    """

    def __init__(self, tokenizer: Any, length: int, packing: str) -> None:
        self.tokenize = PlainTokenizer(tokenizer)
        self.boundaries = WordBoundaries(tokenizer)
        self.vocabulary = len(self.boundaries.is_special)
        self.length, self.packing = length, packing
        described = f"{length} {packing} {self.tokenize.backend.to_str()}"
        self.fingerprint = hashlib.sha256(described.encode()).hexdigest()[:16]
        sample = self.tokenize.backend.encode("a")
        of_text = [place for place, part in enumerate(sample.sequence_ids) if part is not None]
        self.opening, self.closing = sample.ids[: of_text[0]], sample.ids[of_text[-1] + 1 :]
        self.frame = len(self.opening) + len(self.closing)
        if length <= self.frame:
            raise GeistmedError(
                f"Rows of {count_of(length, 'token')} have no room for text. Raise --max-length."
            )

    def __call__(self, texts: Iterable[str], counts: CorpusSize) -> Iterator[list[int]]:
        """Yield the rows. `counts` grows as the texts are read."""
        for row in self._fill(self._documents(texts, counts)):
            counts.rows += 1
            yield row

    def _documents(
        self, texts: Iterable[str], counts: CorpusSize
    ) -> Iterator[tuple[list[int], list[int]]]:
        """Yield each document's ids, and the tokens at which its sentences start."""
        for chunk in groups_of(texts, len, CHUNK_CHARACTERS):
            for text, (ids, offsets) in zip(chunk, self.tokenize(chunk), strict=True):
                counts.documents += 1
                counts.words += len(WORD.findall(text))
                counts.tokens += len(ids)
                starts = sentence_starts(text)
                yield ids, [bisect_right(offsets, start, key=itemgetter(1)) for start in starts]

    def _fill(self, documents: Iterable[tuple[list[int], list[int]]]) -> Iterator[list[int]]:
        row: list[int] = []
        for ids, sentences in documents:
            start = 0
            while start < len(ids):
                limit = start + self.length - self.frame - len(row)
                end = self._cut(ids, sentences, start, limit, must_cut=not row)
                if end > start:
                    row += [*self.opening, *ids[start:end], *self.closing]
                if end < len(ids) or self.packing == "documents":
                    yield row
                    row = []
                start = end
        if row:
            yield row

    def _cut(
        self, ids: list[int], sentences: list[int], start: int, limit: int, must_cut: bool
    ) -> int:
        """End a segment at a sentence. If it must, it ends at a word, or even at `limit`."""
        if limit >= len(ids):
            return len(ids)
        index = bisect_right(sentences, limit) - 1
        # A sentence's first piece may come after the token that holds its space.
        sentence = self._word_start(ids, start, sentences[index]) if index >= 0 else start
        if sentence > start or not must_cut:
            return sentence
        word = self._word_start(ids, start, limit)
        return word if word > start else limit

    def _word_start(self, ids: list[int], start: int, place: int) -> int:
        """Find the start of the word that holds token `place`, but no earlier than `start`."""
        if place <= start:
            return start
        starts = self.boundaries.starts(np.array(ids[start : place + 4]))
        return start + int(np.flatnonzero(starts[: place - start + 1])[-1])
