"""Fine-tuning as a job for the training loop."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from geistmed.prediction.inference import compute_together, tune_and_decode, window_inputs
from geistmed.runtime.batches import Batch
from geistmed.runtime.hardware import Hardware
from geistmed.tasks.encoding import DocumentEncoder, Encoded, Window
from geistmed.tasks.task import IGNORE, Task
from geistmed.training.job import Job, Schedule, parameter_groups, with_own_rates

log = logging.getLogger(__name__)

Row = tuple[Window, np.ndarray]

BEST_WEIGHTS = "best.safetensors"
HEAD_RATE_FACTOR = 10  # a new head has far to go, and small sets give it few steps
POOL = 16  # batches within which rows are sorted by length
PATIENCE = 3
WEIGHT_DECAY = 0.01


def trained_weights(model: Any) -> dict[str, Tensor]:
    return {
        name: parameter.detach().to("cpu", copy=True)
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
    }


@dataclass
class FinetuneJob(Job):
    task: Task
    encoder: DocumentEncoder
    rows: list[Row]
    validation: list[Encoded]
    schedule: Schedule
    hardware: Hardware
    lr: float
    seed: int
    metric: str
    go_on: Callable[[list[float]], bool] | None = None  # asked with the scores of all epochs
    title = "Fine-tuning"

    def __post_init__(self) -> None:
        self.state = {"curve": [], "own_rates": True}
        self.best: dict[str, Tensor] = {}

    def steps(self, start: int) -> Iterator[list[Row]]:
        first_epoch, skip = divmod(start, self.schedule.validate_every)
        for epoch in count(first_epoch):
            for batch in self._batches(epoch)[skip:]:
                yield [self.rows[index] for index in batch]
            skip = 0

    def _batches(self, epoch: int) -> list[list[int]]:
        random, size = np.random.default_rng([self.seed, epoch]), self.schedule.batch_size
        order = random.permutation(len(self.rows)).tolist()
        batches = []
        for start in range(0, len(order), POOL * size):
            pool = order[start : start + POOL * size]
            pool.sort(key=lambda index: len(self.rows[index][0].input_ids))
            batches += [pool[place : place + size] for place in range(0, len(pool), size)]
        return [batches[index] for index in random.permutation(len(batches))]

    def collate(self, rows: Sequence[Row]) -> Batch:
        labels = torch.from_numpy(self.task.collate([target for _, target in rows]))
        return {**window_inputs([window for window, _ in rows], self.encoder), "labels": labels}

    def loss(self, model: Any, batch: Batch, total: Tensor) -> Tensor:
        # Not the model's own, since the stock heads average over the pass and not over the step.
        labels = batch.pop("labels")
        logits = model(**batch).logits.float()
        if (labels == IGNORE).all():  # a process that has no row in this step
            return 0 * logits.sum()
        return self.task.loss(logits, labels) / total

    def optimizer(self, model: Any) -> torch.optim.Optimizer:
        named = list(model.named_parameters())
        head = [parameter for name, parameter in named if "classifier." in name]
        body = [parameter for name, parameter in named if "classifier." not in name]
        groups = parameter_groups(body, self.lr, WEIGHT_DECAY)
        groups += parameter_groups(head, self.lr * HEAD_RATE_FACTOR, WEIGHT_DECAY)
        return torch.optim.AdamW(with_own_rates(groups, model, self.state), fused=True)

    def validate(self, model: Any, step: int) -> bool:
        if step == 0 or not self.validation:
            return True
        computed = compute_together(model, self.encoder, self.validation, self.hardware)
        predicted = tune_and_decode(self.task, computed, model.config)
        scores = self.task.score([encoded.document for encoded in self.validation], predicted)
        curve = self.state["curve"]
        curve.append(scores[self.metric])
        log.info("Epoch %d: validation %s %.4f", len(curve), self.metric, curve[-1])
        # AUROC can be perfect while every decision is still wrong, so the task's metric is second.
        rank = [scores[self.metric], scores[self.task.metric]]
        # A tie goes to the later epoch: on a small set, the score moves in coarse steps.
        if rank >= self.state.get("best_rank", []):
            self.state |= {"best_epoch": len(curve), "best_rank": rank}
            self.best = trained_weights(model)
        if self.go_on and not self.go_on(curve):
            return False
        # Scores are noisy while the rate is high, so the first half always runs.
        stale = len(curve) - self.state["best_epoch"]
        return stale < PATIENCE or 2 * step < self.schedule.steps

    def save(self, folder: Path) -> None:
        save_file(self.best, folder / BEST_WEIGHTS)

    def restore(self, folder: Path) -> None:
        self.best = {name: w.clone() for name, w in load_file(folder / BEST_WEIGHTS).items()}
