"""Between entity spans and one BIO tag for each word."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from geistmed.data.document import Entity
from geistmed.errors import GeistmedError
from geistmed.tasks.encoding import Encoded, Word, join_windows
from geistmed.tasks.task import softmax

OUTSIDE = "O"


def is_tag(name: str) -> bool:
    prefix, _, label = name.partition("-")
    return name == OUTSIDE or (prefix in ("B", "I", "E", "S", "L", "U") and bool(label))


def split_tag(tag: str) -> tuple[str, str]:
    """Return ("B", "DATE") for `B-DATE`. BIOES and BILOU come out as B, I, E and S."""
    prefix, _, label = tag.partition("-")
    if not is_tag(tag):
        raise GeistmedError(
            f"The model's class '{tag}' is no tag such as O, B-DATE or I-DATE. "
            "Fine-tune it with `geistmed finetune --task ner`."
        )
    return {"L": "E", "U": "S"}.get(prefix, prefix), label


def touched_words(words: Sequence[Word], start: int, end: int) -> range:
    """Return the indices of the words that have a character in this span."""
    first = bisect_right(words, start, key=lambda word: word.end)
    return range(first, bisect_left(words, end, key=lambda word: word.start))


def place_entities(words: Sequence[Word], entities: Iterable[Entity]) -> dict[Entity, range]:
    """Map entities to their words. Of entities that share a word, only the longest stays."""
    taken = np.zeros(len(words), dtype=bool)
    placed = {}
    for entity in sorted(entities, key=lambda entity: (entity.start - entity.end, entity)):
        if (held := touched_words(words, entity.start, entity.end)) and not taken[held].any():
            taken[held] = True
            placed[entity] = held
    return placed


def best_path(
    log_probabilities: np.ndarray,
    tags: Sequence[tuple[str, str]],
    transitions: Sequence[np.ndarray] = (),
) -> np.ndarray:
    """Find the likeliest tags for (words, classes) in which every entity begins (Viterbi).

    `transitions` may hold further scores of shape (from, to) for each word but the first.
    """
    begun = {label for prefix, label in tags if prefix == "B"}
    free = np.array([prefix not in "IE" or label not in begun for prefix, label in tags])
    continues = np.array(
        [
            [prefix in "BI" and label == next_label for _, next_label in tags]
            for prefix, label in tags
        ]
    )
    penalty = np.where(free | continues, 0.0, -np.inf)  # (from, to)

    score = np.where(free, log_probabilities[0], -np.inf)
    came_from = np.zeros(log_probabilities.shape, dtype=np.int32)
    for index in range(1, len(came_from)):
        options = score[:, None] + penalty
        if transitions:
            options += transitions[index - 1]
        came_from[index] = options.argmax(0)
        score = options.max(0) + log_probabilities[index]
    path = np.full(len(came_from), score.argmax())
    for index in range(len(path) - 1, 0, -1):
        path[index - 1] = came_from[index, path[index]]
    return path


def find_runs(tags: Sequence[tuple[str, str]]) -> list[tuple[range, str]]:
    """Return the words and the label of each entity."""
    runs: list[tuple[range, str]] = []
    for index, (prefix, label) in enumerate(tags):
        if index and prefix in "IE" and tags[index - 1] in (("B", label), ("I", label)):
            runs[-1] = (range(runs[-1][0].start, index + 1), label)
        elif prefix != OUTSIDE:
            runs.append((range(index, index + 1), label))
    return runs


def words_between(
    encoded: Encoded, logits: Sequence[np.ndarray], config: Any, low: float, high: float
) -> list[Entity]:
    """Return the words whose probability of being in any entity is from `low` to below `high`."""
    by_token = join_windows(encoded, logits)
    words = [word for word in encoded.words if word.tokens.start < len(by_token)]
    by_tag = softmax(by_token[[word.tokens.start for word in words]], axis=1)
    labels = [split_tag(config.id2label[index])[1] for index in range(config.num_labels)]
    by_tag[:, [not label for label in labels]] = 0
    inside = by_tag.sum(1)
    return [
        Entity(words[n].start, words[n].end, labels[by_tag[n].argmax()], round(float(inside[n]), 4))
        for n in np.flatnonzero((low <= inside) & (inside < high))
    ]
