"""What all back ends of a `Predictor` share: their options, and passes of a bounded size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from geistmed.cards.history import FILE_NAME, History
from geistmed.data.document import Document
from geistmed.errors import DivergedError, GeistmedError
from geistmed.grouping import groups_of
from geistmed.hub.parts import Located
from geistmed.machine import MIN_BF16_WIDTH, cpu_has_bf16, fastest_device
from geistmed.tasks.encoding import Encoded, Window, without_tokens

# Windows are sorted by length within this many passes' worth of documents.
LOOK_AHEAD = 8

Logits = tuple[Encoded, list[np.ndarray]]  # a document, and the outputs for each of its windows
Run = Callable[[Sequence[Window]], Iterable[np.ndarray]]


def in_passes(run: Run, documents: Iterable[Encoded], budget: int) -> Iterator[Logits]:
    """Yield the documents' logits in order. A pass has at most `budget` tokens, or one row."""
    for chunk in groups_of(documents, tokens_of, LOOK_AHEAD * budget):
        windows = [window for encoded in chunk for window in encoded.windows]
        logits: dict[int, np.ndarray] = {}
        for group in _passes([len(window.input_ids) for window in windows], budget):
            logits.update(
                zip(group, map(_finite, run([windows[index] for index in group])), strict=True)
            )
        in_order = (logits.pop(index) for index in range(len(windows)))
        for encoded in chunk:
            yield encoded, [next(in_order) for _ in encoded.windows]


def _finite(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise DivergedError(
            "The model's outputs are not numbers, so its training diverged. Use a lower --lr."
        )
    return logits


def tokens_of(encoded: Encoded) -> int:
    """Count the tokens that a model reads for a document, in all its windows."""
    return sum(len(window.input_ids) for window in encoded.windows)


def _passes(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Group rows of similar length, with at most `budget` tokens when padded."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    while order:
        count = max(budget // max(lengths[order[0]], 1), 1)
        yield order[:count]
        del order[:count]


CORE_SECONDS = 1e-10  # roughly, for a character and a layer, times the width squared
SECONDS_FOR_TORCH = 10  # the work that pays for starting it


@dataclass(frozen=True)
class BackendOptions:
    """Where a model runs, and in which windows it reads."""

    device: str
    precision: str
    max_length: int | None
    truncate: bool

    @property
    def allow_plain_cpu(self) -> bool:
        return self.device.lower() in ("auto", "cpu") and self.precision.lower() in ("auto", "fp32")

    def require_plain_cpu(self, located: Located) -> None:
        if not self.allow_plain_cpu:
            raise GeistmedError(
                f"{located.name} runs on the CPU, in the precision that it was stored in. "
                "Omit --device and --precision."
            )


@dataclass(frozen=True)
class Backend:
    """The two steps from a document to the outputs for its windows."""

    encode: Callable[[Document], Encoded]
    compute: Callable[[Iterable[Encoded]], Iterator[Logits]]


def without_network(located: Located, options: BackendOptions) -> Backend:
    """Return the back end for a task that computes its predictions from the text by itself."""
    options.require_plain_cpu(located)
    if options.max_length or options.truncate:
        raise GeistmedError("This model reads every text whole. Omit --max-length and --truncate.")
    return Backend(without_tokens, lambda documents: ((encoded, []) for encoded in documents))


def trained_length(located: Located, limit: int) -> int:
    """Return the length of the windows that a model reads by default."""
    has_history = (located.folder / FILE_NAME).exists()
    return History.read(located.folder).trained_length(limit) if has_history else limit


def core_seconds(config: Any, characters: int) -> float:
    """Estimate how long one core takes for a model to read so much text."""
    size = getattr(config, "num_hidden_layers", 0) * getattr(config, "hidden_size", 0) ** 2
    return characters * size * CORE_SECONDS


def pays_for_torch(config: Any, characters: int) -> bool:
    return core_seconds(config, characters) >= SECONDS_FOR_TORCH


def ready_hardware(config: Any, characters: int, device: str, precision: str) -> tuple[str, str]:
    """Settle the device and the precision of a ready model, where they are "auto".

    The CPU in fp32 needs no torch. A GPU and bf16 do, so they get only an input that pays for it.
    """
    is_large = pays_for_torch(config, characters) and find_spec("torch")
    device, precision = device.lower(), precision.lower()
    if device == "auto":
        device = fastest_device() if is_large else "cpu"
    if precision == "auto" and device == "cpu":
        gains = is_large and config.hidden_size >= MIN_BF16_WIDTH and cpu_has_bf16()
        precision = "bf16" if gains else "fp32"
    return device, precision
