"""What runs a model for a `Predictor`. Windows and decoding are the same for all."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from geistmed.cards.history import FILE_NAME, History
from geistmed.checkpoints.locate import Located
from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.prediction.passes import Logits
from geistmed.tasks.encoding import Encoded


@dataclass(frozen=True)
class Options:
    device: str
    precision: str
    max_length: int | None
    truncate: bool

    def require_plain_cpu(self, located: Located) -> None:
        if self.device.lower() not in ("auto", "cpu") or self.precision.lower() not in (
            "auto",
            "fp32",
        ):
            raise GeistmedError(
                f"{located.name} runs on the CPU, in the precision that it was stored in. "
                "Omit --device and --precision."
            )


@dataclass(frozen=True)
class Backend:
    encode: Callable[[Document], Encoded]
    compute: Callable[[Iterable[Encoded]], Iterator[Logits]]


def trained_length(located: Located, limit: int) -> int:
    """The windows that the head and its thresholds were fitted to, unless more has happened."""
    steps = History.read(located.folder).steps if (located.folder / FILE_NAME).exists() else []
    steps = [step for step in steps if step.settings.get("to") != "onnx"]
    if steps and steps[-1].command == "finetune" and "max_length" in steps[-1].settings:
        return min(steps[-1].settings["max_length"], limit)
    return limit
