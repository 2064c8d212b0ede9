"""Letters that differ at every pass of training, so that a model must learn from the context."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from random import Random
from typing import NamedTuple

from geistmed.clinical.ready_models.marks import parse_letter
from geistmed.clinical.ready_models.pools import draw
from geistmed.clinical.ready_models.slots import PEOPLE, Slots
from geistmed.data.document import Document, Entity

# The chance of each change, for each place where it can be made.
NAME_FOR_PATIENT = 0.4
PARAGRAPH = 0.6
LINE_AFTER_NAME = 0.15
DEPARTMENT = 0.15
NO_SALUTATION = 0.1
NO_PUNCTUATION = 0.1
SYMBOL = 0.1
ABBREVIATION = 0.025
TYPO = 0.015
UPPER_CASE_WORD = 0.005
UPPER_CASE = 0.02
# The chance of each change for a whole letter.
DECIMAL_POINTS = 0.35
LOWER_CASE = 0.05
NO_UMLAUTS = 0.05

_THE_PATIENT = re.compile(r"\b(?:[Dd](?:er|ie|em|en) Pat(?:ientin|ienten|ient|\.)|Er|Sie)(?= \w)")
_SALUTATION = re.compile(r"\b(?:Herrn?|Frau|[HhFf]r\.?) \Z")
_BETWEEN_SENTENCES = re.compile(r"(?<=[a-zäöüß]{5}\.)(?=\s+[A-ZÄÖÜ]|\n)|(?<=[^\n]{30})(?=\n)")
_LONG_WORD = re.compile(r"[^\W\d_]{7,}")
_TRANSLITERATION = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss"})


class Piece(NamedTuple):
    """A stretch of a letter: an identifier with its label, or the text between two of them."""

    text: str
    label: str | None = None


def refill(letters: Sequence[Document], random: Random) -> list[Document]:
    """Returns the letters with new identifiers, and with changes of spelling and layout."""
    return [_refill_letter(letter, random) for letter in letters]


def _refill_letter(letter: Document, random: Random) -> Document:
    entities = sorted(letter.entities or ())
    overlaps = any(first.end > second.start for first, second in pairwise(entities))
    if overlaps or any(entity.fragments for entity in entities):  # only in a user's own letter
        return letter
    pieces = list(_name_the_patient(_split(letter.text, entities), random))
    slots = Slots(random)
    filled = [
        Piece(slots.fill(piece.label, piece.text), piece.label) if piece.label else piece
        for piece in pieces
    ]
    mixed = list(_add_lookalikes(list(_drop_cues(filled, random)), random))
    return _join(letter, _respell(mixed, random))


def _split(text: str, entities: Sequence[Entity]) -> list[Piece]:
    pieces, position = [], 0
    for entity in entities:
        pieces += [Piece(text[position : entity.start]), Piece(entity.covered(text), entity.label)]
        position = entity.end
    return [*pieces, Piece(text[position:])]


def _join(letter: Document, pieces: Sequence[Piece]) -> Document:
    text, entities = "", []
    for piece in pieces:
        if piece.label:
            entities.append(Entity(len(text), len(text) + len(piece.text), piece.label))
        text += piece.text
    return replace(letter, text=text, entities=tuple(entities), relations=())


def _name_the_patient(pieces: Sequence[Piece], random: Random) -> Iterator[Piece]:
    """Writes a name for some of "die Patientin", which puts names amid the clinical prose."""
    names = [piece.text for piece in pieces if piece.label == "NAME_PATIENT"]
    surname = min(names, key=len, default="Muster")
    for piece in pieces:
        position = 0
        for phrase in () if piece.label else _THE_PATIENT.finditer(piece.text):
            is_pronoun = phrase[0] in ("Er", "Sie")
            starts_sentence = piece.text[: phrase.start()].endswith((". ", "\n"))
            if (is_pronoun and not starts_sentence) or random.random() > NAME_FOR_PATIENT:
                continue
            salutation = random.choice(("Herr ", "Herrn ", "Frau ", "Frau ", "Hr. ", "Fr. ", ""))
            yield Piece(piece.text[position : phrase.start()] + salutation)
            is_bare = not salutation and random.random() < 0.5
            yield Piece(draw("german_female", random) if is_bare else surname, "NAME_PATIENT")
            position = phrase.end()
        yield Piece(piece.text[position:], piece.label)


def _drop_cues(pieces: Sequence[Piece], random: Random) -> Iterator[Piece]:
    """Takes away some of the salutations before names, and of the punctuation after them."""
    padded = [Piece(""), *pieces, Piece("")]
    for before, (text, label), after in zip(padded, pieces, padded[2:], strict=False):
        if not label and after.label in PEOPLE and random.random() < NO_SALUTATION:
            text = _SALUTATION.sub("", text)
        if not label and before.label in PEOPLE and random.random() < NO_PUNCTUATION:
            text = re.sub(r"^[,.:](?=\s)", "", text)
        yield Piece(text, label)


def _add_lookalikes(pieces: Sequence[Piece], random: Random) -> Iterator[Piece]:
    """Mixes in clinical lines that only look like identifiers, also right after a real one."""
    for before, (text, label) in zip([Piece(""), *pieces], pieces, strict=False):
        if label:
            yield Piece(text, label)
            continue
        if re.match(r"[,.:]?\s", text):
            if before.label in PEOPLE and random.random() < LINE_AFTER_NAME:
                yield from _drawn(" ", "after_name", random)
                text = text.lstrip(",.:")
            elif before.label == "LOCATION_HOSPITAL" and random.random() < DEPARTMENT:
                yield from _drawn(" ", "department", random)
        for number, part in enumerate(_BETWEEN_SENTENCES.split(text)):
            if number and random.random() < PARAGRAPH:
                yield from _drawn("\n", "paragraph", random)
            yield Piece(part)


def _drawn(separator: str, pool: str, random: Random) -> list[Piece]:
    symbol = f"{draw('symbol', random)} " if random.random() < SYMBOL else ""
    line = parse_letter(pool, separator + symbol + draw(pool, random), "deid")
    return _split(line.text, line.entities or ())


def _garble(word: re.Match[str], random: Random) -> str:
    """Abbreviates or mistypes some words, since a word that nobody knows need be no name."""
    chance, place = random.random(), random.randrange(3, len(word[0]) - 2)
    start, rest = word[0][:place], word[0][place:]
    if chance < ABBREVIATION:
        return re.sub(r"[aeiouäöü]+$", "", start) + "."
    if chance < ABBREVIATION + TYPO:
        return start + random.choice((rest[1:], rest[1] + rest[0] + rest[2:], "l" + rest[1:]))
    return word[0].upper() if chance < ABBREVIATION + TYPO + UPPER_CASE_WORD else word[0]


def _respell(pieces: Sequence[Piece], random: Random) -> list[Piece]:
    """Changes spelling, letter case and decimal marks, as other writers and systems would."""
    has_points = random.random() < DECIMAL_POINTS
    is_lower_case = random.random() < LOWER_CASE
    lacks_umlauts = random.random() < NO_UMLAUTS
    respelled = []
    for text, label in pieces:
        if not label:
            text = _LONG_WORD.sub(partial(_garble, random=random), text)
        if has_points and not label:
            text = re.sub(r"(?<=\d),(?=\d)", ".", text)
        if lacks_umlauts:
            text = text.translate(_TRANSLITERATION)
        if is_lower_case:
            text = text.lower()
        elif len(text) < 60 and random.random() < UPPER_CASE:
            text = text.upper()
        respelled.append(Piece(text, label))
    return respelled
