"""`geistmed compare`: whether one system's F1 is above another's by more than noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtrit

from geistmed import plugins
from geistmed.data.groups import group_of
from geistmed.data.reading import ReadSettings
from geistmed.errors import GeistmedError
from geistmed.evaluation.score import Side, read_predictions
from geistmed.outputs import PathLike
from geistmed.tasks.scores import CONFIDENCE, Counts, resample


@dataclass(frozen=True)
class CompareSettings(ReadSettings):
    gold: PathLike
    predicted: Sequence[PathLike]  # the first is what the others are measured against
    task: str


@dataclass(frozen=True)
class Difference:
    predicted: str
    f1: float  # its micro F1 minus the first prediction's
    interval: list[float]
    more_than_noise: bool
    verdict: str


@dataclass(frozen=True)
class CompareResult:
    task: str
    documents: int
    f1: list[float]  # of each prediction
    differences: list[Difference]


def paired_interval(one: Counts, other: Counts, units: np.ndarray) -> list[float]:
    """Both meet the same resamples, so how hard the documents are drops out.

    `units` numbers what is drawn: the documents, or their patients. The percentiles are widened
    for a small number as in Hesterberg (2015), or a dozen would show false differences too often.
    """
    count = int(units.max()) + 1
    samples = [one.micro_f1(x[units]) - other.micro_f1(x[units]) for x in resample(count)]
    tail = ndtr((count / (count - 1)) ** 0.5 * stdtrit(count - 1, (1 - CONFIDENCE) / 2))
    return np.quantile(np.concatenate(samples), [tail, 1 - tail]).tolist()


def compare(settings: CompareSettings) -> CompareResult:
    """Set each further prediction against the first, on the same gold documents."""
    names = [settings.predicted] if isinstance(settings.predicted, str) else settings.predicted
    if len(names) < 2:
        raise GeistmedError("Give two or more predictions. To score one, use `geistmed score`.")
    task = plugins.load("tasks", settings.task)
    gold, column = Side.read(settings.gold, settings, task, is_gold=True), settings.group_column
    groups = [group_of(x, column) if column else n for n, x in enumerate(gold.documents)]
    if len(set(groups)) < 2:
        raise GeistmedError(f"{settings.gold} needs two documents, of two patients, to show noise.")
    units, true = np.unique(groups, return_inverse=True)[1], list(map(task.items, gold.documents))
    sides = (read_predictions(name, settings.gold, gold, settings, task) for name in names)
    first, *others = (Counts(true, list(map(task.items, side.documents))) for side in sides)

    differences = []
    for name, counts in zip(names[1:], others, strict=True):
        low, high = paired_interval(counts, first, units)
        verdict = f"{name} and {names[0]} cannot be told apart: the difference may be noise."
        if low > 0 or high < 0:
            verdict = (
                f"{name} is {'better' if low > 0 else 'worse'} than {names[0]}, by more than noise."
            )
        gain = counts.f1 - first.f1
        differences.append(Difference(str(name), gain, [low, high], low > 0 or high < 0, verdict))
    return CompareResult(task.name, len(true), [x.f1 for x in (first, *others)], differences)
