"""The checks that every document passes, whatever its format."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

from geistmed.data.document import Document
from geistmed.data.formats import Annotation, wanted_field, warning_of_left_out
from geistmed.data.spans import check_span
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

MAX_CHARACTERS = 5_000_000
FEW_DOCUMENTS = 4  # of fewer, anything may be true by chance
_GARBLED_UMLAUT = re.compile("Ã[¤¶¼Ÿ]")  # UTF-8's ä, ö, ü and ß, seen as Windows-1252


def any_labels(document: Document) -> list[str]:
    """Return a document's span labels and classes, each as often as it occurs."""
    spans = [entity.label for entity in document.entities or ()]
    return [*spans, *(document.labels or ()), *filter(None, [document.label])]


def _check_annotation(document: Document, annotation: Annotation) -> None:
    if (field := wanted_field(annotation)) and getattr(document, field) is None:
        raise GeistmedError(
            f"the document has no {field}, which {annotation.needed_by} needs. Complete or "
            "remove it, or check --task, --format and --label-column."
        )
    if annotation and annotation.needs_pair and document.text_pair is None:
        raise GeistmedError(f"{annotation.needed_by} needs a second text, in a column 'text_pair'.")
    for entity in document.entities or ():
        check_span(entity, document.text)


def _warn_of_spellings(labels: Iterable[str], source: str) -> None:
    """Warn of labels that look alike. They are not merged, since `pT1` and `PT1` may differ."""
    spellings: dict[str, list[str]] = {}
    for label in sorted(labels):
        key = re.sub(r"\s|\.$", "", unicodedata.normalize("NFKC", label).casefold())
        spellings.setdefault(key, []).append(f"'{label}'")
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        log.warning("%s: these count as different labels: %s.", source, "; ".join(alike[:5]))


def _warn_if_degenerate(labels: Counter[str], documents: int, source: str) -> None:
    """Warn of classes that suggest that the wrong column was read."""
    everywhere = [label for label, count in labels.items() if count == documents]
    used_once = sum(count == 1 for count in labels.values())
    if documents >= FEW_DOCUMENTS and everywhere:
        problem = f"every document has the label '{everywhere[0]}'"
    elif documents >= 2 * FEW_DOCUMENTS and used_once > 0.8 * labels.total():
        problem = "nearly every label occurs just once"
    else:
        return
    log.warning("%s: %s. Check them with `geistmed inspect`, and --label-column.", source, problem)


def _watch_umlauts(documents: Iterable[Document]) -> Iterator[Document]:
    warned = False
    for document in documents:
        if not warned and _GARBLED_UMLAUT.search(document.text):
            warned = True
            log.warning(
                "%s has garbled umlauts, such as Ã¼ for ü: the file mixes encodings, or was once "
                "saved in a wrong one. Save it anew as UTF-8.",
                document.origin,
            )
        yield document


def checked(
    documents: Iterable[Document], source: str, annotation: Annotation | None
) -> Iterator[Document]:
    """Yield a source's documents if they have the annotation, and warn of what looks wrong."""
    documents = warning_of_left_out(_watch_umlauts(documents), source)
    if annotation is None:
        yield from documents
        return
    empty, count, labels = 0, 0, Counter[str]()
    for document in documents:
        try:
            _check_annotation(document, annotation)
        except GeistmedError as error:
            raise GeistmedError(f"{document.origin}: {error}") from None
        empty += not document.text.strip()
        labels.update(any_labels(document))
        count += 1
        yield document
    if empty:
        log.warning("%s: the text is empty in %d of the documents.", source, empty)
    _warn_of_spellings(labels, source)
    if wanted_field(annotation) in ("label", "labels"):
        _warn_if_degenerate(labels, count, source)


def check_text(document: Document, limit: int = MAX_CHARACTERS) -> None:
    """Refuse a document that is too long to tokenize, or that is no valid Unicode."""
    where, pair = document.origin or document.id, document.text_pair or ""
    if (size := len(document.text) + len(pair)) > limit:
        raise GeistmedError(
            f"{where}: the document has {size:,} characters, and the limit is "
            f"{limit:,}. Split it into several."
        )
    try:
        (document.text + pair).encode()
    except UnicodeEncodeError as error:
        raise GeistmedError(
            f"{where}: character {error.start + 1} is broken Unicode. Give the text as UTF-8."
        ) from error
