"""What the formats of annotation tools share: links by id, inventories, and several annotators."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from geistmed.data.document import Document, Relation
from geistmed.data.formats import Annotation, ReadSettings, leave_out
from geistmed.errors import GeistmedError, count_of

log = logging.getLogger(__name__)


class Link(NamedTuple):
    """A relation as a tool stores it, with the ids of two spans."""

    label: str
    head: Hashable
    tail: Hashable
    score: float | None = None


def relations_of(
    links: Iterable[Link], span_ids: Iterable[Hashable], where: object
) -> tuple[Relation, ...]:
    """Turn links into relations, given each entity's id. A span with two labels is two entities."""
    indices = defaultdict(list)
    for index, span_id in enumerate(span_ids):
        indices[span_id].append(index)
    relations: list[Relation] = []
    for label, head, tail, score in links:
        if label and (pairs := list(product(indices[head], indices[tail]))):
            relations += (Relation(label, *pair, score=score) for pair in pairs)
        else:
            leave_out("relations without a label, or to a span that is not read", where)
    return tuple(relations)


class Inventory:
    """The labels and values that documents use, which a tool must be told of beforehand."""

    def __init__(self) -> None:
        self.spans, self.relations = set[str](), set[str]()
        self.attributes: dict[str, set[bool | str]] = defaultdict(set)
        self.classes: dict[str, set[str]] = defaultdict(set)  # under "label" and "labels"
        self.has_codes = self.has_pair = False

    def note(self, document: Document) -> Document:
        """Add what a document uses, and return it."""
        self.has_pair |= document.text_pair is not None
        self.relations.update(relation.label for relation in document.relations)
        for entity in document.entities or ():
            self.spans.add(entity.label)
            self.has_codes |= bool(entity.code)
            for name, value in entity.attributes.items():
                self.attributes[name].add(value)
        scored = document.scores or ()  # also the classes that were never predicted
        if document.label is not None:
            self.classes["label"].update([document.label], scored)
        if document.labels is not None:
            self.classes["labels"].update(document.labels, scored)
        return document


def _judgement(document: Document) -> object:
    """Return all that an annotator has said of a document, regardless of the order."""
    entities = document.entities or ()
    spans = Counter((span, frozenset(span.attributes.items()), span.code) for span in entities)
    links = {(link.label, entities[link.head], entities[link.tail]) for link in document.relations}
    return spans, links, document.label, sorted(document.labels or ())


def without_labels(document: Document) -> Document:
    """Return the document as one that nobody has annotated."""
    return replace(document, entities=None, label=None, labels=None)


def choose(
    versions: Mapping[str, Document], settings: ReadSettings, annotation: Annotation | None
) -> Document:
    """Return the version of the annotator whom the user named, or the one that all agree on.

    `versions` maps annotators to their documents. Disagreement is an error, unless no labels are
    needed; then the document is returned without any.
    """
    by_name = {name.casefold(): version for name, version in versions.items()}
    for name in (settings.annotator or "").split(","):
        if chosen := by_name.get(name.strip().casefold()):
            return chosen
    first, *others = versions.values()
    if all(_judgement(other) == _judgement(first) for other in others):
        return first
    problem = (
        f"{first.origin}: the annotators {', '.join(versions)} disagree. Curate the document, "
        "or say whose labels count with --annotator."
    )
    if annotation is not None:
        raise GeistmedError(problem)
    log.warning("%s", problem)
    return without_labels(first)


def warn_of_unannotated(source: object, count: int) -> None:
    """Tell the user how many documents of a project nobody has worked on."""
    if count:
        documents = count_of(count, "document is", "documents are")
        log.warning("%s: %s not annotated yet, and so left out.", source, documents)
