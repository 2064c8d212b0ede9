"""Several runs on one set of data: folds, trials and seeds, of which the best one is saved."""

import gc
import logging
import re
import shutil
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file, save_file

from geistmed.claims import claim_folder
from geistmed.data.locations import input_paths
from geistmed.errors import GeistmedError
from geistmed.finetuning.learner import ADDITIONS, Trained
from geistmed.finetuning.runner import Outcome, Runner
from geistmed.finetuning.settings import FinetuneSettings, Hyperparameters
from geistmed.finetuning.store import OLD_TRIALS, Record, Store
from geistmed.hub.parts import check_whole
from geistmed.outputs import remove_files, writing
from geistmed.processes import process_rank
from geistmed.tasks.scores import spread
from geistmed.tasks.task import Task, averages
from geistmed.training.checkpoints import (
    START_ANEW,
    began_without,
    check_output,
    own_checkpoints,
    remove_checkpoints,
)

log = logging.getLogger(__name__)

FOLDER, STATE = "unfinished-runs", "state.json"
# A run has a folder of checkpoints. The best one also has its weights and its task's files.
RUN = re.compile(r"(seed|trial|fold)-\d+")
WEIGHTS_SUFFIX, TASK_SUFFIX = ".safetensors", ".task"


def _store(out: Path, resume: bool) -> Store:
    return Store(out / FOLDER / STATE, out / FOLDER, resume)


def _claim_out(settings: FinetuneSettings, several_runs: bool) -> Path:
    """Claim the output folder, and refuse one that holds other work than that to be resumed."""
    inputs = input_paths(settings.train, settings.dev, settings.test)
    folder = claim_folder(settings.out, True, inputs, settings.model or None)
    has_several = (folder / FOLDER).is_dir()
    has_single = bool(own_checkpoints(folder)) and not has_several
    if settings.resume and (has_single if several_runs else has_several):
        raise GeistmedError(
            f"{folder} holds the unfinished work of another kind of command. Repeat the original "
            f"command, or {START_ANEW}"
        )
    if not has_several:
        check_output(folder, settings)
    elif not (settings.resume or settings.overwrite):
        raise GeistmedError(
            f"{folder} holds unfinished runs. Pass --resume to go on, or --overwrite to drop them."
        )
    return folder


def open_runner(settings: FinetuneSettings, task: Task, several_runs: bool) -> tuple[Runner, Path]:
    """Claim the output folder, and return it with a runner that trains as its work was begun."""
    out, without = _claim_out(settings, several_runs), frozenset[str]()
    if settings.resume:
        folders = (out, *(out / FOLDER).glob("*"))
        lacked = (name for name in ADDITIONS for folder in folders if began_without(folder, name))
        without = _store(out, resume=True).without.union(lacked)
    return Runner(settings, task, without), out


def clear(out: Path) -> None:
    """Remove all unfinished work."""
    if process_rank() == 0:
        store = _store(out, resume=False)
        remove_checkpoints(out)
        _remove_models(store.folder)
        for path in list(store.folder.glob("*")):
            if RUN.fullmatch(path.name):
                store.discard(path.name)
        remove_files(store.folder, [OLD_TRIALS, f"{OLD_TRIALS}-journal", STATE])
        with suppress(OSError):
            store.folder.rmdir()


def _remove_models(folder: Path, but: str | None = None) -> None:
    for path in folder.glob("*"):
        if RUN.fullmatch(path.stem) and path.stem != but:
            if path.suffix == WEIGHTS_SUFFIX:
                path.unlink()
            elif path.suffix == TASK_SUFFIX:
                shutil.rmtree(path)


class Series:
    """The runs of one command, of which only the missing ones are done.

    `identity` says what the command asked for. A run is named by its kind and its number. Those of
    one kind whose record has an "outcome" compete, and the model of the best one waits on disk.
    """

    def __init__(self, runner: Runner, out: Path, identity: dict[str, Any]) -> None:
        self.runner, self.out, settings = runner, out, runner.settings
        if not settings.resume:
            clear(out)
        self.store = _store(out, settings.resume)
        self.store.insist_on(
            runner.learner.identity
            | {f"{record.role} data": record.fingerprint for record in runner.records}
            | {name: getattr(settings, name) for name in ("seed", "seeds", "folds", "group_column")}
            | identity
        )

    def finished(self, kind: str) -> dict[str, Record]:
        """Return the records of the finished runs of a kind: "fold", "trial" or "seed"."""
        return {name: record for name, record in self.store.runs.items() if name.startswith(kind)}

    def best(self, kind: str) -> str | None:
        """Name the run that did best on the validation data; of equals, the first."""
        records = self.finished(kind)
        rivals = (name for name in records if "outcome" in records[name])
        return max(rivals, key=lambda name: records[name]["outcome"]["rank"], default=None)

    def finish(self, name: str, record: Record, trained: Trained | None) -> None:
        """Record a run. If it is the best, its model is stored first, and the others go last."""
        self.store.runs[name] = record
        best = self.best(name.partition("-")[0])
        if trained and best == name and process_rank() == 0:
            (task_folder := self._path(name, TASK_SUFFIX)).mkdir(parents=True, exist_ok=True)
            with writing(self.store.folder):
                trained.task.save(task_folder)
                save_file(self.runner.learner.weights(trained), self._path(name, WEIGHTS_SUFFIX))
        self.store.finish(name, record)
        if process_rank() == 0:
            _remove_models(self.store.folder, but=best)

    def _path(self, name: str, suffix: str) -> Path:
        return self.store.folder / (name + suffix)

    def outcome(self, name: str) -> Outcome:
        return Outcome(**self.store.runs[name]["outcome"])

    def restore(self, name: str) -> Trained:
        """Rebuild the best run's model."""
        outcome, weights_file = self.outcome(name), self._path(name, WEIGHTS_SUFFIX)
        check_whole(weights_file)
        trained = self.runner.learner.restore(outcome.settings["seed"], load_file(weights_file))
        trained.config.update(outcome.config)
        if (task_folder := self._path(name, TASK_SUFFIX)).exists():
            trained.task = trained.task.opened(task_folder)
        return trained

    def run_folds(self) -> None:
        """Train and score every fold. Its scores are kept, and its model is not."""
        for number in range(len(self.runner.folds)):
            if (name := f"fold-{number + 1}") not in self.store.runs:
                log.info("Fold %d of %d.", number + 1, len(self.runner.folds))
                runner = self.runner.for_fold(number)
                self.store.write()
                run = self.store.run(name, runner.learner.hyperparameters, runner.task.metric)
                scores = averages(runner.score(*runner.fit(run)).metrics)
                self.store.finish(name, {"scores": scores})
                del runner
                gc.collect()  # a `Trainer` holds its model in a cycle

    def run_seeds(self, hyperparameters: Hyperparameters, metric: str) -> None:
        """Train and score every seed."""
        first, count = self.runner.settings.seed, self.runner.settings.seeds
        for seed in range(first, first + count):
            if (name := f"seed-{seed}") not in self.store.runs:
                log.info("Seed %d (%d of %d).", seed, seed - first + 1, count)
                run = self.store.run(name, replace(hyperparameters, seed=seed), metric)
                self.finish_seed(*self.runner.fit(run))
                gc.collect()

    def finish_seed(self, trained: Trained, outcome: Outcome) -> None:
        """Score a seed's run, and record it."""
        record = {"outcome": asdict(self.runner.score(trained, outcome))}
        self.finish(f"seed-{outcome.settings['seed']}", record, trained)

    def save(
        self, searched: dict[str, Any], seconds: float = 0.0, files: dict[str, str] | None = None
    ) -> Outcome:
        """Write the best seed's model. The arguments describe a search that came before."""
        outcomes, name = list(map(self.outcome, self.finished("seed"))), self.best("seed")
        assert name is not None
        best = self.outcome(name)
        best.settings.update(searched)
        if len(outcomes) > 1:
            best.settings["seeds"] = len(outcomes)
            for role, metrics in best.scores.items():
                metrics["seeds"] = spread([outcome.scores[role] for outcome in outcomes])
        folds = [record["scores"] for record in self.finished("fold").values()]
        seconds += sum(outcome.seconds for outcome in outcomes)
        best = replace(best, folds=spread(folds) if folds else {}, seconds=seconds)
        if process_rank() == 0:
            self.runner.save(self.restore(name), self.out, best, files)
        return best
