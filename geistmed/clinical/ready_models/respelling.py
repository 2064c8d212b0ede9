"""A letter as another writer, program or scanner would have given it."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from geistmed.clinical.ready_models.pools import draw

# The chance of each change, for each word or short piece.
OTHER_WORD = 0.12
ABBREVIATION = 0.02
TYPO = 0.015
UPPER_CASE_WORD = 0.005
UPPER_CASE_PIECE = 0.02
# Within a letter that has such faults at all, the chance for each place.
MISREAD, WRAP, SPACING = 0.06, 0.1, 0.06

_LONG_WORD = re.compile(r"[^\W\d_]{7,}")
# The words beside an identifier often announce it, so they are not swapped.
_INNER_WORD = re.compile(r"(?s)(?<=.{12})\b[^\W\d_]{5,}\b(?=.{20})")
_TRANSLITERATION = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss"})
_LOOKALIKES = {"0": "O", "1": "lI", "5": "S", "l": "1I", "O": "0", "m": ["rn"], "e": "c", "i": "l"}


class Piece(NamedTuple):
    """A stretch of a letter: an identifier with its label, or the text between two of them."""

    text: str
    label: str | None = None


def _other_word(word: re.Match[str], random: Random) -> str:
    """The letters have too few words to show how many are no names."""
    if random.random() > OTHER_WORD:
        return word[0]
    if word[0][0].isupper():
        return draw("term", random)
    ending = random.choice(("", "", "e", "en", "er", "em", "es"))
    return random.choice((draw("adjective", random) + ending, draw("verb", random)))


def _garble(word: re.Match[str], random: Random) -> str:
    """Abbreviates or mistypes some words, since a word that nobody knows need be no name."""
    chance, place = random.random(), random.randrange(3, len(word[0]) - 2)
    start, rest = word[0][:place], word[0][place:]
    if chance < ABBREVIATION:
        return re.sub(r"[aeiouäöü]+$", "", start) + "."
    if chance < ABBREVIATION + TYPO:
        return start + random.choice((rest[1:], rest[1] + rest[0] + rest[2:], "l" + rest[1:]))
    return word[0].upper() if chance < ABBREVIATION + TYPO + UPPER_CASE_WORD else word[0]


def _reword(piece: Piece, random: Random) -> str:
    text = piece.text
    if not piece.label:
        text = _INNER_WORD.sub(partial(_other_word, random=random), text)
        text = _LONG_WORD.sub(partial(_garble, random=random), text)
    return text.upper() if len(text) < 60 and random.random() < UPPER_CASE_PIECE else text


def _decimal_points(piece: Piece, random: Random) -> str:
    return piece.text if piece.label else re.sub(r"(?<=\d),(?=\d)", ".", piece.text)


def _scanned(piece: Piece, random: Random) -> str:
    chance = MISREAD * (5 if piece.label else 1)
    return "".join(
        random.choice(_LOOKALIKES[sign])
        if sign in _LOOKALIKES and random.random() < chance
        else sign
        for sign in piece.text
    )


def _wrapped(piece: Piece, random: Random) -> str:
    return re.sub(r"(?<=\S) ", lambda _: "\n" if random.random() < WRAP else " ", piece.text)


def _badly_spaced(piece: Piece, random: Random) -> str:
    """Takes away the space after some punctuation, and adds one within dates and the like."""
    return re.sub(
        r"(?<=[.,:/-]) ?(?=\w)",
        lambda space: ("" if space[0] else " ") if random.random() < SPACING else space[0],
        piece.text,
    )


# The changes that hold for a whole letter, each with its chance.
_HABITS: list[tuple[float, Callable[[Piece, Random], str]]] = [
    (1.0, _reword),
    (0.35, _decimal_points),
    (0.05, lambda piece, _: piece.text.translate(_TRANSLITERATION)),
    (0.12, lambda piece, _: re.sub(r"\s+", " ", piece.text)),
    (0.15, lambda piece, _: re.sub(r"\n+", "\n\n", piece.text)),
    (0.15, _wrapped),
    (0.3, _badly_spaced),
    (0.04, _scanned),
    (0.04, lambda piece, _: piece.text.lower()),
    (0.14, lambda piece, _: piece.text.upper()),
]


def respell(pieces: Sequence[Piece], random: Random) -> list[Piece]:
    """Returns the pieces with other words, spelling, letter case and line breaks."""
    for chance, change in _HABITS:
        if random.random() < chance:
            pieces = [Piece(change(piece, random), piece.label) for piece in pieces]
    return list(pieces)
