"""The page of `geistmed evaluate --report`, and the plain data that its template shows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import chain
from pathlib import Path

import numpy as np

from geistmed.data.document import Document, Entity
from geistmed.data.spans import trimmed
from geistmed.errors import count_of
from geistmed.inference.evaluation.report.frame import (
    Piece,
    passage,
    stretches,
    write_page,
)
from geistmed.tasks.attributes import stated
from geistmed.tasks.scores import Metrics, label_columns
from geistmed.tasks.task import Task, averages

SHOWN = 25  # documents
MAX_ENTITIES, MAX_RELATIONS = 60, 20  # errors in one document
MAX_TEXT = 3000  # characters of a document that is labelled as a whole
MAX_LABELS = 30  # in the matrix
MAX_CURVES = 6
SIZE = 300  # of a plot, in the units of its SVG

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
class WrongRelation:
    """A relation that is "missed" or "spurious", with the text around its head and its tail."""

    kind: str
    label: str
    passage: list[Piece]


@dataclass(frozen=True)
class Evidence:
    """The passages that speak for a predicted label."""

    label: str
    is_right: bool
    passages: list[tuple[float, str]]  # the share and the text of each


@dataclass(frozen=True)
class Mistake:
    """A document with errors, and the passages that show them."""

    id: str
    missed: list[str]
    spurious: list[str]
    passages: list[list[Piece]]
    note: str = ""
    evidence: Sequence[Evidence] = ()
    relations: Sequence[WrongRelation] = ()


def evidence_of(truth: Document, guess: Document) -> list[Evidence]:
    evidence = []
    for label, spans in guess.evidence.items():
        passages = [(span["score"], guess.text[span["start"] : span["end"]]) for span in spans]
        evidence.append(Evidence(label, label in (truth.labels or ()), passages))
    return evidence


def entity_mistakes(
    gold: Sequence[Document], predicted: Sequence[Document]
) -> tuple[int, list[Mistake]]:
    """Return how many documents have errors, and the documents with the most."""
    cases = []
    for truth, guess in zip(gold, predicted, strict=True):
        true = set(map(_described, truth.entities or ()))
        guessed = set(map(_described, guess.entities or ()))
        true_links, guessed_links = _links(truth), _links(guess)
        wrong_links = dict.fromkeys(true_links - guessed_links, "missed")
        wrong_links |= dict.fromkeys(guessed_links - true_links, "spurious")
        if errors := len(true ^ guessed) + len(wrong_links):
            cases.append((errors, truth, true, guessed, wrong_links))
    cases.sort(key=lambda case: -case[0])
    return len(cases), [
        _with_relations(_marked(truth, true, guessed), truth.text, wrong_links)
        for _, truth, true, guessed, wrong_links in cases[:SHOWN]
    ]


def _links(document: Document) -> set[Link]:
    entities = document.entities or ()
    return {(entities[link.head], entities[link.tail], link.label) for link in document.relations}


def _with_relations(mistake: Mistake, text: str, kinds: dict[Link, str]) -> Mistake:
    """Add the first of a document's wrong relations, each with its head and its tail marked."""
    relations = []
    for (head, tail, label), kind in sorted(kinds.items())[:MAX_RELATIONS]:
        ends = {replace(head, label="head"): kind, replace(tail, label="tail"): kind}
        passages = (passage(text, *stretch, ends) for stretch in stretches(text, sorted(ends)))
        relations.append(WrongRelation(kind, label, list(chain.from_iterable(passages))))
    note = mistake.note + (f"; wrong relations: {len(kinds)}" if kinds else "")
    if len(kinds) > MAX_RELATIONS:
        note += f", of which the first {MAX_RELATIONS} are shown"
    return replace(mistake, note=note, relations=relations)


def _described(entity: Entity) -> Entity:
    """Put an entity's attributes into its label, so that a wrong one shows as an error."""
    attributes = ", ".join(stated(entity))
    return replace(entity, label=f"{entity.label} ({attributes})") if attributes else entity


def _marked(document: Document, true: set[Entity], guessed: set[Entity]) -> Mistake:
    kinds = dict.fromkeys(true, "missed") | dict.fromkeys(guessed, "spurious")
    kinds |= dict.fromkeys(true & guessed, "right")
    wrong, text = sorted(true ^ guessed), document.text
    note = f"{len(true - guessed)} missed, {len(guessed - true)} spurious"
    if len(wrong) > MAX_ENTITIES:
        note += f"; the first {MAX_ENTITIES} are shown"
    passages = [passage(text, *stretch, kinds) for stretch in stretches(text, wrong[:MAX_ENTITIES])]
    return Mistake(document.id, [], [], passages, note)


def label_mistakes(
    task: Task, gold: Sequence[Document], predicted: Sequence[Document]
) -> tuple[int, list[Mistake]]:
    """Return how many documents have errors, and those whose wrong scores are furthest off."""
    cases = []
    for truth, guess in zip(gold, predicted, strict=True):
        true, guessed = set(task.labels_of(truth)), set(task.labels_of(guess))
        if true != guessed:
            scores = guess.scores or {}
            wrong = sorted(true ^ guessed)
            distance = sum(abs((label in true) - scores.get(label, 0.0)) for label in wrong)
            cases.append((distance, truth, true - guessed, guessed - true, guess))
    cases.sort(key=lambda case: -case[0])

    mistakes = []
    for _, truth, *wrong_labels, guess in cases[:SHOWN]:
        scores = guess.scores or {}
        texts = truth.texts
        unshown = sum(len(text[MAX_TEXT:]) for text in texts)
        missed, spurious = (
            [f"{label} ({scores[label]:.2f})" if label in scores else label for label in labels]
            for labels in map(sorted, wrong_labels)
        )
        passages = [[Piece(text[:MAX_TEXT], "", [])] for text in texts]
        more = count_of(unshown, "more character is", "more characters are")
        note = f"{more} not shown" if unshown else ""
        mistakes.append(
            Mistake(truth.id, missed, spurious, passages, note, evidence_of(truth, guess))
        )
    return len(cases), mistakes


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
    wrong, mistakes = (
        entity_mistakes(gold, predicted) if has_entities else label_mistakes(task, gold, predicted)
    )
    pairs = zip(gold, predicted, strict=True)
    right = [
        (truth, guess)
        for truth, guess in pairs
        if guess.evidence and task.items(truth) == task.items(guess)
    ]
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
        examples=[(truth.id, evidence_of(truth, guess)) for truth, guess in right[:SHOWN]],
        confusion=confusion(gold, predicted) if has_matrix else None,
        curves=curves(task, gold, predicted),
        size=SIZE,
        has_entities=has_entities,
        wrong=wrong,
        mistakes=mistakes,
    )
