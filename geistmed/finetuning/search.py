"""`geistmed search`."""

import gc
import json
import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from geistmed.errors import GeistmedError, require_positive
from geistmed.finetuning.experiment import Experiment
from geistmed.finetuning.finetune import FinetuneResult
from geistmed.finetuning.seeds import Seeds
from geistmed.finetuning.settings import Choice, FinetuneSettings
from geistmed.finetuning.spaces import GRIDS, Space
from geistmed.finetuning.study import Trial, open_study
from geistmed.finetuning.workspace import check_out, clear
from geistmed.outputs import staged_file
from geistmed.processes import process_count

log = logging.getLogger(__name__)

TRIALS = 20
FORMAT_VERSION = 1
TRIALS_FILE = "search.json"


@dataclass(frozen=True)
class SearchSettings(FinetuneSettings):
    """`lr`, `batch_size` and `warmup` are not searched if given. `seeds` repeats the winner."""

    grid: str | None = None
    trials: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(trials=self.trials)
        if self.grid is not None and self.trials is not None:
            raise GeistmedError("Give either --grid or --trials.")
        if self.grid is not None and self.grid not in GRIDS:
            raise GeistmedError(f"There is no grid '{self.grid}'. Choose: {', '.join(GRIDS)}.")


@dataclass(frozen=True)
class SearchResult(FinetuneResult):
    trials: list[Trial]


def search(settings: SearchSettings) -> SearchResult:
    """Fine-tune with many settings, and keep the model that does best on the validation data."""
    if process_count() > 1:
        raise GeistmedError("A search runs in one process. Start it without torchrun.")
    out = check_out(settings.out, settings, several=True)
    experiment = Experiment(settings)
    make_space = Space.geistbert if settings.grid else Space.around
    space = make_space(settings, experiment.task, experiment.default)
    _check_validation(experiment, space.metric)
    total = len(space.planned) if settings.grid else settings.trials or TRIALS

    searched = {"search": f"grid {settings.grid}" if settings.grid else "trials"}
    # The number of trials is not part of it, so that a resumed search may be given more.
    identity = {"command": "search", **searched, **asdict(space), "planned": None}
    seeds = Seeds(experiment, out, identity)
    workspace = seeds.workspace
    workspace.write()
    with open_study(experiment, workspace, space, prune=not settings.grid) as study:
        if study.trials:
            log.info("%d of %d trials are finished already.", len(study.trials), total)
        # Once the test data has been scored, the winner stands.
        while len(study.trials) < total and not workspace.finished:
            study.run_trial(total)
            gc.collect()  # a `Trainer` holds its model in a cycle
        trials, best = study.trials, study.best()
    if best is None:
        clear(out)
        raise GeistmedError("Every trial diverged, so no model was written. Give a lower --lr.")

    winner, outcome = best
    if not workspace.finished:
        weights = workspace.weights(f"trial-{winner.number}")
        seeds.add(experiment.start(settings.seed, weights), replace(outcome, seconds=0.0))
        del weights
    choice = Choice(winner.lr, winner.batch_size, winner.warmup, space.epochs, settings.seed)
    seeds.run(choice, space.metric)

    ranges = {"lr": space.rates, "batch_size": space.batch_sizes, "warmup": space.warmups}
    told = {"search_metric": space.metric, "trials": len(trials), "best_trial": winner.number}
    told |= {f"searched_{name}": list(own) for name, own in ranges.items() if len(set(own)) > 1}
    kept = seeds.save(searched | told, sum(trial.seconds for trial in trials))
    _write_trials(out, space.metric, trials)
    clear(out)
    return SearchResult._of(experiment, out, kept, trials)


def _check_validation(experiment: Experiment, metric: str) -> None:
    documents = [encoded.document for encoded in experiment.encoded["validation"]]
    kinds = {frozenset(experiment.task.labels_of(document)) for document in documents}
    if not any(kinds) or (metric == "auroc" and len(kinds) < 2):
        raise GeistmedError(
            f"The {len(documents)} validation documents have too few different labels to compare "
            f"trials by {metric}. Give more with --dev."
        )


def _write_trials(out: Path, metric: str, trials: list[Trial]) -> None:
    content = {"format_version": FORMAT_VERSION, "metric": metric}
    with staged_file(out / TRIALS_FILE) as stream:
        json.dump(content | {"trials": list(map(asdict, trials))}, stream, indent=2)
