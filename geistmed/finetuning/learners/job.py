"""Fine-tuning as a job for the training loop."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, repeat
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from geistmed.finetuning.learner import Run
from geistmed.finetuning.learners.encoder import trained_weights
from geistmed.finetuning.learners.rows import FixedRows, Row
from geistmed.inference.torch_backend import compute_together, tune_and_decode, window_inputs
from geistmed.tasks.encoding import DocumentEncoder, Encoded
from geistmed.tasks.task import IGNORE, Task
from geistmed.training.batches import Batch
from geistmed.training.hardware import Hardware
from geistmed.training.job import Job, Schedule, parameter_groups, with_own_rates
from geistmed.training.selective_backprop import sample_rows

log = logging.getLogger(__name__)

BEST_WEIGHTS = "best.safetensors"
HEAD_RATE_FACTOR = 10  # a new head has far to go, and small sets give it few steps
PATIENCE = 3
WEIGHT_DECAY = 0.01


@dataclass
class FinetuneJob(Job):
    """A training on a task's targets, validated after each epoch that could be kept."""

    task: Task
    encoder: DocumentEncoder
    rows: FixedRows
    validation: list[Encoded]
    hardware: Hardware
    run: Run
    title = "Fine-tuning"

    def __post_init__(self) -> None:
        self.state = {"curve": [], "own_rates": True}
        self.best_weights: dict[str, Tensor] = {}
        hyperparameters = self.run.hyperparameters
        self.epoch_ends = list(accumulate(self.rows.steps_by_epoch(hyperparameters)))
        self.schedule = Schedule(
            steps=self.epoch_ends[-1],
            warmup=round(hyperparameters.warmup * self.epoch_ends[-1]),
            batch_size=hyperparameters.batch_size,
            row_tokens=max(len(window.input_ids) for window, _ in self.rows.typical),
            validate_every=self.epoch_ends[0],
            largest_step=self.rows.largest_step(hyperparameters),
        )

    def steps(self, start: int) -> Iterator[list[Row]]:
        for epoch, (first_step, end) in enumerate(pairwise([0, *self.epoch_ends])):
            if end > start:
                batches = self.rows.batches(self.run.hyperparameters, epoch)
                yield from batches[max(start - first_step, 0) :]
        yield from repeat(batches[-1])  # the loop reads ahead, past the last step

    def collate(self, rows: Sequence[Row]) -> Batch:
        labels = torch.from_numpy(self.task.collate([target for _, target in rows]))
        return {**window_inputs([window for window, _ in rows], self.encoder), "labels": labels}

    def loss(self, model: Any, batch: Batch, total: Tensor) -> Tensor:
        # Not the model's own, since the stock heads average over the pass and not over the step.
        labels = batch.pop("labels")
        logits = model(**batch).logits.float()
        if (labels == IGNORE).all():  # a process that has no row in this step
            return 0 * logits.sum()
        if self.rows.may_be_sampled and self.hardware.kind == "cpu":
            logits.register_hook(partial(sample_rows, total=total))
        return self.task.loss(logits, labels) / total

    def optimizer(self, model: Any) -> torch.optim.Optimizer:
        named, lr = list(model.named_parameters()), self.run.hyperparameters.lr
        head = [parameter for name, parameter in named if "classifier." in name]
        body = [parameter for name, parameter in named if "classifier." not in name]
        groups = parameter_groups(body, lr, WEIGHT_DECAY)
        groups += parameter_groups(head, lr * HEAD_RATE_FACTOR, WEIGHT_DECAY)
        return torch.optim.AdamW(with_own_rates(groups, model, self.state), fused=True)

    def validates_after(self, step: int) -> bool:
        return step in self.epoch_ends  # epochs can differ in length

    def validate(self, model: Any, step: int) -> bool:
        if step == 0 or not self.validation:
            return True
        metric, curve = self.run.metric, self.state["curve"]
        first_to_keep = self.rows.first_epoch_to_keep(self.run.hyperparameters)
        if len(curve) < first_to_keep and not self.run.go_on:  # nothing depends on this score
            curve.append(None)
            return True
        computed = compute_together(model, self.encoder, self.validation, self.hardware)
        predicted = tune_and_decode(self.task, computed, model.config)
        scores = self.task.score([encoded.document for encoded in self.validation], predicted)
        curve.append(scores[metric])
        log.info("Epoch %d: validation %s %.4f", len(curve), metric, curve[-1])
        # AUROC can be perfect while every decision is still wrong, so the task's metric is second.
        rank = [scores[metric], scores[self.task.metric]]
        has_rival = len(curve) - 1 > first_to_keep
        # A tie goes to the later epoch: on a small set, the score moves in coarse steps.
        if not has_rival or rank >= self.state["best_rank"]:
            self.state |= {"best_epoch": len(curve), "best_rank": rank}
            self.best_weights = trained_weights(model)
        if self.run.go_on and not self.run.go_on(curve):
            return False
        # Scores are noisy while the rate is high, so the first half always runs.
        is_stale = len(curve) - self.state["best_epoch"] >= PATIENCE
        return not (self.rows.may_stop_early and is_stale and 2 * step >= self.schedule.steps)

    def save(self, folder: Path) -> None:
        save_file(self.best_weights, folder / BEST_WEIGHTS)

    def restore(self, folder: Path) -> None:
        stored = load_file(folder / BEST_WEIGHTS)
        self.best_weights = {name: weight.clone() for name, weight in stored.items()}
