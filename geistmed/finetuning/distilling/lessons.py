"""What a student learns from, which is each window with the teacher's outputs, and how."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from geistmed import progress
from geistmed.data.document import Document
from geistmed.finetuning.distilling.teacher import Teacher
from geistmed.finetuning.learners.loop import WEIGHT_DECAY
from geistmed.finetuning.learners.rows import shuffled_batches
from geistmed.finetuning.settings import Hyperparameters
from geistmed.inference.torch_backend import window_inputs
from geistmed.spool import Spool
from geistmed.tasks.encoding import Encoded, Window
from geistmed.tasks.task import IGNORE
from geistmed.training.batches import Batch
from geistmed.training.job import Job, Schedule, parameter_groups, with_own_rates

TEMPERATURE = 2.0  # softer probabilities also show which wrong answers the teacher finds close

# Compares the student's logits with the teacher's. Both are (positions, outputs); the result is
# summed over the positions, which are tokens or whole windows.
Divergence = Callable[[Tensor, Tensor], Tensor]

# Labelled rows are repeated until they are a fifth of an epoch, but not more often than this.
UNLABELLED_PER_LABELLED, MAX_REPEATS = 4, 10


def softmax_divergence(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the KL divergence for outputs of which exactly one is right."""
    given, wanted = ((logits / TEMPERATURE).log_softmax(-1) for logits in (student, teacher))
    return TEMPERATURE**2 * functional.kl_div(given, wanted, reduction="sum", log_target=True)


def sigmoid_divergence(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the mean KL divergence of outputs that each say yes or no."""
    given, wanted = (
        torch.stack([logits, torch.zeros_like(logits)], -1) for logits in (student, teacher)
    )
    return softmax_divergence(given, wanted) / student.shape[-1]


def logit_distance(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the mean Huber loss, since equal logits give equal probabilities in any task."""
    return functional.huber_loss(student, teacher, reduction="sum") / student.shape[-1]


@dataclass(frozen=True)
class Lesson:
    """One training row.

    Attributes:
        logits: The teacher's outputs: for the window, or for each of its tokens.
        target: The task's own target, if the window has labels.
        target_weight: The factor of the task's loss, which depends on the whole optimizer step.
    """

    window: Window
    logits: np.ndarray
    target: np.ndarray | None
    target_weight: float = 0.0


class Lessons:
    """The lessons, which wait on disk so that the teacher reads each text only once.

    The default loss of a task tells how its logits become probabilities. A task with a loss of its
    own may combine them in any way, so its student matches the logits. To learn which of them
    matter, it also gets the teacher's predictions as labels.

    Attributes:
        lengths: The tokens of each lesson's window.
        divergence: The loss between the student's and the teacher's outputs.
    """

    divergence: Divergence

    def __init__(self, teacher: Teacher, spool: Spool[Lesson]) -> None:
        self.teacher, self._spool, self.lengths = teacher, spool, array("i")

    def __getitem__(self, index: int) -> Lesson:
        return self._spool[index]

    def __len__(self) -> int:
        return len(self.lengths)

    def add(
        self,
        network: Any,
        documents: Iterable[Document],
        total: int,
        labelled: bool = False,
        returns_predictions: bool = False,
    ) -> list[Document]:
        """Run the teacher's network over `total` documents, and append a lesson for each window.

        The teacher's predictions are returned only on request, since a large corpus's would not
        fit into memory.
        """
        predictions, outputs = [], self.teacher.outputs(network, documents)
        for encoded, logits in progress.track(outputs, "Asking the teacher", total):
            if returns_predictions:
                predictions.append(self.teacher.task.decode(encoded, logits, self.teacher.config))
            if not self.lengths:
                self.divergence = self._choose_divergence(encoded, logits)
            targets: list[Any] = [None] * len(logits)
            if labelled:
                targets = self.teacher.task.targets(encoded, self.teacher.class_ids)
            elif self.teacher.task.has_own_loss:
                targets = self._predicted_targets(encoded, logits)
            for window, outputs_of_window, target in zip(
                encoded.windows, logits, targets, strict=True
            ):
                length = len(window.input_ids)
                is_by_token = outputs_of_window.ndim > 1
                unpadded = outputs_of_window[:length] if is_by_token else outputs_of_window[None]
                self._spool.append(Lesson(window, unpadded.astype(np.float16), target))
                self.lengths.append(length)
        return predictions

    def _predicted_targets(self, encoded: Encoded, logits: list[np.ndarray]) -> list[np.ndarray]:
        task = self.teacher.task
        predicted = task.decode(encoded, logits, self.teacher.config)
        return task.targets(replace(encoded, document=predicted), self.teacher.class_ids)

    def _choose_divergence(self, encoded: Encoded, logits: list[np.ndarray]) -> Divergence:
        if self.teacher.task.has_own_loss:
            return logit_distance
        target = self._predicted_targets(encoded, logits)[0]
        return sigmoid_divergence if target.dtype.kind == "f" else softmax_divergence


class DistillJob(Job):
    """A student's training on its teacher's outputs, and on any targets that a row has.

    It validates nothing and keeps the last weights, so the held-out text has no say in the result.
    """

    title = "Distilling"

    def __init__(
        self, lessons: Lessons, unlabelled: range, labelled: range, hyperparameters: Hyperparameters
    ) -> None:
        self.lessons, self.task = lessons, lessons.teacher.task
        self.hyperparameters, self.state = hyperparameters, {"own_rates": True}
        repeats = len(unlabelled) // (UNLABELLED_PER_LABELLED * max(len(labelled), 1))
        repeated = np.repeat(np.array(labelled, dtype=int), min(max(repeats, 1), MAX_REPEATS))
        self.epoch_rows = np.concatenate([unlabelled, repeated])
        self.epoch_steps = ceil(len(self.epoch_rows) / hyperparameters.batch_size)
        steps = self.epoch_steps * hyperparameters.epochs
        self.schedule = Schedule(
            steps=steps,
            warmup=round(hyperparameters.warmup * steps),
            batch_size=hyperparameters.batch_size,
            row_tokens=max(lessons.lengths),
            validate_every=steps,
        )

    def steps(self, start: int) -> Iterator[list[Lesson]]:
        first_epoch, done = divmod(start, self.epoch_steps)
        for epoch in count(first_epoch):
            random = np.random.default_rng([self.hyperparameters.seed, epoch])
            lengths = np.array(self.lessons.lengths)[self.epoch_rows]
            batches = shuffled_batches(lengths, self.hyperparameters.batch_size, random)
            for batch in batches[done if epoch == first_epoch else 0 :]:
                yield _weighted([self.lessons[index] for index in self.epoch_rows[batch]])

    def collate(self, rows: Sequence[Lesson]) -> Batch:
        batch = window_inputs([row.window for row in rows], self.lessons.teacher.encoder)
        wanted = [torch.from_numpy(row.logits).float() for row in rows]
        batch["teacher_logits"] = pad_sequence(wanted, batch_first=True)
        # The loop counts these, so the divergence is a mean over all positions of the step.
        positions = [torch.zeros(len(logits), dtype=torch.long) for logits in wanted]
        batch["labels"] = pad_sequence(positions, batch_first=True, padding_value=IGNORE)
        if targets := [row.target for row in rows if row.target is not None]:
            batch["targets"] = torch.from_numpy(self.task.collate(targets))
            batch["has_target"] = torch.tensor([row.target is not None for row in rows])
            batch["target_weight"] = torch.tensor(rows[0].target_weight)
        return batch

    def loss(self, model: Any, batch: Batch, total: Tensor) -> Tensor:
        is_real, wanted = batch.pop("labels") != IGNORE, batch.pop("teacher_logits")
        targets, has_target, weight = (
            batch.pop(name, None) for name in ("targets", "has_target", "target_weight")
        )
        logits = model(**batch).logits.float()
        loss = self.lessons.divergence(logits.view_as(wanted)[is_real], wanted[is_real]) / total
        if targets is None or weight is None or not is_real.any():  # the last: a pass without rows
            return loss
        labelled_logits = logits[has_target]
        if logits.ndim > 2:  # a longer row without labels may have widened the batch
            labelled_logits = labelled_logits[:, : int(is_real[has_target].sum(1).max())]
        return loss + weight * self.task.loss(labelled_logits, targets)

    def optimizer(self, model: Any) -> torch.optim.Optimizer:
        groups = parameter_groups(list(model.parameters()), self.hyperparameters.lr, WEIGHT_DECAY)
        return torch.optim.AdamW(with_own_rates(groups, model, self.state), fused=True)

    def validate(self, model: Any, step: int) -> bool:
        return True


def _weighted(rows: list[Lesson]) -> list[Lesson]:
    """Make the task's loss a mean over a step's labels, times the share of rows that have any."""
    targets = [row.target for row in rows if row.target is not None]
    labels = sum(int(np.sum(target != IGNORE)) for target in targets)
    weight = len(targets) / len(rows) / max(labels, 1)
    return [replace(row, target_weight=weight) for row in rows]
