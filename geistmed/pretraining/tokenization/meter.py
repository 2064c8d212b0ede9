"""Measuring how finely tokenizers cut a stream of texts."""

import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from tokenizers.pre_tokenizers import BertPreTokenizer

from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.grouping import groups_of
from geistmed.tasks.encoding import PlainTokenizer

BATCH_CHARACTERS = 500_000
LIMITS = (512, 8192)
# Documents are dealt into this many groups, so that the bootstrap's cost has a bound.
GROUPS = 1000
RESAMPLES = 1000
FREQUENT, WORST = 200, 10  # The worst words are chosen among the most frequent split words.

# A character's kind is the number of words that it makes of two letters around it.
UNSEEN, LETTER, SPACE, PUNCTUATION = range(4)

_kinds = np.zeros(sys.maxunicode + 1, dtype=np.uint8)


@dataclass(frozen=True)
class SplitWord:
    """A word that a tokenizer splits, with the number of its occurrences and its pieces."""

    word: str
    count: int
    pieces: list[str]


@dataclass(frozen=True)
class TokenizerFertility:
    """How finely one tokenizer cuts a corpus.

    Attributes:
        name: The tokenizer, as it was given.
        fertility: The tokens per word.
        interval: Its 95% bootstrap interval over documents, or None for a single document.
        by_corpus: The fertility on each source.
        tokens: The number of tokens, without special tokens.
        split_share: The share of the words that have more than one piece.
        unknown_rate: The share of the tokens that are the unknown token.
        characters_per_token: The mean length of a token, white space included.
        over_512: The share of the documents with more than 512 tokens, special ones included.
        over_8192: The same share for 8,192 tokens.
        worst_words: The frequent words that have the most pieces.
    """

    name: str
    fertility: float
    interval: tuple[float, float] | None
    by_corpus: dict[str, float]
    tokens: int
    split_share: float
    unknown_rate: float
    characters_per_token: float
    over_512: float
    over_8192: float
    worst_words: list[SplitWord]


def word_spans(text: str) -> tuple[np.ndarray, np.ndarray]:
    """Find where words start and end. For all tokenizers, they are those of `BertPreTokenizer`.

    Running `BertPreTokenizer` over the text would take as long as encoding it, so it is asked
    just once about each character.
    """
    codes = np.frombuffer(f" {text} ".encode("utf-32-le"), dtype=np.uint32)
    kinds = _kinds.take(codes)
    if not kinds.all():
        split = BertPreTokenizer().pre_tokenize_str
        for code in np.unique(codes[kinds == UNSEEN]):
            _kinds[code] = len(split(f"a{chr(code)}a"))
        kinds = _kinds.take(codes)
    before, after = kinds[:-1], kinds[1:]
    edge = (before != LETTER) | (after != LETTER)
    return np.flatnonzero(edge & (after != SPACE)), np.flatnonzero(edge & (before != SPACE))


class TextBatch:
    """Several texts joined into one, with the offsets of their words in it."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = [unicodedata.normalize("NFC", text) for text in texts]
        self.joined = " ".join(self.texts)
        self.edges = np.cumsum([0, *(len(text) + 1 for text in self.texts)])
        self.starts, self.ends = word_spans(self.joined)
        self.words = np.diff(np.searchsorted(self.starts, self.edges))


class FertilityMeter:
    """The running counts of tokens and words for one tokenizer."""

    def __init__(self, name: str, tokenize: PlainTokenizer) -> None:
        self.name = name
        self._tokenize = tokenize
        self.documents = self._characters = self._unknown = 0
        self.tokens = Counter[str]()  # by corpus
        self.words = Counter[str]()
        self._groups = np.zeros((GROUPS, 2), dtype=np.int64)  # tokens and words
        self._too_long = np.zeros(len(LIMITS), dtype=np.int64)
        self._split_words = Counter[str]()

    def _encode(self, batch: TextBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return each text's number of tokens, and all tokens' offsets with shape (2, tokens)."""
        lengths, places = [], []
        # One by one: holding a whole batch's offsets as tuples keeps the garbage collector busy.
        for (ids, offsets), edge in zip(self._tokenize(batch.texts), batch.edges, strict=False):
            lengths.append(len(ids))
            places.append(np.fromiter(chain.from_iterable(offsets), np.int64, 2 * len(ids)) + edge)
            self._unknown += ids.count(self._tokenize.unknown)
        return np.array(lengths), np.concatenate(places).reshape(-1, 2).T

    def add(self, corpus: str, batch: TextBatch) -> None:
        lengths, (starts, ends) = self._encode(batch)
        # A word's pieces are the tokens that start before its end and end after its start.
        pieces = np.searchsorted(starts, batch.ends) - np.searchsorted(ends, batch.starts, "right")
        text, is_split = batch.joined, pieces > 1
        places = zip(batch.starts[is_split].tolist(), batch.ends[is_split].tolist(), strict=True)
        self._split_words.update([text[start:end] for start, end in places])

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
            split_share=self._split_words.total() / words,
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
        frequent = [
            (word, count) for word, count in self._split_words.most_common(FREQUENT) if count > 1
        ]
        # After a space, as most words stand in running text.
        encoded = self._tokenize([f" {word}" for word, _ in frequent])
        decode = self._tokenize.backend.decode
        split_words = [
            SplitWord(word, count, [decode([piece], False).strip() or "▁" for piece in ids])
            for (word, count), (ids, _) in zip(frequent, encoded, strict=True)
            if len(ids) > 1
        ]
        return sorted(split_words, key=lambda word: -len(word.pieces))[:WORST]


def checked_text(document: Document) -> str:
    """Check a document, and return its text, or its two texts as one."""
    check_text(document)
    return "\n\n".join(document.texts)


def measuring(
    meters: Sequence[FertilityMeter], corpus: str, documents: Iterable[Document]
) -> Iterator[Document]:
    """Show one corpus to all meters, and pass its documents on."""
    for group in groups_of(documents, lambda each: sum(map(len, each.texts)) + 1, BATCH_CHARACTERS):
        batch = TextBatch(list(map(checked_text, group)))
        for meter in meters:
            meter.add(corpus, batch)
        yield from group
    if not meters[0].words[corpus]:
        raise GeistmedError(f"{corpus} holds no words. Check the file and its text column.")
