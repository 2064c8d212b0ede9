"""The runner: it splits the data, has a learner fit, scores the result, and saves it."""

import copy
import gc
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

from geistmed.cards.history import Step
from geistmed.data.document import Document
from geistmed.errors import count_of
from geistmed.finetuning.labelled import LabelledData, Splits, Splitter, choose_labels, read_splits
from geistmed.finetuning.learner import Learner, Run, Trained
from geistmed.finetuning.settings import FinetuneSettings
from geistmed.hub.parts import TASK_STATE
from geistmed.hub.replacing import staged_model
from geistmed.inference.card_example import add_example
from geistmed.inference.evaluation.cautions import cautions, overlaps
from geistmed.inference.evaluation.exposure import pretraining_overlaps
from geistmed.outputs import file_names
from geistmed.tasks.encoding import Cuts
from geistmed.tasks.scores import Metrics
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)

SET_BY_TRANSFORMERS = ("_name_or_path", "architectures", "dtype", "use_cache")  # no task's state


@contextmanager
def quick_collections() -> Iterator[None]:
    """Keep all that exists already out of the two garbage collections that each run brings.

    Walking the objects of torch and transformers takes longer than a short run.
    """
    if gc.get_freeze_count():  # the caller does so already
        yield
        return
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@dataclass(frozen=True)
class Outcome:
    """What a run leaves beside its weights. It is plain data, and is stored for resuming."""

    settings: dict[str, Any]
    seconds: float
    rank: list[float]  # the validation score, and what breaks a tie; empty without validation
    scores: dict[str, Metrics] = field(default_factory=dict)  # by the data's role
    config: dict[str, Any] = field(default_factory=dict)  # the entries that the run has set
    warnings: list[str] = field(default_factory=list)  # reasons not to believe `metrics`
    folds: Metrics = field(default_factory=dict)  # the spread of a cross-validation

    @property
    def scored_on(self) -> str | None:
        """The role of the data that `metrics` is about: "test" if there is any."""
        return next(reversed(self.scores), None)

    @property
    def metrics(self) -> Metrics:
        return self.scores[self.scored_on] if self.scored_on else {}


class Runner:
    """The data, read and checked once, and the task's learner, for any number of runs."""

    def __init__(
        self, settings: FinetuneSettings, task: Task, without: frozenset[str] = frozenset()
    ) -> None:
        self.settings, self.task = settings, task
        self.learner: Learner = resolve_name(task.learner)(settings, task)
        self.learner.without = without
        self.given = read_splits(settings, task)
        self.folds = []
        if settings.folds:
            self.folds = self._splitter(self.given["train"]).folds(settings.folds)
        self._prepare(self.given)

    def for_fold(self, number: int) -> Self:
        """Return a runner that trains on the other folds, and has this one as its test data."""
        runner = copy.copy(self)
        runner.learner = copy.copy(self.learner)
        train, test = self.given["train"].split(self.folds[number])
        runner._prepare(self.given | {"train": train, "test": test})
        return runner

    def _splitter(self, data: LabelledData) -> Splitter:
        return Splitter(data.documents, self.task, self.settings.seed, self.settings.group_column)

    def _prepare(self, given: Splits) -> None:
        train, validation = given["train"], given.get("validation")
        if validation is None and not self.settings.validate:
            validation = replace(train, documents=[])
        elif validation is None:
            train, validation = train.split(self.learner.validation_mask(self._splitter(train)))
        self.data = {"train": train, "validation": validation}
        if "test" in given:
            self.data["test"] = given["test"]
        labels = choose_labels(train, self.task, self.settings.min_label_count)
        self.learner.prepare(self.data, labels)

        encoded = self.learner.encoded
        self.records = [
            data.record(role, encoded[role]) for role, data in self.data.items() if data.documents
        ]
        self.records[0].source_fingerprint = given["train"].fingerprint  # before the split
        cuts = [Cuts(role, documents) for role, documents in encoded.items()]
        self.cut_tokens = sum(cut.tokens for cut in cuts)
        self.notes = [cut.describe() for cut in cuts if cut.tokens]
        for warning in (*self.notes, *self.task.warnings(encoded["train"])):
            log.warning("%s", warning)

    def fit(self, run: Run) -> tuple[Trained, Outcome]:
        """Train once. The outcome's rank comes from the validation data alone."""
        started = time.monotonic()
        trained = self.learner.fit(run)
        settings = self.learner.settings_used(run.hyperparameters)
        seconds = trained.seconds or time.monotonic() - started
        outcome = Outcome(settings | trained.details, seconds, trained.rank)
        if trained.held_out:
            outcome = self._with_scores(outcome, "validation", *trained.held_out)
        if not outcome.rank:
            outcome = self.score(trained, outcome, ("validation",))
            if outcome.scores:
                rank = [outcome.metrics.get(name, 0.0) for name in (run.metric, self.task.metric)]
                outcome = replace(outcome, rank=rank)
        return trained, self._with_config(outcome, trained)

    def score(
        self, trained: Trained, outcome: Outcome, roles: tuple[str, ...] = ("validation", "test")
    ) -> Outcome:
        """Add the scores that the outcome still lacks."""
        for role in roles:
            if role in self.data and self.data[role].documents and role not in outcome.scores:
                predicted = self.learner.predict(trained, role)
                outcome = self._with_scores(outcome, role, self.data[role].documents, predicted)
        return self._with_config(outcome, trained)

    def _with_scores(
        self, outcome: Outcome, role: str, gold: list[Document], predicted: list[Document]
    ) -> Outcome:
        log.info("Scoring %s.", count_of(len(gold), f"{role} document"))
        scores = outcome.scores | {role: self.task.score(gold, predicted, True)}
        return replace(outcome, scores=scores, warnings=self.warnings(role, gold, predicted))

    def warnings(self, role: str, gold: list[Document], predicted: list[Document]) -> list[str]:
        """Return the reasons not to believe the scores of a role's predictions."""
        warnings = cautions(self.task, gold, predicted, role)
        if self.data[role].documents:  # else the gold documents are folds of the training data
            train = self.data["train"].documents
            warnings += overlaps(train, gold, role, self.settings.group_column)
        if role == "test":
            warnings += pretraining_overlaps(self.learner.history, gold)
        return warnings

    def _with_config(self, outcome: Outcome, trained: Trained) -> Outcome:
        before, after = self.learner.config.to_dict(), trained.config.to_dict()
        changed = {name: value for name, value in after.items() if value != before.get(name)}
        for name in SET_BY_TRANSFORMERS:
            changed.pop(name, None)
        return replace(outcome, config=changed)

    def save(
        self, trained: Trained, out: Path, outcome: Outcome, files: dict[str, str] | None = None
    ) -> None:
        """Write the model's folder, with any further text `files`."""
        step = Step(
            self.learner.command,
            outcome.settings | {"scored_on": outcome.scored_on},
            outcome.metrics,
            outcome.seconds,
            data=self.records,
            notes=self.notes,
            hardware=self.learner.hardware_name,
            warnings=outcome.warnings,
            folds=outcome.folds,
        )
        history = self.learner.history
        history.steps.append(step)
        with staged_model(out) as scratch:
            trained.task.save(scratch)
            # With this list, `convert`, `export` and `push` carry along what the task stored.
            stored = sorted({*self.learner.task_settings, *outcome.config})
            trained.config.update({TASK_STATE: {"settings": stored, "files": file_names(scratch)}})
            self.learner.save(trained, scratch, history)
            for name, text in (files or {}).items():
                (scratch / name).write_text(text, "utf-8")
        add_example(out)
