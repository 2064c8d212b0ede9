"""`geistmed finetune`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from geistmed.claims import claiming
from geistmed.finetuning.experiment import Experiment, Outcome
from geistmed.finetuning.settings import FinetuneSettings
from geistmed.processes import process_rank
from geistmed.signals import holding_signals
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

    @classmethod
    def _of(cls, experiment: Experiment, out: Path, best: Outcome, *more: Any) -> Self:
        validation, cut = best.scores.get("validation", {}), experiment.cut_tokens
        steps = best.settings["steps"]
        return cls(out, best.metrics, best.scored_on, validation, steps, best.settings, cut, *more)


@claiming()
def finetune(settings: FinetuneSettings) -> FinetuneResult:
    """Train a model for a task, and keep the epoch that does best on the validation data."""
    out = claim_out(settings, several=settings.seeds > 1)
    experiment = Experiment(settings)
    choice, metric = experiment.default, experiment.task.metric
    with holding_signals():  # the loop stops at one, and a finished run is saved in spite of one
        if settings.seeds > 1:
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
