"""The trials of a search, stored so that it can be killed at any moment."""

import logging
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import optuna
from optuna.exceptions import ExperimentalWarning, StorageInternalError
from optuna.trial import TrialState

from geistmed.errors import DivergedError
from geistmed.finetuning.experiment import Experiment, Outcome
from geistmed.outputs import write_failure, writing
from geistmed.tuning.spaces import Space
from geistmed.tuning.workspace import STUDY, Workspace

log = logging.getLogger(__name__)

RANDOM_TRIALS = 5  # before the sampler learns from results, and before any is pruned


@dataclass(frozen=True)
class Trial:
    number: int  # from 1
    lr: float
    batch_size: int
    warmup: float
    state: str  # "complete", "pruned" or "diverged"
    value: float | None  # the search's metric on the validation data, at the best epoch
    seconds: float


@contextmanager
def open_study(
    experiment: Experiment, workspace: Workspace, space: Space, prune: bool
) -> Iterator["Study"]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Not as a URL, in which a path's `?` or `%` would have a meaning.
    connection = {"creator": lambda: sqlite3.connect(workspace.folder / STUDY)}
    with writing(workspace.folder / STUDY):
        storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs=connection)
    try:
        median = optuna.pruners.MedianPruner(RANDOM_TRIALS, max(space.epochs // 3, 1))
        stored = optuna.create_study(
            storage=storage,
            study_name="search",
            direction="maximize",
            pruner=median if prune else optuna.pruners.NopPruner(),
            load_if_exists=True,
        )
        yield Study(experiment, workspace, space, stored)
    except StorageInternalError as error:
        raise write_failure(workspace.folder / STUDY, error) from error
    finally:
        storage.remove_session()
        storage.engine.dispose()
        optuna.logging.set_verbosity(level)


@dataclass
class Study:
    experiment: Experiment
    workspace: Workspace
    space: Space
    stored: optuna.Study

    def __post_init__(self) -> None:
        for killed in self.stored.get_trials(states=[TrialState.RUNNING]):
            self.stored.tell(killed.number, state=TrialState.FAIL)

    def _finished(self) -> list[dict[str, Any]]:
        states = TrialState.COMPLETE, TrialState.PRUNED
        return [trial.user_attrs for trial in self.stored.get_trials(states=states)]

    @property
    def trials(self) -> list[Trial]:
        return [Trial(**stored["trial"]) for stored in self._finished()]

    def best(self) -> tuple[Trial, Outcome] | None:
        complete = [
            (Trial(**stored["trial"]), Outcome(**stored["outcome"]))
            for stored in self._finished()
            if stored["trial"]["state"] == "complete"
        ]
        return max(complete, key=lambda pair: pair[1].rank, default=None)

    def run_trial(self, total: int) -> None:
        number, seed = len(self.trials) + 1, self.experiment.settings.seed
        name, asked = f"trial-{number}", self._ask(number, seed)
        choice = self.space.suggest(asked, seed)
        log.info("Trial %d of %d, with a warm-up of %g.", number, total, choice.warmup)
        state, reported = "complete", 0

        def go_on(curve: list[float]) -> bool:
            nonlocal state, reported
            for epoch in range(reported, len(curve)):  # several, after a resume
                asked.report(curve[epoch], epoch + 1)
            reported = len(curve)
            if len(curve) < choice.epochs and asked.should_prune():
                state = "pruned"
            return state == "complete"

        place, value, seconds = self.workspace.checkpoints(name), None, 0.0
        try:
            model, outcome = self.experiment.fit(choice, *place, self.space.metric, go_on)
        except DivergedError:
            state = "diverged"
        else:
            value, seconds = outcome.rank[0], outcome.seconds
            asked.set_user_attr("outcome", asdict(outcome))
            if state == "complete" and (not (best := self.best()) or outcome.rank > best[1].rank):
                self.workspace.keep(name, model)
        trial = Trial(number, choice.lr, choice.batch_size, choice.warmup, state, value, seconds)
        asked.set_user_attr("trial", asdict(trial))
        if state == "complete":
            self.stored.tell(asked, value)
        else:
            self.stored.tell(asked, state=TrialState.PRUNED)
        best = self.best()
        self.workspace.tidy(name, f"trial-{best[0].number}" if best else None)
        score = "" if value is None else f", validation {self.space.metric} {value:.4f}"
        log.info("Trial %d: %s%s.", number, state, score)

    def _ask(self, number: int, seed: int) -> optuna.Trial:
        """Seeded by the trial's number, so that a resumed search goes as an unbroken one."""
        planned = self.space.planned[number - 1 : number]
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_TRIALS, seed=(1000 * seed + number) % 2**32
            )
            fixed = planned[0] if planned else {}
            self.stored.sampler = optuna.samplers.PartialFixedSampler(fixed, sampler)
        return self.stored.ask()
