"""Masked-language training as a job for the training loop."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor

from geistmed import progress
from geistmed.inference.evaluation.perplexity import (
    as_perplexity,
    loss_on_fixed_masks,
    rows_in_a_pass,
)
from geistmed.pretraining.corpora import Prepared
from geistmed.pretraining.lamb import Lamb
from geistmed.pretraining.recipes import Recipe
from geistmed.pretraining.rows import Row, mix
from geistmed.processes import process_count, process_rank
from geistmed.training.batches import Batch, model_inputs
from geistmed.training.hardware import Hardware
from geistmed.training.job import Job, Schedule, parameter_groups, with_own_rates
from geistmed.training.masking import Masker, masked_loss

log = logging.getLogger(__name__)

# A loss this far above the first validation's is that of a model that has lost what it knew.
LOSS_MARGIN = 3.0


@dataclass
class PretrainJob(Job):
    """Trains on masked rows, and keeps the curve of the validation perplexity."""

    data: Prepared
    masker: Masker
    recipe: Recipe
    schedule: Schedule
    hardware: Hardware
    seed: int
    vocabulary: int
    complete: Callable[[Path], None]  # makes a checkpoint a model folder
    title = "Pretraining"

    def __post_init__(self) -> None:
        self.state = {"curve": [], "own_rates": True}

    def steps(self, start: int) -> Iterator[list[tuple[Row, bool]]]:
        """Mark the first row of each step as one that must have a masked word."""
        size = self.schedule.batch_size
        for rows in mix(self.data.training, self.data.weights, size, self.seed, start):
            yield [(row, row is rows[0]) for row in rows]

    def collate(self, rows: Sequence[tuple[Row, bool]]) -> Batch:
        batch = model_inputs([row.ids for row, _ in rows], self.masker.pad_id)
        randoms = [np.random.default_rng(row.key) for row, _ in rows]
        return self.masker.mask(batch, randoms, ensure=int(rows[0][1]))

    def loss(self, model: Any, batch: Batch, total: Tensor) -> Tensor:
        return masked_loss(model, batch, total)

    def optimizer(self, model: Any) -> torch.optim.Optimizer:
        recipe = self.recipe
        groups = parameter_groups(list(model.parameters()), recipe.lr, recipe.weight_decay)
        groups = with_own_rates(groups, model, self.state)
        betas = (recipe.beta1, recipe.beta2)
        if recipe.optimizer == "lamb":
            return Lamb(groups, betas, recipe.epsilon)
        return torch.optim.AdamW(groups, betas=betas, eps=recipe.epsilon, fused=True)

    def loss_limit(self) -> float:
        curve = self.state["curve"]
        return math.log(curve[0][1] if curve else self.vocabulary) + LOSS_MARGIN

    def validate(self, model: Any, step: int) -> bool:
        if self.data.validation and (loss := self._validation_loss(model)) is not None:
            perplexity = as_perplexity(loss)
            self.state["curve"].append([step, perplexity])
            log.info("Step %d: validation perplexity %.2f", step, perplexity)
        return True

    def _validation_loss(self, model: Any) -> float | None:
        """Return the mean loss of all processes' shares, or None if nothing can be masked."""
        rows = list(enumerate(self.data.validation))
        size = rows_in_a_pass(self.hardware, self.schedule.row_tokens)
        starts = range(0, len(rows), size * process_count())
        summed, masked = 0.0, 0
        for start in progress.track(starts, "Validating", len(starts)):
            first = start + size * process_rank()
            share = rows[first : first + size]
            # A sharded model needs every process in every pass.
            loss, count = loss_on_fixed_masks(model, self.masker, share or rows[:1], self.hardware)
            if share:
                summed, masked = summed + loss, masked + count
        summed, masked = map(sum, zip(*gather_object([(summed, masked)]), strict=True))
        return summed / masked if masked else None

    def save(self, folder: Path) -> None:
        self.complete(folder)
