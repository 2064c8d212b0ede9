"""One model on one task: its check, its search, its seeds, and what they amount to."""

import hashlib
import json
import logging
from dataclasses import dataclass, fields, replace
from pathlib import Path
from statistics import fmean, stdev

from geistmed.cards.history import History
from geistmed.data.formats import ReadSettings
from geistmed.errors import GeistmedError
from geistmed.finetuning.benchmarking.cost import Cost
from geistmed.finetuning.benchmarking.ledger import Ledger
from geistmed.finetuning.benchmarking.scoring import ScoredRun, Scorer, paired_difference
from geistmed.finetuning.benchmarking.suite import DATA_KEYS, RESERVED, SuiteTask
from geistmed.finetuning.labelled import read_splits
from geistmed.finetuning.learner import Run
from geistmed.finetuning.runner import Runner
from geistmed.finetuning.search import TRIALS, SearchSettings, search, search_space
from geistmed.hub.locate import locate
from geistmed.inference.evaluation.cautions import cautions, overlaps
from geistmed.inference.evaluation.compare import sampling_units
from geistmed.inference.evaluation.exposure import pretraining_overlaps
from geistmed.inference.evaluation.perplexity import measure_perplexity
from geistmed.outputs import PathLike
from geistmed.pretraining.tokenization.fertility import FertilitySettings, fertility
from geistmed.training.checkpoints import own_checkpoints
from geistmed.training.hardware import Hardware

log = logging.getLogger(__name__)

# The settings that may change between two commands on one folder. The data counts by its content.
CHANGEABLE = {"seeds", "device", "precision", "micro_batch_size", "save_every", "report_to"}
CHANGEABLE |= {*DATA_KEYS, *RESERVED, *(field.name for field in fields(ReadSettings))}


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


class CheckedTask:
    """A task of the suite whose data has been read and checked.

    Attributes:
        identity: All that decides a model's scores on it. Settings count only where they are not
            the default, so that a later release may add some.
    """

    def __init__(self, suite_task: SuiteTask) -> None:
        self.name, self.settings = suite_task.name, suite_task.settings
        self.scorer = Scorer(suite_task)
        self.identity = {"metric": self.scorer.name, "samples": self.scorer.fingerprint}
        for field in fields(self.settings):
            value = getattr(self.settings, field.name)
            if field.name not in CHANGEABLE and value != field.default:
                self.identity[field.name] = value
        for role, data in read_splits(self.settings, self.scorer.task).items():
            self.identity[f"{role} data"] = data.fingerprint
            if role == "train" and (column := self.settings.group_column):
                self.identity["patients"] = str(sampling_units(data.documents, column).tolist())


class Cell:
    """Runs what the ledger lacks for one model on one task, as `finetune --seeds` would.

    No fine-tuned model is saved. Each is scored from memory, and its checkpoints are then removed.
    """

    def __init__(
        self, task: CheckedTask, model: PathLike, model_digest: str, ledger: Ledger, out: Path
    ) -> None:
        self.task, self.model, self.ledger = task, model, ledger
        self.title = f"{model} on {task.name}"
        self.settings = settings = replace(task.settings, model=model, out=out)
        self.seeds = range(settings.seed, settings.seed + settings.seeds)
        identity = json.dumps(task.identity | {"model": model_digest}, sort_keys=True)
        self.key = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self.record = ledger.record(self.key)
        self.cost, self.trials = Cost(), 0
        self.errors: list[str] = []
        self._runner: Runner | None = None  # holds the tokenized data while the seeds run

    @property
    def missing_seeds(self) -> list[int]:
        return [seed for seed in self.seeds if str(seed) not in self.record.runs]

    @property
    def needs_search(self) -> bool:
        return isinstance(self.settings, SearchSettings) and self.record.searched is None

    @property
    def missing_runs(self) -> int:
        """How many trainings are left, with the trials of a search."""
        return len(self.missing_seeds) + (self.trials if self.needs_search else 0)

    @property
    def is_finished(self) -> bool:
        return bool(self.record.profile) and not self.missing_seeds

    def folder(self, seed: int | None) -> Path:
        """Name the work folder of a seed, or with None that of the search."""
        return self.ledger.work_folder(self.key, "search" if seed is None else f"seed-{seed}")

    def finished_folders(self) -> list[Path]:
        """List the work folders that nothing needs any more."""
        folders = [self.folder(int(seed)) for seed in self.record.runs]
        return folders if self.needs_search else [*folders, self.folder(None)]

    def check(self) -> None:
        """Load the model and tokenize the data, as the runs will, and time the model."""
        runner = Runner(self.settings, self.task.scorer.task)
        epochs = runner.learner.hyperparameters.epochs
        if isinstance(settings := self.settings, SearchSettings):
            space = search_space(settings, runner)
            epochs = space.epochs
            self.trials = len(space.planned) if settings.grid else settings.trials or TRIALS
        self.cost = Cost.measure(runner.learner, epochs)

    def search(self) -> None:
        """Find the hyperparameters. The search is not shown the test data."""
        assert isinstance(self.settings, SearchSettings)
        folder = self.folder(None)
        if not (folder / "config.json").exists():
            search(replace(self.settings, out=folder, test=None, seeds=1, resume=True))
        winner = History.read(folder).steps[-1].settings
        names = ("lr", "batch_size", "warmup", "epochs")
        self.record.searched = {name: winner[name] for name in names if name in winner}

    def train(self, seed: int) -> None:
        """Fine-tune with one seed, from its last checkpoint if there is one, and score that."""
        runner = self._runner = self._runner or Runner(self.settings, self.task.scorer.task)
        chosen = replace(runner.learner.hyperparameters, **self.record.searched or {}, seed=seed)
        metric, folder = runner.task.metric, self.folder(seed)
        if isinstance(self.settings, SearchSettings):
            metric = search_space(self.settings, runner).metric
        trained, outcome = runner.fit(Run(chosen, metric, folder, bool(own_checkpoints(folder))))
        runner.score(trained, outcome, ("validation",))  # which tunes the thresholds
        gold, predicted = runner.data["test"].documents, runner.learner.predict(trained, "test")
        warnings = cautions(runner.task, gold, predicted, "test")
        train = runner.data["train"].documents
        warnings += overlaps(train, gold, "test", self.settings.group_column)
        warnings += pretraining_overlaps(runner.learner.history, gold)
        warnings += runner.notes
        scorer = self.task.scorer
        self.record.runs[str(seed)] = run = scorer.score(predicted, outcome.seconds, warnings)
        log.info("Test %s: %.4f", scorer.name, run.scores[scorer.key])

    def release(self) -> None:
        self._runner = None

    def measure_profile(self) -> None:
        """Measure the model as it was given, on the test texts."""
        profile = {"documents_per_second": self.cost.documents_per_second}
        if self.task.scorer.task.auto_class is not None:
            documents = self.task.scorer.gold.documents
            counted = fertility(FertilitySettings(documents, self.model))
            profile["fertility"] = counted.tokenizers[0].fertility
            hardware = Hardware.choose(self.settings.device, self.settings.precision)
            texts = ("\n\n".join(document.texts) for document in documents)
            try:
                measured = measure_perplexity(locate(self.model), texts, hardware)
                profile["perplexity"] = measured["perplexity"]
            except GeistmedError as error:  # such a model can still be fine-tuned
                log.info("%s", error)
        self.record.profile = profile

    @property
    def runs(self) -> dict[int, ScoredRun]:
        """The finished runs among the seeds that are asked for."""
        stored = self.record.runs
        return {seed: stored[str(seed)] for seed in self.seeds if str(seed) in stored}

    def result(self, reference: "Cell") -> CellResult:
        """Sum up the runs, and set them against the first model's on the same task."""
        scorer, runs, profile = self.task.scorer, list(self.runs.values()), self.record.profile
        values = [run.scores[scorer.key] for run in runs]
        shared = [seed for seed in self.runs if seed in reference.runs]
        difference = interval = None
        if shared and reference is not self:
            pairs = [(self.runs[seed], reference.runs[seed]) for seed in shared]
            difference, interval = paired_difference(pairs, scorer.key, scorer.unit_count)
        keys = dict.fromkeys(key for run in runs for key in run.scores)
        return CellResult(
            model=str(self.model),
            task=self.task.name,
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
            searched=self.record.searched,
            fertility=profile.get("fertility"),
            perplexity=profile.get("perplexity"),
            documents_per_second=profile.get("documents_per_second"),
            training_seconds=fmean(run.seconds for run in runs) if runs else None,
            warnings=list(dict.fromkeys(warning for run in runs for warning in run.warnings)),
            errors=self.errors,
        )
