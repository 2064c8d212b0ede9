"""`anonymize` and `extract` as steps for datatrove, which spreads a corpus over many machines.

A step checks its options and fetches its model where the pipeline is put together, and loads the
model in each task. datatrove pickles a step and writes it into its logs, so a step holds no model,
no key and no list of identifiers, but only their paths.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import tee
from pathlib import Path
from typing import Any

from geistmed.clinical.deidentification.anonymize import kept_columns, refuse_markup
from geistmed.clinical.deidentification.anonymizer import Anonymizer
from geistmed.clinical.deidentification.surrogates import PatientHash, load_key
from geistmed.clinical.extraction.extract import Extractor, ExtractSettings
from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.data.layout.columns import fold
from geistmed.errors import GeistmedError, listed, require_extra
from geistmed.machine import usable_cores

require_extra("datatrove", "datatrove")

from datatrove import data as trove  # noqa: E402
from datatrove.pipeline.base import PipelineStep  # noqa: E402

log = logging.getLogger(__name__)


class _Step(PipelineStep):
    """A step that checks each document, and keeps to its task's share of the cores."""

    type = "geistmed"

    def __init__(self, skip_bad: bool) -> None:
        super().__init__()
        self.skip_bad = skip_bad

    def _checked(
        self, data: Iterable[trove.Document], check: Callable[[Document], None]
    ) -> Iterator[tuple[trove.Document, Document]]:
        for number, given in enumerate(data, 1):
            self.stat_update("total")
            # An id may name the patient, and datatrove logs errors.
            origin = f"Document {number} of this task"
            document = Document(str(given.id), given.text, origin=origin, meta=given.metadata)
            try:
                check_text(document)
                check(document)
            except GeistmedError:
                if not self.skip_bad:
                    raise
                self.stat_update("dropped")
            else:
                self.stat_update("forwarded")
                yield given, document


class AnonymizeStep(_Step):
    """A step that replaces identifiers as `corpus anonymize` does. It will miss some.

        AnonymizeStep(replace="surrogates", key="secret.key", group_column="patient")

    It yields new documents, whose ids are the task's number and their own, such as `3-17`. Their
    metadata is only the patient's pseudonym and the kept columns. A task knows no names from other
    tasks, so keep all letters of a patient in one file.

    Args:
        keep_ids: Copy the ids, unchecked.
        keep_column: One or several keys of the metadata to copy, unchecked.
        format: "text" insists on texts that look like HTML, CDA or HL7.
        skip_bad: Leave out documents that cannot be de-identified, and count them as `dropped`.
        options: The arguments of `Anonymizer`. Surrogates and pseudonyms need `key`.
    """

    name = "anonymize"

    def __init__(
        self,
        *,
        keep_ids: bool = False,
        keep_column: str | Sequence[str] = (),
        format: str | None = None,
        skip_bad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(skip_bad)
        self.keep_ids, self.format = keep_ids, format
        self.columns = kept_columns(keep_column, options.get("group_column"))
        needs_key = (
            options.get("group_column") or options.get("replace", "").lower() == "surrogates"
        )
        if needs_key and not options.get("key"):
            raise GeistmedError(
                "Without --key, each task would make other surrogates and pseudonyms. Name a file "
                "that all tasks can read. It is made if it is absent."
            )
        if not isinstance(options.get("known"), str | os.PathLike | None):
            raise GeistmedError(
                "Give --known as a file. datatrove would copy a table into its logs."
            )
        self.options = options
        Anonymizer(**options).detector.model  # noqa: B018  A task may have no network.
        self.key_check = self._key_check()

    def _key_check(self) -> str | None:
        """Tell keys apart without showing them, and without making one that is absent."""
        key = self.options.get("key")
        if not key or not Path(key).expanduser().is_file():
            return None
        return PatientHash(load_key(key), "")("tasks")[:16]

    def run(self, data: Any, rank: int = 0, world_size: int = 1) -> Any:
        if self._key_check() != self.key_check:
            raise GeistmedError(
                f"This task does not find the key that {self.options['key']} held at the start, "
                "and would give other pseudonyms. Put it where all machines can read it."
            )
        wanted, seen = set(map(fold, self.columns)), set[str]()
        with _share_of_the_cores(world_size):
            anonymizer = Anonymizer(**self.options)

            def check(document: Document) -> None:
                anonymizer.check(document)
                if not self.format:
                    refuse_markup(document)

            for done in anonymizer.run(document for _, document in self._checked(data, check)):
                original, result = done.original, done.result
                kept = {name: cell for name, cell in original.meta.items() if fold(name) in wanted}
                seen.update(map(fold, kept))
                self.stat_update("replaced", value=len(done.findings[0]))
                new_id = original.id if self.keep_ids else f"{rank}-{result.id}"
                yield trove.Document(result.text, new_id, metadata=result.meta | kept)
        if missing := [name for name in self.columns if fold(name) not in seen]:
            log.warning("No document of the task %d has the column %s.", rank, listed(missing))


class ExtractStep(_Step):
    """A step that adds each letter's rows of `extract` to its metadata, under `tables`.

        ExtractStep(terminology={"DRUG": "atc.csv"}, variables="variables.csv")

    `tables` has a list of rows for `diagnoses`, `medication`, `measurements` and `mentions`, and
    one row of `variables`. An empty cell is None. The text, the id and the other metadata stay, so
    put `AnonymizeStep` first if they identify.

    Args:
        skip_bad: Leave out documents that cannot be read, and count them as `dropped`.
        options: `terminology`, `variables`, `model`, `device`, `precision` and `max_length`, as in
            `ExtractSettings`. A variable needs a `label` or a code.
    """

    name = "extract"

    def __init__(self, *, skip_bad: bool = False, **options: Any) -> None:
        super().__init__(skip_bad)
        if unknown := options.keys() - Extractor.SETTINGS:
            raise GeistmedError(
                f"This step takes {listed(Extractor.SETTINGS)}, and no {listed(unknown)}."
            )
        self.options = options
        extractor = Extractor(ExtractSettings([], **options))
        if undecided := [variable.name for variable in extractor.variables if not variable.label]:
            raise GeistmedError(
                f"No task sees all letters, which would show what {listed(undecided)} is of. "
                "Say it in a column `label` of the file of --variables."
            )
        extractor.check_model()

    def run(self, data: Any, rank: int = 0, world_size: int = 1) -> Any:
        with _share_of_the_cores(world_size):
            extractor = Extractor(ExtractSettings([], **self.options))
            checked, ahead = tee(self._checked(data, extractor.check_model().check))
            letters = extractor.stream(document for _, document in ahead)
            for (given, _), found in zip(checked, letters, strict=True):
                values = {
                    one.name: found.values[one.name][one.label] for one in extractor.variables
                }
                tables = {name: list(map(_typed, rows)) for name, rows in found.rows.items()}
                given.metadata["tables"] = tables | (
                    {"variables": _typed(values)} if values else {}
                )
                yield given


def _typed(row: dict[str, Any]) -> dict[str, Any]:
    # An empty string would make a column of numbers one of two types.
    return {column: None if cell == "" else cell for column, cell in row.items()}


@contextmanager
def _share_of_the_cores(tasks: int) -> Iterator[None]:
    """Unless OMP_NUM_THREADS says otherwise, use Slurm's cores for the task, or a local share."""
    if os.environ.get("OMP_NUM_THREADS"):
        yield
        return
    granted = os.environ.get("DATATROVE_CPUS_PER_TASK", "")
    share = max(usable_cores() // tasks, 1)
    os.environ["OMP_NUM_THREADS"] = granted if granted.isdecimal() else str(share)
    try:
        yield
    finally:
        os.environ.pop("OMP_NUM_THREADS", None)
