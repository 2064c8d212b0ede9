"""`geistmed compare`, which says whether one system's F1 is above another's by more than noise."""

import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from geistmed import plugins
from geistmed.data.document import Document
from geistmed.data.formats import ReadSettings
from geistmed.data.groups import group_of
from geistmed.data.locations import Data, InMemory, as_sources, describe
from geistmed.errors import GeistmedError
from geistmed.inference.evaluation.matching import read_predictions, read_scored
from geistmed.tasks.scores import CONFIDENCE, Counts, resample

# Five documents or patients all favour one of two equal systems more than one time in twenty.
MIN_UNITS = 6


@dataclass(frozen=True)
class CompareSettings(ReadSettings):
    """The arguments of `compare`.

    In Python, the gold data and each prediction may also be documents, dicts or a table in memory.
    The keywords of `ReadSettings` say how to read the data.

    Example:
        >>> CompareSettings("test.jsonl", ["old.jsonl", new_documents], "ner")

    Attributes:
        gold: The data with the right labels.
        predicted: Two or more systems' predictions. The others are set against the first.
        task: What is labelled: ner, spans, relations, classify, multilabel, coding, nli, or a
            plugin's task.
        group_column: The column that says which patient a text is of. Whole patients are then
            resampled.
    """

    gold: Data
    predicted: Sequence[Data]
    task: str

    def __post_init__(self) -> None:
        super().__post_init__()
        is_list = isinstance(self.predicted, list | tuple)
        if not is_list or len(self.predicted) < 2 or isinstance(self.predicted[0], dict | Document):
            raise GeistmedError("Give two or more predictions. To score one, use `geistmed score`.")
        settled = [
            data if isinstance(data, str | os.PathLike) else as_sources(data)
            for data in self.predicted
        ]
        object.__setattr__(self, "predicted", settled)


@dataclass(frozen=True)
class Difference:
    """How one system does against the first.

    Attributes:
        predicted: The path of its predictions, or "prediction 2" for the second one in memory.
        f1: Its micro F1 minus that of the first.
        interval: The 95% interval of that difference.
        more_than_noise: Whether the interval leaves out zero.
        verdict: The same as a sentence.
    """

    predicted: str
    f1: float
    interval: list[float]
    more_than_noise: bool
    verdict: str


@dataclass(frozen=True)
class CompareResult:
    """What `compare` has found.

    Example:
        >>> result.f1, result.differences[0].more_than_noise
        ([0.81, 0.88], True)

    Attributes:
        task: The task's name.
        documents: The number of gold documents.
        f1: The micro F1 of each prediction.
        differences: How each prediction after the first does against the first.
    """

    task: str
    documents: int
    f1: list[float]
    differences: list[Difference]


def sampling_units(documents: Sequence[Document], column: str | None) -> np.ndarray:
    """Number what a bootstrap draws: for each document its patient in `column`, or else itself."""
    if not column:
        return np.arange(len(documents))
    patients = [group_of(document, column) for document in documents]
    return np.unique(patients, return_inverse=True)[1]


def paired_interval(
    by_seed: Sequence[float], by_sample: np.ndarray, units: int
) -> list[float] | None:
    """Return the interval of a mean difference between two systems' scores, if it has one.

    The difference has two sources of noise. Each gives a Student's margin, and the two add up in
    quadrature. Plain percentiles of a dozen documents, or Welch's test or a bootstrap over three
    seeds, would show false differences too often.

    Args:
        by_seed: The difference on the whole test set, for each seed. One says nothing of the
            noise of training.
        by_sample: The mean difference on each bootstrap sample, or NaN. Both systems meet the same
            samples, so how hard the documents are drops out.
        units: How many documents or patients a sample draws.
    """
    by_sample = by_sample[np.isfinite(by_sample)]
    if units < 2 or len(by_sample) < 2:
        return None
    # A bootstrap's variance is too small by (n - 1) / n.
    margin = _margin(by_sample.var(ddof=1) * units / (units - 1), units)
    if (seeds := len(by_seed)) > 1:
        margin = math.hypot(margin, _margin(statistics.variance(by_seed) / seeds, seeds))
    mean = statistics.fmean(by_seed)
    return [max(mean - margin, -1.0), min(mean + margin, 1.0)]


def _margin(variance: float, count: int) -> float:
    """Return half the interval of a mean of `count` values that has this variance."""
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * math.sqrt(variance)


def f1_interval(system: Counts, reference: Counts, units: np.ndarray) -> list[float]:
    """Return the interval of a difference in micro F1, for two or more sampling units."""
    count = int(units.max()) + 1
    samples = (weights[units] for weights in resample(count))
    by_sample = [system.micro_f1(weights) - reference.micro_f1(weights) for weights in samples]
    interval = paired_interval([system.f1 - reference.f1], np.concatenate(by_sample), count)
    assert interval is not None
    return interval


def _name(data: Data, number: int) -> str:
    in_memory = any(isinstance(source, InMemory) for source in as_sources(data))
    return f"prediction {number}" if in_memory else describe(data)


def compare(settings: CompareSettings) -> CompareResult:
    """Set each further prediction against the first, on the same gold documents.

    Args:
        settings: The gold data, the predictions and the task.

    Example:
        >>> result = compare(CompareSettings("test.jsonl", ["old.jsonl", "new.jsonl"], "ner"))
        >>> result.differences[0].verdict
        'new.jsonl is better than old.jsonl, by more than noise.'
    """
    task = plugins.load("tasks", settings.task)
    gold = read_scored(settings.gold, settings, task)
    units = sampling_units(gold, settings.group_column)
    if not units.any():
        raise GeistmedError(
            f"{describe(settings.gold)} needs two documents, of two patients, to show noise."
        )
    gold_items, systems = list(map(task.items, gold)), []
    for data in settings.predicted:
        predicted = read_predictions(data, settings.gold, gold, settings, task)
        systems.append(Counts(gold_items, list(map(task.items, predicted))))
    names = [_name(data, number) for number, data in enumerate(settings.predicted, 1)]

    differences = []
    for name, system in zip(names[1:], systems[1:], strict=True):
        low, high = f1_interval(system, systems[0], units)
        is_clear = (low > 0 or high < 0) and len(set(units)) >= MIN_UNITS
        verdict = f"{name} and {names[0]} cannot be told apart: the difference may be noise."
        if is_clear:
            direction = "better" if low > 0 else "worse"
            verdict = f"{name} is {direction} than {names[0]}, by more than noise."
        gain = system.f1 - systems[0].f1
        differences.append(Difference(name, gain, [low, high], is_clear, verdict))
    return CompareResult(task.name, len(gold_items), [system.f1 for system in systems], differences)
