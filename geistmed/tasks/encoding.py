"""Turning text into tokens, words and the windows that a model reads."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.data.words import is_blank, is_mark, is_word_character
from geistmed.errors import GeistmedError, count_of

MAX_PAIRINGS = 1000  # every window of one text meets every window of the other
OVERLAP = 128
MIN_ROOM = 4

Span = tuple[int, int]


class Word(NamedTuple):
    """A run of letters and digits, or one other character, with the tokens that spell it."""

    start: int  # characters
    end: int
    tokens: range


@dataclass(frozen=True)
class Window:
    """One input row of a model, with its special tokens."""

    input_ids: list[int]
    token_type_ids: list[int]
    tokens: range  # the tokens of the document's `text` that it holds
    lead: int  # where in `input_ids` they start


@dataclass(frozen=True)
class Encoded:
    """A document with its words, and the windows in which a model reads it."""

    document: Document
    length: int  # tokens, without special ones
    words: list[Word]
    windows: list[Window]
    cut: int = 0  # tokens that no window holds, because the user asked to truncate


def without_tokens(document: Document) -> Encoded:
    """Wrap a document for a task that reads its text, and needs no network."""
    check_text(document)
    return Encoded(document, 0, [], [])


def join_windows(encoded: Encoded, rows: Sequence[np.ndarray]) -> np.ndarray:
    """Return (tokens, outputs), each token from the window that has the most context for it."""
    joined = np.empty((encoded.windows[-1].tokens.stop, rows[0].shape[-1]), rows[0].dtype)
    context = np.full(len(joined), -1)
    for window, outputs in zip(encoded.windows, rows, strict=True):
        held = np.arange(window.tokens.start, window.tokens.stop)
        margin = np.minimum(held - window.tokens.start, window.tokens.stop - 1 - held)
        better = margin > context[held]
        context[held[better]] = margin[better]
        of_text = outputs[window.lead : window.lead + len(held)]
        np.copyto(joined[window.tokens.start : window.tokens.stop], of_text, where=better[:, None])
    return joined


class Cuts:
    """The sum of what truncation leaves unread."""

    def __init__(self, role: str, documents: Iterable[Encoded] = ()) -> None:
        self.role = role
        self.tokens = self.all_tokens = self.documents = self.all_documents = 0
        for encoded in documents:
            self.add(encoded)

    def add(self, encoded: Encoded) -> None:
        self.tokens += encoded.cut
        self.all_tokens += encoded.length
        self.documents += encoded.cut > 0
        self.all_documents += 1

    def describe(self) -> str:
        return (
            f"Truncation cut {self.tokens:,} of {self.all_tokens:,} tokens "
            f"({self.tokens / self.all_tokens:.1%}) from {self.documents:,} of "
            f"{count_of(self.all_documents, f'{self.role} document')}."
        )


class PlainTokenizer:
    """A tokenizer for which text is text: a literal `[SEP]` or `<s>` is no special token."""

    def __init__(self, tokenizer: Any) -> None:
        self.backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.backend.no_truncation()
        self.backend.no_padding()
        self.backend.encode_special_tokens = True
        self.unknown = tokenizer.unk_token_id
        self.special = set(tokenizer.all_special_ids) - {self.unknown}

    def __call__(self, texts: Sequence[str]) -> Iterator[tuple[list[int], list[Span]]]:
        encodings = self.backend.encode_batch(list(texts), add_special_tokens=False)
        for text, encoding in zip(texts, encodings, strict=True):
            ids, offsets = encoding.ids, encoding.offsets
            yield (
                (ids, offsets) if self.special.isdisjoint(ids) else self._spell(text, ids, offsets)
            )

    def _spell(
        self, text: str, ids: list[int], offsets: list[Span]
    ) -> tuple[list[int], list[Span]]:
        """Spell special tokens by letter, since SentencePiece has them as ordinary pieces too."""
        pieces: list[tuple[int, Span]] = []
        for token, (start, end) in zip(ids, offsets, strict=True):
            if token not in self.special:
                pieces.append((token, (start, end)))
                continue
            for place in range(start, end):
                letter = self.backend.token_to_id(text[place])
                pieces.append((self.unknown if letter is None else letter, (place, place + 1)))
        return [token for token, _ in pieces], [span for _, span in pieces]


@cache
def _traits(character: str) -> int:
    return is_blank(character) | is_mark(character) << 1 | is_word_character(character) << 2


def find_words(text: str, offsets: Sequence[Span]) -> list[Word]:
    """Group tokens into words. A token that is only white space belongs to none.

    Each token is first trimmed as by `data.words.trim`. It joins the word before it if it overlaps
    that, or if only a word's characters lie from that word's last character to its own first.
    """
    coded = text.translate({ord(character): _traits(character) for character in set(text)})
    traits = np.frombuffer(f"{coded}\0".encode(), np.uint8)  # and a place after the text
    not_blank, not_mark, not_in_word = (np.flatnonzero(traits & trait == 0) for trait in (1, 2, 4))

    edges = np.fromiter(chain.from_iterable(offsets), int).reshape(-1, 2)
    first, stop = not_blank.searchsorted(edges).T
    if not len(tokens := np.flatnonzero(first < stop)):
        return []
    starts, ends = not_blank[first[tokens]], not_blank[stop[tokens] - 1] + 1
    ends = np.maximum.accumulate(not_mark[not_mark.searchsorted(ends)])
    next_break = not_in_word[not_in_word.searchsorted(ends[:-1] - 1)]
    is_new = (starts[1:] >= ends[:-1]) & (next_break <= starts[1:])
    opens, closes = np.append(True, is_new), np.append(is_new, True)
    runs = map(range, tokens[opens].tolist(), (tokens[closes] + 1).tolist())
    return list(map(Word, starts[opens].tolist(), ends[closes].tolist(), runs))


def split_tokens(
    count: int, word_starts: Sequence[int], room: int, first_room: int | None = None
) -> list[range]:
    """Split `count` tokens into runs of at most `room`, which end at words wherever one fits.

    The runs overlap. With `first_room` they do not, and the first is at most that long.
    """

    def snap(place: int, after: int) -> int:
        index = bisect_right(word_starts, place) - 1
        return word_starts[index] if index >= 0 and word_starts[index] > after else place

    overlap, runs, start = min(OVERLAP, (room + 2) // 4), [], 0
    if first_room is not None:
        overlap = 0
        if count > room:
            start = snap(first_room, 0)
            runs.append(range(start))
    while start + room < count:
        end = snap(start + room, start + room // 2)
        runs.append(range(start, end))
        start = snap(end - overlap, max(start, end - 2 * overlap))
    return [*runs, range(start, count)]


class DocumentEncoder:
    """An encoder of documents in windows of `max_length` tokens. Only `truncate` cuts anything."""

    def __init__(self, tokenizer: Any, max_length: int, truncate: bool = False) -> None:
        self.tokenize = PlainTokenizer(tokenizer)
        self.max_length, self.truncate = max_length, truncate
        self.pad_id = tokenizer.pad_token_id or 0
        self.uses_types = "token_type_ids" in tokenizer.model_input_names
        self.templates = [self._template(None), self._template("a")]

    def _template(self, pair: str | None) -> list[tuple[int | None, int, int]]:
        """Return a row's layout, as (the text that goes here or None, token id, type id)."""
        sample = self.tokenize.backend.encode("a", pair)
        parts: list[tuple[int | None, int, int]] = []
        for part in zip(sample.sequence_ids, sample.ids, sample.type_ids, strict=True):
            if part[0] is None or not parts or parts[-1][0] != part[0]:
                parts.append(part)
        return parts

    def __call__(self, document: Document) -> Encoded:
        check_text(document)
        texts = document.texts
        tokenized = list(self.tokenize(texts))
        ids = [text_ids for text_ids, _ in tokenized]
        words = [find_words(text, spans) for text, (_, spans) in zip(texts, tokenized, strict=True)]
        template = self.templates[len(texts) - 1]
        rooms = self._rooms(ids, template, self.max_length)
        runs = [
            split_tokens(len(text_ids), [word.tokens.start for word in text_words], room)
            for text_ids, text_words, room in zip(ids, words, rooms, strict=True)
        ]
        length = sum(map(len, ids))
        if self.truncate:
            runs = [text_runs[:1] for text_runs in runs]
        if len(runs) == 2 and min(map(len, runs)) > 1 and prod(map(len, runs)) > MAX_PAIRINGS:
            raise GeistmedError(
                f"{document.origin or document.id}: both texts are so long that they make "
                f"{prod(map(len, runs)):,} pairs of windows, and the limit is {MAX_PAIRINGS:,}. "
                "Shorten one, use a longer model, or pass --truncate."
            )
        windows = [self._window(template, ids, chosen) for chosen in product(*runs)]
        read = sum(text_runs[-1].stop for text_runs in runs)
        return Encoded(document, length, words[0], windows, length - read)

    def passages(self, document: Document, length: int, phase: float) -> Encoded:
        """Encode one text in windows that do not overlap. `phase`, below 1, moves the cuts."""
        [(ids, offsets)] = self.tokenize([document.text])
        words, template = find_words(document.text, offsets), self.templates[0]
        [room] = self._rooms([ids], template, length)
        first_room = room - int(phase * room * 7 / 8)  # a few tokens alone would teach nothing
        runs = split_tokens(len(ids), [word.tokens.start for word in words], room, first_room)
        windows = [self._window(template, [ids], [run]) for run in runs]
        return Encoded(document, len(ids), words, windows)

    @staticmethod
    def _rooms(ids: list[list[int]], template: list[Any], length: int) -> list[int]:
        """Share a window's tokens among its texts. The shorter of two gets up to half."""
        room = length - sum(part is None for part, _, _ in template)
        if room < MIN_ROOM * len(ids):
            raise GeistmedError(f"A length of {count_of(length, 'token')} leaves no room for text.")
        if len(ids) == 1:
            return [room]
        shorter = min(*map(len, ids), room // 2)
        first_is_shorter = len(ids[0]) < len(ids[1])
        return [shorter, room - shorter] if first_is_shorter else [room - shorter, shorter]

    @staticmethod
    def _window(template: list[Any], ids: list[list[int]], runs: Sequence[range]) -> Window:
        input_ids: list[int] = []
        type_ids: list[int] = []
        lead = 0
        for part, token, type_id in template:
            if part == 0:
                lead = len(input_ids)
            piece = [token] if part is None else ids[part][runs[part].start : runs[part].stop]
            input_ids += piece
            type_ids += [type_id] * len(piece)
        return Window(input_ids, type_ids, runs[0], lead)
