"""`geistmed search`."""

import gc
import json
import logging
from dataclasses import asdict, dataclass, replace

from geistmed import plugins
from geistmed.claims import claiming
from geistmed.errors import GeistmedError, count_of
from geistmed.finetuning.finetune import FinetuneResult, result_of
from geistmed.finetuning.runner import Outcome, Runner
from geistmed.finetuning.series import Series
from geistmed.finetuning.settings import Hyperparameters, SearchSettings
from geistmed.finetuning.spaces import SearchSpace
from geistmed.finetuning.study import Trial, open_study
from geistmed.finetuning.workspace import as_begun, claim_out, clear
from geistmed.processes import holding_signals, process_count

log = logging.getLogger(__name__)

TRIALS = 20
FORMAT_VERSION = 1
TRIALS_FILE = "search.json"
SEARCHED = frozenset({"lr", "batch_size", "warmup"})


@dataclass(frozen=True)
class SearchResult(FinetuneResult):
    """The result of the winning run, and in `trials` the settings and the score of each trial.

    Example:
        >>> [(trial.lr, trial.value) for trial in result.trials]
        [(5e-05, 0.84), (0.00012, 0.87)]
    """

    trials: list[Trial]


@claiming()
def search(settings: SearchSettings) -> SearchResult:
    """Fine-tune with many settings, and keep the model that does best on the validation data.

    Args:
        settings: Those of `finetune`, with the number of trials or the grid.

    Example:
        >>> settings = SearchSettings("deepset/gbert-base", "ner", "train.jsonl", "tagger")
        >>> search(settings).settings["lr"]
        0.00012
    """
    if process_count() > 1:
        raise GeistmedError("A search runs in one process. Start it without torchrun.")
    out = claim_out(settings, several_runs=True)
    runner = Runner(as_begun(settings, out), plugins.load("tasks", settings.task))
    space = search_space(settings, runner)

    kind = {"search": f"grid {settings.grid}" if settings.grid else "trials"}
    # The number of trials is not part of the identity, so a resumed search may be given more.
    series = Series(runner, out, {"command": "search", **kind, **asdict(space), "planned": None})
    with holding_signals():  # the loop stops at one, and a finished run is saved in spite of one
        trials, winner, outcome = _run_trials(series, space, settings)
        if not series.workspace.finished:  # the winning trial is the run of the first seed
            trained = series.workspace.restore(f"trial-{winner.number}", runner.learner, outcome)
            series.add(trained, replace(outcome, seconds=0.0))
            del trained
        series.run(
            Hyperparameters(
                winner.lr, winner.batch_size, winner.warmup, space.epochs, settings.seed
            ),
            space.metric,
        )
        facts = kind | {"search_metric": space.metric, "trials": len(trials)}
        facts |= {"best_trial": winner.number, **space.describe()}
        listing = {
            "format_version": FORMAT_VERSION,
            "metric": space.metric,
            "trials": list(map(asdict, trials)),
        }
        seconds = sum(trial.seconds for trial in trials)
        outcome = series.save(facts, seconds, {TRIALS_FILE: json.dumps(listing, indent=2)})
        clear(out)
    return SearchResult(**vars(result_of(runner, out, outcome)), trials=trials)


def _run_trials(
    series: Series, space: SearchSpace, settings: SearchSettings
) -> tuple[list[Trial], Trial, Outcome]:
    """Run the trials that are missing. Returns all trials, the winner, and its outcome."""
    total = len(space.planned) if settings.grid else settings.trials or TRIALS
    series.workspace.write()
    with open_study(series.runner, series.workspace, space, prune=not settings.grid) as study:
        if study.trials:
            log.info(
                "%d of %s finished already.",
                len(study.trials),
                count_of(total, "trial is", "trials are"),
            )
        # Once the test data has been scored, the winner stands.
        while len(study.trials) < total and not series.workspace.finished:
            study.run_trial(total)
            gc.collect()  # a `Trainer` holds its model in a cycle
        trials, best = study.trials, study.best()
    if best is None:
        clear(series.out)
        raise GeistmedError("Every trial diverged, so no model was written. Give a lower --lr.")
    return trials, *best


def search_space(settings: SearchSettings, runner: Runner) -> SearchSpace:
    """Return what a search will try, and refuse data on which trials cannot be compared."""
    make_space = SearchSpace.geistbert if settings.grid else SearchSpace.around
    space = make_space(settings, runner.task, runner.learner.hyperparameters)
    _check_searchable(runner, space.metric)
    return space


def _check_searchable(runner: Runner, metric: str) -> None:
    if SEARCHED.isdisjoint(runner.learner.takes):
        raise GeistmedError(f"The task {runner.task.name} has nothing to search. Use `finetune`.")
    documents = runner.data["validation"].documents
    label_sets = {frozenset(runner.task.labels_of(document)) for document in documents}
    if not any(label_sets) or (metric == "auroc" and len(label_sets) < 2):
        have = count_of(len(documents), "validation document has", "validation documents have")
        raise GeistmedError(
            f"The {have} too few different labels to compare trials by {metric}. "
            "Give more with --dev."
        )
