"""What labelled data must satisfy, whatever its format."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator

from geistmed.data.document import Document
from geistmed.data.formats import TASK_FIELDS
from geistmed.data.spans import check_span
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)


def any_labels(document: Document) -> list[str]:
    """The labels of every kind, each as often as it occurs."""
    spans = [entity.label for entity in document.entities or ()]
    return [*spans, *(document.labels or ()), *filter(None, [document.label])]


def _check(document: Document, task: str) -> None:
    if (field := TASK_FIELDS.get(task)) and getattr(document, field) is None:
        raise GeistmedError(
            f"the document has no {field}, which the task {task} needs. Complete or remove it, "
            "or check --task, --format and --label-column."
        )
    if task == "nli" and document.text_pair is None:
        raise GeistmedError("the task nli needs a second text, in a column 'text_pair'.")
    for entity in document.entities or ():
        check_span(entity, document.text)


def _warn_of_spellings(labels: Iterable[str], source: str) -> None:
    """They are not merged, since `pT1` and `PT1` may well differ."""
    spellings: dict[str, list[str]] = {}
    for label in sorted(labels):
        key = re.sub(r"\s|\.$", "", unicodedata.normalize("NFKC", label).casefold())
        spellings.setdefault(key, []).append(f"'{label}'")
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        log.warning("%s: these count as different labels: %s.", source, "; ".join(alike[:5]))


def checked(documents: Iterable[Document], source: str, task: str | None) -> Iterator[Document]:
    if task is None:
        yield from documents
        return
    empty, labels = 0, set[str]()
    for document in documents:
        try:
            _check(document, task)
        except GeistmedError as error:
            raise GeistmedError(f"{document.origin}: {error}") from None
        empty += not document.text.strip()
        labels.update(any_labels(document))
        yield document
    if empty:
        log.warning("%s: the text is empty in %d of the documents.", source, empty)
    _warn_of_spellings(labels, source)
