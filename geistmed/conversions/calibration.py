"""Choose a farsight model's far heads and their biases, with all else frozen."""

from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from geistmed import progress
from geistmed.conversions.passages import Bounds, Passage, Passages
from geistmed.modeling.farsight import FarBias
from geistmed.modeling.losses import IGNORE
from geistmed.runtime.batches import Batch, model_inputs
from geistmed.runtime.hardware import Hardware
from geistmed.training.masking import Masker

# Every head starts nearly shut, and those that gain from the far text open in a few large steps.
START, STEPS, RATE, BETAS = -5.0, 24, 0.8, (0.8, 0.95)
MEASURED = 8  # held-out passages, each read with and without the far heads
MASKED = 0.15
FURTHER = 4  # the biases are tried as they are on so many times the far text that they learned from


@dataclass(frozen=True)
class Calibration:
    far_heads: int  # 0 if they did not help
    loss_in_windows: float  # of masked words in held-out passages
    loss_with_far_heads: float
    standard_error: float  # of their difference, token by token


def default_heads(config: Any) -> int:
    """20 of a base model's 144. More cost time and gain nothing."""
    return max(config.num_hidden_layers * config.num_attention_heads // 7, 1)


def passage_bounds(config: Any) -> Bounds:
    """A passage must be read in windows. It fills at most 3.5 of them, and the longest about 21."""
    least, window = config.full_attention_limit, config.attention_window
    sizes = (least + window * 7 // 4, least + window * 15)
    return Bounds(least, *(min(size, config.max_position_embeddings) for size in sizes))


def calibrate(model: Any, tokenizer: Any, passages: Passages, heads: int) -> Calibration:
    """Give a masked language model its `heads` best far heads, or none if those do not help."""
    masker = Masker(tokenizer, MASKED, "words")

    def masked(rows: list[Passage], count: int) -> list[Batch]:
        return [
            masker.mask(model_inputs([row], masker.pad_id), [np.random.default_rng(seed)], 1)
            for seed, row in enumerate(islice(cycle(rows), count))
        ]

    learned = max(map(len, passages.learning[:STEPS]))
    model.config.far_tokens = max(learned - model.config.attention_window, 1)
    biases = _learn_biases(model.eval().requires_grad_(False), masked(passages.learning, STEPS))
    shut = torch.full_like(biases, -torch.inf)
    best = biases.flatten().topk(heads)
    chosen = shut.flatten().scatter(0, best.indices, best.values).view_as(shut)

    held = masked(passages.held, MEASURED)
    model.base_model.set_far_heads(shut)
    before = _losses(model, held, "Measuring the windows")
    model.base_model.set_far_heads(chosen)
    after = _losses(model, held, "Measuring the far heads")
    if helps := bool(after.mean() < before.mean()):
        _try_further(model, masked([passages.longest], 1))
    else:
        model.base_model.set_far_heads(shut)
    error = float((after - before).std()) / len(after) ** 0.5
    return Calibration(heads if helps else 0, float(before.mean()), float(after.mean()), error)


def _try_further(model: Any, longest: list[Batch]) -> None:
    """Some heads find more in more text, and others drown in it. Only a long text tells which."""
    config, seen = model.config, model.config.far_tokens
    if longest[0]["labels"].shape[1] - config.attention_window < seen * FURTHER:
        return
    losses = {}
    for tokens in (seen, seen * FURTHER):
        config.far_tokens = tokens
        losses[tokens] = float(_losses(model, longest, "Measuring a long text").mean())
    config.far_tokens = min(losses, key=losses.__getitem__)


def _learn_biases(model: Any, batches: list[Batch]) -> Tensor:
    """(layers, heads)"""
    shape = (model.config.num_hidden_layers, model.config.num_attention_heads)
    model.base_model.set_far_heads(torch.full(shape, START))
    biases = [module.weight for module in model.modules() if isinstance(module, FarBias)]
    optimizer = torch.optim.Adam(biases, RATE, BETAS)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
    hardware = Hardware.choose("cpu").fastest_for(model)
    with torch.enable_grad():
        for batch in progress.track(batches, "Calibrating", len(batches)):
            optimizer.zero_grad()
            with hardware.autocast():
                loss = model(**batch, masked_only=True).loss
            loss.backward()
            optimizer.step()
            schedule.step()
    return torch.stack([bias.detach() for bias in biases])


@torch.no_grad()
def _losses(model: Any, batches: list[Batch], title: str) -> Tensor:
    losses = []
    for batch in progress.track(batches, title, len(batches)):
        logits, labels = model(**batch, masked_only=True).logits, batch["labels"]
        losses.append(cross_entropy(logits, labels[labels != IGNORE], reduction="none"))
    return torch.cat(losses)
