"""One model on one task: its check, its search, its seeds, and what they amount to."""

import hashlib
import json
import logging
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from geistmed.cards.history import History
from geistmed.errors import GeistmedError
from geistmed.finetuning.benchmarking.scoring import ScoredRun, Scorer, paired_difference
from geistmed.finetuning.learner import Learner
from geistmed.finetuning.learners.encoder import EncoderLearner
from geistmed.finetuning.learners.loop import LoopLearner
from geistmed.finetuning.runner import Runner
from geistmed.finetuning.search import require_sampler, search, search_space
from geistmed.finetuning.settings import SearchSettings
from geistmed.finetuning.store import Record, Store
from geistmed.grouping import groups_of
from geistmed.hub.locate import locate
from geistmed.inference.evaluation.perplexity import measure_perplexity
from geistmed.inference.torch_backend import compute_logits
from geistmed.outputs import PathLike
from geistmed.pretraining.tokenization.fertility import fertility
from geistmed.pretraining.tokenization.settings import FertilitySettings
from geistmed.tasks.encoding import Encoded
from geistmed.training.hardware import PASS_TOKENS, Hardware

log = logging.getLogger(__name__)

SEARCH, PROFILE = "search", "profile"  # the parts of a cell's work beside its seeds
TRAINING_FACTOR = 3  # a backward pass costs about twice a forward one


@dataclass(frozen=True)
class CellResult:
    """How one model did on one task. Scores are fractions, and None where nothing is known.

    Attributes:
        model: The model, as it was given.
        task: The task's name in the suite.
        metric: The name of the score that `mean`, `std`, `values` and `difference` are about.
        mean: The mean over the seeds.
        std: The sample's standard deviation, from two seeds on.
        values: The score of each finished seed.
        seeds: Those seeds.
        difference: The mean minus that of the first model, over the seeds that both finished.
        interval: The 95% interval of that difference, over seeds and documents.
        scores: The mean of each of the task's scores.
        searched: The hyperparameters that a search has chosen.
        fertility: The tokens per word of the test texts.
        perplexity: The model's perplexity on the test texts, before fine-tuning.
        documents_per_second: The network's speed on the test documents.
        training_seconds: The mean time of one seed's training.
        warnings: Reasons not to believe the scores.
        errors: Why any of its runs failed.
    """

    model: str
    task: str
    metric: str
    mean: float | None
    std: float | None
    values: list[float]
    seeds: list[int]
    difference: float | None
    interval: list[float] | None
    scores: dict[str, float]
    searched: dict[str, float] | None
    fertility: float | None
    perplexity: float | None
    documents_per_second: float | None
    training_seconds: float | None
    warnings: list[str]
    errors: list[str]


class Cell:
    """The runs of one model on one task, done as `finetune --seeds` would do them.

    No fine-tuned model is saved, and each is scored from memory. The store gets figures only: no
    text, no prediction and no path. There each part of the work is named KEY/PART, where the key
    is a hash of the `identity`, which is all that decides the scores.
    """

    def __init__(
        self, scorer: Scorer, model: PathLike, identity: dict[str, Any], store: Store, out: Path
    ) -> None:
        self.scorer, self.model, self.store = scorer, model, store
        self.title = f"{model} on {scorer.title}"
        self.settings = settings = replace(scorer.settings, model=model, out=out)
        self.seeds = range(settings.seed, settings.seed + settings.seeds)
        self.key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
        self.trials, self.seconds_per_run = 0, 0.0
        self.metric = scorer.task.metric  # that picks the epoch
        self.documents_per_second: float | None = None
        self.errors: list[str] = []
        self.runner: Runner | None = None  # holds the tokenized data while the seeds run

    def stored(self, part: str) -> Record:
        """Return the record of a part of the work, which is empty unless that is finished."""
        return self.store.runs.get(f"{self.key}/{part}", {})

    @property
    def runs(self) -> dict[int, ScoredRun]:
        """The finished runs among the seeds that are asked for."""
        records = {seed: self.stored(f"seed-{seed}") for seed in self.seeds}
        return {seed: ScoredRun(**record) for seed, record in records.items() if record}

    @property
    def missing_seeds(self) -> list[int]:
        return [seed for seed in self.seeds if not self.stored(f"seed-{seed}")]

    @property
    def needs_search(self) -> bool:
        return isinstance(self.settings, SearchSettings) and not self.stored(SEARCH)

    @property
    def missing_runs(self) -> int:
        """How many trainings are left, with the trials of a search."""
        return len(self.missing_seeds) + (self.trials if self.needs_search else 0)

    @property
    def is_finished(self) -> bool:
        return bool(self.stored(PROFILE)) and not self.missing_seeds

    def _new_runner(self) -> Runner:
        return Runner(self.settings, self.scorer.task, self.store.without)

    def check(self) -> None:
        """Load the model and tokenize the data, as the runs will, and time the model."""
        runner = self._new_runner()
        epochs = runner.learner.hyperparameters.epochs
        if isinstance(self.settings, SearchSettings):
            if self.needs_search:
                require_sampler(self.settings)
            space = search_space(self.settings, runner)
            epochs, self.metric = space.epochs, space.metric
            self.trials = space.trial_count(self.settings)
        self.documents_per_second, self.seconds_per_run = _time(runner.learner, epochs)

    def search(self) -> Record:
        """Find the hyperparameters. The search is not shown the test data."""
        assert isinstance(self.settings, SearchSettings)
        folder = self.store.folder / self.key / SEARCH
        if not (folder / "config.json").exists():
            search(replace(self.settings, out=folder, test=None, seeds=1, resume=True))
        winner = History.read(folder).steps[-1].settings
        names = ("lr", "batch_size", "warmup", "epochs")
        return {name: winner[name] for name in names if name in winner}

    def train(self, seed: int) -> Record:
        """Fine-tune with one seed, from its last checkpoint if there is one, and score that."""
        runner = self.runner = self.runner or self._new_runner()
        chosen = replace(runner.learner.hyperparameters, **self.stored(SEARCH), seed=seed)
        training = self.store.run(f"{self.key}/seed-{seed}", chosen, self.metric)
        trained, outcome = runner.fit(training)
        runner.score(trained, outcome, ("validation",))  # which tunes the thresholds
        predicted = runner.learner.predict(trained, "test")
        warnings = runner.warnings("test", runner.data["test"].documents, predicted) + runner.notes
        run = self.scorer.score(predicted, outcome.seconds, warnings)
        log.info("Test %s: %.4f", self.scorer.name, run.scores[self.scorer.key])
        return asdict(run)

    def profile(self) -> Record:
        """Measure the model as it was given, on the test texts."""
        profile = {"documents_per_second": self.documents_per_second}
        if self.scorer.task.auto_class is not None:
            documents = self.scorer.gold
            counted = fertility(FertilitySettings(documents, self.model))
            profile["fertility"] = counted.tokenizers[0].fertility
            hardware = Hardware.choose(self.settings.device, self.settings.precision)
            texts = ("\n\n".join(document.texts) for document in documents)
            try:
                measured = measure_perplexity(locate(self.model), texts, hardware)
                profile["perplexity"] = measured["perplexity"]
            except GeistmedError as error:  # such a model can still be fine-tuned
                log.info("%s", error)
        return profile

    def result(self, reference: "Cell") -> CellResult:
        """Sum up the runs, and set them against the first model's on the same task."""
        scorer, runs, profile = self.scorer, list(self.runs.values()), self.stored(PROFILE)
        values = [run.scores[scorer.key] for run in runs]
        rivals = {} if reference is self else reference.runs
        difference = interval = None
        if pairs := [(run, rivals[seed]) for seed, run in self.runs.items() if seed in rivals]:
            difference, interval = paired_difference(pairs, scorer.key, scorer.unit_count)
        keys = dict.fromkeys(key for run in runs for key in run.scores)
        return CellResult(
            model=str(self.model),
            task=scorer.title,
            metric=scorer.name,
            mean=fmean(values) if values else None,
            std=stdev(values) if len(values) > 1 else None,
            values=values,
            seeds=list(self.runs),
            difference=difference,
            interval=interval,
            scores={
                key: fmean(run.scores[key] for run in runs if key in run.scores) for key in keys
            },
            searched=self.stored(SEARCH) or None,
            fertility=profile.get("fertility"),
            perplexity=profile.get("perplexity"),
            documents_per_second=profile.get("documents_per_second"),
            training_seconds=fmean(run.seconds for run in runs) if runs else None,
            warnings=list(dict.fromkeys(warning for run in runs for warning in run.warnings)),
            errors=self.errors,
        )


def _tokens(documents: Iterable[Encoded]) -> int:
    return sum(len(window.input_ids) for encoded in documents for window in encoded.windows)


def _time(learner: Learner, epochs: int) -> tuple[float | None, float]:
    """Return the test documents that the network reads in a second, and a guess at a run's time."""
    if not isinstance(learner, EncoderLearner):
        return None, 0.0
    network, hardware = learner.head.load(), learner.training_hardware
    hardware.hold(network)

    def seconds_for(documents: list[Encoded]) -> float:
        """Time a sample from all over the documents twice, since a first pass sets up kernels."""
        budget, timings = PASS_TOKENS[hardware.kind], []
        spread_out = documents[:: max(_tokens(documents) // budget, 1)]
        sample = next(groups_of(spread_out, lambda encoded: _tokens([encoded]), budget))
        for _ in range(2):
            started = time.perf_counter()
            list(compute_logits(network, learner.encoder, sample, hardware))
            timings.append(time.perf_counter() - started)
        return min(timings) * _tokens(documents) / _tokens(sample)

    train, validation, test = (learner.encoded[role] for role in ("train", "validation", "test"))
    testing = seconds_for(test)
    if isinstance(learner, LoopLearner):
        rows = [replace(train[0], windows=[window]) for window, _ in learner.rows.typical]
        validating = testing * _tokens(validation) / _tokens(test)
        training = epochs * (TRAINING_FACTOR * seconds_for(rows) + validating)
    else:  # a frozen encoder reads each text once
        training = seconds_for(train + validation)
    return len(test) / testing, training + testing
