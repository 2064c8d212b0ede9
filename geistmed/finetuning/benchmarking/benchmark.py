"""`geistmed benchmark`."""

import gc
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from geistmed.cards.history import BenchmarkScore
from geistmed.cards.markdown import duration
from geistmed.claims import claim_folder, claiming, require_empty
from geistmed.data.locations import input_paths
from geistmed.errors import DivergedError, GeistmedError, require_positive
from geistmed.finetuning.benchmarking.cell import PROFILE, SEARCH, Cell, CellResult
from geistmed.finetuning.benchmarking.scoring import Scorer
from geistmed.finetuning.benchmarking.settings import BenchmarkSettings
from geistmed.finetuning.benchmarking.suite import SuiteTask, load_suite
from geistmed.finetuning.benchmarking.table import short_names, write_tables
from geistmed.finetuning.learner import ADDITIONS
from geistmed.finetuning.runner import quick_collections
from geistmed.finetuning.store import Record, Store
from geistmed.hub.locate import locate
from geistmed.hub.replacing import record_benchmark
from geistmed.inference.resuming import model_digest
from geistmed.outputs import PathLike
from geistmed.processes import holding_signals, process_count, stop_if_signalled

log = logging.getLogger(__name__)

STATE, WORK_FOLDER = "benchmark-state.json", "unfinished-benchmark"
CELL_KEY = "[0-9a-f]" * 16


@dataclass(frozen=True)
class BenchmarkResult:
    """What `benchmark` has measured.

    Example:
        >>> [(cell.model, cell.mean, cell.interval) for cell in result.results]
        [('deepset/gbert-base', 0.86, None), ('adapted', 0.87, [-0.01, 0.03])]

    Attributes:
        out: The folder with `table.md`, `table.csv` and `table.png`.
        results: A `CellResult` for each model on each task.
        planned_runs: The trainings that were missing at the start, with the trials of searches.
        estimated_seconds: A rough estimate of their time.
        failures: A message for each run that failed. Resuming tries those again.
    """

    out: Path
    results: list[CellResult]
    planned_runs: int
    estimated_seconds: float
    failures: list[str]


@claiming()
def benchmark(settings: BenchmarkSettings) -> BenchmarkResult:
    """Fine-tune and score each model on each task of a suite, and write the table.

    All data and models are checked before the first run. A run that fails is listed in the
    result, and the others go on.

    Args:
        settings: The suite, the models and the output folder.

    Example:
        >>> suite = {"tasks": {"names": {"task": "ner", "train": train, "test": test}}}
        >>> models = ["deepset/gbert-base", "adapted"]
        >>> benchmark(BenchmarkSettings(suite, models, "results")).results[1].difference
        0.01
    """
    if process_count() > 1:
        raise GeistmedError("A benchmark runs in one process. Start it without torchrun.")
    models, tasks = _chosen_models(settings), _chosen_tasks(settings)
    out = claim_folder(settings.out, True, [*_inputs(tasks), *models])
    store = Store(out / STATE, out / WORK_FOLDER, settings.resume)
    if not (settings.overwrite or settings.dry_run):
        _check_output(out, store, settings.resume)
    columns = _checked_cells(tasks, models, store, out)
    cells = [cell for column in columns for cell in column]
    planned_runs, estimate = sum(cell.missing_runs for cell in cells), _seconds_left(cells)
    log.info("Runs to do: %d, in roughly %s.", planned_runs, duration(estimate))

    if not settings.dry_run:
        _tidy(store, cells, settings.resume)
        store.insist_on({name: True for name in ADDITIONS if name not in store.without})
        store.write()
        with quick_collections():
            _run(cells)
    table = [[cell.result(column[0]) for cell in column] for column in columns]
    if not settings.dry_run:
        write_tables(out, table, [task.columns for task in tasks])
        if settings.cards:
            _record_on_cards(table)
    results = [result for column in table for result in column]
    failures = [f"{cell.title}, {error}" for cell in cells for error in cell.errors]
    return BenchmarkResult(out, results, planned_runs, estimate, failures)


def _chosen_models(settings: BenchmarkSettings) -> list[PathLike]:
    given = settings.models
    models = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not models:
        raise GeistmedError("Give at least one model.")
    if repeated := [model for model in models if list(map(Path, models)).count(Path(model)) > 1]:
        raise GeistmedError(f"The model {repeated[0]} is named twice. Name each one once.")
    return models


def _chosen_tasks(settings: BenchmarkSettings) -> list[SuiteTask]:
    require_positive(seeds=settings.seeds)
    given = {"seeds": settings.seeds, "device": settings.device, "precision": settings.precision}
    overrides = {key: value for key, value in given.items() if value not in (None, "auto")}
    tasks = load_suite(settings.suite, settings.data, overrides)
    names = [task.name for task in tasks]
    only = [settings.only] if isinstance(settings.only, str) else settings.only or names
    if unknown := [name for name in only if name not in names]:
        raise GeistmedError(f"The suite has no task '{unknown[0]}'. It has: {', '.join(names)}.")
    return [task for task in tasks if task.name in only]


class _Problems:
    """All that is wrong with the data and the models, so that one message names it all."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    @contextmanager
    def of(self, subject: str, advice: str = "") -> Iterator[None]:
        try:
            yield
        except GeistmedError as error:
            self._lines.append(f"{subject}: {error} {advice}".strip())

    def refuse(self, advice: str = "") -> None:
        if self._lines:
            raise GeistmedError("\n".join([*self._lines, f"Nothing was run. {advice}".strip()]))


def _inputs(tasks: Sequence[SuiteTask]) -> list[Path]:
    problems, paths = _Problems(), []
    for task in tasks:
        with problems.of(f"Task {task.name}", f"The data: {task.source}" if task.source else ""):
            paths += input_paths(task.settings.train, task.settings.dev, task.settings.test)
    problems.refuse("Name the data's folder with --data, or choose tasks with --only.")
    return paths


def _check_output(out: Path, store: Store, resume: bool) -> None:
    if not store.file.exists():
        require_empty(out)
    elif not resume:
        raise GeistmedError(
            f"{out} holds a benchmark. Pass --resume to run only what is missing, or --overwrite "
            "to drop its results."
        )


def _checked_cells(
    tasks: Sequence[SuiteTask], models: Sequence[PathLike], store: Store, out: Path
) -> list[list[Cell]]:
    """Check the data, then the models, then each pair, and return the cells of each task."""
    problems, checked, digests = _Problems(), [], {}
    for task in tasks:
        with problems.of(f"Task {task.name}"):
            scorer = Scorer(task)
            checked.append((scorer, scorer.identity()))
    for model in models:
        with problems.of(f"Model {model}"):
            digests[model] = model_digest(model)
    problems.refuse()
    columns = [
        [Cell(scorer, model, identity | {"model": digests[model]}, store, out) for model in models]
        for scorer, identity in checked
    ]
    for cell in (cell for column in columns for cell in column if not cell.is_finished):
        log.info("Checking %s.", cell.title)
        with problems.of(cell.title):
            cell.check()
    problems.refuse()
    return columns


def _tidy(store: Store, cells: Sequence[Cell], resume: bool) -> None:
    """Remove the checkpoints that no run will go on from, and point out those of other runs."""
    for folder in sorted(store.folder.glob(f"{CELL_KEY}/*")):
        if (name := f"{folder.parent.name}/{folder.name}") in store.runs or not resume:
            _remove_work(store, name)
        elif all(cell.key != folder.parent.name for cell in cells):
            log.warning("%s is a run of another model, task or setting. You may delete it.", folder)


def _remove_work(store: Store, name: str) -> None:
    shutil.rmtree(store.folder / name, ignore_errors=True)  # a search leaves a whole model there
    store.discard(name)


def _seconds_left(cells: Sequence[Cell]) -> float:
    return sum(cell.missing_runs * cell.seconds_per_run for cell in cells if not cell.errors)


def _run(cells: Sequence[Cell]) -> None:
    started, estimate = time.monotonic(), _seconds_left(cells)
    for cell in cells:
        if cell.is_finished:
            continue
        if cell.needs_search:
            _attempt(cell, SEARCH, "search", cell.search)
        for seed in [] if cell.needs_search else cell.missing_seeds:
            _attempt(cell, f"seed-{seed}", f"seed {seed}", partial(cell.train, seed))
        cell.runner = None
        if not cell.stored(PROFILE):
            _attempt(cell, PROFILE, "fertility and perplexity", cell.profile)
        if 0 < (left := _seconds_left(cells)) < estimate:
            pace = (time.monotonic() - started) / (estimate - left)
            log.info("At this pace, about %s are left.", duration(pace * left))


def _attempt(cell: Cell, part: str, title: str, work: Callable[[], Record]) -> None:
    """Do one part of a cell's work, and store it. A failure is noted, and ends nothing else."""
    log.info("%s, %s.", cell.title, title)
    name = f"{cell.key}/{part}"
    with holding_signals():  # the loop stops at one, and a finished run is stored in spite of one
        try:
            record = work()
        except Exception as error:
            reason = str(error) if isinstance(error, GeistmedError) else repr(error)
            log.warning("%s, %s failed: %s", cell.title, title, reason)
            cell.errors.append(f"{title}: {reason}")
            if isinstance(error, DivergedError):  # others may go on from their checkpoints
                _remove_work(cell.store, name)
        else:
            cell.store.finish(name, record)
            _remove_work(cell.store, name)
        stop_if_signalled()
    gc.collect()  # a `Trainer` holds its model in a cycle


def _record_on_cards(table: Sequence[Sequence[CellResult]]) -> None:
    first_model = short_names([result.model for result in table[0]])[0]
    for row in zip(*table, strict=True):
        scores = [
            BenchmarkScore(
                task=result.task,
                metric=result.metric,
                mean=result.mean,
                std=result.std,
                seeds=len(result.values),
                compared_with=None if result.difference is None else first_model,
                difference=result.difference,
                interval=result.interval,
                warnings=result.warnings,
            )
            for result in row
            if result.mean is not None
        ]
        located = locate(row[0].model, weights=False)
        if scores and located.hub_id is None:
            record_benchmark(located.folder, scores)
