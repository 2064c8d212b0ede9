"""The page of `geistmed evaluate --report`, and the plain data that its template shows."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np

from geistmed.data.document import Document, Entity
from geistmed.data.spans import trimmed
from geistmed.errors import count_of
from geistmed.inference.evaluation.report.frame import Piece, passage, stretches, write_page
from geistmed.tasks.attributes import stated
from geistmed.tasks.scores import Metrics, label_columns
from geistmed.tasks.task import Task, averages

SHOWN = 25  # documents
MAX_ENTITIES, MAX_RELATIONS = 60, 20  # errors in one document
MAX_TEXT = 3000  # characters of a document that is labelled as a whole
MAX_LABELS = 30  # in the matrix
MAX_CURVES = 6
SIZE = 300  # of a plot, in the units of its SVG

Item = TypeVar("Item")
Link = tuple[Entity, Entity, str]  # a relation's head, its tail and its label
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


@dataclass(frozen=True)
class Mistake:
    """A document with errors.

    Attributes:
        passages: The stretches of its text that show them.
        quotes: Its wrong relations, or its codes' evidence: the kind, a caption and the text.
        labels: The wrong labels of the whole document, each with its kind.
    """

    id: str
    note: str
    passages: list[list[Piece]]
    quotes: list[tuple[str, str, list[Piece]]]
    labels: dict[str, str] = field(default_factory=dict)


def _errors(true: Set[Item], guessed: Set[Item]) -> dict[Item, str]:
    return dict.fromkeys(true - guessed, "missed") | dict.fromkeys(guessed - true, "spurious")


def _spans(document: Document) -> set[Entity]:
    """Put each entity's attributes into its label, so that a wrong one shows as an error."""
    described = ((entity, ", ".join(stated(entity))) for entity in document.entities or ())
    return {
        replace(entity, label=f"{entity.label} ({attributes})") if attributes else entity
        for entity, attributes in described
    }


def _links(document: Document) -> set[Link]:
    entities = document.entities or ()
    return {(entities[link.head], entities[link.tail], link.label) for link in document.relations}


def _entity_mistake(truth: Document, guess: Document) -> Mistake:
    true, guessed, text = _spans(truth), _spans(guess), truth.text
    wrong, wrong_links = _errors(true, guessed), _errors(_links(truth), _links(guess))
    kinds = wrong | dict.fromkeys(true & guessed, "right")
    passages = [
        passage(text, *part, kinds) for part in stretches(text, sorted(wrong)[:MAX_ENTITIES])
    ]
    quotes = []
    for (head, tail, label), kind in sorted(wrong_links.items())[:MAX_RELATIONS]:
        ends = {replace(head, label="head"): kind, replace(tail, label="tail"): kind}
        pieces = chain(*(passage(text, *part, ends) for part in stretches(text, sorted(ends))))
        quotes.append((kind, f"{kind} relation: {label}", list(pieces)))
    note = f"{len(true - guessed)} missed, {len(guessed - true)} spurious"
    if wrong_links:
        note += f"; wrong relations: {len(wrong_links)}"
    if len(wrong) > MAX_ENTITIES or len(wrong_links) > MAX_RELATIONS:
        note += "; only the first are shown"
    return Mistake(truth.id, note, passages, quotes)


def _label_mistake(task: Task, truth: Document, guess: Document) -> Mistake:
    true, scores = set(task.labels_of(truth)), guess.scores or {}
    labels = {
        f"{label} ({scores[label]:.2f})" if label in scores else label: kind
        for label, kind in sorted(_errors(true, set(task.labels_of(guess))).items())
    }
    quotes = [
        (
            "right" if label in true else "spurious",
            f"{label}, {span['score']:.0%}",
            [Piece(guess.text[span["start"] : span["end"]], "", [])],
        )
        for label, spans in guess.evidence.items()
        for span in spans
    ]
    passages = [[Piece(text[:MAX_TEXT], "", [])] for text in truth.texts]
    unshown = sum(len(text[MAX_TEXT:]) for text in truth.texts)
    more = count_of(unshown, "more character is", "more characters are")
    return Mistake(truth.id, f"{more} not shown" if unshown else "", passages, quotes, labels)


def _badness(task: Task, truth: Document, guess: Document) -> float | None:
    """Count the wrong entities and relations, or add up how far wrong labels' scores are off."""
    if guess.entities is not None:
        return len(_spans(truth) ^ _spans(guess)) + len(_links(truth) ^ _links(guess)) or None
    true, scores = set(task.labels_of(truth)), guess.scores or {}
    wrong = sorted(true ^ set(task.labels_of(guess)))
    return sum(abs((name in true) - scores.get(name, 0.0)) for name in wrong) if wrong else None


def worst_mistakes(
    task: Task, gold: Sequence[Document], predicted: Sequence[Document]
) -> tuple[int, list[Mistake]]:
    """Return how many documents have errors, and the worst of them."""
    cases = [
        (badness, truth, guess)
        for truth, guess in zip(gold, predicted, strict=True)
        if (badness := _badness(task, truth, guess)) is not None
    ]
    return len(cases), [
        _label_mistake(task, truth, guess)
        if guess.entities is None
        else _entity_mistake(truth, guess)
        for _, truth, guess in sorted(cases, key=lambda case: -case[0])[:SHOWN]
    ]


def write_report(
    file: Path,
    facts: dict[str, str],
    task: Task,
    gold: Sequence[Document],
    predicted: Sequence[Document],
    metrics: Metrics,
    warnings: Sequence[str] = (),
) -> None:
    """Write the scores, curves and worst errors, under the `facts` of the evaluation."""
    gold, predicted = list(map(trimmed, gold)), list(map(trimmed, predicted))
    has_entities = predicted[0].entities is not None
    has_matrix = has_entities or predicted[0].label is not None
    wrong, mistakes = worst_mistakes(task, gold, predicted)
    tables = {
        key.removeprefix("per_"): table
        for key, table in metrics.items()
        if key.startswith("per_") and isinstance(table, dict) and table
    }
    write_page(
        file,
        files(__package__).joinpath("page.html.jinja").read_text("utf-8"),
        facts=facts,
        metrics=metrics,
        averages=averages(metrics),
        warnings=warnings,
        tables=tables,
        columns={
            kind: list(dict.fromkeys(name for row in table.values() for name in averages(row)))
            for kind, table in tables.items()
        },
        confusion=confusion(gold, predicted) if has_matrix else None,
        curves=curves(task, gold, predicted),
        size=SIZE,
        has_entities=has_entities,
        wrong=wrong,
        mistakes=mistakes,
    )
