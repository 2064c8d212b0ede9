"""A starting model and labelled data, read and checked once for any number of runs."""

import copy
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor
from transformers import set_seed

from geistmed.cards.history import History, Step
from geistmed.checkpoints.locate import locate
from geistmed.checkpoints.models import check_length, check_vocabulary
from geistmed.checkpoints.replacing import staged_model
from geistmed.checkpoints.saving import save_model
from geistmed.checkpoints.tokenizer import load_tokenizer, warn_if_umlauts_are_lost
from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.evaluation.cautions import cautions, overlaps
from geistmed.finetuning.finetune_job import FinetuneJob
from geistmed.finetuning.heads import Head
from geistmed.finetuning.labelled import Labelled, Splits, choose_labels, read_splits
from geistmed.finetuning.settings import Choice, FinetuneSettings
from geistmed.finetuning.splits import Splitter
from geistmed.prediction.inference import compute_together, tune_and_decode
from geistmed.runtime.hardware import Hardware
from geistmed.tasks.encoding import Cuts, DocumentEncoder
from geistmed.tasks.task import Metrics, Task
from geistmed.training.checkpoints import Checkpoints, weights_fingerprint
from geistmed.training.job import Schedule
from geistmed.training.loop import train
from geistmed.training.lora import add_lora, save_adapter
from geistmed.training.sharding import launched_with_fsdp

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What a run leaves besides its weights, as plain data."""

    settings: dict[str, Any]
    seconds: float
    rank: list[float]  # the best epoch's validation score, and what breaks a tie; or nothing
    scores: dict[str, Metrics] = field(default_factory=dict)  # by the data's role
    config: dict[str, Any] = field(default_factory=dict)  # what was tuned on validation data
    warnings: list[str] = field(default_factory=list)  # reasons not to believe `metrics`
    folds: Metrics = field(default_factory=dict)  # the spread of a cross-validation before

    @property
    def scored_on(self) -> str | None:
        return next(reversed(self.scores), None)

    @property
    def metrics(self) -> Metrics:
        return self.scores[self.scored_on] if self.scored_on else {}


class Experiment:
    def __init__(self, settings: FinetuneSettings, task: Task) -> None:
        if launched_with_fsdp():
            raise GeistmedError(
                "FSDP is for pretraining only. To fine-tune on several GPUs, start with plain "
                "`torchrun`, and add --lora if memory is short."
            )
        self.settings, self.task = settings, task
        self.hardware = Hardware.choose(settings.device, settings.precision)
        sources = {"train": settings.train, "validation": settings.dev, "test": settings.test}
        self.given = read_splits(settings, task, **sources)
        self.folds = (
            self._splitter(self.given["train"]).folds(settings.folds) if settings.folds else []
        )
        labels = self._split(self.given)

        self.located = located = locate(settings.model)
        self.history = History.inherit(located.folder, located.hub_id, located.revision)
        self.tokenizer = load_tokenizer(located)
        warn_if_umlauts_are_lost(self.tokenizer, located.name)
        self._prepare(labels)

    def fold(self, number: int) -> Self:
        """The same experiment on the other folds, with this one as its test data."""
        own, (train, test) = copy.copy(self), self.given["train"].split(self.folds[number])
        own._prepare(own._split(self.given | {"train": train, "test": test}))
        return own

    def _splitter(self, data: Labelled) -> Splitter:
        return Splitter(data.documents, self.task, self.settings.seed, self.settings.group_column)

    def _hold_out(self, train: Labelled) -> tuple[Labelled, Labelled]:
        return train.split(self._splitter(train).tenth())

    def _split(self, given: Splits) -> list[str]:
        """Complete the data with validation documents, and return the labels to learn."""
        data = dict(given)
        if "validation" not in data:
            data["train"], data["validation"] = self._hold_out(data["train"])
        self.data = {role: data[role] for role in ("train", "validation", "test") if role in data}
        return choose_labels(data["train"], self.task, self.settings.min_label_count)

    def _head(self, labels: list[str]) -> Head:
        prepared = self.task.prepare(labels, self.data["train"].documents)
        return Head(self.located, self.task, *prepared)

    def _prepare(self, labels: list[str]) -> None:
        settings, data = self.settings, self.data
        self.head = self._head(labels)
        set_seed(settings.seed)
        model = self.head.load()
        check_vocabulary(model, self.tokenizer)
        self.training_hardware = self.hardware.fastest_for(model)
        length = check_length(model, settings.max_length)
        self.encoder = DocumentEncoder(self.tokenizer, length, settings.truncate)
        self.encoded = {role: list(map(self.encoder, data[role].documents)) for role in data}
        self.records = [data[x].record(x, self.encoded[x]) for x in data if data[x].documents]
        cuts = [Cuts(role, own) for role, own in self.encoded.items()]
        self.cut_tokens = sum(own.tokens for own in cuts)
        self.notes = [own.describe() for own in cuts if own.tokens]
        for warning in (*self.notes, *self.task.warnings(self.encoded["train"])):
            log.warning("%s", warning)

        self.default = self._plan()
        self._shared = {
            "max_length": length,
            "truncate": settings.truncate,
            "min_label_count": settings.min_label_count,
            "lora": settings.lora,
        }
        # With a `Choice`, all that decides a run's weights.
        self.identity: dict[str, Any] = {
            "task": self.task.name,
            **self._shared,
            **{f"{one.role} data": one.fingerprint for one in self.records if one.role != "test"},
            "model": weights_fingerprint(model),
        }

    def _plan(self) -> Choice:
        class_ids = self.head.config.label2id
        self.rows = [
            row
            for one in self.encoded["train"]
            for row in zip(one.windows, self.task.targets(one, class_ids), strict=True)
        ]
        return Choice.default(self.settings, len(self.rows))

    def start(self, seed: int, trained: dict[str, Tensor] | None = None) -> Any:
        """The model that a run with this seed starts from, or with its `trained` weights."""
        set_seed(seed)
        model = self.head.load([target for _, target in self.rows])
        if self.settings.lora:
            model = add_lora(model)
        if trained is not None:
            model.load_state_dict(trained, strict=False)
            model.to(self.hardware.kind)
        return model

    def fit(
        self,
        choice: Choice,
        folder: Path,
        resume: bool,
        metric: str,
        go_on: Callable[[list[float]], bool] | None = None,
    ) -> tuple[Any, Outcome]:
        """Train, with checkpoints in `folder`, and return the model of the best epoch."""
        per_epoch = -(-len(self.rows) // choice.batch_size)
        steps, longest = choice.epochs * per_epoch, max(len(x.input_ids) for x, _ in self.rows)
        warmup = round(choice.warmup * steps)
        log.info(
            "%d rows from %d documents: %d epochs, batch size %d, rate %g, on %s.",
            *(len(self.rows), len(self.encoded["train"]), choice.epochs, choice.batch_size),
            *(choice.lr, self.training_hardware.describe()),
        )
        job = FinetuneJob(
            self.task,
            self.encoder,
            self.rows,
            self.encoded["validation"],
            Schedule(steps, warmup, choice.batch_size, longest, per_epoch),
            self.hardware,
            choice.lr,
            choice.seed,
            metric,
            go_on,
        )
        model = self.start(choice.seed)
        checkpoints = Checkpoints(folder, self.identity | asdict(choice))
        own = replace(self.settings, seed=choice.seed, seeds=1, resume=resume)
        done = train(job, model, own, self.training_hardware, checkpoints).state.global_step
        model.load_state_dict(job.best, strict=False)
        chosen = {"task": self.task.name, **asdict(choice), "warmup_steps": warmup, **self._shared}
        chosen |= {"steps": done, "best_epoch": job.state.get("best_epoch")}
        return model, Outcome(chosen, job.state["seconds"], job.state.get("best_rank", []))

    def assess(self, model: Any, outcome: Outcome) -> Outcome:
        """Tune the decoding on the validation data, and score that and the test data."""
        for role, encoded in self.encoded.items():
            if role != "train" and encoded:
                computed = compute_together(model, self.encoder, encoded, self.hardware, True)
                if role == "validation":
                    predicted = tune_and_decode(self.task, computed, model.config)
                else:
                    predicted = [self.task.decode(*pair, model.config) for pair in computed]
                outcome = self._scored(outcome, role, self.data[role].documents, predicted)
        before = self.head.config.to_dict()
        tuned = {x: value for x, value in model.config.to_dict().items() if value != before.get(x)}
        return replace(outcome, config=tuned)

    def _scored(
        self, outcome: Outcome, role: str, gold: list[Document], predicted: list[Document]
    ) -> Outcome:
        log.info("Scoring %d %s documents.", len(gold), role)
        scores = outcome.scores | {role: self.task.score(gold, predicted, True)}
        warnings = cautions(self.task, gold, predicted, role)
        if role in self.data and self.data[role].documents:
            train = self.data["train"].documents
            warnings += overlaps(train, gold, role, self.settings.group_column)
        return replace(outcome, scores=scores, warnings=warnings)

    def save(
        self, model: Any, out: Path, outcome: Outcome, files: dict[str, str] | None = None
    ) -> None:
        settings = outcome.settings | {"scored_on": outcome.scored_on}
        step = Step("finetune", settings, outcome.metrics, outcome.seconds, self.records)
        step.notes, step.warnings, step.folds = self.notes, outcome.warnings, outcome.folds
        self.history.steps.append(replace(step, hardware=self.training_hardware.describe()))
        with staged_model(out) as scratch:
            if self.settings.lora:
                model = save_adapter(model, scratch, self.located.hub_id)
            self.task.save(scratch)
            save_model(scratch, model, self.tokenizer, self.history)
            for name, text in (files or {}).items():
                (scratch / name).write_text(text, "utf-8")
