"""The files that `corpus anonymize` writes, and what it lets into them."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from geistmed.claims import claim_file, claim_folder, is_empty
from geistmed.clinical.deidentification.anonymizer import Anonymized
from geistmed.data.corpora import JSON_LINES
from geistmed.data.document import Document, Entity
from geistmed.data.layout.columns import fold
from geistmed.data.writers.names import with_files
from geistmed.errors import GeistmedError, listed
from geistmed.inference.evaluation.report.page import claim_report
from geistmed.outputs import staged_file, staged_folder
from geistmed.pretraining.corpus.sheets import CSV, staged_sheet

if TYPE_CHECKING:
    from geistmed.clinical.deidentification.anonymize import AnonymizeSettings

log = logging.getLogger(__name__)

CONTEXT = 40  # characters on each side of a finding in the review list
REVIEW_COLUMNS = (
    *("id", "original_id", "field", "start", "end", "label", "found_by"),
    *("before", "text", "after", "score", "replacement"),
)


class ResultFiles:
    """The outputs of a run, which are claimed when this is made.

    Attributes:
        out: The JSON Lines file, or the folder of text files.
        review: The list of replacements.
        report: The page with the letters and the record of the run.
        columns: Beside a folder, the table of what a text file cannot hold.
    """

    def __init__(self, settings: "AnonymizeSettings", inputs: Sequence[Path]) -> None:
        self._settings = settings
        wanted = settings.keep_column
        self._kept_columns = [wanted] if isinstance(wanted, str) else list(wanted)
        if settings.group_column and fold(settings.group_column) in map(fold, self._kept_columns):
            raise GeistmedError(
                f"'{settings.group_column}' is the --group-column, which gets a pseudonym. "
                "Take it out of --keep-column."
            )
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
        self.review = claim_file(settings.review, apart, CSV) if settings.review else None
        self._found = claim_file(settings.found, apart, JSON_LINES) if settings.found else None
        self.report = claim_report(settings.report, apart) if settings.report else None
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
        """Raises an error for a document that the output cannot hold."""
        if self._is_folder and document.text_pair is not None:
            raise GeistmedError(
                f"{document.origin} has two texts, and a text file holds one. Write a .jsonl file."
            )

    def check_columns(self, present: Collection[str]) -> None:
        """Raises an error if a column to keep is in no document."""
        folded = set(map(fold, present))
        if missing := [name for name in self._kept_columns if fold(name) not in folded]:
            raise GeistmedError(
                f"No document has the column {listed(missing)} of --keep-column. Their other "
                f"columns are: {listed(present) or 'none'}. --keep-ids and --keep-labels copy the "
                "columns of ids and labels."
            )

    @contextmanager
    def opened(self) -> Iterator[Callable[[Anonymized], None]]:
        """Yields a function that writes one document. The files appear when the block succeeds."""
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
        """Returns the result with what the user has asked to copy, and counts what is left out."""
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
