"""The interface between the runner and a way of learning. It imports no torch."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from geistmed.cards.card import write_card
from geistmed.cards.history import History, describe_cpu
from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.finetuning.labelled import Splits, Splitter
from geistmed.finetuning.settings import UNRECORDED, FinetuneSettings, Hyperparameters
from geistmed.hub.parts import NO_NETWORK, PlainConfig, write_plain_config
from geistmed.tasks.encoding import Encoded, without_tokens
from geistmed.tasks.scores import packed
from geistmed.tasks.task import Task

TAKEN_BY_ALL = frozenset({"min_label_count", "validate"})
# Not every release trained with these. Stored work whose identity lacks one goes on without it.
# Else its weights would be saved with another tokenizer, and its scores compared with unlike ones.
ADDITIONS = dict.fromkeys(("augment", "page", "span tuning"), True)


@dataclass(frozen=True)
class Run:
    """One training that the runner asks for: a seed, a fold or a trial of a search.

    Attributes:
        hyperparameters: The seed, and the settings that a search varies.
        metric: The key of the task's scores by which to pick the best epoch.
        folder: Where checkpoints may be written.
        resume: Whether to go on from a checkpoint in that folder.
        go_on: A search's question after each epoch, given the validation scores so far.
    """

    hyperparameters: Hyperparameters
    metric: str
    folder: Path
    resume: bool = False
    go_on: Callable[[list[float]], bool] | None = None


@dataclass
class Trained:
    """What one run has learned.

    Attributes:
        task: The task with any state of its own, which its `save` writes.
        config: The config that the task's `decode` reads. Entries that a learner adds are stored.
        network: The transformers model, if there is one.
        details: Facts about the run for the model's card, such as its steps.
        rank: The best epoch's validation score, and what breaks a tie. If it is left empty, the
            runner scores the validation data.
        held_out: Gold and predicted documents, from a learner that validates in folds of its own.
        seconds: The training time, from a learner whose runs can span several processes.
    """

    task: Task
    config: Any
    network: Any = None
    details: dict[str, Any] = field(default_factory=dict)
    rank: list[float] = field(default_factory=list)
    held_out: tuple[list[Document], list[Document]] | None = None
    seconds: float | None = None


class Learner(ABC):
    """A way of learning a task. The runner does the splits, seeds, folds, search and saving.

    This class serves a task that needs no neural network, and leaves only `fit` to be written.
    `EncoderLearner` adds a transformers model.

    Attributes:
        takes: The settings that it uses, such as "lr". Others on how to learn are refused.
        command: The name of its step in the model's history.
        data: The labelled documents, under "train", "validation" and "test".
        labels: The labels to learn.
        encoded: The same documents as `data`, as the task's `decode` takes them.
        config: The config that every run starts from. Give each run a copy.
        task_settings: The entries of that config that the task's `prepare` made.
        settled: The values that it has chosen for settings that leave it a choice.
        hyperparameters: Those of a run without a search.
        without: The `ADDITIONS` that the work to be resumed was begun without.
    """

    takes: frozenset[str] = frozenset()
    command = "finetune"
    without: frozenset[str] = frozenset()

    data: Splits
    labels: list[str]
    encoded: dict[str, list[Encoded]]
    config: Any
    task_settings: dict[str, Any]
    hyperparameters: Hyperparameters

    def __init__(self, settings: FinetuneSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.history, self.hardware_name = History(), describe_cpu()
        self.settled: dict[str, Any] = {}
        # --no-augment asks for less, so a learner that never augments obeys it.
        obeyed = {*self.takes, *TAKEN_BY_ALL, "augment"}
        if unused := sorted(settings.given_to_the_learner().keys() - obeyed):
            flags = " and ".join(f"--{name.replace('_', '-')}" for name in unused)
            raise GeistmedError(f"The task {task.name} has no use for {flags}. Leave that out.")

    def validation_mask(self, splitter: Splitter) -> np.ndarray:
        """Choose the training documents that are set aside where the user gives no `dev`."""
        return splitter.tenth()

    def prepare(self, data: Splits, labels: list[str]) -> None:
        """Take the data of the runs to come. For each fold, a shallow copy is prepared anew."""
        self.data, self.labels = data, labels
        self.encoded = {role: list(map(without_tokens, data[role].documents)) for role in data}
        classes, self.task_settings = self.task.prepare(labels, data["train"].documents)
        self.config = PlainConfig(id2label=dict(enumerate(classes)), **self.task_settings)
        self.hyperparameters = Hyperparameters.unless_given(self.settings, 1.0, 1, 1)

    def _recorded(self) -> dict[str, Any]:
        """Return the settings that all runs share. `augment` counts only where it is settled."""
        left_out = {*UNRECORDED, *asdict(self.hyperparameters), "augment"}
        values = self.settings.for_the_learner().items()
        return {name: value for name, value in values if name not in left_out} | self.settled

    def settings_used(self, hyperparameters: Hyperparameters) -> dict[str, Any]:
        """Return the settings that a run has used, for the card."""
        values = {"task": self.task.name} | asdict(hyperparameters) | self._recorded()
        used = {"task", "seed", *self.takes, *self.settled, *TAKEN_BY_ALL}
        return {name: value for name, value in values.items() if name in used}

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides a run's result beside its hyperparameters. Resuming compares it."""
        roles = [role for role in ("train", "validation") if self.data[role].documents]
        fingerprints = {f"{role} data": self.data[role].fingerprint for role in roles}
        identity = ADDITIONS | {"task": self.task.name} | self._recorded() | fingerprints
        return {name: value for name, value in identity.items() if name not in self.without}

    @abstractmethod
    def fit(self, run: Run) -> Trained:
        """Learn from `self.data["train"]`."""

    def predict(self, trained: Trained, role: str) -> list[Document]:
        """Predict the "validation" or the "test" documents, in order to score them."""
        decode = trained.task.decode_for_scoring
        return packed(decode(encoded, [], trained.config) for encoded in self.encoded[role])

    def weights(self, trained: Trained) -> dict[str, np.ndarray]:
        """Return what `restore` needs of a finished run, beside its config and its task's files."""
        return {}

    def restore(self, seed: int, weights: dict[str, np.ndarray]) -> Trained:
        """Rebuild a finished run. The runner then puts its config and its task's state back."""
        return Trained(self.task, copy.deepcopy(self.config))

    def save(self, trained: Trained, folder: Path, history: History) -> None:
        """Write the model and its card. The task's own files are in `folder` already."""
        named = {"model_type": "geistmed-baseline", "finetuning_task": self.task.name}
        write_plain_config(folder, named | trained.config.to_dict(), NO_NETWORK)
        history.task, history.runtime = self.task.name, NO_NETWORK
        history.forget_paths()
        write_card(folder, history)
