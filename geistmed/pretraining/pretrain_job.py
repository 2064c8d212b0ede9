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
from geistmed.modeling.configuration import LongConfig
from geistmed.modeling.losses import IGNORE, cross_entropy
from geistmed.pretraining.corpora import Prepared
from geistmed.pretraining.lamb import Lamb
from geistmed.pretraining.mixing import Row, mix
from geistmed.pretraining.recipes import Recipe
from geistmed.processes import process_count, process_rank
from geistmed.runtime.batches import Batch, model_inputs
from geistmed.runtime.hardware import PASS_TOKENS, Hardware
from geistmed.training.job import Job, Schedule, parameter_groups, with_own_rates
from geistmed.training.masking import Masker

log = logging.getLogger(__name__)

# A loss this far above the first validation's is that of a model that has lost what it knew.
LOSS_MARGIN = 3.0
MAX_LOSS = 100.0  # its exponential is still a number that JSON can hold


def masked_logits(model: Any, batch: Batch) -> Tensor:
    """(masked positions, vocabulary). No other position reaches the vocabulary's matrix."""
    inputs, masked = dict(batch), batch["labels"] != IGNORE
    plain = getattr(model, "module", model)  # inside DDP
    if isinstance(plain.config, LongConfig):
        return model(**inputs, masked_only=True).logits
    del inputs["labels"]
    decoder = plain.get_output_embeddings()
    with decoder.register_forward_pre_hook(lambda _, hidden: (hidden[0][masked],)):
        return model(**inputs).logits


def masked_loss(model: Any, batch: Batch, total: Tensor | int) -> Tensor:
    """The summed loss over `total`."""
    labels = batch["labels"]
    return cross_entropy(masked_logits(model, batch), labels[labels != IGNORE], total)


@dataclass
class PretrainJob(Job):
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
        """Each row, and whether it must have a masked word, so that no step is without one."""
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
            perplexity = math.exp(loss if loss < MAX_LOSS else MAX_LOSS)
            self.state["curve"].append([step, perplexity])
            log.info("Step %d: validation perplexity %.2f", step, perplexity)
        return True

    @torch.no_grad()
    def _validation_loss(self, model: Any) -> float | None:
        """On masks that depend on the row alone, and so are the same in every run."""
        rows = [(Row((n,), ids), n == 0) for n, ids in enumerate(self.data.validation)]
        size = max(PASS_TOKENS[self.hardware.kind] // self.schedule.row_tokens // 2, 1)
        starts = range(0, len(rows), size * process_count())
        summed, count = 0.0, 0
        model.eval()
        for start in progress.track(starts, "Validating", len(starts)):
            own = rows[start + size * process_rank() :][:size]
            # A sharded model needs every process in every pass.
            batch = {name: x.to(model.device) for name, x in self.collate(own or rows[:1]).items()}
            with self.hardware.autocast():
                loss = masked_loss(model, batch, 1)
            if own:
                summed, count = summed + float(loss), count + int((batch["labels"] != IGNORE).sum())
        summed, count = map(sum, zip(*gather_object([(summed, count)]), strict=True))
        return summed / count if count else None

    def save(self, folder: Path) -> None:
        self.complete(folder)
