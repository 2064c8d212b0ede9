"""`geistmed evaluate`."""

import logging
from dataclasses import dataclass
from pathlib import Path

from geistmed import progress
from geistmed.claims import claiming
from geistmed.data.checks import check_text
from geistmed.data.locations import input_paths
from geistmed.data.reading import source_name
from geistmed.evaluation.report.page import claim_report, write_report
from geistmed.evaluation.score import Side, check_metric, compare
from geistmed.outputs import PathLike
from geistmed.prediction.predict import InferenceSettings, task_of
from geistmed.tasks.task import Metrics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluateSettings(InferenceSettings):
    model: PathLike
    data: PathLike
    metric: str | None = None  # a shared task's own
    report: PathLike | None = None  # an HTML file to write


@dataclass(frozen=True)
class EvaluateResult:
    task: str
    documents: int
    metrics: Metrics
    cut_tokens: int  # what `truncate` left unread
    report: Path | None


@claiming()
def evaluate(settings: EvaluateSettings) -> EvaluateResult:
    """Score a fine-tuned model on labelled data. The model's folder is left as it is."""
    files = input_paths(settings.data)
    report = None if settings.report is None else claim_report(settings.report, files)
    task, config = task_of(settings.model)
    check_metric(settings.metric, task)
    gold = Side.read(settings.data, settings, task, is_gold=True)
    for document in gold.documents:
        check_text(document)
        task.check(document)
    labels = {label for document in gold.documents for label in task.labels_of(document)}
    # Without the classes that every model has, such as the tag for no entity.
    known = set(config.id2label.values()) - set(task.classes([]))
    if unknown := sorted(label for label in labels if known.isdisjoint(task.classes([label]))):
        log.warning("The model lacks these labels, which count as missed: %s.", ", ".join(unknown))

    predictor, count = settings.load(settings.model), len(gold.documents)
    predicted = list(progress.track(predictor.stream(gold.documents), "Predicting", count))
    metrics = compare(gold, Side(predicted), task, settings.metric)
    if report:
        facts = {"Model": source_name(settings.model), "Data": source_name(settings.data)}
        facts |= {"Task": task.name, "Documents": f"{count:,}"}
        facts |= {"Metric": settings.metric} if settings.metric else {}
        facts |= {"Tokens cut": f"{predictor.cut_tokens:,}"} if settings.truncate else {}
        write_report(report, facts, task, gold.documents, predicted, metrics)
    return EvaluateResult(task.name, count, metrics, predictor.cut_tokens, report)
