"""Activation checkpointing, for just those passes that need it."""

import logging
from typing import Any

from geistmed.processes import process_count

log = logging.getLogger(__name__)


class Recomputation:
    """Recomputing costs a third more time, so one long document must not force it on the rest."""

    def __init__(self, model: Any, fitting: int, longest_pass: int) -> None:
        self.fitting = fitting
        self.layers: list[Any] = []
        if longest_pass <= fitting or not model.supports_gradient_checkpointing:
            return
        log.info("Activations are recomputed for passes of more than %d tokens.", fitting)
        # transformers renamed the method within the range that we support.
        enable = getattr(model, "activation_checkpointing_enable", None)
        (enable or model.gradient_checkpointing_enable)({"use_reentrant": False})
        if process_count() == 1:  # several must stay in step
            self.layers = [
                module for module in model.modules() if vars(module).get("gradient_checkpointing")
            ]

    def prepare(self, tokens: int) -> None:
        for layer in self.layers:
            layer.gradient_checkpointing = tokens > self.fitting
