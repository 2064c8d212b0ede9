"""Calibration chooses a farsight model's far heads and their biases, with all weights frozen.

The biases are learned from the masked-word loss. Nearly all the time goes into the passes through
the frozen model, so there are few of them, and in the later ones the heads that have fallen behind
no longer read the far text. Shorter passages, more masks or less overlap between the windows are
cheaper, but choose worse heads.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from geistmed import progress
from geistmed.conversions.passages import Passage, PassageLengths, Passages
from geistmed.modeling.farsight import FarBias
from geistmed.modeling.losses import IGNORE
from geistmed.training.batches import Batch, model_inputs
from geistmed.training.hardware import Hardware, explain_out_of_memory
from geistmed.training.masking import Masker

# Every head starts nearly shut, and those that gain from the far text open in a few large steps.
INITIAL_BIAS = -4.5
STEPS = 12
LEARNING_RATE = 1.1
FINAL_RATE_SHARE = 0.2
ADAM_BETAS = (0.8, 0.95)
MASKED_SHARE = 0.15
HELD_OUT_PASSES = 3  # each is made once with the far heads, and once without
FURTHER = 4  # the biases are also tried on so many times the far text that they learned from


@dataclass(frozen=True)
class Calibration:
    """What calibration measured on passages that it did not learn from.

    Attributes:
        far_heads: The number of far heads that were kept. It is 0 if they did not help.
        loss_in_windows: The masked-word loss with every head in its window.
        loss_with_far_heads: The loss of the same masked words with the far heads.
        standard_error: The standard error of the two losses' difference, paired by token.
    """

    far_heads: int
    loss_in_windows: float
    loss_with_far_heads: float
    standard_error: float


def passage_lengths(config: Any) -> PassageLengths:
    """Return the lengths of calibration's passages, which must be too long for full attention."""
    limit, window = config.full_attention_limit, config.attention_window
    return PassageLengths(
        above=limit,
        usual=min(limit + window * 7 // 4, config.max_position_embeddings),
        longest=min(limit + window * 15, config.max_position_embeddings),
    )


def calibrate(
    model: Any, tokenizer: Any, passages: Passages, head_count: int, hardware: Hardware
) -> Calibration:
    """Give a masked language model its best far heads, or none if those do not lower the loss."""
    masker = Masker(tokenizer, MASKED_SHARE, "words")

    def masked(rows: Iterable[Passage]) -> list[Batch]:
        batches = []
        for seed, row in enumerate(rows):
            inputs = model_inputs([row], masker.pad_id)
            batch = masker.mask(inputs, [np.random.default_rng(seed)], ensure=1)
            batches.append({name: tensor.to(hardware.kind) for name, tensor in batch.items()})
        return batches

    learning = list(islice(cycle(passages.learning), STEPS))
    model.config.far_tokens = max(max(map(len, learning)) - model.config.attention_window, 1)
    with explain_out_of_memory("Free some memory, or pass --device cpu or --far-heads 0."):
        model.eval().requires_grad_(False).to(hardware.kind)
        biases = _learn_biases(model, masked(learning), head_count, hardware)
        all_shut = torch.full_like(biases, -torch.inf)

        held_out = masked(islice(cycle(passages.held_out), HELD_OUT_PASSES))
        model.base_model.set_far_heads(all_shut)
        before = _token_losses(model, held_out, "Measuring the windows")
        model.base_model.set_far_heads(biases)
        after = _token_losses(model, held_out, "Measuring the far heads")
        helps = bool(after.mean() < before.mean())
        if helps:
            _try_further(model, masked([passages.longest]))
        else:
            model.base_model.set_far_heads(all_shut)
    model.to("cpu")
    return Calibration(
        far_heads=head_count if helps else 0,
        loss_in_windows=float(before.mean()),
        loss_with_far_heads=float(after.mean()),
        standard_error=float((after - before).std()) / len(after) ** 0.5,
    )


def _learn_biases(model: Any, batches: list[Batch], head_count: int, hardware: Hardware) -> Tensor:
    """Return the (layers, heads) biases, with minus infinity for all but the best heads."""
    config = model.config
    biases = torch.full((config.num_hidden_layers, config.num_attention_heads), INITIAL_BIAS)
    optimizer = torch.optim.Adam([biases], LEARNING_RATE, ADAM_BETAS)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, FINAL_RATE_SHARE, len(batches))
    # All heads are open for half of the steps. Then the better half is, and ever fewer of those.
    first_half, all_heads = len(batches) // 2, biases.numel()
    narrowing = np.geomspace(max(all_heads / 2, head_count), head_count, len(batches) - first_half)
    open_counts = [all_heads] * first_half + [round(count) for count in narrowing]
    # Gradients would underflow in fp16, so a GPU without bf16 works in fp32.
    use_bf16 = hardware.fastest_for(model).half == torch.bfloat16

    for step, batch in enumerate(progress.track(batches, "Calibrating", len(batches))):
        opened = _keep_largest(biases, open_counts[step])
        model.base_model.set_far_heads(opened)
        weights = [module.weight for module in model.modules() if isinstance(module, FarBias)]
        with torch.enable_grad(), torch.autocast(hardware.kind, torch.bfloat16, use_bf16):
            loss = model(**batch, masked_only=True).loss
        gradient = torch.cat(torch.autograd.grad(loss, weights)).cpu()
        biases.grad = torch.zeros_like(biases).masked_scatter(opened.isfinite(), gradient)
        optimizer.step()
        schedule.step()
    return _keep_largest(biases, head_count)


def _keep_largest(biases: Tensor, count: int) -> Tensor:
    """Return a copy of the biases in which all but the `count` largest are minus infinity."""
    largest = biases.flatten().topk(count)
    shut = torch.full_like(biases, -torch.inf).flatten()
    return shut.scatter(0, largest.indices, largest.values).view_as(biases)


def _try_further(model: Any, longest: list[Batch]) -> None:
    """Raise `far_tokens` if a long passage gains from that.

    Some heads find more in more text, and others drown in it. Only a long text tells which.
    """
    config, learned_from = model.config, model.config.far_tokens
    if longest[0]["labels"].shape[1] - config.attention_window < learned_from * FURTHER:
        return
    losses = {}
    for far_tokens in (learned_from, learned_from * FURTHER):
        config.far_tokens = far_tokens
        losses[far_tokens] = float(_token_losses(model, longest, "Measuring a long text").mean())
    config.far_tokens = min(losses, key=lambda far_tokens: losses[far_tokens])


@torch.no_grad()
def _token_losses(model: Any, batches: list[Batch], title: str) -> Tensor:
    """Return the loss of every masked token in the batches."""
    losses = []
    for batch in progress.track(batches, title, len(batches)):
        logits, labels = model(**batch, masked_only=True).logits, batch["labels"]
        losses.append(cross_entropy(logits, labels[labels != IGNORE], reduction="none"))
    return torch.cat(losses)
