"""Letters for `deid` that differ at every pass, so that a model must learn from the context."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from random import Random
from typing import NamedTuple

from geistmed.clinical.ready_models.marks import LAYERS, parse_letter
from geistmed.clinical.ready_models.pools import draw, pools
from geistmed.data.document import Document, Entity

PEOPLE = ("NAME_PATIENT", "NAME_DOCTOR", "NAME_RELATIVE")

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


class Piece(NamedTuple):
    """A stretch of a letter: an identifier with its label, or the text between two of them."""

    text: str
    label: str | None = None


def refill(letters: Sequence[Document], random: Random) -> list[Document]:
    """Return the letters with new identifiers, and with changes of spelling and layout."""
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
    """Write a name for some of "die Patientin", which puts names amid the clinical prose."""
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
    """Take away some of the salutations before names, and of the punctuation after them."""
    padded = [Piece(""), *pieces, Piece("")]
    for before, (text, label), after in zip(padded, pieces, padded[2:], strict=False):
        if not label and after.label in PEOPLE and random.random() < NO_SALUTATION:
            text = _SALUTATION.sub("", text)
        if not label and before.label in PEOPLE and random.random() < NO_PUNCTUATION:
            text = re.sub(r"^[,.:](?=\s)", "", text)
        yield Piece(text, label)


def _add_lookalikes(pieces: Sequence[Piece], random: Random) -> Iterator[Piece]:
    """Mix in clinical lines that only look like identifiers, also right after a real one."""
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
    """Make up a ward list, in which only a column's heading says that its words are names."""
    columns = list(dict.fromkeys(draw("column", random) for _ in range(random.randint(3, 5))))
    separator = draw("cell_separator", random).strip("'")
    rows = [[draw(f"{column}_heading", random) for column in columns]]
    for _ in range(random.randint(1, 5)):
        rows.append([draw(f"{column}_cell", random) for column in columns])
    return "\n".join(map(separator.join, rows))


# New values for the identifiers, each fit for the place of the old one

# How often a value stays as its writer made it up, since the writers know shapes that no pool has.
KEEP = {"PROFESSION": 0.5, "LOCATION_HOSPITAL": 0.25, "LOCATION_ORGANIZATION": 0.3, "ID": 0.3}
KEEP |= {"NAME_TITLE": 0.4, "DATE": 0.15, "LOCATION_CITY": 0.15, "LOCATION_STREET": 0.15}
SHORT_NUMBER = 5  # characters of a room, a ward or a telephone extension

_MONTH = r"[^\W\d]{3,9}\.?"
_DATE_POOLS = {
    "year": r"\d{4}",
    "day": r"\d\d?\.?",
    "month_and_year": rf"(\d\d?/|{_MONTH} )'?(\d\d){{1,2}}|\d\d?\.\d{{4}}",
    "day_and_month": rf"\d\d?\. ?(\d\d?\.?|{_MONTH})",
    "full_date": rf"\d+[./-] ?(\d\d?[./-] ?|{_MONTH} )\d+",
    "month": _MONTH,
}
_FULL_NAMES = (
    *["{first} {last}"] * 8,
    *(
        "{initial} {last}",
        "{initial} {last}",
        "{first} {initial} {last}",
        "{first} {second} {last}",
    ),
    *("{last}, {first}", "{last} {first}", "{LAST} {first}", "{LAST}, {first}", "{first} {LAST}"),
)
_LOWER_CASE = ("NAME_USERNAME", "CONTACT_EMAIL", "CONTACT_URL")


class Slots:
    """The new identifiers of one letter. A value or a name that recurs gets the same new one."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self._values: dict[tuple[str, str], str] = {}
        self._name_parts: dict[str, str] = {}

    def fill(self, label: str, old: str) -> str:
        """Return a new value for a slot, in the letter case of the old one."""
        if label not in LAYERS["deid"] or not re.search(r"\w", old):  # in a user's own letter
            return old
        if label in PEOPLE:
            new = self._person(old)
        else:
            key = (label, old.casefold())
            if key not in self._values:
                self._values[key] = self._value(label, old)
            new = self._values[key]
        if label in _LOWER_CASE or (old.islower() and label != "NAME_TITLE"):
            return new.lower()
        return new.upper() if old.isupper() and len(old) > SHORT_NUMBER else new

    def _value(self, label: str, old: str) -> str:
        if self.random.random() < KEEP.get(label, 0):
            return old if label == "DATE" else _other_digits(old, self.random)
        if label == "LOCATION_STREET":
            street = draw("street", self.random)
            has_number = any(map(str.isdigit, old))
            return f"{street} {draw('house_number', self.random)}" if has_number else street
        if label in ("CONTACT_PHONE", "CONTACT_FAX") and old.startswith("-"):
            return "-" + draw("extension", self.random)
        pool = _pool_for(label, old)
        return draw(pool, self.random) if pool else old

    def _person(self, old: str) -> str:
        words = re.findall(r"[^\s,]+", old)
        if len(words) == 1:
            return self._single_name(old)
        is_reversed = "," in old or (words[0].isupper() and words[0].isalpha())
        first, last = (words[-1], words[0]) if is_reversed else (words[0], words[-1])
        if last.endswith("."):
            return f"{self._name_part(first, is_first=True)} {draw('initial', self.random)}"
        surname = self._name_part(last, is_first=False)
        if first.casefold() in _lower_case("particle"):
            return f"{draw('particle', self.random)} {surname}"
        if first.endswith("."):
            shape = self.random.choice(("{initial} {last}", self.random.choice(_FULL_NAMES)))
        elif is_reversed:
            shape = self.random.choice(("{last}, {first}", self.random.choice(_FULL_NAMES)))
        else:
            shape = self.random.choice(_FULL_NAMES)
        return shape.format(
            first=self._name_part(first, is_first=True),
            second=draw("first_name", self.random),
            initial=draw("initial", self.random),
            last=surname,
            LAST=surname.upper(),
        )

    def _single_name(self, old: str) -> str:
        if old.endswith("."):
            return draw("initial", self.random)
        if len(old) <= 3 and not old.istitle() and old.casefold() not in self._name_parts:
            letters = draw("surname", self.random)[: len(old)]  # a typist's or a nurse's initials
            return letters.upper()
        is_first = any(old.casefold() in _lower_case(f"german_{sex}") for sex in ("female", "male"))
        return self._name_part(old, is_first)

    def _name_part(self, old: str, is_first: bool) -> str:
        key = old.casefold()
        if key not in self._name_parts:
            sexes = [sex for sex in ("female", "male") if key in _lower_case(f"german_{sex}")]
            first_names = f"{sexes[0]}_name" if sexes else "first_name"
            self._name_parts[key] = draw(first_names if is_first else "family_name", self.random)
        return self._name_parts[key]


def _pool_for(label: str, old: str) -> str | None:
    """Return the pool whose entries fit where `old` stands, or None if there is none."""
    match label:
        case "DATE":
            fitting = (pool for pool, shape in _DATE_POOLS.items() if re.fullmatch(shape, old))
            return next(fitting, None)
        case "AGE":
            return label if old.isdecimal() and int(old) >= 18 else None
        case "ID":
            is_short = len(old) <= SHORT_NUMBER or sum(map(str.isdigit, old)) < 3
            return "short_id" if is_short else "long_id"
        case "CONTACT_PHONE" | "CONTACT_FAX":
            return "extension" if len(old) <= SHORT_NUMBER else "CONTACT_PHONE"
        case "NAME_TITLE" if old in pools()["later_degree"]:
            return "later_degree"
    return label


@cache
def _lower_case(pool: str) -> frozenset[str]:
    return frozenset(entry.casefold() for entry in pools()[pool])


def _other_digits(text: str, random: Random) -> str:
    """Return the text with random digits in place of all but the zeros."""
    return re.sub("[1-9]", lambda _: str(random.randint(1, 9)), text)


# A letter as another writer, program or scanner would have given it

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


def _other_word(word: re.Match[str], random: Random) -> str:
    """Swap some words, since the letters have too few to show how many are no names."""
    if random.random() > OTHER_WORD:
        return word[0]
    if word[0][0].isupper():
        return draw("term", random)
    ending = random.choice(("", "", "e", "en", "er", "em", "es"))
    return random.choice((draw("adjective", random) + ending, draw("verb", random)))


def _garble(word: re.Match[str], random: Random) -> str:
    """Abbreviate or mistype some words, since a word that nobody knows need be no name."""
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
    """Take away the space after some punctuation, and add one within dates and the like."""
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


def _respell(pieces: Sequence[Piece], random: Random) -> list[Piece]:
    """Return the pieces with other words, spelling, letter case and line breaks."""
    for chance, change in _HABITS:
        if random.random() < chance:
            pieces = [Piece(change(piece, random), piece.label) for piece in pieces]
    return list(pieces)
