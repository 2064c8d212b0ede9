"""The worst errors, as plain data for the page."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from geistmed.data.document import Document, Entity
from geistmed.errors import count_of
from geistmed.inference.evaluation.report.marking import Piece, passage, stretches
from geistmed.tasks.attributes import stated
from geistmed.tasks.task import Task

SHOWN = 25  # documents
MAX_ENTITIES, MAX_RELATIONS = 60, 20  # errors in one document
MAX_TEXT = 3000  # characters of a document that is labelled as a whole

Link = tuple[Entity, Entity, str]  # a relation's head, its tail and its label


@dataclass(frozen=True)
class Mistake:
    """A document with errors, and the passages that show them."""

    id: str
    missed: list[str]
    spurious: list[str]
    passages: list[list[Piece]]
    note: str = ""
    evidence: Sequence["Evidence"] = ()
    relations: Sequence["WrongRelation"] = ()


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
        texts = [text for text in (truth.text, truth.text_pair) if text is not None]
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
