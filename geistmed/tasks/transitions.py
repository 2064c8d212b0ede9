"""What follows a word of an entity, as counted in the training data.

A tagger decides each word by itself, so with few labels it breaks entities apart: "V." and "Jäger"
both begin a name. Nor do most tokenizers show it whether a space or a line break lies between two
words. These counts tell the decoder both. All labels share them, so a few letters are enough.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from geistmed.data.document import Document, Entity
from geistmed.tasks.encoding import Word
from geistmed.tasks.scored_words import word_spans
from geistmed.tasks.tags import OUTSIDE, place_entities

GAPS = ("nothing", "space", "line_break")  # between two words; a tab counts as a line break
STEPS = ("same_entity", "same_label", "other_label", "outside")  # where the next word lies
LINE_BREAK = re.compile(r"[\t\n\v\f\r\x85\u2028\u2029]")

Transitions = dict[str, dict[str, int]]  # the count of each step, for each gap


def gaps_between(text: str, words: Sequence[Word]) -> list[str]:
    """Return what lies before each word but the first, as one of `GAPS`."""
    gaps = (text[word.end : following.start] for word, following in pairwise(words))
    return [
        "line_break" if LINE_BREAK.search(gap) else "space" if gap else "nothing" for gap in gaps
    ]


def _step(label: str, next_label: str | None, continues: bool) -> str:
    if next_label is None:
        return "outside"
    return "same_entity" if continues else "same_label" if label == next_label else "other_label"


def count_transitions(documents: Iterable[Document]) -> Transitions:
    counts = {gap: dict.fromkeys(STEPS, 0) for gap in GAPS}
    for document in documents:
        words = [Word(start, end, range(0)) for start, end in word_spans(document.text)]
        gaps = gaps_between(document.text, words)
        placed = place_entities(words, document.entities or ())
        owners: dict[int, Entity] = {index: entity for entity in placed for index in placed[entity]}
        for index, entity in owners.items():
            if index < len(gaps):
                following = owners.get(index + 1)
                next_label = None if following is None else following.label
                counts[gaps[index]][_step(entity.label, next_label, following is entity)] += 1
    return counts


def transition_scores(
    transitions: Transitions, tags: Sequence[tuple[str, str]]
) -> dict[str, np.ndarray]:
    """Return for each gap what a tag adds to the log probability of the next, as (from, to).

    That is the log of a step's count, plus one, over that of the gap's most frequent step. So the
    usual step costs nothing, and neither does any step over a gap that training never showed.
    """
    steps = np.array(
        [
            [
                STEPS.index(_step(label, next_label or None, next_prefix in "IE"))
                for next_prefix, next_label in tags
            ]
            for _, label in tags
        ]
    )
    is_in_entity = np.array([[prefix != OUTSIDE] for prefix, _ in tags])
    scores = {}
    for gap in GAPS:
        counts = np.array([transitions[gap][step] + 1 for step in STEPS])
        scores[gap] = np.log(counts / counts.max())[steps] * is_in_entity
    return scores
