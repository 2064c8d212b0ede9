"""Whether one system's F1 is above another's on the same documents."""

from collections.abc import Sequence

import numpy as np

from benchmarks.experiments.bench import Figures
from geistmed import Document
from geistmed.tasks.scores import CONFIDENCE, Counts, Items, resample


def _items(document: Document) -> Items:
    spans = {(entity.label, entity.start, entity.end) for entity in document.entities or ()}
    return {*spans, *((label,) for label in document.labels or ())}


def f1_difference(
    gold: Sequence[Document], one: Sequence[Document], other: Sequence[Document]
) -> Figures:
    """Both meet the same resamples, so how hard the documents are drops out of the interval."""
    true = list(map(_items, gold))
    counts = [Counts(true, list(map(_items, side))) for side in (one, other)]

    def difference(weights: np.ndarray) -> np.ndarray:
        above, below = (side.figures(weights)[0]["f1"] for side in counts)
        return above - below

    samples = np.concatenate([difference(weights) for weights in resample(len(gold))])
    tail = (1 - CONFIDENCE) / 2
    return {
        "f1": float(difference(np.ones((len(gold), 1)))[0]),
        "intervals": {"f1": np.quantile(samples, [tail, 1 - tail]).tolist()},
    }
