"""`geistmed corpus anonymize`. It guarantees nothing."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import tee
from pathlib import Path

from geistmed.claims import claim_file, claiming
from geistmed.corpus.findings import Finding, find, redact
from geistmed.corpus.sheets import CSV, staged_sheet
from geistmed.data.corpora import JSON_LINES, corpus_paths, read_all
from geistmed.data.document import Document, Entity
from geistmed.data.reading import ReadSettings
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike, staged_file

log = logging.getLogger(__name__)

CONTEXT = 40
COLUMNS = (
    *("id", "original_id", "field", "start", "end", "label", "found_by"),
    *("before", "text", "after"),
)


@dataclass(frozen=True)
class AnonymizeSettings(ReadSettings):
    corpus: Sequence[PathLike]
    out: PathLike
    model: PathLike | None = None  # an entity model; without one, only the patterns apply
    review: PathLike | None = None
    leave: Sequence[str] = ()  # the labels of entities that are not replaced
    # Neither is searched for names. An id is often a file's name, and that a patient's.
    keep_ids: bool = False
    keep_labels: bool = False
    device: str = "auto"
    max_length: int | None = None


@dataclass(frozen=True)
class AnonymizeResult:
    out: Path
    documents: int
    replaced: dict[str, int]  # by label
    review: Path | None


@claiming()
def anonymize(settings: AnonymizeSettings) -> AnonymizeResult:
    """Replace the identifiers that a model or a pattern finds. Some will be missed."""
    inputs = corpus_paths(settings.corpus)
    out = claim_file(settings.out, inputs, JSON_LINES)
    review = claim_file(settings.review, inputs, CSV) if settings.review else None
    documents, again = tee(read_all(settings.corpus, settings, "Anonymizing"))
    entities = _entities(settings, (part for one in again for part in _parts(one).values()))
    replaced = Counter[str]()
    number = labelled = 0
    with staged_sheet(review, COLUMNS) as add_row, staged_file(out) as stream:
        for number, document in enumerate(documents, 1):
            new_id = document.id if settings.keep_ids else str(number)
            texts = {}
            for field, part in _parts(document).items():
                found = find(part.text, next(entities), settings.leave)
                texts[field] = redact(part.text, found)
                for one in found:
                    replaced[one.label] += 1
                    add_row(new_id, document.id, field, *_describe(one, part.text))
            # Built anew, so that no other field can bring the original along.
            result = Document(new_id, texts["text"], texts.get("text_pair"))
            if settings.keep_labels:
                result = replace(result, label=document.label, labels=document.labels)
            labelled += bool(document.label or document.labels)
            stream.write(result.to_json() + "\n")
    if labelled and not settings.keep_labels:
        log.warning("The labels of %d documents are left out. --keep-labels copies them.", labelled)
    return AnonymizeResult(out, number, dict(replaced.most_common()), review)


def _describe(one: Finding, text: str) -> tuple[object, ...]:
    start, end = one.start, one.end
    before, after = text[max(start - CONTEXT, 0) : start], text[end : end + CONTEXT]
    return start, end, one.label, one.found_by, before, text[start:end], after


def _parts(document: Document) -> dict[str, Document]:
    texts = {"text": document.text, "text_pair": document.text_pair}
    return {
        field: Document(document.id, text, origin=document.origin)
        for field, text in texts.items()
        if text is not None
    }


def _entities(settings: AnonymizeSettings, parts: Iterable[Document]) -> Iterator[Iterable[Entity]]:
    if settings.model is None:
        log.warning("Without --model, only patterns apply: addresses and many names stay.")
        return (() for _ in parts)
    from geistmed.prediction.predictor import Predictor

    predictor = Predictor(settings.model, device=settings.device, max_length=settings.max_length)
    if predictor.task != "ner":
        raise GeistmedError(
            f"{settings.model} is a {predictor.task} model, and finds no entities. "
            "Train one with `geistmed finetune --task ner`."
        )
    return (predicted.entities or () for predicted in predictor.stream(parts))
