"""The command `extract`, which turns letters into the tables of a study."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import tee
from pathlib import Path
from typing import Any

from geistmed import progress
from geistmed.claims import claim_file, claim_folder, claiming
from geistmed.clinical.extraction.letter import Letter
from geistmed.clinical.extraction.mending import confirmed, mended
from geistmed.clinical.extraction.tables import COLUMNS, Tables
from geistmed.clinical.extraction.variables import LABELS, Variables, read_variables
from geistmed.clinical.linking.link import Linker, Terminologies
from geistmed.clinical.ready_models.build import ready_model
from geistmed.data.document import Document, Relation
from geistmed.data.groups import group_as_written
from geistmed.data.layout.cells import as_string
from geistmed.data.layout.columns import fold
from geistmed.data.locations import Data, describe, input_paths
from geistmed.data.reading import read_documents
from geistmed.data.spans import entity_of
from geistmed.data.view import Page
from geistmed.data.writers.delimited import Sheet
from geistmed.data.writers.excel import write_workbook
from geistmed.errors import GeistmedError, listed
from geistmed.hub.locate import locate
from geistmed.inference.predict import InferenceSettings
from geistmed.inference.predictor import task_of
from geistmed.inference.resuming import Journal, model_digest
from geistmed.inference.screening import ScreenedDocuments, Skip
from geistmed.outputs import PathLike, staged_file, staged_folder
from geistmed.tasks.spans import least_span_score
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)

FOLDER = "folder"  # as the group column: each patient has a folder
_FILES = [f"{name}.csv" for name in COLUMNS]
_UNWRITTEN = (".csv", ".tsv", ".xls", ".xlsm", ".ods", ".json", ".jsonl", ".txt", ".parquet")


@dataclass(frozen=True)
class ExtractSettings(InferenceSettings):
    """The arguments of `extract`.

        ExtractSettings("letters", "study.xlsx", variables="variables.csv", group_column="folder")

    In Python, `data` may also be texts, dicts, `Document`s, a DataFrame or a Dataset, and
    `variables` a dict of each variable's matches. Without `out`, the result holds the tables.

    Attributes:
        data: The letters: files, folders or globs.
        out: A workbook that ends in .xlsx, or a folder for CSV files.
        terminology: A file with the codes for DIAGNOSIS or DRUG, as LABEL=FILE. There may be
            several.
        variables: A table with the columns `variable` and `match`.
        model: A model of your own with the labels of the ready model `findings`, which is the
            default.
        skip_bad: Go past documents that cannot be read, and list them.
        resume: Go on from where an interrupted run with the same `--out` stopped.
        overwrite: Replace the tables in `--out`, with any corrections that they hold.
        group_column: The patient's column, or `folder` if each patient has a folder.
    """

    data: Data
    out: PathLike | None = None
    terminology: Terminologies | None = None
    variables: Variables | None = None
    model: PathLike | None = None
    skip_bad: bool = False
    resume: bool = False
    overwrite: bool = False


@dataclass(frozen=True)
class ExtractResult:
    """What `extract` has found.

        result.tables["medication"].query("status == 'current'")

    Attributes:
        out: The workbook or folder with the tables, if they were written.
        documents: The number of letters that were read.
        rows: The number of rows in each table.
        skipped: What is wrong with each record or file that `skip_bad` went past.
        tables: Without `out`, each table as a pandas DataFrame.
    """

    out: Path | None
    documents: int
    rows: dict[str, int]
    skipped: list[str]
    tables: dict[str, Any] = field(default_factory=dict, repr=False)


@claiming()
def extract(settings: ExtractSettings) -> ExtractResult:
    """Make tables of the letters' diagnoses, drugs and measurements, and of a study's variables.

        result = extract(ExtractSettings(["Kein Fieber. Wir empfehlen Ramipril 5 mg 1-0-0."]))
        result.tables["medication"][["text", "status", "dose"]]

    Args:
        settings: The letters, the output and the options.
    """
    linker = Linker(settings.terminology) if settings.terminology else None
    if linker and (unknown := set(linker.labels) - set(LABELS)):
        raise GeistmedError(f"--terminology takes {listed(LABELS)}, and not {listed(unknown)}.")
    variables = read_variables(settings.variables, linker) if settings.variables else []
    out = _claim(settings, linker.paths if linker else ())
    model = settings.model or ready_model("findings")
    task, config = task_of(locate(model, weights=False))
    if task.field != "entities" or not any(x in " ".join(config.id2label.values()) for x in LABELS):
        raise GeistmedError(f"{model} finds no spans labelled {listed(LABELS)}. Check --model.")
    documents = _screened(settings, task)
    if not (total := documents.count()):
        message = f"{describe(settings.data)} holds no documents."
        raise GeistmedError(" ".join([message, *documents.skipped[:1]]))
    shared = ("device", "precision", "max_length", "truncate")
    options = {name: getattr(settings, name) for name in shared}
    options["model"] = model_digest(model) if out else None
    with Journal(out, settings.resume, options) as journal, closing(Tables(variables)) as tables:
        results = journal.results(documents, lambda rest: _predict(rest, settings, model))
        letters = _letters(results, linker, least_span_score(config))
        for letter in progress.track(letters, "Extracting", total, journal.saved_documents):
            tables.add(letter, _patient(letter.document, settings.group_column))
        tables.finish()
        frames = {} if out else {name: _data_frame(tables, name) for name in tables.rows}
        if out:
            _write(tables, out)
    for message in documents.skipped:
        log.warning("Skipped: %s", message)
    rows = {name: len(table) for name, table in tables.rows.items()}
    return ExtractResult(out, total, rows, documents.skipped, frames)


def _claim(settings: ExtractSettings, terminologies: Iterable[Path]) -> Path | None:
    if settings.out is None:
        return None
    out, inputs = Path(settings.out), [*input_paths(settings.data), *terminologies]
    if isinstance(settings.variables, str | os.PathLike):
        inputs.append(Path(settings.variables))
    if out.suffix.lower() == ".xlsx":
        if claim_file(out, inputs).exists() and not settings.overwrite:
            raise GeistmedError(f"{out} exists. Choose another file, or pass --overwrite.")
        return out
    if out.suffix.lower() in _UNWRITTEN:
        raise GeistmedError(f"{out} cannot hold several tables. Give a folder, or a .xlsx file.")
    for given in map(Path, inputs):
        if given.name in _FILES and given.resolve().parent == out.resolve():
            raise GeistmedError(f"A table would replace {given}. Choose another folder.")
    return claim_folder(out, settings.overwrite, inputs)


def _screened(settings: ExtractSettings, task: Task) -> ScreenedDocuments:
    def read(skip: Skip) -> Iterator[Document]:
        """Rows refer to their letter by its id, so an id that repeats gets a number."""
        seen = Counter[str]()
        for document in read_documents(settings.data, settings, skip=skip):
            seen[document.id] += 1
            yield (
                document
                if seen[document.id] == 1
                else replace(document, id=f"{document.id} ({seen[document.id]})")
            )

    def check(document: Document) -> None:
        task.check(document)
        _patient(document, settings.group_column)

    return ScreenedDocuments(read, check, settings.skip_bad)


def _patient(document: Document, column: str | None) -> str:
    """Return a letter's patient as the user wrote it, with any leading zeros."""
    named = (
        cell for name, cell in document.meta.items() if fold(name) == fold(column or "patient")
    )
    if (patient := as_string(next(named, None)).strip()) or column is None:
        return patient
    if fold(column) != FOLDER:
        group_as_written(document, column)  # which refuses any column but the id
        return re.sub(r" \(\d+\)\Z", "", document.id)
    if "/" not in document.id:
        raise GeistmedError(
            f"{document.origin} lies in no patient's folder. For --group-column {FOLDER}, give the "
            "folder that holds a folder for each patient."
        )
    return document.id.partition("/")[0]


def _page(document: Document) -> Document:
    return Document(document.id, Page(document.text).text, origin=document.origin)


def _predict(
    documents: Iterator[Document], settings: ExtractSettings, model: PathLike
) -> Iterator[Any]:
    """Yield each page's spans and relations as the journal stores them, without any text."""
    for page in settings.load(model).with_unsure_spans(map(_page, documents)):
        spans = [[s.parts, s.label, s.score, s.attributes] for s in page.entities or ()]
        yield spans, [[link.label, link.head, link.tail] for link in page.relations]


def _letters(
    results: Iterator[tuple[Document, Any]], linker: Linker | None, least_score: float
) -> Iterator[Letter]:
    def restored(document: Document, result: Any) -> Document:
        entities = tuple(
            entity_of(map(tuple, parts), label, score=score, attributes=attributes)
            for parts, label, score, attributes in result[0]
        )
        relations = tuple(Relation(*relation) for relation in result[1])
        return mended(replace(_page(document), entities=entities, relations=relations))

    results, again = tee(results)
    pages: Iterator[Document] = (restored(*result) for result in again)
    for page, (document, _) in zip(
        linker.link_all(pages) if linker else pages, results, strict=True
    ):
        yield Letter(document, confirmed(page, least_score))


def _write(tables: Tables, out: Path) -> None:
    if not out.is_dir():
        with staged_file(out) as stream:
            write_workbook({name: tables.table(name) for name in tables.rows}, stream)
        return
    with staged_folder(out, [name for name in _FILES if (out / name).exists()]) as folder:
        for name in tables.rows:
            with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as stream:
                table, sheet = tables.table(name), Sheet(stream)
                sheet.add(table.header)
                for row in table.rows:
                    sheet.add(row)


def _data_frame(tables: Tables, name: str) -> Any:
    """An empty cell is NaN among numbers, and an empty string among texts."""
    import pandas

    table = tables.table(name)
    frame = pandas.DataFrame(list(table.rows), columns=table.header)
    for column in table.header:
        if any(isinstance(cell, int | float) for cell in frame[column]):
            frame[column] = pandas.to_numeric(frame[column], errors="coerce")
    return frame
