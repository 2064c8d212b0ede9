"""Letters with other drugs and diagnoses at every pass, and with made-up passages.

The letters alone show too few of the ways in which statuses, lists, forms and tables are written.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from random import Random

from geistmed.clinical.ready_models.marks import parse_letter
from geistmed.clinical.ready_models.pools import draw
from geistmed.data.document import Document, Entity, Relation

ADDED = 0.35  # the length of the passages, as a share of their letter's
SECTION = 0.55  # the share of the passages that have a heading; the others are prose
SWAPPED = 0.3  # the share of a letter's drugs and diagnoses that give way to others
SUBSTITUTES = {"DRUG": "drug_name", "DIAGNOSIS": "substitute"}
# The chance of each change for a whole letter.
UPPER_CASE, LOWER_CASE, ONE_LINE = 0.04, 0.02, 0.08

BULLETS = ("", "", "", "", "- ", "- ", "* ", "• ", "{number}. ", "{number}. ", "{number}) ")
CELL_SEPARATORS = ("\t", "\t", "\t", "\t", " | ", " | ", " ", "; ")
_DIAGNOSIS_FLAGS = {"past", "speculated", "negative", "hypothetical", "family"}
_DRUG_FLAGS = {"stopped", "given", "allergy", "not_taken", "admission", "discharge"}
_FLAG = "|".join(sorted(_DIAGNOSIS_FLAGS | _DRUG_FLAGS))
_INNERMOST_SCOPE = re.compile(f"«((?:(?:{_FLAG}) )+)([^«»]*)»")
_LIST = re.compile(r"(@@?)(\w+)")
_LONG_PASSAGE = 320  # twice the mean number of characters
_SECOND_FULL_STOP = re.compile(r"(\.(?:\]\([^()]+\))?)\.")  # after an abbreviation, marked or not


def vary_findings(letters: Sequence[Document], random: Random) -> list[Document]:
    """Return each letter with new passages around it, and with some mentions swapped."""
    return [_retype(_add_passages(_swap(letter, random), random), random) for letter in letters]


def _marked_passage(random: Random) -> str:
    """Return a made-up section or paragraph, with its marks."""
    if random.random() < SECTION:
        text = _LIST.sub(partial(_lines, random=random), draw("section", random))
        text = text.replace("\t", random.choice(CELL_SEPARATORS))
    else:
        sentences = [draw("sentence", random) for _ in range(random.randint(2, 5))]
        text = random.choice("   \n").join(sentences)
    while _INNERMOST_SCOPE.search(text):
        text = _INNERMOST_SCOPE.sub(_flagged, text)
    return _SECOND_FULL_STOP.sub(r"\1", text).replace(draw("percent", random), "%")


def _lines(request: re.Match[str], random: Random) -> str:
    bullet = random.choice(BULLETS) if request[1] == "@" else ""
    numbers = range(1, random.choice((2, 3, 3, 4, 4, 5, 6, 8)) + 1)
    return "".join(f"\n{bullet.format(number=n)}{draw(request[2], random)}" for n in numbers)


def _flagged(scope: re.Match[str]) -> str:
    flags, text = scope[1].split(), scope[2]
    label = "DIAGNOSIS" if flags[0] in _DIAGNOSIS_FLAGS else "DRUG"
    return text.replace(f"]({label}", f"]({label} {' '.join(flags)}")


def _add_passages(letter: Document, random: Random) -> Document:
    """Put made-up passages around the letter, where they part no heading from its text."""
    parts = [letter]
    missing = ADDED * len(letter.text)
    while missing > random.uniform(0, _LONG_PASSAGE):  # so that short letters get their share too
        parts.append(parse_letter(letter.id, _marked_passage(random), "findings"))
        missing -= len(parts[-1].text)
    random.shuffle(parts)
    text, entities, relations = "", list[Entity](), list[Relation]()
    for part in parts:
        relations += [
            replace(link, head=link.head + len(entities), tail=link.tail + len(entities))
            for link in part.relations
        ]
        entities += [_moved(entity, [0], [0, len(text)]) for entity in part.entities or ()]
        text += part.text + "\n\n"
    return replace(letter, text=text, entities=tuple(entities), relations=tuple(relations))


def _swap(letter: Document, random: Random) -> Document:
    """Swap some drugs and diagnoses, each alike throughout the letter."""
    entities = letter.entities or ()
    substitutes: dict[str, str] = {}
    text, position = "", 0
    ends, growth = list[int](), [0]
    for entity in sorted(entities):
        if entity.label not in SUBSTITUTES or entity.fragments or _overlaps(entity, entities):
            continue
        if entity.text not in substitutes:
            other = draw(SUBSTITUTES[entity.label], random)
            substitutes[entity.text] = other if random.random() < SWAPPED else entity.text
        text += letter.text[position : entity.start] + substitutes[entity.text]
        position = entity.end
        ends.append(position)
        growth.append(len(text) - position)
    moved = tuple(_moved(entity, ends, growth) for entity in entities)
    return replace(letter, text=text + letter.text[position:], entities=moved)


def _overlaps(entity: Entity, entities: Sequence[Entity]) -> bool:
    return sum(other.start < entity.end and entity.start < other.end for other in entities) > 1


def _moved(entity: Entity, places: Sequence[int], growth: Sequence[int]) -> Entity:
    """Move an entity in a text that from `places[i]` on has grown by `growth[i + 1]`."""

    def moved(offset: int) -> int:
        return offset + growth[bisect_right(places, offset)]

    fragments = tuple((moved(start), moved(end)) for start, end in entity.fragments)
    return replace(entity, start=moved(entity.start), end=moved(entity.end), fragments=fragments)


def _retype(letter: Document, random: Random) -> Document:
    """Change the case or the line breaks of a few letters. No character moves."""
    text, chance = letter.text, random.random()
    if chance < UPPER_CASE + LOWER_CASE:
        recase = str.upper if chance < UPPER_CASE else str.lower
        text = "".join(c if c == "µ" or len(recase(c)) > 1 else recase(c) for c in text)
    if random.random() < ONE_LINE:
        text = text.replace("\n", " ")
    return replace(letter, text=text)
