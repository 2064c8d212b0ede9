"""What runs a model for a `Predictor`. Windows and decoding are the same for all."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from geistmed.cards.history import FILE_NAME, History
from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.hub.parts import Located
from geistmed.inference.passes import Logits
from geistmed.tasks.encoding import Encoded, without_tokens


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
