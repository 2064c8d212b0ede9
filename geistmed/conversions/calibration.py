"""Calibration chooses a farsight model's far heads and their biases, with all weights frozen.

The biases are learned from the masked-word loss. Nearly all the time goes into the passes through
the frozen model, so there are few of them, and in the later ones the heads that have fallen behind
no longer read the far text. Shorter passages, more masks or less overlap between the windows are
cheaper, but choose worse heads.

The outcome for deepset/gbert-base comes with the package, under a digest of all that determines
it. `scripts/store_calibration.py` writes it anew.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from geistmed import progress
from geistmed.cards.history import Step
from geistmed.conversions.passages import Passage, PassageLengths, Passages, choose_passages
from geistmed.conversions.settings import ConvertSettings
from geistmed.errors import GeistmedError
from geistmed.modeling.farsight import FarBias
from geistmed.modeling.losses import IGNORE
from geistmed.training.batches import Batch, model_inputs
from geistmed.training.hardware import Hardware, explain_out_of_memory
from geistmed.training.masking import Masker

STORED = Path(__file__).with_name("calibration.json")
AS_WINDOWS = "so it has no far heads, and reads long documents as the source does in windows"
WAS_STORED = (
    "The far heads and their losses were not measured now. They come with geistmed, from a "
    "calibration of the same weights with the same settings and texts."
)
# The fields of a config that change a model's outputs and do not show in its weights.
COMPUTING_FIELDS = (
    "num_attention_heads",
    "hidden_act",
    "mlm_act",
    "layer_norm_eps",
    "attention_window",
    "window_overlap",
    "full_attention_limit",
    "sep_token_id",
)

# One head in so many is a far head: 20 of a base model's 144. More cost time and gain nothing.
HEADS_PER_FAR_HEAD = 7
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
        stored: Whether these figures and the far heads came with geistmed, from a calibration of
            the same weights with the same settings and texts.
    """

    far_heads: int
    loss_in_windows: float
    loss_with_far_heads: float
    standard_error: float
    stored: bool = False


def open_far_heads(
    model: Any, tokenizer: Any, settings: ConvertSettings, hardware: Hardware, step: Step
) -> Calibration | None:
    """Calibrate the model if that is wanted and possible, and record the outcome in `step`."""
    config, calibration = model.config, None
    shape = (config.num_hidden_layers, config.num_attention_heads)
    all_heads = shape[0] * shape[1]
    head_count = default_head_count(config) if settings.far_heads is None else settings.far_heads
    if head_count > all_heads:
        raise GeistmedError(f"--far-heads is {head_count}, but the source has {all_heads}.")
    lengths = passage_lengths(config)
    is_only_lengthened = any(config.far_heads) and not settings.asks_for_far_heads
    has_no_far_text = lengths.usual <= lengths.above

    if head_count == 0:
        model.base_model.set_far_heads(torch.full(shape, -torch.inf))
    elif is_only_lengthened or has_no_far_text:
        pass
    elif model.get_output_embeddings() is None or tokenizer.mask_token_id is None:
        outcome = "so its far heads stay as they are" if any(config.far_heads) else AS_WINDOWS
        step.notes.append(
            f"The source has no masked-word head to calibrate with, {outcome}. For calibration, "
            "convert the masked language model that it came from, and fine-tune that."
        )
    else:
        passages = choose_passages(settings.calibrate, settings, tokenizer, lengths)
        calibrator = Calibrator(model, tokenizer, passages, head_count)
        calibration = calibrator.recall() or calibrator.measure(hardware)
        step.data.append(passages.record)
        step.metrics |= asdict(calibration)
        # The one is recorded as a setting, and the other says nothing about the model.
        del step.metrics["far_heads"], step.metrics["stored"]
        if not calibration.far_heads:
            step.notes.append(f"Far heads did not lower this model's held-out loss, {AS_WINDOWS}.")
    step.settings["far_heads"] = sum(map(len, config.far_heads))
    return calibration


def default_head_count(config: Any) -> int:
    """Return the number of far heads that a model gets unless the user gives one."""
    return max(config.num_hidden_layers * config.num_attention_heads // HEADS_PER_FAR_HEAD, 1)


def passage_lengths(config: Any) -> PassageLengths:
    """Return the lengths of calibration's passages, which must be too long for full attention."""
    limit, window = config.full_attention_limit, config.attention_window
    return PassageLengths(
        above=limit,
        usual=min(limit + window * 7 // 4, config.max_position_embeddings),
        longest=min(limit + window * 15, config.max_position_embeddings),
    )


class Calibrator:
    """A masked language model, with the masked passages on which its far heads are chosen."""

    def __init__(self, model: Any, tokenizer: Any, passages: Passages, head_count: int) -> None:
        masker = Masker(tokenizer, MASKED_SHARE, "words")

        def masked(rows: Iterable[Passage]) -> list[Batch]:
            return [
                masker.mask(model_inputs([row], masker.pad_id), [np.random.default_rng(seed)], 1)
                for seed, row in enumerate(rows)
            ]

        self.model, self.head_count = model, head_count
        self.learning = masked(islice(cycle(passages.learning), STEPS))
        self.held_out = masked(islice(cycle(passages.held_out), HELD_OUT_PASSES))
        self.longest = masked([passages.longest])
        self.digest = self._digest()

    def _digest(self) -> str:
        """Identify all that the outcome depends on, but for the rounding of a device."""
        method = [INITIAL_BIAS, STEPS, LEARNING_RATE, FINAL_RATE_SHARE, ADAM_BETAS, FURTHER]
        fields = [getattr(self.model.config, name) for name in COMPUTING_FIELDS]
        digest = hashlib.sha256(json.dumps([self.head_count, method, fields]).encode())
        tensors = sorted(self.model.named_parameters())
        for batch in (*self.learning, *self.held_out, *self.longest):
            tensors += sorted(batch.items())
        for name, tensor in tensors:
            digest.update(f"{name} {list(tensor.shape)}".encode())
            digest.update(tensor.detach().contiguous().numpy().data)
        return digest.hexdigest()

    def recall(self) -> Calibration | None:
        """Give the model the stored far heads, if they were chosen for this very case."""
        stored, config = json.loads(STORED.read_bytes()), self.model.config
        if stored["digest"] != self.digest:
            return None
        biases = torch.full((config.num_hidden_layers, config.num_attention_heads), -torch.inf)
        for layer, (heads, row) in enumerate(zip(stored["heads"], stored["biases"], strict=True)):
            biases[layer, heads] = torch.tensor(row)
        self.model.base_model.set_far_heads(biases)
        config.far_tokens = stored["far_tokens"]
        return Calibration(**stored["figures"] | {"stored": True})

    def record(self, calibration: Calibration) -> dict[str, Any]:
        """Return what `recall` reads, for the model as `measure` has left it."""
        config, layers = self.model.config, self.model.base_model.encoder.layer
        biases = (layer.attention.self.far_bias for layer in layers)
        return {
            "digest": self.digest,
            "heads": config.far_heads,
            "biases": [[] if bias is None else bias.weight.tolist() for bias in biases],
            "far_tokens": config.far_tokens,
            "figures": asdict(calibration),
        }

    def measure(self, hardware: Hardware) -> Calibration:
        """Give the model its best far heads, or none if those do not lower the loss."""
        model, config = self.model, self.model.config
        length = max(batch["labels"].shape[1] for batch in self.learning)
        config.far_tokens = max(length - config.attention_window, 1)
        with explain_out_of_memory("Free some memory, or pass --device cpu or --far-heads 0."):
            model.eval().requires_grad_(False).to(hardware.kind)
            biases = _learn_biases(model, self.learning, self.head_count, hardware)
            all_shut = torch.full_like(biases, -torch.inf)

            model.base_model.set_far_heads(all_shut)
            before = _token_losses(model, self.held_out, "Measuring the windows")
            model.base_model.set_far_heads(biases)
            after = _token_losses(model, self.held_out, "Measuring the far heads")
            helps = bool(after.mean() < before.mean())
            if helps:
                _try_further(model, self.longest)
            else:
                model.base_model.set_far_heads(all_shut)
        model.to("cpu")
        return Calibration(
            far_heads=self.head_count if helps else 0,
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
            loss = _predict_masked(model, batch).loss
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
        logits, labels = _predict_masked(model, batch).logits.cpu(), batch["labels"]
        losses.append(cross_entropy(logits, labels[labels != IGNORE], reduction="none"))
    return torch.cat(losses)


def _predict_masked(model: Any, batch: Batch) -> Any:
    inputs = {name: tensor.to(model.device) for name, tensor in batch.items()}
    return model(**inputs, masked_only=True)
