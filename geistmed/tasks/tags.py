"""Between entity spans and one BIO tag for each word.

A tagger decides each word by itself, so with few labels it breaks entities apart: "V." and "Jäger"
both begin a name. Nor do most tokenizers show it whether a space or a line break lies between two
words. The transitions, which count what follows a word of an entity in the training data, tell the
decoder both. All labels share them, so a few letters are enough.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from geistmed.data.document import Document, Entity
from geistmed.data.words import trim, word_spans
from geistmed.errors import GeistmedError
from geistmed.tasks.encoding import Encoded, Word, join_windows
from geistmed.tasks.task import softmax

OUTSIDE = "O"
GAPS = ("nothing", "space", "line_break")  # between two words; a tab counts as a line break
STEPS = ("same_entity", "same_label", "other_label", "outside")  # where the next word lies
LINE_BREAK = re.compile(r"[\t\n\v\f\r\x85\u2028\u2029]")

Words = Sequence[tuple[Any, ...]]  # a `Word` each, or only its start and its end
Tag = tuple[str, str]  # its prefix and its label
Transitions = dict[str, dict[str, int]]  # the count of each step, for each gap


def is_tag(name: str) -> bool:
    prefix, _, label = name.partition("-")
    return name == OUTSIDE or (prefix in ("B", "I", "E", "S", "L", "U") and bool(label))


def split_tag(tag: str) -> Tag:
    """Return ("B", "DATE") for `B-DATE`. BIOES and BILOU come out as B, I, E and S."""
    prefix, _, label = tag.partition("-")
    if not is_tag(tag):
        raise GeistmedError(
            f"The model's class '{tag}' is no tag such as O, B-DATE or I-DATE. "
            "Fine-tune it with `geistmed finetune --task ner`."
        )
    return {"L": "E", "U": "S"}.get(prefix, prefix), label


def tags_of(config: Any) -> list[Tag]:
    return [split_tag(config.id2label[index]) for index in range(config.num_labels)]


def touched_words(words: Words, start: int, end: int) -> range:
    """Return the indices of the words that have a character in this span."""
    first = bisect_right(words, start, key=itemgetter(1))
    return range(first, bisect_left(words, end, key=itemgetter(0)))


def labelled_words(words: Words, document: Document) -> set[tuple[str, int]]:
    """Return (label, the word's index) for every word that one of the entities touches."""
    return {
        (entity.label, index)
        for entity in document.entities or ()
        for index in touched_words(words, *trim(document.text, entity.start, entity.end))
    }


def place_entities(words: Words, entities: Iterable[Entity]) -> dict[Entity, range]:
    """Map entities to their words. Of entities that share a word, only the longest stays."""
    taken = np.zeros(len(words), dtype=bool)
    placed = {}
    for entity in sorted(entities, key=lambda entity: (entity.start - entity.end, entity)):
        if (held := touched_words(words, entity.start, entity.end)) and not taken[held].any():
            taken[held] = True
            placed[entity] = held
    return placed


def gaps_between(text: str, words: Words) -> list[str]:
    """Return what lies before each word but the first, as one of `GAPS`."""
    gaps = (text[word[1] : following[0]] for word, following in pairwise(words))
    return [
        "line_break" if LINE_BREAK.search(gap) else "space" if gap else "nothing" for gap in gaps
    ]


def count_transitions(documents: Iterable[Document]) -> Transitions:
    """Count what follows each word of an entity."""
    counts = {gap: dict.fromkeys(STEPS, 0) for gap in GAPS}
    for document in documents:
        words = word_spans(document.text)
        placed = place_entities(words, document.entities or ())
        owners = {index: entity for entity in placed for index in placed[entity]}
        for index, gap in enumerate(gaps_between(document.text, words)):
            entity, following = owners.get(index), owners.get(index + 1)
            if entity is None:
                continue
            if following is None:
                counts[gap]["outside"] += 1
            elif following is entity:
                counts[gap]["same_entity"] += 1
            else:
                counts[gap]["same_label" if following.label == entity.label else "other_label"] += 1
    return counts


def _step_scores(counts: dict[str, int], prefixes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return what a tag adds to the log probability of the next over one gap, as (from, to).

    That is the log of a step's count, plus one, over that of the gap's most frequent step. So the
    usual step costs nothing, and neither does any step over a gap that training never showed.
    """
    scores = {step: np.log((counts[step] + 1) / (max(counts.values()) + 1)) for step in STEPS}
    is_outside = prefixes == OUTSIDE
    return np.select(
        [is_outside[:, None], is_outside, np.isin(prefixes, ("I", "E")), labels[:, None] == labels],
        [0.0, scores["outside"], scores["same_entity"], scores["same_label"]],
        scores["other_label"],
    )


def best_path(
    log_probabilities: np.ndarray,
    tags: Sequence[Tag],
    transitions: Transitions | None = None,
    gaps: Sequence[str] = (),
) -> list[int]:
    """Find the likeliest tags for (words, classes) in which every entity begins (Viterbi).

    With `transitions`, `gaps` holds what lies before each word but the first.
    """
    prefixes, labels = np.array(tags).T
    is_free = ~(np.isin(prefixes, ("I", "E")) & np.isin(labels, labels[prefixes == "B"]))
    continues = (labels[:, None] == labels) & np.isin(prefixes, ("B", "I"))[:, None]
    penalty = np.where(is_free | continues, 0.0, -np.inf)  # (from, to)
    steps = [penalty] * (len(log_probabilities) - 1)
    if transitions:
        by_gap = {gap: penalty + _step_scores(transitions[gap], prefixes, labels) for gap in GAPS}
        steps = [by_gap[gap] for gap in gaps]

    best = log_probabilities.astype(float)  # of any path that gives a word a tag
    best[0, ~is_free] = -np.inf
    for before, step, after in zip(best[:-1, :, None], steps, best[1:], strict=True):
        after += np.maximum.reduce(before + step)
    path = [int(best[-1].argmax())]
    for before, step in zip(best[-2::-1], reversed(steps), strict=True):
        path.append(int((before + step[:, path[-1]]).argmax()))
    return path[::-1]


def find_runs(tags: Sequence[Tag]) -> list[tuple[range, str]]:
    """Return the words and the label of each entity."""
    runs: list[tuple[range, str]] = []
    for index, (prefix, label) in enumerate(tags):
        if index and prefix in "IE" and tags[index - 1] in (("B", label), ("I", label)):
            runs[-1] = (range(runs[-1][0].start, index + 1), label)
        elif prefix != OUTSIDE:
            runs.append((range(index, index + 1), label))
    return runs


def read_words(encoded: Encoded, logits: Sequence[np.ndarray]) -> tuple[list[Word], np.ndarray]:
    """Return the words that were not cut, and the logits of each one's first token."""
    by_token = join_windows(encoded, logits)
    words = [word for word in encoded.words if word.tokens.start < len(by_token)]
    return words, by_token[[word.tokens.start for word in words]]


def words_between(
    encoded: Encoded, logits: Sequence[np.ndarray], config: Any, low: float, high: float
) -> list[Entity]:
    """Return the words whose probability of being in any entity is from `low` to below `high`."""
    words, by_word = read_words(encoded, logits)
    by_tag, labels = softmax(by_word), [label for _, label in tags_of(config)]
    by_tag[:, [not label for label in labels]] = 0
    inside = by_tag.sum(1)
    return [
        Entity(words[n].start, words[n].end, labels[by_tag[n].argmax()], round(float(inside[n]), 4))
        for n in np.flatnonzero((low <= inside) & (inside < high))
    ]
