"""Letters with other drugs, doses and diagnoses at every pass, and with made-up passages.

The letters alone have too few medication lists to show the many ways in which those are written.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from random import Random

import numpy as np

from geistmed.clinical.ready_models.marks import parse_letter
from geistmed.clinical.ready_models.pools import draw
from geistmed.data.document import Document, Entity, Relation
from geistmed.finetuning.learners.mentions import MAX_SHARE, MentionSwapper

# The chance of each passage, for each letter.
MEDICATION_LIST, PROSE = 0.5, 0.85
BULLETS = ("", "", "- ", "- ", "* ", "• ", "{number}. ", "{number}. ", "{number}) ")
TABLE = 0.08  # the share of the lists whose entries are rows with bars between their cells
# The pools of a prose passage's sentences, with their weights.
SENTENCES = {
    "medication_sentence": 3,
    "not_medication": 1,
    "diagnosis_sentence": 3,
    "not_diagnosis": 3,
}
_SECOND_FULL_STOP = re.compile(r"(\.(?:\]\(\w+\))?)\.")  # after an abbreviation, marked or not


def vary_findings(letters: Sequence[Document], random: Random) -> list[Document]:
    """Returns each letter with new passages around it, and with half of all mentions swapped."""
    longer = [_add_passages(letter, random) for letter in letters]
    return MentionSwapper(longer, MAX_SHARE)(longer, np.random.default_rng(random.getrandbits(64)))


def _add_passages(letter: Document, random: Random) -> Document:
    parts = [letter]
    for chance, write in ((MEDICATION_LIST, _medication_list), (PROSE, _prose)):
        if random.random() < chance:
            parts.append(parse_letter(letter.id, write(random), "findings"))
    random.shuffle(parts)
    return _joined(letter, parts)


def _medication_list(random: Random) -> str:
    bullet, is_table = random.choice(BULLETS), random.random() < TABLE
    lines = [draw("list_heading", random)]
    for number in range(1, random.randint(3, 8)):
        if is_table:
            lines.append(" | ".join(draw(cell, random) for cell in ("DRUG", "DOSE", "FREQUENCY")))
        else:
            lines.append(bullet.format(number=number) + draw("list_entry", random))
    return "\n".join(lines)


def _prose(random: Random) -> str:
    pools = random.choices(list(SENTENCES), list(SENTENCES.values()), k=random.randint(3, 5))
    sentences = (draw(pool, random) for pool in pools)
    return _SECOND_FULL_STOP.sub(r"\1", " ".join(sentences))


def _joined(letter: Document, parts: Sequence[Document]) -> Document:
    """Returns the letter with the parts' texts as its paragraphs, and with their annotations."""
    text, entities, relations = "", list[Entity](), list[Relation]()
    for part in parts:
        relations += [
            replace(link, head=link.head + len(entities), tail=link.tail + len(entities))
            for link in part.relations
        ]
        entities += [
            replace(
                entity,
                start=entity.start + len(text),
                end=entity.end + len(text),
                fragments=tuple(
                    (start + len(text), end + len(text)) for start, end in entity.fragments
                ),
            )
            for entity in part.entities or ()
        ]
        text += part.text + "\n\n"
    return replace(letter, text=text, entities=tuple(entities), relations=tuple(relations))
