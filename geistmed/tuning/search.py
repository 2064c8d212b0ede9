"""`geistmed search`."""

import gc
import json
import logging
from dataclasses import asdict, dataclass, replace
from typing import Any

from geistmed.claims import claiming
from geistmed.errors import GeistmedError, require_positive
from geistmed.finetuning.experiment import Experiment
from geistmed.finetuning.settings import Choice, FinetuneSettings
from geistmed.processes import process_count
from geistmed.signals import holding_signals
from geistmed.tuning.finetune import FinetuneResult, begin
from geistmed.tuning.seeds import Seeds
from geistmed.tuning.spaces import GRIDS, Space
from geistmed.tuning.study import Trial, open_study
from geistmed.tuning.workspace import claim_out, clear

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
        if self.folds:
            raise GeistmedError("A search has no folds. Cross-validate its winner with `finetune`.")
        if self.grid is not None and self.trials is not None:
            raise GeistmedError("Give either --grid or --trials.")
        if self.grid is not None and self.grid not in GRIDS:
            raise GeistmedError(f"There is no grid '{self.grid}'. Choose: {', '.join(GRIDS)}.")


@dataclass(frozen=True)
class SearchResult(FinetuneResult):
    trials: list[Trial]


@claiming()
def search(settings: SearchSettings) -> SearchResult:
    """Fine-tune with many settings, and keep the model that does best on the validation data."""
    if process_count() > 1:
        raise GeistmedError("A search runs in one process. Start it without torchrun.")
    out = claim_out(settings, several=True)
    experiment = begin(settings)
    make_space = Space.geistbert if settings.grid else Space.around
    space = make_space(settings, experiment.task, experiment.default)
    _check_validation(experiment, space.metric)
    total = len(space.planned) if settings.grid else settings.trials or TRIALS

    searched = {"search": f"grid {settings.grid}" if settings.grid else "trials"}
    # The number of trials is not part of it, so that a resumed search may be given more.
    identity = {"command": "search", **searched, **asdict(space), "planned": None}
    seeds = Seeds(experiment, out, identity)
    with holding_signals():  # the loop stops at one, and a finished run is saved in spite of one
        return _search(seeds, space, total, searched)


def _search(seeds: Seeds, space: Space, total: int, searched: dict[str, Any]) -> SearchResult:
    experiment, workspace, out = seeds.experiment, seeds.workspace, seeds.out
    settings: Any = experiment.settings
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
    listed = {"format_version": FORMAT_VERSION, "metric": space.metric}
    files = {TRIALS_FILE: json.dumps(listed | {"trials": list(map(asdict, trials))}, indent=2)}
    kept = seeds.save(searched | told, sum(trial.seconds for trial in trials), files)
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
