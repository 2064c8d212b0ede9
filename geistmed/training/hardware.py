"""Choices that follow from the hardware."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import psutil
import torch

from geistmed.cards.history import describe_cpu
from geistmed.errors import GeistmedError
from geistmed.hub.models import quiet_transformers, trial_failure
from geistmed.machine import MIN_BF16_WIDTH, cpu_has_bf16
from geistmed.modeling.configuration import LongConfig
from geistmed.processes import process_count

log = logging.getLogger(__name__)

# More tokens in one pass buy a CPU no speed, only memory.
PASS_TOKENS = {"cpu": 2048, "mps": 4096, "cuda": 32768}
# A CPU shares its memory, and a container's limit does not show. With this, a base model trains
# within 8 GB at any length up to 8,192.
MAX_CPU_TOKENS = 3072


@dataclass(frozen=True)
class Hardware:
    """The device that a command computes on, and its precision."""

    kind: str  # "cpu", "cuda" or "mps"
    half: torch.dtype | None  # the autocast type
    memory: int  # bytes for this process
    name: str
    # A CPU that could do better than fp32, in which it validates and scores during training.
    gains_from_bf16: bool = False

    @classmethod
    def choose(cls, device: str, precision: str = "auto") -> "Hardware":
        found = cls._find(device)
        match precision.lower():
            case "auto":
                return replace(found, gains_from_bf16=found.kind == "cpu" and cpu_has_bf16())
            case "fp32":
                return replace(found, half=None)
            case "bf16":
                if found.kind != "cpu" and found.half != torch.bfloat16:
                    raise GeistmedError(f"{found.name} cannot use bf16. Omit --precision.")
                if found.kind == "cpu" and not cpu_has_bf16():
                    log.warning("This processor lacks AVX-512 BF16, so fp32 may be much faster.")
                return replace(found, half=torch.bfloat16)
        raise GeistmedError(f"--precision must be auto, fp32 or bf16, and not '{precision}'.")

    @classmethod
    def _find(cls, device: str) -> "Hardware":
        available = {
            "cuda": torch.cuda.is_available(),
            "mps": torch.backends.mps.is_available(),
            "cpu": True,
        }
        if device == "auto":
            device = next(kind for kind, present in available.items() if present)
        kind = device.lower().removesuffix(":0")
        if kind not in available:
            raise GeistmedError(
                f"--device must be auto, cpu, cuda or mps, and not '{device}'. "
                "To pick a GPU, set CUDA_VISIBLE_DEVICES."
            )
        if not available[kind]:
            raise GeistmedError(f"PyTorch finds no {kind} device here. Use --device cpu.")
        if kind == "cuda":
            card = torch.cuda.get_device_properties(int(os.environ.get("LOCAL_RANK", 0)))
            half = torch.bfloat16 if card.major >= 8 else torch.float16
            return cls(kind, half, card.total_memory, card.name)
        memory = psutil.virtual_memory().total // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return cls(kind, None, memory, describe_cpu() if kind == "cpu" else "Apple GPU")

    def fastest_for(self, model: Any) -> "Hardware":
        """Return this hardware in the fastest precision in which the model runs."""
        gains = self.gains_from_bf16 and model.config.hidden_size >= MIN_BF16_WIDTH
        fastest = replace(self, half=torch.bfloat16) if gains else self
        if self.kind != "cpu" or not fastest.half or isinstance(model.config, LongConfig):
            return fastest
        with fastest.autocast(), quiet_transformers():
            if not trial_failure(model):
                return fastest
        if self.half:
            raise GeistmedError(
                f"A '{model.config.model_type}' model does not run in bf16. Omit --precision."
            )
        return self

    def describe(self) -> str:
        precision = str(self.half or torch.float32).removeprefix("torch.")
        count = process_count()
        return f"{self.name}, {precision}" + (f", {count} processes" if count > 1 else "")

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.kind, self.half, enabled=self.half is not None)

    def hold(self, model: Any) -> None:
        """Move a model here for inference. Autocast would convert its weights at every call."""
        for layer in model.to(self.kind).modules():
            if self.half and isinstance(layer, torch.nn.Linear):
                layer.to(self.half)

    def training_tokens(self, model: Any) -> int:
        """Estimate cautiously how many tokens' activations fit beside the optimizer."""
        config = model.config
        weights = sum(p.numel() * (16 if p.requires_grad else 4) for p in model.parameters())
        per_token = config.num_hidden_layers * config.hidden_size * (80 if self.half else 120)
        tokens = max(int(0.6 * (self.memory - weights)) // per_token, 1)
        return min(tokens, MAX_CPU_TOKENS) if self.kind == "cpu" else tokens


@contextmanager
def explain_out_of_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # What torch says on a GPU, on the CPU of Linux and macOS, and on that of Windows.
        signs = ("out of memory", "can't allocate memory", "not enough memory")
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in signs):
            raise GeistmedError(f"Out of memory. {remedy}") from error
        raise
