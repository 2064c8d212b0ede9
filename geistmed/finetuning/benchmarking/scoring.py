"""Scoring a run so that it can be compared with any other, without keeping its predictions.

Every run on a test set is scored on the same bootstrap samples of its documents. Those scores hold
no text and no label, and are all that a paired difference needs.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from geistmed import plugins
from geistmed.data.document import Document
from geistmed.errors import GeistmedError, listed
from geistmed.finetuning.benchmarking.suite import SuiteTask
from geistmed.finetuning.labelled import read_splits
from geistmed.finetuning.settings import UNRECORDED
from geistmed.inference.evaluation.compare import paired_interval, sampling_units
from geistmed.inference.evaluation.matching import read_scored, with_levels
from geistmed.inference.evaluation.metrics import OFFICIAL_METRICS, check_metric, measure, tally
from geistmed.processes import stop_if_signalled
from geistmed.tasks.scores import resample
from geistmed.tasks.task import averages

# A score that no tally gives is computed anew for each sample, so it gets fewer of them.
SLOW_RESAMPLES = 200


@dataclass(frozen=True)
class ScoredRun:
    """What is kept of one model's run on one task with one seed.

    Attributes:
        scores: The scores of the whole test set.
        resampled: The table's metric on each bootstrap sample, or None where it is undefined.
        seconds: The time that the training took.
        warnings: Reasons not to believe the scores.
    """

    scores: dict[str, float]
    resampled: list[float | None]
    seconds: float
    warnings: list[str]


class Scorer:
    """A task of the suite, with its test set and the metric that the suite asks for.

    Attributes:
        title: The task's name in the suite.
        key: The key of the task's scores that the table shows.
        name: The name of that metric in the results.
        units: For each document, the number of what is resampled: its patient, or itself.
    """

    def __init__(self, suite_task: SuiteTask) -> None:
        self.title, self.settings = suite_task.name, suite_task.settings
        settings, wanted = suite_task.settings, suite_task.metric
        assert settings.test is not None
        self.task = plugins.load("tasks", settings.task)
        self.official = wanted if wanted in OFFICIAL_METRICS else None
        check_metric(self.official, self.task)
        self.key = OFFICIAL_METRICS[self.official] if self.official else wanted or self.task.metric
        self.name = f"{self.official}_{self.key}" if self.official else self.key
        gold = read_scored(settings.test, settings, self.task)
        self.gold = with_levels(gold, settings.test, settings, self.task, self.official)
        self.units = sampling_units(self.gold, settings.group_column)
        self.unit_count = int(self.units.max()) + 1
        if asked := [key for key in (self.key, *suite_task.columns) if key != self.task.metric]:
            self._check_keys(asked)

    def _check_keys(self, keys: Sequence[str]) -> None:
        """Score the gold documents against themselves, to learn which scores there will be."""
        labels = [self.task.labels_of(document) for document in self.gold]
        any_label = next((label for names in labels for label in names), "")
        perfect = [
            replace(document, scores={any_label: 0.0} | dict.fromkeys(names, 1.0))
            for document, names in zip(self.gold, labels, strict=True)
        ]
        # This stands in for a model, whose word probabilities it lacks.
        official = None if self.official == "medbert" else self.official
        scores = measure(self.gold, perfect, self.task, official, final=False)
        known = {*averages(scores), *(["token_auroc"] if self.official == "medbert" else [])}
        if unknown := [key for key in keys if key not in known]:
            raise GeistmedError(
                f"the test data gives no score '{unknown[0]}'. Choose among: "
                f"{listed([*known, *self.task.official_metrics], most=50)}."
            )

    def identity(self) -> dict[str, Any]:
        """Read and check all the data, and return all that decides a model's scores on the task.

        Settings count only where they are not the default, so that a later release may add some.
        """
        settings = self.settings
        given = settings.given_to_the_learner().items()
        identity = {name: value for name, value in given if name not in UNRECORDED}
        for name in ("task", "seed", "grid", "trials"):
            if value := getattr(settings, name, None):
                identity[name] = value
        for role, data in read_splits(settings, self.task).items():
            identity[f"{role} data"] = data.fingerprint
            if role == "train" and (column := settings.group_column):
                identity["patients"] = str(sampling_units(data.documents, column).tolist())
        # Only runs that met the same bootstrap samples can be paired.
        first_sample = next(resample(self.unit_count))[self.units, 0]
        samples = hashlib.sha256(first_sample.astype("<i8").tobytes()).hexdigest()[:16]
        return identity | {"metric": self.name, "samples": samples}

    def score(self, predicted: list[Document], seconds: float, warnings: list[str]) -> ScoredRun:
        scores = averages(measure(self.gold, predicted, self.task, self.official, final=False))
        if self.key not in scores:
            raise GeistmedError(f"The model's predictions give no score '{self.key}'.")
        values = self._resample(predicted, scores[self.key])
        resampled = [round(value, 6) if math.isfinite(value) else None for value in values]
        return ScoredRun(scores, resampled, seconds, warnings)

    def _resample(self, predicted: list[Document], score: float) -> list[float]:
        counted = tally(self.gold, predicted, self.task, self.official)
        samples = (weights[self.units] for weights in resample(self.unit_count))
        overall, _ = counted.figures(np.ones((len(self.units), 1), dtype=np.float32))
        if self.key in overall and math.isclose(overall[self.key][0], score):
            figures = [counted.figures(weights)[0][self.key] for weights in samples]
            return np.concatenate(figures).tolist()
        values: list[float] = []
        for times_drawn in (column for weights in samples for column in weights.T):
            stop_if_signalled()
            drawn = np.repeat(np.arange(len(self.units)), times_drawn.astype(int)).tolist()
            gold, guessed = ([side[index] for index in drawn] for side in (self.gold, predicted))
            scores = measure(gold, guessed, self.task, self.official, final=False)
            values.append(scores.get(self.key, math.nan))
            if len(values) == SLOW_RESAMPLES:
                break
        return values


def paired_difference(
    pairs: Sequence[tuple[ScoredRun, ScoredRun]], key: str, units: int
) -> tuple[float, list[float] | None]:
    """Return by how much the first run of each seed's pair beats the second, and its interval."""
    by_seed = [run.scores[key] - reference.scores[key] for run, reference in pairs]
    count = min(len(run.resampled) for pair in pairs for run in pair)
    samples = np.array([[run.resampled[:count] for run in pair] for pair in pairs], dtype=float)
    by_sample = (samples[:, 0] - samples[:, 1]).mean(0)  # NaN where a score is undefined
    return fmean(by_seed), paired_interval(by_seed, by_sample, units)
