"""The part of `convert` that is for farsight alone: whether to calibrate, and what to report."""

from dataclasses import asdict
from typing import Any

import torch

from geistmed.cards.history import Step
from geistmed.conversions.calibration import Calibration, calibrate, passage_lengths
from geistmed.conversions.passages import choose_passages
from geistmed.conversions.settings import ConvertSettings
from geistmed.errors import GeistmedError
from geistmed.training.hardware import Hardware

# One head in so many is a far head: 20 of a base model's 144. More cost time and gain nothing.
HEADS_PER_FAR_HEAD = 7
AS_WINDOWS = "so it has no far heads, and reads long documents as the source does in windows"


def open_far_heads(
    model: Any, tokenizer: Any, settings: ConvertSettings, hardware: Hardware, step: Step
) -> Calibration | None:
    """Calibrate the model if that is wanted and possible, and record the outcome in `step`."""
    config, calibration = model.config, None
    shape = (config.num_hidden_layers, config.num_attention_heads)
    all_heads, head_count = shape[0] * shape[1], settings.far_heads
    if head_count is None:
        head_count = max(all_heads // HEADS_PER_FAR_HEAD, 1)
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
        calibration = calibrate(model, tokenizer, passages, head_count, hardware)
        step.data.append(passages.record)
        step.metrics |= asdict(calibration)
        del step.metrics["far_heads"]  # which is recorded as a setting
        if not calibration.far_heads:
            step.notes.append(f"Far heads did not lower this model's held-out loss, {AS_WINDOWS}.")
    step.settings["far_heads"] = sum(map(len, config.far_heads))
    return calibration
