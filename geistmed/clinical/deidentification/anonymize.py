"""The command `corpus anonymize`, and the files that it writes. It guarantees nothing."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

from geistmed.claims import claim_file, claim_folder, claiming, is_empty
from geistmed.clinical.deidentification.anonymizer import Anonymized, Anonymizer
from geistmed.clinical.deidentification.detector import Detector, Findings
from geistmed.clinical.deidentification.findings import Finding
from geistmed.clinical.deidentification.review import Gold, Leaks
from geistmed.clinical.deidentification.settings import AnonymizeSettings
from geistmed.clinical.workers import Plan
from geistmed.data.corpora import JSON_LINES
from geistmed.data.document import Document, Entity
from geistmed.data.formats import Annotation
from geistmed.data.layout.columns import fold
from geistmed.data.locations import describe, input_paths
from geistmed.data.readers import inception
from geistmed.data.reading import MARKUP, read_corpus, read_documents
from geistmed.data.sheets import CSV_ENDINGS, staged_sheet
from geistmed.data.spelling import with_files
from geistmed.errors import GeistmedError, listed, require_positive
from geistmed.inference.resuming import Corpus, Journal, Skip, model_digest
from geistmed.outputs import staged_file, staged_folder

log = logging.getLogger(__name__)


CONTEXT = 40  # characters on each side of a finding in the review list
REVIEW_COLUMNS = (
    *("id", "original_id", "field", "start", "end", "label", "found_by"),
    *("before", "text", "after", "score", "replacement"),
)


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
    """Write a corpus with its identifiers replaced. Some will be missed.

        anonymize(AnonymizeSettings("letters/", "anonymized.jsonl")).documents

    Args:
        settings: The corpus, the outputs, and what to replace.
    """
    require_positive(workers=settings.workers)
    files = ResultFiles(settings, _claim_key(settings))
    shared = {name: getattr(settings, name) for name in signature(Anonymizer).parameters}
    anonymizer, replaced = Anonymizer(**shared), Counter[str]()
    with _discreet_readers():
        gold, report = Gold(settings), files.report
        corpus = _checked(settings, anonymizer, files)
        detector, detection = anonymizer.detector, _detection_options(anonymizer, settings)
        plan = Plan.of(detector.model, corpus.characters, settings.workers, settings.device)
        detector.device = plan.device
        with (
            Journal(files.out, settings.resume, detection) as journal,
            files.opened() as write,
            plan.start(anonymizer) as workers,
        ):
            detect = partial(workers.map_parcels, Anonymizer.detect)
            from_json = partial(_from_json, detector)
            detected = corpus.results("Anonymizing", journal, detect, _to_json, from_json)
            for anonymized in anonymizer.rewrite(detected, workers):
                write(anonymized)
                replaced.update(finding.label for text in anonymized.findings for finding in text)
                gold.add(anonymized)
                if report:
                    report.add(anonymized)
            leaks = None if settings.gold is None else gold.finish(anonymizer)
            by_label = dict(replaced.most_common())
            if report:
                report.write(detector, detection["model"], by_label, len(corpus.skipped), leaks)
    return AnonymizeResult(
        files.out, corpus.total, by_label, files.review, leaks, corpus.skipped, files.columns
    )


class ResultFiles:
    """The outputs of a run, which are claimed when this is made.

    Attributes:
        out: The JSON Lines file, or the folder of text files.
        review: The list of replacements.
        report: The page with the letters and the record of the run.
        columns: Beside a folder, the table of what a text file cannot hold.
    """

    def __init__(self, settings: AnonymizeSettings, inputs: Sequence[Path]) -> None:
        self._settings = settings
        self._kept_columns = kept_columns(settings.keep_column, settings.group_column)
        self._table_columns = [*filter(None, [settings.group_column]), *self._kept_columns]
        self._is_folder = os.fspath(settings.out).endswith(("/", os.sep))
        self._is_folder |= Path(settings.out).is_dir()
        self.columns: Path | None = None
        if self._is_folder:
            self.out = self._claim_folder(inputs)
        else:
            self.out = claim_file(settings.out, inputs, JSON_LINES)
        # None of these may get into a folder that is meant to be handed on.
        apart = [*inputs, self.out] if self._is_folder else inputs
        self.review = claim_file(settings.review, apart, CSV_ENDINGS) if settings.review else None
        self._found = claim_file(settings.found, apart, JSON_LINES) if settings.found else None
        self.report = None
        if settings.report:  # Only a page needs the template engine.
            from geistmed.clinical.deidentification.report import Report

            self.report = Report(settings.report, apart, settings)
        self._left_out = Counter[str]()

    def _claim_folder(self, inputs: Sequence[Path]) -> Path:
        settings = self._settings
        folder = claim_folder(settings.out, True, inputs)
        if not is_empty(folder):
            raise GeistmedError(f"{folder} is not empty. Choose another folder.")
        if settings.key and Path(settings.key).resolve().is_relative_to(folder.resolve()):
            raise GeistmedError(f"The key must not lie in {folder}. Keep it with the originals.")
        if self._table_columns or settings.keep_labels:
            self.columns = claim_file(f"{os.path.abspath(folder)}-columns.csv", inputs)
        return folder

    def check(self, document: Document) -> None:
        """Raise an error for a document that the output cannot hold."""
        if self._is_folder and document.text_pair is not None:
            raise GeistmedError(
                f"{document.origin} has two texts, and a text file holds one. Write a .jsonl file."
            )

    def check_columns(self, present: Collection[str]) -> None:
        """Raise an error if a column to keep is in no document."""
        folded = set(map(fold, present))
        if missing := [name for name in self._kept_columns if fold(name) not in folded]:
            raise GeistmedError(
                f"No document has the column {listed(missing)} of --keep-column. Their other "
                f"columns are: {listed(present) or 'none'}. --keep-ids and --keep-labels copy the "
                "columns of ids and labels."
            )

    @contextmanager
    def opened(self) -> Iterator[Callable[[Anonymized], None]]:
        """Yield a function that writes one document. The files appear when the block succeeds."""
        with ExitStack() as stack:
            add_finding = stack.enter_context(
                staged_sheet(self.review, REVIEW_COLUMNS, private=True)
            )
            originals = (
                stack.enter_context(staged_file(self._found, private=True)) if self._found else None
            )
            write_result = stack.enter_context(
                self._letters() if self._is_folder else self._lines()
            )

            def write(anonymized: Anonymized) -> None:
                result, original = self._with_kept(anonymized), anonymized.original
                write_result(result)
                for row in _review_rows(anonymized) if self.review else ():
                    add_finding(result.id, original.id, *row)
                if originals:
                    found = anonymized.findings[0]
                    spans = tuple(Entity(span.start, span.end, span.label) for span in found)
                    originals.write(
                        replace(original, entities=spans, relations=()).to_json() + "\n"
                    )

            yield write
        if count := self._left_out["labels"]:
            log.warning(
                "The labels of %d documents are left out. --keep-labels copies them.", count
            )
        if count := self._left_out["columns"]:
            log.warning(
                "The other columns of %d documents may identify, and are left out. --keep-column "
                "copies one.",
                count,
            )

    @contextmanager
    def _lines(self) -> Iterator[Callable[[Document], object]]:
        with staged_file(self.out) as stream:
            yield lambda document: stream.write(document.to_json() + "\n")

    @contextmanager
    def _letters(self) -> Iterator[Callable[[Document], object]]:
        has_labels = self._settings.keep_labels
        header = ["file", *self._table_columns, *["labels"] * has_labels]
        with staged_sheet(self.columns, header) as add_row, staged_folder(self.out, ()) as folder:

            def write(document: Document) -> None:
                [(_, file)] = with_files([document], folder, ".txt", subfolders=True)
                file.write_text(document.text, "utf-8", newline="")
                meta = {fold(name): value for name, value in document.meta.items()}
                cells = [meta.get(fold(name), "") for name in self._table_columns]
                labels = "|".join(document.labels or filter(None, [document.label]))
                add_row(file.relative_to(folder).as_posix(), *cells, *[labels] * has_labels)

            yield write

    def _with_kept(self, anonymized: Anonymized) -> Document:
        """Return the result with what the user has asked to copy, and count what is left out."""
        settings, original, result = self._settings, anonymized.original, anonymized.result
        wanted = set(map(fold, self._kept_columns))
        kept = {name: value for name, value in original.meta.items() if fold(name) in wanted}
        result = replace(result, meta=result.meta | kept)
        self._left_out["columns"] += len(original.meta) > len(result.meta)
        if settings.keep_labels:
            result = replace(result, label=original.label, labels=original.labels)
        elif original.label or original.labels:
            self._left_out["labels"] += 1
        return replace(result, id=original.id) if settings.keep_ids else result


def _claim_key(settings: AnonymizeSettings) -> list[Path]:
    """Claim a key that is to be made, and return all inputs, which no output may touch."""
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
        return read_documents(settings.corpus, settings, Annotation("entities"), skip)
    return read_corpus(settings.corpus, settings, alone=False, skip=skip)


def refuse_markup(document: Document) -> None:
    """Raise an error for a text that is HTML, CDA or HL7."""
    for name, sign in MARKUP.items():
        if re.match(sign, document.text[:20_000].lstrip(), re.DOTALL):
            raise GeistmedError(
                f"{document.origin} is {name}, in which names can hide. Give its plain text, "
                "or insist by naming the file's --format."
            )


def kept_columns(wanted: str | Sequence[str], group_column: str | None) -> list[str]:
    """Return the columns to copy, which must not include the one that gets a pseudonym."""
    columns = [wanted] if isinstance(wanted, str) else list(wanted)
    if group_column and fold(group_column) in map(fold, columns):
        raise GeistmedError(
            f"'{group_column}' is the --group-column, which gets a pseudonym. "
            "Take it out of --keep-column."
        )
    return columns


def _checked(settings: AnonymizeSettings, anonymizer: Anonymizer, files: ResultFiles) -> Corpus:
    """Check each document, and that the options fit the corpus as a whole."""
    knows_a_patient, span_labels, columns = False, set[str](), set[str]()

    def check(document: Document) -> None:
        nonlocal knows_a_patient
        if not settings.format:
            refuse_markup(document)
        files.check(anonymizer.check(document))
        knows_a_patient |= anonymizer.has_known_row(document)
        columns.update(document.meta)
        if settings.use_spans:
            span_labels.update(entity.label for entity in document.entities or ())

    corpus = Corpus(partial(_read, settings), check, settings.skip_bad)
    corpus.check_all(describe(settings.corpus))
    if settings.known is not None and not knows_a_patient:
        raise GeistmedError(
            "No patient of the corpus has a row in --known. Check that the column "
            f"'{settings.group_column}' holds the same ids in both."
        )
    anonymizer.check_leave(span_labels)
    files.check_columns(columns)
    return corpus


def _detection_options(anonymizer: Anonymizer, settings: AnonymizeSettings) -> dict[str, Any]:
    """Return what decides the detector's findings, which are all that a journal saves."""
    names = ("patterns_only", "use_spans", "min_probability", "max_length")
    model = anonymizer.detector.model
    return {name: getattr(settings, name) for name in names} | {
        "model": model and model_digest(model)
    }


def _to_json(findings: Findings, _: Document) -> list[Any]:
    return [[list(vars(finding).values()) for finding in in_text] for in_text in findings]


def _from_json(detector: Detector, texts: list[Any], _: Document) -> Findings:
    # A journal without scores has no doubts either, on which such a model's repeats depend.
    lacks_scores = any(len(row) < len(fields(Finding)) for rows in texts for row in rows)
    if lacks_scores and detector.rules.knows_clinical_text:
        raise GeistmedError(
            "An earlier geistmed began the unfinished run, and did not save this model's scores. "
            "Finish it with that release, or start again without --resume."
        )
    return [[Finding(*row) for row in rows] for rows in texts]


@contextmanager
def _discreet_readers() -> Iterator[None]:
    """Count the readers' warnings and show none, since they name files and quote lines."""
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


def _review_rows(anonymized: Anonymized) -> Iterator[tuple[object, ...]]:
    for place, text in enumerate(anonymized.original.texts):
        field = ("text", "text_pair")[place]
        for finding, new in zip(
            anonymized.findings[place], anonymized.replacements[place], strict=True
        ):
            start, end = finding.start, finding.end
            before, after = text[max(start - CONTEXT, 0) : start], text[end : end + CONTEXT]
            score = "" if finding.score is None else f"{finding.score:.2f}"
            found = field, start, end, finding.label, finding.found_by
            yield *found, before, text[start:end], after, score, new
