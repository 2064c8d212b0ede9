"""`geistmed evaluate`."""

from dataclasses import dataclass

from geistmed import plugins, progress
from geistmed.finetuning.labelled import Labelled
from geistmed.finetuning.predict import InferenceSettings
from geistmed.outputs import PathLike
from geistmed.tasks.task import Metrics


@dataclass(frozen=True)
class EvaluateSettings(InferenceSettings):
    model: PathLike
    data: PathLike


@dataclass(frozen=True)
class EvaluateResult:
    task: str
    documents: int
    metrics: Metrics


def evaluate(settings: EvaluateSettings) -> EvaluateResult:
    """Score a fine-tuned model on labelled data. The model's folder is left as it is."""
    predictor = settings.load(settings.model)
    task = plugins.load("tasks", predictor.task)
    gold = Labelled.read(settings.data, settings, task).documents
    predicted = list(progress.track(predictor.stream(gold), "Predicting", len(gold)))
    return EvaluateResult(task.name, len(gold), task.score(gold, predicted))
