"""`geistmed finetune` and `geistmed baseline`."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from geistmed import plugins
from geistmed.claims import claiming
from geistmed.finetuning.learner import Run, Trained
from geistmed.finetuning.runner import Outcome, Runner, quick_collections
from geistmed.finetuning.series import Series, clear, open_runner
from geistmed.finetuning.settings import BaselineSettings, FinetuneSettings
from geistmed.processes import holding_signals, process_rank
from geistmed.tasks.scores import Metrics
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinetuneResult:
    """What `finetune` has made.

    Example:
        >>> result.metrics["f1"], result.metrics["intervals"]["f1"]
        (0.88, [0.84, 0.92])

    Attributes:
        out: The model's folder.
        metrics: The scores on the test data if there is any, else on the validation data.
        scored_on: "test", "validation", or None if there was neither.
        validation_metrics: The scores on the validation data.
        steps: The optimizer steps of the run that was kept.
        settings: The settings of that run, as in the model's history.
        cut_tokens: How many tokens `truncate` left unread, in all the data.
        warnings: Reasons not to believe `metrics`.
        folds: Each metric's mean and spread in cross-validation.
    """

    out: Path
    metrics: Metrics
    scored_on: str | None
    validation_metrics: Metrics
    steps: int
    settings: dict[str, Any]
    cut_tokens: int
    warnings: list[str]
    folds: Metrics


def result_of(runner: Runner, out: Path, outcome: Outcome) -> FinetuneResult:
    return FinetuneResult(
        out=out,
        metrics=outcome.metrics,
        scored_on=outcome.scored_on,
        validation_metrics=outcome.scores.get("validation", {}),
        steps=outcome.settings.get("steps", 0),
        settings=outcome.settings,
        cut_tokens=runner.cut_tokens,
        warnings=outcome.warnings,
        folds=outcome.folds,
    )


def finetune(settings: FinetuneSettings) -> FinetuneResult:
    """Train a model for a task, and keep the epoch that does best on the validation data.

    Args:
        settings: The starting model, the task, the labelled data and the output folder.

    Example:
        >>> settings = FinetuneSettings("deepset/gbert-base", "ner", "train.jsonl", "tagger")
        >>> finetune(settings).metrics["f1"]
        0.88
    """
    task = plugins.load("tasks", settings.task)
    if task.auto_class is None:
        log.warning("The task %s needs no encoder, so %s is not read.", task.name, settings.model)
    return learn(settings, task)


@claiming()
def learn(settings: FinetuneSettings, task: Task) -> FinetuneResult:
    """Run the task's learner as the settings ask: once, or for several folds and seeds."""
    several_runs = settings.seeds > 1 or bool(settings.folds)
    runner, out = open_runner(settings, task, several_runs)
    hyperparameters = runner.learner.hyperparameters
    with holding_signals():  # the loop stops at one, and a finished run is saved in spite of one
        if several_runs:
            series = Series(runner, out, {"command": "finetune", **asdict(hyperparameters)})
            with quick_collections():
                series.run_folds()
                series.run_seeds(hyperparameters, task.metric)
            outcome = series.save({})
        else:
            trained, outcome = runner.fit(Run(hyperparameters, task.metric, out, settings.resume))
            outcome = _score_and_save(runner, trained, outcome, out)
        clear(out)
    return result_of(runner, out, outcome)


def _score_and_save(runner: Runner, trained: Trained, outcome: Outcome, out: Path) -> Outcome:
    """Save the model even if scoring it fails."""
    try:
        outcome = runner.score(trained, outcome)
    except Exception:
        log.warning("Scoring failed, so the model is saved in %s without those scores.", out)
        raise
    finally:
        if process_rank() == 0:
            runner.save(trained, out, outcome)
    return outcome


class BaselineResult(FinetuneResult):
    """What `baseline` has made. It has the fields of `FinetuneResult`, with no steps.

    Example:
        >>> result.out, result.metrics["f1"]
        (PosixPath('tfidf'), 0.74)
    """


def baseline(settings: BaselineSettings) -> BaselineResult:
    """Train a linear model on TF-IDF, whose score an encoder has to beat. It needs no torch.

    Args:
        settings: The task, the labelled data, and the folder to write, which `predict` takes.

    Example:
        >>> baseline(BaselineSettings("classify", "train.csv", "tfidf")).metrics["macro_f1"]
        0.71
    """
    task = plugins.load("tasks", settings.task).without_network()
    return BaselineResult(**vars(learn(FinetuneSettings(model="", **vars(settings)), task)))
