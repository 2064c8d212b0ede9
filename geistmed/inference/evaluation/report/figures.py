"""The confusion matrix and the curves, as plain data for the page."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from geistmed.data.document import Document
from geistmed.tasks.label_scores import label_columns
from geistmed.tasks.task import Task

MAX_LABELS = 30  # in the matrix
MAX_CURVES = 6
SIZE = 300  # of a plot, in the units of its SVG

Pair = tuple[str | None, str | None]  # gold and predicted; None where no entity has the span


@dataclass(frozen=True)
class Confusion:
    """The confusion matrix, with a row for each gold label."""

    labels: list[str | None]
    rows: list[list[int]]
    left_out: int  # the rarest labels


@dataclass(frozen=True)
class Curve:
    """One label's curves against all other labels."""

    label: str
    roc: str  # the points of an SVG line
    precision_recall: str


def _pairs(truth: Document, guess: Document) -> Iterator[Pair]:
    if guess.entities is None:
        yield truth.label, guess.label
        return
    true, guessed = set(truth.entities or ()), set(guess.entities)
    yield from ((entity.label, entity.label) for entity in true & guessed)
    wrong: dict[tuple[int, int], list[str]] = {}
    for entity in sorted(guessed - true):
        wrong.setdefault((entity.start, entity.end), []).append(entity.label)
    for entity in sorted(true - guessed):
        rivals = wrong.get((entity.start, entity.end))
        yield entity.label, rivals.pop() if rivals else None
    yield from ((None, label) for labels in wrong.values() for label in labels)


def confusion(gold: Sequence[Document], predicted: Sequence[Document]) -> Confusion:
    pairs = Counter(pair for both in zip(gold, predicted, strict=True) for pair in _pairs(*both))
    sizes = Counter(label for pair in pairs.elements() for label in pair if label is not None)
    labels: list[str | None] = [*sorted(label for label, _ in sizes.most_common(MAX_LABELS))]
    labels += [None] if any(None in pair for pair in pairs) else []
    rows = [[pairs[true, guessed] for guessed in labels] for true in labels]
    return Confusion(labels, rows, max(len(sizes) - MAX_LABELS, 0))


def curves(task: Task, gold: Sequence[Document], predicted: Sequence[Document]) -> list[Curve]:
    """Draw the curves of the most frequent labels that have positive and negative examples."""
    from sklearn.metrics import precision_recall_curve, roc_curve

    columns = label_columns([task.labels_of(document) for document in gold], predicted)
    usable = [label for label, (truth, _) in columns.items() if truth.any() and not truth.all()]
    usable.sort(key=lambda label: -columns[label][0].sum())
    drawn = []
    for label in usable[:MAX_CURVES]:
        false_alarms, hits, _ = roc_curve(*columns[label])
        precision, recall, _ = precision_recall_curve(*columns[label])
        drawn.append(Curve(label, _line(false_alarms, hits), _line(recall, precision)))
    return drawn


def _line(across: np.ndarray, up: np.ndarray) -> str:
    points = (f"{x * SIZE:.0f},{(1 - y) * SIZE:.0f}" for x, y in zip(across, up, strict=True))
    return " ".join(dict.fromkeys(points))  # each once, so that a large set makes no large page
