"""`geistmed search`: the ranges that it tries, its trials, and the winner."""

import gc
import json
import logging
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

from geistmed import plugins
from geistmed.claims import claiming
from geistmed.errors import DivergedError, GeistmedError, count_of, require_extra
from geistmed.finetuning.finetune import FinetuneResult, result_of
from geistmed.finetuning.runner import Runner, quick_collections
from geistmed.finetuning.series import Series, clear, open_runner
from geistmed.finetuning.settings import Hyperparameters, SearchSettings
from geistmed.finetuning.store import Record
from geistmed.processes import holding_signals, process_count

log = logging.getLogger(__name__)

TRIALS = 20
RANDOM_TRIALS = 5  # before the sampler learns from results, and before any is pruned
MAX_WARMUP = 0.3
GEISTBERT_RATES = (5e-5, 2e-5, 1e-5, 7e-6, 5e-6, 1e-6)
GEISTBERT_BATCH_SIZES = (16, 32, 48, 64)
GEISTBERT_EPOCHS, GEISTBERT_NLI_EPOCHS = 30, 10
SEARCHED = frozenset({"lr", "batch_size", "warmup"})
TRIALS_FILE, FORMAT_VERSION = "search.json", 1


@dataclass(frozen=True)
class Trial:
    """One run of a search, with its hyperparameters and its score."""

    number: int  # from 1
    lr: float
    batch_size: int
    warmup: float
    state: str  # "complete", "pruned" or "diverged"
    value: float | None  # the search's metric on the validation data, at the best epoch
    seconds: float


@dataclass(frozen=True)
class SearchResult(FinetuneResult):
    """The result of the winning run, and in `trials` the settings and the score of each trial.

    Example:
        >>> [(trial.lr, trial.value) for trial in result.trials]
        [(5e-05, 0.84), (0.00012, 0.87)]
    """

    trials: list[Trial]


@dataclass(frozen=True)
class SearchSpace:
    """The range of each hyperparameter. One that the user gave has a single value."""

    metric: str
    epochs: int  # the same for all, since pruning compares trials epoch by epoch
    rates: tuple[float, float]
    batch_sizes: tuple[int, ...]
    warmups: tuple[float, float]
    planned: list[dict[str, Any]]  # the first trials; a sampler chooses those after them

    def trial_count(self, settings: SearchSettings) -> int:
        return len(self.planned) if settings.grid else settings.trials or TRIALS

    def describe(self) -> dict[str, list[float]]:
        """Return the ranges that are searched, for the model's card."""
        ranges = {"lr": self.rates, "batch_size": self.batch_sizes, "warmup": self.warmups}
        return {
            f"searched_{name}": list(values)
            for name, values in ranges.items()
            if len(set(values)) > 1
        }

    def hyperparameters(self, drawn: dict[str, Any], seed: int) -> Hyperparameters:
        """Round a trial's values, so that those that are shown repeat the run exactly."""
        lr, warmup = drawn["lr"], drawn["warmup"]
        lr = lr if lr in self.rates else float(f"{lr:.3g}")
        warmup = warmup if warmup in self.warmups else round(warmup, 3)
        return Hyperparameters(lr, drawn["batch_size"], warmup, self.epochs, seed)


def search_space(settings: SearchSettings, runner: Runner) -> SearchSpace:
    """Return GeistBERT's grid, or ranges around what `finetune` would do, which is tried first."""
    task, default = runner.task, runner.learner.hyperparameters
    lr, size, warmup = default.lr, default.batch_size, default.warmup
    if not settings.grid and settings.lr and settings.batch_size and settings.warmup is not None:
        raise GeistmedError(
            "--lr, --batch-size and --warmup leave nothing to search. Omit one of them."
        )
    if settings.grid:
        metric, rates, sizes = task.metric, [*GEISTBERT_RATES], [*GEISTBERT_BATCH_SIZES]
        epochs = settings.epochs or (GEISTBERT_NLI_EPOCHS if task.needs_pair else GEISTBERT_EPOCHS)
    else:
        metric, epochs = task.trial_metric or task.metric, default.epochs
        rates, sizes = [lr / 10, lr * 4], sorted({max(size // 2, 1), size, 2 * size, 4 * size})
    rates, sizes = [lr] if settings.lr else rates, [size] if settings.batch_size else sizes
    warmups = (
        (warmup, warmup) if settings.grid or settings.warmup is not None else (0.0, MAX_WARMUP)
    )
    points = product(rates, sizes) if settings.grid else [(lr, size)]
    _check_searchable(runner, metric)
    planned = [{"lr": lr, "batch_size": size, "warmup": warmup} for lr, size in points]
    span = min(rates), max(rates)
    return SearchSpace(metric, epochs, span, tuple(sizes), warmups, planned)


def _check_searchable(runner: Runner, metric: str) -> None:
    """Refuse a task, or validation data, on which trials cannot be compared."""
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


def require_sampler(settings: SearchSettings) -> None:
    """Refuse a search that samples its trials if Optuna is missing. A grid needs none."""
    if not settings.grid:
        require_extra("search", "optuna")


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
    require_sampler(settings)
    runner, out = open_runner(settings, plugins.load("tasks", settings.task), several_runs=True)
    space = search_space(settings, runner)

    kind = {"search": f"grid {settings.grid}" if settings.grid else "trials"}
    # The number of trials is not part of the identity, so a resumed search may be given more.
    series = Series(runner, out, {"command": "search", **kind, **asdict(space), "planned": None})
    # The loop stops at a signal, and a finished run is saved in spite of one.
    with holding_signals(), quick_collections():
        trials = _run_trials(series, space, space.trial_count(settings))
        if not (best := series.best("trial")):
            clear(out)
            raise GeistmedError("Every trial diverged, so no model was written. Give a lower --lr.")
        if not series.finished("seed"):  # the winning trial is the run of the first seed
            series.finish_seed(series.restore(best), replace(series.outcome(best), seconds=0.0))
        winner = series.store.runs[best]
        series.run_seeds(space.hyperparameters(winner["drawn"], settings.seed), space.metric)
        facts = kind | {"search_metric": space.metric, "trials": len(trials)}
        facts |= {"best_trial": winner["trial"]["number"], **space.describe()}
        listing = {
            "format_version": FORMAT_VERSION,
            "metric": space.metric,
            "trials": list(map(asdict, trials)),
        }
        seconds = sum(trial.seconds for trial in trials)
        outcome = series.save(facts, seconds, {TRIALS_FILE: json.dumps(listing, indent=2)})
        clear(out)
    return SearchResult(**vars(result_of(runner, out, outcome)), trials=trials)


def _run_trials(series: Series, space: SearchSpace, total: int) -> list[Trial]:
    """Run the trials that are missing, and return all."""
    series.store.write()
    if done := len(series.finished("trial")):
        log.info("%d of %s finished already.", done, count_of(total, "trial is", "trials are"))
    if not series.finished("seed"):  # once the test data has been scored, the winner stands
        for number in range(done + 1, total + 1):
            # Not in `_run_trial`: importing Optuna keeps its callers' frames, and so their model.
            sampled = _sample(series, space, number) if number > len(space.planned) else None
            _run_trial(series, space, number, total, sampled)
            gc.collect()  # a `Trainer` holds its model in a cycle
    return [Trial(**record["trial"]) for record in series.finished("trial").values()]


def _run_trial(series: Series, space: SearchSpace, number: int, total: int, sampled: Any) -> None:
    name, seed = f"trial-{number}", series.runner.settings.seed
    drawn = sampled.params if sampled else space.planned[number - 1]
    chosen = space.hyperparameters(drawn, seed)
    log.info("Trial %d of %d, with a warm-up of %g.", number, total, chosen.warmup)
    state, record = "complete", Record(drawn=drawn, curve=[])

    def go_on(curve: list[float]) -> bool:
        nonlocal state
        if sampled:
            for epoch in range(len(record["curve"]), len(curve)):  # several, after a resume
                sampled.report(curve[epoch], epoch + 1)
            if len(curve) < chosen.epochs and sampled.should_prune():
                state = "pruned"
        record["curve"] = list(curve)
        return state == "complete"

    run = replace(series.store.run(name, chosen, space.metric), go_on=go_on)
    try:
        trained, outcome = series.runner.fit(run)
        value, seconds = outcome.rank[0], outcome.seconds
    except DivergedError:
        state, trained, value, seconds = "diverged", None, None, 0.0
    if state == "complete":
        record["outcome"] = asdict(outcome)
    trial = Trial(number, chosen.lr, chosen.batch_size, chosen.warmup, state, value, seconds)
    series.finish(name, record | {"trial": asdict(trial)}, trained)
    score = "" if value is None else f", validation {space.metric} {value:.4f}"
    log.info("Trial %d: %s%s.", number, state, score)


def _sample(series: Series, space: SearchSpace, number: int) -> Any:
    """Tell Optuna of the earlier trials, and return its next one, which can also be pruned."""
    import optuna

    ranges = {
        "lr": optuna.distributions.FloatDistribution(*space.rates, log=True),
        "batch_size": optuna.distributions.CategoricalDistribution(space.batch_sizes),
        "warmup": optuna.distributions.FloatDistribution(*space.warmups),
    }
    # Each trial has a seed of its own, so that resuming changes nothing.
    seed = (1000 * series.runner.settings.seed + number) % 2**32
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # or it announces every study
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed),
        pruner=optuna.pruners.MedianPruner(RANDOM_TRIALS, max(space.epochs // 3, 1)),
    )
    optuna.logging.set_verbosity(level)
    for record in series.finished("trial").values():
        is_complete, states = "outcome" in record, optuna.trial.TrialState
        trial = optuna.trial.create_trial(
            state=states.COMPLETE if is_complete else states.PRUNED,
            value=record["trial"]["value"] if is_complete else None,
            params=record["drawn"],
            distributions=ranges,
            intermediate_values=dict(enumerate(record["curve"], 1)),
        )
        study.add_trial(trial)
    return study.ask(ranges)
