"""The work of `geistmed corpus anonymize`. It guarantees nothing."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import astuple, dataclass, fields, replace
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

from geistmed import progress
from geistmed.claims import claim_file, claiming
from geistmed.clinical.deidentification.anonymizer import Anonymized, Anonymizer
from geistmed.clinical.deidentification.findings import Finding
from geistmed.clinical.deidentification.leaks import LeakCounter, Leaks
from geistmed.clinical.deidentification.report import Report
from geistmed.clinical.deidentification.results import ResultFiles
from geistmed.data.detection import MARKUP
from geistmed.data.document import Document
from geistmed.data.formats import Annotation
from geistmed.data.locations import Data, describe, input_paths
from geistmed.data.readers import inception
from geistmed.data.reading import ReadSettings, read_corpus, read_documents
from geistmed.errors import GeistmedError
from geistmed.inference.resuming import Journal, model_digest
from geistmed.inference.screening import ScreenedDocuments, Skip
from geistmed.outputs import PathLike

log = logging.getLogger(__name__)

SPANS = Annotation("entities")


@dataclass(frozen=True)
class AnonymizeSettings(ReadSettings):
    """What `anonymize` reads, replaces and writes.

        AnonymizeSettings("letters/", "anonymized.jsonl", review="review.csv")

    In Python, `corpus`, `known` and `gold` may also be data in memory.

    Attributes:
        corpus: The letters: files, folders, globs or Hub datasets.
        out: A JSON Lines file, or FOLDER/ for a text file for each letter.
        model: An entity model's folder or Hub id. By default it is the ready model `deid`.
        review: A CSV file that lists each replacement. It holds the identifiers.
        leave: A label that is not replaced. There may be several.
        keep_ids: Copy the ids, unchecked, in place of numbers. An id is often a file's name, and
            that a patient's.
        keep_labels: Copy the documents' class labels, unchecked.
        device: auto, cpu, cuda or mps.
        max_length: The most tokens that the model reads at once.
        replace: labels, or surrogates: made-up values and shifted dates.
        key: The file of a secret that makes surrogates and pseudonyms the same in every run. It is
            made if it is absent.
        known: A table of each patient's names, dates and numbers. It needs `--group-column`.
        use_spans: Replace the input's own spans, and search for no others.
        gold: Letters with marked identifiers, on which to measure what stays.
        found: A JSON Lines file for the originals with the findings as spans, to be corrected.
        patterns_only: Use no model. Most names and places then stay.
        min_probability: The probability of being any identifier from which a word is replaced.
        always: A list of staff, wards and towns that always go, one on each line.
        never: A list of words and phrases that stay, one on each line.
        keep_column: Another column to copy, unchecked. There may be several.
        skip_bad: Leave out documents that cannot be read, and list them.
        resume: Go on from where an interrupted run with the same `--out` stopped.
        report: An HTML file for the record of the run and the marked letters. It holds the
            identifiers.
        group_column: The column that says which patient a letter is of. A pseudonym takes its
            place.
    """

    corpus: Data
    out: PathLike
    model: PathLike | None = None
    review: PathLike | None = None
    leave: str | Sequence[str] = ()
    keep_ids: bool = False
    keep_labels: bool = False
    device: str = "auto"
    max_length: int | None = None
    replace: str = "labels"
    key: PathLike | None = None
    known: Data | None = None
    use_spans: bool = False
    gold: Data | None = None
    found: PathLike | None = None
    patterns_only: bool = False
    min_probability: float | None = None
    always: PathLike | None = None
    never: PathLike | None = None
    keep_column: str | Sequence[str] = ()
    skip_bad: bool = False
    resume: bool = False
    report: PathLike | None = None


@dataclass(frozen=True)
class AnonymizeResult:
    """What `anonymize` did.

        result.replaced  # {"DATE": 441, "NAME": 196}

    Attributes:
        out: The file or folder that was written.
        documents: How many documents it holds.
        replaced: How many spans were replaced, by label.
        review: The list of replacements, if one was asked for.
        gold: What stayed of the identifiers in the gold data, if there was any.
        skipped: What is wrong with each record or file that `skip_bad` left out.
        columns: For a folder, the table beside it that holds the pseudonyms and kept columns.
    """

    out: Path
    documents: int
    replaced: dict[str, int]
    review: Path | None
    gold: Leaks | None
    skipped: list[str]
    columns: Path | None


@claiming()
def anonymize(settings: AnonymizeSettings) -> AnonymizeResult:
    """Writes a corpus with its identifiers replaced. Some will be missed.

        anonymize(AnonymizeSettings("letters/", "anonymized.jsonl")).documents

    Args:
        settings: The corpus, the outputs, and what to replace.
    """
    files = ResultFiles(settings, _claim_key(settings))
    shared = {name: getattr(settings, name) for name in signature(Anonymizer).parameters}
    anonymizer = Anonymizer(**shared)

    def check(document: Document) -> None:
        _refuse_markup(document, settings)
        files.check(anonymizer.check(document))

    documents = ScreenedDocuments(partial(_read, settings), check, settings.skip_bad)
    with _discreet_readers():
        gold = _Gold(settings)
        total = _check_all(documents, settings, anonymizer, files)
        replaced = Counter[str]()
        detection = _detection_options(anonymizer, settings)
        with (
            Journal(files.out, settings.resume, detection) as journal,
            closing(Report(files.report, settings)) if files.report else nullcontext() as report,
            files.opened() as write,
        ):
            saved = journal.results(documents, partial(_detect_as_json, anonymizer))
            detected = (
                (document, [[_from_json(row, anonymizer) for row in rows] for rows in texts])
                for document, texts in progress.track(
                    saved, "Anonymizing", total, journal.saved_documents
                )
            )
            for anonymized in anonymizer.rewrite(detected):
                write(anonymized)
                replaced.update(finding.label for text in anonymized.findings for finding in text)
                gold.add(anonymized)
                if report:
                    report.add(anonymized)
            leaks = None if settings.gold is None else gold.finish(anonymizer)
            by_label = dict(replaced.most_common())
            if report:
                skipped = len(documents.skipped)
                report.write(anonymizer.detector, detection["model"], by_label, skipped, leaks)
    for message in documents.skipped:
        log.warning("Skipped: %s", message)
    return AnonymizeResult(
        files.out, total, by_label, files.review, leaks, documents.skipped, files.columns
    )


def _claim_key(settings: AnonymizeSettings) -> list[Path]:
    """Claims a key that is to be made, and returns all inputs, which no output may touch."""
    inputs = input_paths(
        settings.corpus, settings.known, settings.gold, settings.always, settings.never
    )
    if not settings.key:
        return inputs
    key = Path(settings.key).expanduser()
    if not key.is_file():
        claim_file(key, inputs)
    elif any(map(key.samefile, inputs)):
        raise GeistmedError(f"{key} would be read as a document. Keep the key elsewhere.")
    return [*inputs, key]


def _read(settings: AnonymizeSettings, skip: Skip) -> Iterator[Document]:
    if settings.use_spans:
        return read_documents(settings.corpus, settings, SPANS, skip)
    return read_corpus(settings.corpus, settings, alone=False, skip=skip)


def _refuse_markup(document: Document, settings: AnonymizeSettings) -> None:
    for name, sign in () if settings.format else MARKUP.items():
        if re.match(sign, document.text[:20_000].lstrip(), re.DOTALL):
            raise GeistmedError(
                f"{document.origin} is {name}, in which names can hide. Give its plain text, "
                "or insist by naming the file's --format."
            )


def _check_all(
    documents: ScreenedDocuments,
    settings: AnonymizeSettings,
    anonymizer: Anonymizer,
    files: ResultFiles,
) -> int:
    """Reads the corpus once before any long work, and returns the number of its documents."""
    total, knows_a_patient = 0, False
    span_labels, columns = set[str](), set[str]()
    for document in progress.track(documents, "Checking"):
        total += 1
        knows_a_patient |= anonymizer.has_known_row(document)
        columns.update(document.meta)
        if settings.use_spans:
            span_labels.update(entity.label for entity in document.entities or ())
    if not total:
        empty = f"There are no documents in {describe(settings.corpus)}."
        raise GeistmedError(" ".join([empty, *documents.skipped[:1]]))
    if settings.known is not None and not knows_a_patient:
        raise GeistmedError(
            "No patient of the corpus has a row in --known. Check that the column "
            f"'{settings.group_column}' holds the same ids in both."
        )
    anonymizer.check_leave(span_labels)
    files.check_columns(columns)
    return total


def _detection_options(anonymizer: Anonymizer, settings: AnonymizeSettings) -> dict[str, Any]:
    """Returns what decides the detector's findings, which are all that a journal saves."""
    names = ("patterns_only", "use_spans", "min_probability", "max_length")
    model = anonymizer.detector.model
    return {name: getattr(settings, name) for name in names} | {
        "model": model and model_digest(model)
    }


def _detect_as_json(anonymizer: Anonymizer, documents: Iterator[Document]) -> Iterator[Any]:
    for findings in anonymizer.detector.detect(documents):
        yield [list(map(astuple, in_text)) for in_text in findings]


def _from_json(row: list[Any], anonymizer: Anonymizer) -> Finding:
    """A journal without scores has no doubts either, on which such a model's repeats depend."""
    if len(row) < len(fields(Finding)) and anonymizer.detector.rules.knows_clinical_text:
        raise GeistmedError(
            "An earlier geistmed began the unfinished run, and did not save this model's scores. "
            "Finish it with that release, or start again without --resume."
        )
    return Finding(*row)


@contextmanager
def _discreet_readers() -> Iterator[None]:
    """Counts the readers' warnings and shows none, since they name files and quote lines."""
    readers, warnings = logging.getLogger("geistmed.data"), dict[str, str]()
    handler = logging.Handler(logging.WARNING)
    vars(handler)["emit"] = lambda record: warnings.update({record.getMessage(): record.name})
    readers.addHandler(handler)
    readers.propagate = False
    try:
        yield
    finally:
        readers.removeHandler(handler)
        readers.propagate = True
    hidden = [message for message, reader in warnings.items() if reader != inception.__name__]
    for message in warnings.keys() - hidden:  # It only counts a project's documents.
        log.warning("%s", message)
    if hidden:
        log.warning(
            "Reading gave %d warnings, such as for files that are not read. They may name "
            "patients, so only `geistmed inspect` shows them.",
            len(hidden),
        )


class _Gold:
    """Measures a gold document as the corpus's copy of its text was treated, or else anew."""

    def __init__(self, settings: AnonymizeSettings) -> None:
        self._use_spans, self._counter = settings.use_spans, LeakCounter()
        self._waiting: dict[str, list[tuple[int, Document]]] = defaultdict(list)
        if settings.gold is not None:
            is_corpus = set(input_paths(settings.gold)) <= set(input_paths(settings.corpus))
            reading = settings if is_corpus else ReadSettings(group_column=settings.group_column)
            for number, document in enumerate(read_documents(settings.gold, reading, SPANS), 1):
                meta = dict(document.meta)
                if settings.group_column:  # Without that column, it is a patient of its own.
                    meta.setdefault(settings.group_column, f"gold document {number}")
                self._waiting[document.text].append((number, replace(document, meta=meta)))

    def add(self, anonymized: Anonymized) -> None:
        for number, document in self._waiting.pop(anonymized.original.text, ()):
            self._counter.add(number, document, anonymized.findings[0])

    def finish(self, anonymizer: Anonymizer) -> Leaks:
        rest = [copies[0][1] for copies in self._waiting.values()]
        if rest and self._use_spans:
            raise GeistmedError(f"{rest[0].origin} is not in the corpus, so it has no spans there.")
        for anonymized in anonymizer.run(rest) if rest else ():
            self.add(anonymized)
        return self._counter.result()
