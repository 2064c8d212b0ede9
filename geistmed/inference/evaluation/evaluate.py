"""`geistmed evaluate`, for fine-tuned models and for masked language models."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geistmed import progress
from geistmed.cards.history import FILE_NAME, History
from geistmed.claims import claiming
from geistmed.data.checks import check_text
from geistmed.data.corpora import read_texts
from geistmed.data.document import Document
from geistmed.data.locations import Data, describe, input_paths, source_name
from geistmed.errors import GeistmedError, listed
from geistmed.hub.locate import locate
from geistmed.hub.parts import Located, plain_config, read_config_file
from geistmed.inference.evaluation.cautions import cautions
from geistmed.inference.evaluation.exposure import pretraining_overlaps, training_overlaps
from geistmed.inference.evaluation.matching import read_scored, with_levels
from geistmed.inference.evaluation.metrics import check_metric, measure
from geistmed.inference.evaluation.report.frame import claim_report
from geistmed.inference.evaluation.report.page import write_report
from geistmed.inference.predict import InferenceSettings
from geistmed.inference.predictor import task_of
from geistmed.outputs import PathLike
from geistmed.tasks.scores import Metrics, packed
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluateSettings(InferenceSettings):
    """The arguments of `evaluate`.

    Example:
        >>> EvaluateSettings("tagger", "test.jsonl", report="report.html")

    Attributes:
        model: A fine-tuned model or a masked language model, as a folder or a Hub id.
        data: Labelled data, or any corpus for a masked language model.
        metric: A published metric: germeval2014, germeval2018 or medbert.
        report: An HTML page to write, with the scores and the worst errors.

    The keywords `device`, `precision`, `max_length` and `truncate` are those of `Predictor`. Those
    of `ReadSettings` say how to read the data.
    """

    model: PathLike
    data: Data
    metric: str | None = None
    report: PathLike | None = None


@dataclass(frozen=True)
class EvaluateResult:
    """What `evaluate` has measured.

    Example:
        >>> result.metrics["f1"], result.metrics["intervals"]["f1"]
        (0.88, [0.84, 0.92])

    Attributes:
        task: The model's task, or "masked-lm".
        documents: The number of documents that were scored.
        metrics: The task's scores, or a language model's `perplexity`, `loss` and `masked_tokens`.
        cut_tokens: The number of tokens that `truncate` left unread.
        report: The HTML file, if one was asked for.
        warnings: Reasons not to believe the scores.
        perplexity: That of a masked language model, and otherwise None.
    """

    task: str
    documents: int
    metrics: Metrics
    cut_tokens: int
    report: Path | None
    warnings: list[str]
    perplexity: float | None = None


@claiming()
def evaluate(settings: EvaluateSettings) -> EvaluateResult:
    """Score a fine-tuned model on labelled data, or a masked language model on any text.

    The model's folder is left as it is.

    Args:
        settings: The model, the data and the options.

    Example:
        >>> evaluate(EvaluateSettings("tagger", "test.jsonl")).metrics["f1"]
        0.88
        >>> evaluate(EvaluateSettings("adapted", ["Die Wunde heilt gut."])).perplexity
        7.4
    """
    inputs = input_paths(settings.data)
    report = None if settings.report is None else claim_report(settings.report, inputs)
    located = locate(settings.model, weights=False)
    history = History.read(located.folder) if (located.folder / FILE_NAME).exists() else History()
    if _is_language_model(located):
        return _evaluate_language_model(settings, history)

    task, config = task_of(located)
    check_metric(settings.metric, task)
    gold = read_scored(settings.data, settings, task)
    levelled = with_levels(gold, settings.data, settings, task, settings.metric)
    for document in gold:
        check_text(document)
        task.check(document)
    _warn_of_unknown_labels(task, config, gold)

    predictor, count = settings.load(settings.model), len(gold)
    predicted = packed(progress.track(predictor.for_scoring(gold), "Predicting", count))
    metrics = measure(levelled, predicted, task, settings.metric)
    warnings = cautions(task, gold, predicted, "test")
    warnings += training_overlaps(history, gold)
    warnings += pretraining_overlaps(history, gold)
    if report:
        facts = {"Model": source_name(settings.model), "Data": source_name(settings.data)}
        facts |= {"Task": task.name, "Documents": f"{count:,}"}
        facts |= {"Metric": settings.metric} if settings.metric else {}
        facts |= {"Tokens cut": f"{predictor.cut_tokens:,}"} if settings.truncate else {}
        write_report(report, facts, task, gold, predicted, metrics, warnings)
    return EvaluateResult(task.name, count, metrics, predictor.cut_tokens, report, warnings)


def _warn_of_unknown_labels(task: Task, config: Any, gold: Sequence[Document]) -> None:
    labels = {label for document in gold for label in task.labels_of(document)}
    # Without the classes that every model has, such as the tag for no entity.
    known = set(config.id2label.values()) - set(task.classes([]))
    if unknown := [label for label in labels if known.isdisjoint(task.classes([label]))]:
        log.warning("The model lacks these labels, which count as missed: %s.", listed(unknown))


def _is_language_model(located: Located) -> bool:
    """Tell from the config alone, since an export must be evaluated where torch is absent."""
    saved_class = (read_config_file(located).get("architectures") or ["ForMaskedLM"])[0]
    return saved_class.endswith(("ForMaskedLM", "ForPreTraining")) and not plain_config(located)


def _evaluate_language_model(settings: EvaluateSettings, history: History) -> EvaluateResult:
    from geistmed.inference.evaluation.perplexity import measure_perplexity
    from geistmed.training.hardware import Hardware

    for name in ("metric", "report", "truncate", "label_column"):
        if getattr(settings, name):
            raise GeistmedError(
                f"{settings.model} is a masked language model, which has only a perplexity. Omit "
                f"--{name.replace('_', '-')}, or train it for a task with `geistmed finetune`."
            )
    hardware = Hardware.choose(settings.device, settings.precision)
    count = sum(1 for _ in progress.track(read_texts(settings.data, settings), "Checking"))
    if not count:
        raise GeistmedError(f"{describe(settings.data)} is empty: it holds no text.")
    log.info("%s is a masked language model, so its perplexity is measured.", settings.model)
    texts = progress.track(read_texts(settings.data, settings), "Measuring", count)
    metrics = measure_perplexity(locate(settings.model), texts, hardware, settings.max_length)
    documents = (Document("", text) for text in read_texts(settings.data, settings))
    warnings = pretraining_overlaps(history, documents)
    return EvaluateResult("masked-lm", count, metrics, 0, None, warnings, metrics["perplexity"])
