"""`geistmed score`. It needs no model, and imports no torch."""

from dataclasses import dataclass

from geistmed import plugins
from geistmed.data.formats import ReadSettings
from geistmed.data.locations import Data
from geistmed.inference.evaluation.cautions import cautions
from geistmed.inference.evaluation.matching import read_predictions, read_scored, with_levels
from geistmed.inference.evaluation.metrics import check_metric, measure
from geistmed.tasks.scores import Metrics


@dataclass(frozen=True)
class ScoreSettings(ReadSettings):
    """The arguments of `score`.

    Example:
        >>> ScoreSettings("test.jsonl", "predicted.jsonl", "ner")

    Attributes:
        gold: The data with the right labels.
        predicted: The same texts with predicted labels, in any order.
        task: What is labelled, such as ner or classify.
        metric: A published metric: germeval2014, germeval2018 or medbert.

    The keywords of `ReadSettings` say how to read `gold`. They apply to `predicted` too if that is
    of the same kind.
    """

    gold: Data
    predicted: Data
    task: str
    metric: str | None = None


@dataclass(frozen=True)
class ScoreResult:
    """What `score` has measured.

    Example:
        >>> result.metrics["f1"], result.metrics["intervals"]["f1"]
        (0.88, [0.84, 0.92])

    Attributes:
        task: The task's name.
        documents: The number of documents that were scored.
        metrics: Fractions from 0 to 1, with their `intervals`, and each label's under `per_label`.
        warnings: Reasons not to believe the scores.
    """

    task: str
    documents: int
    metrics: Metrics
    warnings: list[str]


def score(settings: ScoreSettings) -> ScoreResult:
    """Score any system's predictions against the right labels for the same texts.

    Args:
        settings: The gold data, the predictions and the task.

    Example:
        >>> gold = [{"text": "Kein Fieber.", "label": "normal"}]
        >>> score(ScoreSettings(gold, gold, "classify")).metrics["accuracy"]
        1.0
    """
    task = plugins.load("tasks", settings.task)
    check_metric(settings.metric, task)
    gold = read_scored(settings.gold, settings, task)
    gold = with_levels(gold, settings.gold, settings, task, settings.metric)
    predicted = read_predictions(
        settings.predicted, settings.gold, gold, settings, task, settings.metric
    )
    metrics = measure(gold, predicted, task, settings.metric)
    warnings = cautions(task, gold, predicted, "test")
    return ScoreResult(task.name, len(gold), metrics, warnings)
