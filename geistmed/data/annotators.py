"""Chooses whose labels count where several people have annotated a document."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from geistmed.data.document import Document
from geistmed.data.formats import Annotation, ReadSettings
from geistmed.errors import GeistmedError, count_of

log = logging.getLogger(__name__)


def _judgement(document: Document) -> object:
    """All that an annotator has said of a document, regardless of the order."""
    entities = document.entities or ()
    spans = Counter((span, frozenset(span.attributes.items()), span.code) for span in entities)
    links = {(link.label, entities[link.head], entities[link.tail]) for link in document.relations}
    return spans, links, document.label, sorted(document.labels or ())


def without_labels(document: Document) -> Document:
    """Returns the document as one that nobody has annotated."""
    return replace(document, entities=None, label=None, labels=None)


def choose(
    versions: Mapping[str, Document], settings: ReadSettings, annotation: Annotation | None
) -> Document:
    """Returns the version of the annotator whom the user named, or the one that all agree on.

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
    """Tells the user how many documents of a project nobody has worked on."""
    if count:
        documents = count_of(count, "document is", "documents are")
        log.warning("%s: %s not annotated yet, and so left out.", source, documents)
