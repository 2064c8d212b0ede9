"""What `convert` does for a farsight model alone: its options, and what it says of the outcome."""

from dataclasses import asdict
from typing import Any

import torch

from geistmed.cards.history import Step
from geistmed.conversions.calibration import Calibration, calibrate, default_heads, passage_bounds
from geistmed.conversions.passages import choose_passages
from geistmed.conversions.settings import ConvertSettings
from geistmed.errors import GeistmedError

AS_WINDOWS = "so it has no far heads, and reads long documents as the source does in windows"


def open_far_heads(
    model: Any, tokenizer: Any, settings: ConvertSettings, step: Step
) -> Calibration | None:
    """Calibrate if that is wanted and possible, and enter the outcome in `step`."""
    config, calibration = model.config, None
    shape = (config.num_hidden_layers, config.num_attention_heads)
    heads = default_heads(config) if settings.far_heads is None else settings.far_heads
    if heads > shape[0] * shape[1]:
        raise GeistmedError(f"--far-heads is {heads}, but the source has {shape[0] * shape[1]}.")
    bounds = passage_bounds(config)
    asked = settings.far_heads is not None or settings.calibrate is not None

    if heads == 0:
        model.base_model.set_far_heads(torch.full(shape, -torch.inf))
    elif (any(config.far_heads) and not asked) or bounds.least >= bounds.most:
        pass  # it is only being lengthened, or reads no more than one window
    elif model.get_output_embeddings() is None or tokenizer.mask_token_id is None:
        outcome = "so its far heads stay as they are" if any(config.far_heads) else AS_WINDOWS
        step.notes.append(
            f"The source has no masked-word head to calibrate with, {outcome}. For calibration, "
            "convert the masked language model that it came from, and fine-tune that."
        )
    else:
        passages = choose_passages(settings.calibrate, settings, tokenizer, bounds)
        calibration = calibrate(model, tokenizer, passages, heads)
        step.data.append(passages.record)
        step.metrics |= {x: y for x, y in asdict(calibration).items() if x != "far_heads"}
        if not calibration.far_heads:
            step.notes.append(f"Far heads did not lower this model's held-out loss, {AS_WINDOWS}.")
    step.settings["far_heads"] = sum(map(len, config.far_heads))
    return calibration
