"""Running documents' windows through a model in passes of a bounded size."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from geistmed.errors import DivergedError
from geistmed.grouping import groups_of
from geistmed.tasks.encoding import Encoded, Window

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
