"""The command `extract`, which turns letters into the tables of a study."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import tee
from pathlib import Path
from typing import Any

from geistmed.claims import claim_file, claim_folder, claiming
from geistmed.clinical.extraction.letter import Letter
from geistmed.clinical.extraction.mending import confirmed, mended
from geistmed.clinical.extraction.tables import COLUMNS, LetterRows, Tables
from geistmed.clinical.extraction.variables import LABELS, Variables, read_variables
from geistmed.clinical.linking.link import Linker, Terminologies
from geistmed.clinical.workers import Plan
from geistmed.data.document import Document, Relation
from geistmed.data.groups import group_as_written
from geistmed.data.layout.cells import as_string
from geistmed.data.layout.columns import fold
from geistmed.data.locations import Data, describe, input_paths
from geistmed.data.reading import read_documents
from geistmed.data.sheets import Sheet
from geistmed.data.spans import entity_of
from geistmed.data.view import Page
from geistmed.data.workbooks import write_workbook
from geistmed.errors import GeistmedError, listed, require_positive
from geistmed.hub import ready
from geistmed.hub.locate import locate
from geistmed.inference.predict import InferenceSettings
from geistmed.inference.predictor import Predictor, task_of
from geistmed.inference.resuming import Corpus, Journal, Skip, model_digest
from geistmed.outputs import PathLike, staged_file, staged_folder
from geistmed.tasks.spans import POSSIBLE, least_span_score
from geistmed.tasks.task import Task

FOLDER = "folder"  # as the group column: each patient has a folder
_OF_THE_MODEL = ("device", "precision", "max_length")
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
        workers: The number of processes. By default a corpus that is large enough gets one for each
            usable core, as far as the memory allows, and a GPU gets one.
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
    workers: int | None = None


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
    require_positive(workers=settings.workers)
    if settings.truncate:
        raise GeistmedError("A study's tables need the whole letters. Omit --truncate.")
    extractor = Extractor(settings)
    out, model = _claim(settings, extractor.terminology_files), extractor.model
    task = extractor.check_model()

    def check(document: Document) -> None:
        task.check(document)
        _patient(document, settings.group_column)

    corpus = Corpus(partial(_read, settings), check, settings.skip_bad)
    corpus.check_all(describe(settings.data))
    plan = Plan.of(model, corpus.characters, settings.workers, settings.device, settings.precision)
    extractor.running = replace(extractor.running, device=plan.device, precision=plan.precision)
    options = {name: getattr(settings, name) for name in _OF_THE_MODEL}
    options["model"] = model_digest(model) if out else None
    with (
        Journal(out, settings.resume, options) as journal,
        closing(Tables(extractor.variables)) as tables,
    ):
        with plan.start(extractor) as workers:
            predict = partial(workers.map_parcels, Extractor.predict)
            predictions = corpus.results("Extracting", journal, predict)
            for document, rows in workers.map(Extractor.rows, predictions):
                tables.add(document, _patient(document, settings.group_column), rows)
        tables.finish()
        frames = {} if out else {name: _data_frame(tables, name) for name in tables.rows}
        if out:
            _write(tables, out)
    counts = {name: len(table) for name, table in tables.rows.items()}
    return ExtractResult(out, corpus.total, counts, corpus.skipped, frames)


class Extractor:
    """The work on each letter. It is pickled without its model and its terminologies.

    Attributes:
        running: How the model is to run, which can be changed until it does.
    """

    SETTINGS = ("terminology", "variables", "model", *_OF_THE_MODEL)  # all that it reads

    def __init__(self, settings: ExtractSettings) -> None:
        self._given, self._terminology = settings.model, settings.terminology
        self.running = InferenceSettings(**{n: getattr(settings, n) for n in _OF_THE_MODEL})
        linker = self._linker
        if linker and (unknown := set(linker.labels) - set(LABELS)):
            raise GeistmedError(f"--terminology takes {listed(LABELS)}, and not {listed(unknown)}.")
        self.terminology_files = linker.paths if linker else ()
        self.variables = read_variables(settings.variables, linker) if settings.variables else []

    def __getstate__(self) -> dict[str, Any]:
        return {n: value for n, value in vars(self).items() if n not in ("_linker", "_predictor")}

    @cached_property
    def model(self) -> PathLike:
        """The model that runs. Asking for it puts the ready one together, if the cache lacks it."""
        return self._given or ready.assembled("findings")

    @cached_property
    def _linker(self) -> Linker | None:
        return Linker(self._terminology) if self._terminology else None

    @cached_property
    def _predictor(self) -> Predictor:
        return self.running.load(self.model)

    @cached_property
    def _least_score(self) -> float:
        return least_span_score(task_of(locate(self.model, weights=False))[1])

    def stream(self, documents: Iterable[Document]) -> Iterator[LetterRows]:
        """Yield each letter's rows, in order and from this process."""
        documents, ahead = tee(documents)
        return map(self.rows, documents, self.predict(ahead))

    def check_model(self) -> Task:
        """Return the model's task, or raise an error if it does not find what the tables hold."""
        task, config = task_of(locate(self.model, weights=False))
        tags = " ".join(config.id2label.values())
        if task.field != "entities" or not any(label in tags for label in LABELS):
            raise GeistmedError(
                f"{self.model} finds no spans labelled {listed(LABELS)}. Check --model."
            )
        return task

    def predict(self, documents: Iterable[Document]) -> Iterator[Any]:
        """Yield each page's spans and relations as a journal stores them, without any text."""
        pages = self._predictor.with_doubts(map(_page, documents), min_span_score=POSSIBLE)
        for page, _ in pages:
            spans = [[s.parts, s.label, s.score, s.attributes] for s in page.entities or ()]
            yield spans, [[link.label, link.head, link.tail] for link in page.relations]

    def rows(self, document: Document, prediction: Any) -> LetterRows:
        """Mend and link the spans that `predict` gave for a letter, and make its rows."""
        spans, links = prediction
        entities = tuple(
            entity_of(map(tuple, parts), label, score=score, attributes=attributes)
            for parts, label, score, attributes in spans
        )
        relations = tuple(Relation(*link) for link in links)
        page = mended(replace(_page(document), entities=entities, relations=relations))
        page = confirmed(self._linker.link(page) if self._linker else page, self._least_score)
        return LetterRows.of(Letter(document, page), self.variables)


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


def _read(settings: ExtractSettings, skip: Skip) -> Iterator[Document]:
    # Rows refer to their letter by its id, so an id that repeats gets a number.
    numbers = Counter[str]()  # for each id in use, the last number that it has had
    for document in read_documents(settings.data, settings, skip=skip):
        new_id = document.id
        while new_id in numbers:  # Windows names a copy "brief (2)" too.
            numbers[document.id] += 1
            new_id = f"{document.id} ({numbers[document.id]})"
        numbers[new_id] = 1
        yield replace(document, id=new_id)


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
    # An empty cell is NaN among numbers, and an empty string among texts.
    import pandas

    table = tables.table(name)
    frame = pandas.DataFrame(list(table.rows), columns=table.header)
    for column in table.header:
        if any(isinstance(cell, int | float) for cell in frame[column]):
            frame[column] = pandas.to_numeric(frame[column], errors="coerce")
    return frame
