"""The check that a converted model computes what its original does."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from geistmed.errors import GeistmedError
from geistmed.hub.models import quiet_transformers

# As a share of the largest output. Rounding stays far below this, and a wrong weight far above.
TOLERANCE = 1e-3
OUTPUTS = ("last_hidden_state", "logits", "start_logits", "end_logits")


@torch.no_grad()
def largest_difference(original: Any, converted: Any, probes: Iterable[dict[str, Tensor]]) -> float:
    """Return the outputs' largest absolute difference, or raise if rounding cannot explain it."""
    largest = 0.0
    for inputs in probes:
        if type(original).__name__.endswith("ForMultipleChoice"):
            inputs = {name: value[:, None] for name, value in inputs.items()}
        with quiet_transformers():
            expected, actual = original.eval()(**inputs), converted.eval()(**inputs)
        for name in filter(expected.__contains__, OUTPUTS):
            difference = float((expected[name] - actual[name]).abs().max())
            if not difference <= TOLERANCE * max(1.0, float(expected[name].abs().max())):
                raise GeistmedError(
                    f"The result differs from the original by {difference:.2g} on "
                    f"{inputs['input_ids'].shape[-1]} tokens, so nothing was written. The "
                    "checkpoint has a feature that its source plugin does not carry over."
                )
            largest = max(largest, difference)
    return largest
