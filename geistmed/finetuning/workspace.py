"""The folder in which several runs keep what they have finished, until the best is saved."""

import json
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file, save_file

from geistmed.claims import claim_folder
from geistmed.data.locations import input_paths
from geistmed.errors import GeistmedError, check_format_version
from geistmed.finetuning.learner import Learner, Run, Trained
from geistmed.finetuning.runner import Outcome
from geistmed.finetuning.settings import FinetuneSettings, Hyperparameters
from geistmed.hub.parts import check_whole
from geistmed.outputs import remove_files, staged_file, writing
from geistmed.processes import process_rank
from geistmed.training.checkpoints import (
    START_ANEW,
    began_without,
    check_identity,
    check_output,
    own_checkpoints,
    remove_checkpoints,
)

FOLDER = "unfinished-runs"
STATE, STUDY = "state.json", "study.db"
# A run has a folder of checkpoints. The best one also has its weights and its task's files.
RUN = re.compile(r"(seed|trial|fold)-\d+")
WEIGHTS_SUFFIX, TASK_SUFFIX = ".safetensors", ".task"
FORMAT_VERSION = 1


def claim_out(settings: FinetuneSettings, several_runs: bool) -> Path:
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


def as_begun(settings: FinetuneSettings, out: Path) -> FinetuneSettings:
    """Let work that was stored without the setting `augment` go on without augmentation."""
    if not settings.resume:
        return settings
    folders = (out, *(out / FOLDER).glob("*"))
    is_plain = any(began_without(folder, "augment") for folder in folders)
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # `Workspace` reports it
        is_plain |= "augment" not in json.loads((out / FOLDER / STATE).read_bytes())["identity"]
    return replace(settings, augment=False) if is_plain else settings


def clear(out: Path) -> None:
    """Remove all unfinished work."""
    if process_rank() == 0:
        remove_checkpoints(out)
        _remove_runs(out / FOLDER)
        remove_files(out, [f"{FOLDER}/{name}" for name in (STUDY, f"{STUDY}-journal", STATE)])
        with suppress(OSError):
            (out / FOLDER).rmdir()


def _remove_runs(folder: Path, finished: str | None = None, best: str | None = None) -> None:
    """Remove the checkpoints of the `finished` run or of all, and all models but the `best`."""
    for path in folder.glob("*"):
        if not RUN.fullmatch(path.stem):
            continue
        if not path.suffix and finished in (None, path.name):
            remove_checkpoints(path)
            with suppress(OSError):
                path.rmdir()
        elif path.suffix == WEIGHTS_SUFFIX and path.stem != best:
            path.unlink()
        elif path.suffix == TASK_SUFFIX and path.stem != best:
            shutil.rmtree(path)


class Workspace:
    """The finished seeds and folds of one command. Only the first process writes them.

    `identity` is all that decides their results. Resuming with another one is refused.
    """

    def __init__(self, out: Path, identity: dict[str, Any], resume: bool) -> None:
        self.folder, self.identity = out / FOLDER, json.loads(json.dumps(identity))
        self.resume = resume
        self.finished: dict[str, Any] = {}
        self.folds: dict[str, Any] = {}
        if not resume:
            clear(out)
        elif (self.folder / STATE).exists():
            self._read()

    def _read(self) -> None:
        try:
            stored = json.loads((self.folder / STATE).read_bytes())
            check_format_version(stored["format_version"], FORMAT_VERSION, self.folder)
            identity, self.finished = stored["identity"], stored["finished"]
            self.folds = stored.get("folds", {})
        except GeistmedError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise GeistmedError(f"{self.folder / STATE} is damaged: {START_ANEW}") from error
        check_identity(self.folder, identity, self.identity)

    def write(self) -> None:
        if process_rank() == 0:
            content = {"identity": self.identity, "finished": self.finished, "folds": self.folds}
            with staged_file(self.folder / STATE) as stream:
                json.dump({"format_version": FORMAT_VERSION, **content}, stream)

    def run(self, name: str, hyperparameters: Hyperparameters, metric: str) -> Run:
        """Describe a run that has its checkpoints here, and goes on from them if there are any."""
        resume = self.resume and bool(own_checkpoints(self.folder / name))
        return Run(hyperparameters, metric, self.folder / name, resume)

    def keep(self, name: str, learner: Learner, trained: Trained) -> None:
        """Store a run's model. Call this before the run is recorded, so that the best has one."""
        if process_rank() == 0:
            task_folder = self.folder / (name + TASK_SUFFIX)
            task_folder.mkdir(parents=True, exist_ok=True)
            with writing(self.folder):
                trained.task.save(task_folder)
                save_file(learner.weights(trained), self.folder / (name + WEIGHTS_SUFFIX))

    def restore(self, name: str, learner: Learner, outcome: Outcome) -> Trained:
        """Rebuild the model that `keep` stored."""
        weights_file = self.folder / (name + WEIGHTS_SUFFIX)
        check_whole(weights_file)
        trained = learner.restore(outcome.settings["seed"], load_file(weights_file))
        trained.config.update(outcome.config)
        if (task_folder := self.folder / (name + TASK_SUFFIX)).exists():
            trained.task = trained.task.opened(task_folder)
        return trained

    def tidy(self, finished: str, best: str | None) -> None:
        """Call this after a run is recorded. The disk then holds only the best run's model."""
        if process_rank() == 0:
            _remove_runs(self.folder, finished, best)
