"""`geistmed finetune`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from geistmed import plugins
from geistmed.claims import claiming
from geistmed.finetuning.coding import CodingExperiment
from geistmed.finetuning.experiment import Experiment, Outcome
from geistmed.finetuning.settings import FinetuneSettings
from geistmed.processes import process_rank
from geistmed.signals import holding_signals
from geistmed.tasks.coding import CodingTask
from geistmed.tasks.task import Metrics
from geistmed.tuning.seeds import Seeds
from geistmed.tuning.workspace import claim_out, clear


@dataclass(frozen=True)
class FinetuneResult:
    out: Path
    metrics: Metrics  # on the test data if there is any, else on the validation data
    scored_on: str | None  # "test", "validation" or None
    validation_metrics: Metrics
    steps: int
    settings: dict[str, Any]  # of the model that was kept, as in its history
    cut_tokens: int  # what `truncate` left unread, in all the data
    warnings: list[str] = field(default_factory=list, kw_only=True)  # reasons to doubt `metrics`
    folds: Metrics = field(default_factory=dict, kw_only=True)  # each metric's mean and spread

    @classmethod
    def _of(cls, experiment: Experiment, out: Path, best: Outcome, *more: Any) -> Self:
        validation, cut = best.scores.get("validation", {}), experiment.cut_tokens
        own = (best.metrics, best.scored_on, validation, best.settings["steps"], best.settings)
        return cls(out, *own, cut, *more, warnings=best.warnings, folds=best.folds)


def begin(settings: FinetuneSettings) -> Experiment:
    task = plugins.load("tasks", settings.task)
    if isinstance(task, CodingTask):
        return CodingExperiment(settings, task)
    return Experiment(settings, task)


@claiming()
def finetune(settings: FinetuneSettings) -> FinetuneResult:
    """Train a model for a task, and keep the epoch that does best on the validation data."""
    several = settings.seeds > 1 or bool(settings.folds)
    out, experiment = claim_out(settings, several), begin(settings)
    choice, metric = experiment.default, experiment.task.metric
    with holding_signals():  # the loop stops at one, and a finished run is saved in spite of one
        if several:
            seeds = Seeds(experiment, out, {"command": "finetune", **asdict(choice)})
            seeds.run(choice, metric)
            best = seeds.save({})
        else:
            model, best = experiment.fit(choice, out, settings.resume, metric)
            best = experiment.assess(model, best)
            if process_rank() == 0:
                experiment.save(model, out, best)
        clear(out)
    return FinetuneResult._of(experiment, out, best)
