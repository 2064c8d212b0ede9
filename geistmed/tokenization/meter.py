"""How finely tokenizers cut a stream of texts."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.grouping import groups_of
from geistmed.tasks.encoding import PlainTokenizer
from geistmed.tokenization.bert_words import word_spans

BATCH_CHARACTERS = 500_000
LIMITS = (512, 8192)
# Documents are dealt into this many groups, so that the bootstrap's cost has a bound.
GROUPS = 1000
RESAMPLES = 1000
FREQUENT, WORST = 200, 10


@dataclass(frozen=True)
class SplitWord:
    word: str
    count: int
    pieces: list[str]


@dataclass(frozen=True)
class TokenizerFertility:
    name: str
    fertility: float  # tokens per word
    interval: tuple[float, float] | None  # 95%, over documents; None if there is just one
    by_corpus: dict[str, float]
    tokens: int
    split_share: float  # of the words
    unknown_rate: float  # of the tokens
    characters_per_token: float
    over_512: float  # of the documents, counting their special tokens too
    over_8192: float
    worst_words: list[SplitWord]


class Batch:
    """Documents with their words, as places in one joined text."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = [unicodedata.normalize("NFC", text) for text in texts]
        self.joined = " ".join(self.texts)
        self.edges = np.cumsum([0, *(len(text) + 1 for text in self.texts)])
        self.starts, self.ends = word_spans(self.joined)
        self.words = np.diff(np.searchsorted(self.starts, self.edges))


class Meter:
    """Adds up what one tokenizer does."""

    def __init__(self, name: str, tokenize: PlainTokenizer) -> None:
        self.name = name
        self._tokenize = tokenize
        self.documents = self._characters = self._unknown = 0
        self.tokens = Counter[str]()  # by corpus
        self.words = Counter[str]()
        self._groups = np.zeros((GROUPS, 2), dtype=np.int64)  # tokens and words
        self._too_long = np.zeros(len(LIMITS), dtype=np.int64)
        self._split = Counter[str]()

    def _encode(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each document's tokens as a number, and all their (2, tokens) places in the batch."""
        lengths, places = [], []
        # One by one: holding a whole batch's offsets as tuples keeps the garbage collector busy.
        for (ids, offsets), edge in zip(self._tokenize(batch.texts), batch.edges, strict=False):
            lengths.append(len(ids))
            places.append(np.fromiter(chain.from_iterable(offsets), np.int64, 2 * len(ids)) + edge)
            self._unknown += ids.count(self._tokenize.unknown)
        return np.array(lengths), np.concatenate(places).reshape(-1, 2).T

    def add(self, corpus: str, batch: Batch) -> None:
        lengths, (starts, ends) = self._encode(batch)
        # A word's pieces are the tokens that start before its end and end after its start.
        pieces = np.searchsorted(starts, batch.ends) - np.searchsorted(ends, batch.starts, "right")
        text, is_split = batch.joined, pieces > 1
        places = zip(batch.starts[is_split].tolist(), batch.ends[is_split].tolist(), strict=True)
        self._split.update([text[start:end] for start, end in places])

        groups = (self.documents + np.arange(len(lengths))) % GROUPS
        np.add.at(self._groups, groups, np.stack([lengths, batch.words], axis=1))
        specials = self._tokenize.backend.num_special_tokens_to_add(False)
        self._too_long += (lengths[:, None] + specials > LIMITS).sum(axis=0)
        self._characters += sum(map(len, batch.texts))
        self.documents += len(lengths)
        self.tokens[corpus] += int(lengths.sum())
        self.words[corpus] += len(batch.starts)

    def result(self) -> TokenizerFertility:
        tokens, words = self.tokens.total(), self.words.total()
        if not tokens:
            raise GeistmedError(f"{self.name} finds no token in this text. Check the corpus.")
        over_512, over_8192 = (self._too_long / self.documents).tolist()
        return TokenizerFertility(
            name=self.name,
            fertility=tokens / words,
            interval=self._interval(),
            by_corpus={name: self.tokens[name] / count for name, count in self.words.items()},
            tokens=tokens,
            split_share=self._split.total() / words,
            unknown_rate=self._unknown / tokens,
            characters_per_token=self._characters / tokens,
            over_512=over_512,
            over_8192=over_8192,
            worst_words=self._worst_words(),
        )

    def _interval(self) -> tuple[float, float] | None:
        tokens, words = self._groups[self._groups[:, 1] > 0].T
        if len(words) < 2:
            return None
        drawn = np.random.default_rng(0).integers(len(words), size=(RESAMPLES, len(words)))
        ratios = tokens[drawn].sum(axis=1) / words[drawn].sum(axis=1)
        low, high = np.percentile(ratios, (2.5, 97.5)).tolist()
        return low, high

    def _worst_words(self) -> list[SplitWord]:
        frequent = [entry for entry in self._split.most_common(FREQUENT) if entry[1] > 1]
        # After a space, as most words stand in running text.
        encoded = self._tokenize([f" {word}" for word, _ in frequent])
        ranked = sorted(zip(frequent, encoded, strict=True), key=lambda pair: -len(pair[1][0]))
        decode = self._tokenize.backend.decode
        return [
            SplitWord(word, count, [decode([piece], False).strip() or "▁" for piece in ids])
            for (word, count), (ids, _) in ranked[:WORST]
            if len(ids) > 1
        ]


def checked_texts(documents: Iterable[Document]) -> Iterator[str]:
    for document in documents:
        check_text(document)
        yield "\n\n".join(document.texts)


def measure(meters: Sequence[Meter], corpus: str, texts: Iterable[str]) -> None:
    """Show one corpus to all meters, in one pass."""
    for batch in map(Batch, groups_of(texts, lambda text: len(text) + 1, BATCH_CHARACTERS)):
        for meter in meters:
            meter.add(corpus, batch)
    if not meters[0].words[corpus]:
        raise GeistmedError(f"{corpus} holds no words. Check the file and its text column.")
