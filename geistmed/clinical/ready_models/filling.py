"""Letters that differ at every pass of training, so that a model must learn from the context."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from random import Random

from geistmed.clinical.ready_models.marks import parse_letter
from geistmed.clinical.ready_models.pools import draw
from geistmed.clinical.ready_models.respelling import Piece, respell
from geistmed.clinical.ready_models.slots import PEOPLE, Slots
from geistmed.data.document import Document, Entity

# The chance of each change, for each place where it can be made.
NAME_FOR_PATIENT = 0.4
PARAGRAPH = 0.3
LINE_AFTER_NAME = 0.12
DEPARTMENT = 0.15
NO_SALUTATION = 0.1
NO_PUNCTUATION = 0.1
SYMBOL = 0.1
TABLE = 0.3  # for a whole letter

_THE_PATIENT = re.compile(r"\b(?:[Dd](?:er|ie|em|en) Pat(?:ientin|ienten|ient|\.)|Er|Sie)(?= \w)")
_SALUTATION = re.compile(r"\b(?:Herrn?|Frau|[HhFf]r\.?) \Z")
_BETWEEN_SENTENCES = re.compile(r"(?<=[a-zäöüß]{5}\.)(?=\s+[A-ZÄÖÜ]|\n)|(?<=[^\n]{30})(?=\n)")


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
    if random.random() < TABLE:
        mixed += _marked(f"\n{_table(random)}")
    return _join(letter, respell(mixed, random))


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
    first_name = draw("german_female", random)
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
            yield Piece(first_name if is_bare else surname, "NAME_PATIENT")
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
                yield from _drawn(random.choice("  \n"), "after_name", random)
                text = text.lstrip(",.:")
            elif before.label == "LOCATION_HOSPITAL" and random.random() < DEPARTMENT:
                yield from _drawn(random.choice(" \n\n"), "department", random)
        for number, part in enumerate(_BETWEEN_SENTENCES.split(text)):
            if number and random.random() < PARAGRAPH:
                yield from _drawn(random.choice(" \n"), "paragraph", random)
            yield Piece(part)


def _drawn(separator: str, pool: str, random: Random) -> list[Piece]:
    symbol = f"{draw('symbol', random)} " if random.random() < SYMBOL else ""
    return _marked(separator + symbol + draw(pool, random))


def _marked(text: str) -> list[Piece]:
    line = parse_letter("made up", text, "deid")
    return _split(line.text, line.entities or ())


def _table(random: Random) -> str:
    """Makes up a ward list, in which only a column's heading says that its words are names."""
    columns = list(dict.fromkeys(draw("column", random) for _ in range(random.randint(3, 5))))
    separator = draw("cell_separator", random).strip("'")
    rows = [[draw(f"{column}_heading", random) for column in columns]]
    for _ in range(random.randint(1, 5)):
        rows.append([draw(f"{column}_cell", random) for column in columns])
    return "\n".join(map(separator.join, rows))
