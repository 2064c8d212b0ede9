"""Distilling as a job for the training loop."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from geistmed.finetuning.distilling.lessons import Lesson, Lessons
from geistmed.finetuning.learners.job import WEIGHT_DECAY
from geistmed.finetuning.learners.rows import POOL
from geistmed.finetuning.settings import Hyperparameters
from geistmed.inference.inference import window_inputs
from geistmed.tasks.task import IGNORE
from geistmed.training.batches import Batch
from geistmed.training.job import Job, Schedule, parameter_groups, with_own_rates

# Labelled rows are repeated until they are a fifth of an epoch, but not more often than this.
UNLABELLED_PER_LABELLED, MAX_REPEATS = 4, 10


class DistillJob(Job):
    """Trains a student on its teacher's outputs, and on the task's targets where a row has them.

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
            for indices in self._batches(epoch)[done if epoch == first_epoch else 0 :]:
                yield _weighted([self.lessons[index] for index in indices])

    def _batches(self, epoch: int) -> list[np.ndarray]:
        """Shuffle an epoch's rows into batches, each of rows with similar lengths."""
        random = np.random.default_rng([self.hyperparameters.seed, epoch])
        size, shuffled = self.hyperparameters.batch_size, random.permutation(self.epoch_rows)
        pools = np.arange(len(shuffled)) // (POOL * size)
        ordered = shuffled[np.lexsort((np.array(self.lessons.lengths)[shuffled], pools))]
        return [
            ordered[start : start + size] for start in size * random.permutation(self.epoch_steps)
        ]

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
