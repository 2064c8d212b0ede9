"""A starting model and labelled data, read and checked once for any number of runs."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import set_seed

from geistmed import plugins
from geistmed.cards.history import History, Step
from geistmed.checkpoints.locate import locate
from geistmed.checkpoints.models import check_length, check_vocabulary
from geistmed.checkpoints.replacing import staged_model
from geistmed.checkpoints.saving import save_model
from geistmed.checkpoints.tokenizer import load_tokenizer, warn_if_umlauts_are_lost
from geistmed.errors import GeistmedError
from geistmed.finetuning.finetune_job import FinetuneJob
from geistmed.finetuning.heads import Head
from geistmed.finetuning.labelled import choose_labels, read_splits
from geistmed.finetuning.settings import Choice, FinetuneSettings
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

    @property
    def scored_on(self) -> str | None:
        return next(reversed(self.scores), None)

    @property
    def metrics(self) -> Metrics:
        return self.scores[self.scored_on] if self.scored_on else {}


class Experiment:
    def __init__(self, settings: FinetuneSettings) -> None:
        if launched_with_fsdp():
            raise GeistmedError(
                "FSDP is for pretraining only. To fine-tune on several GPUs, start with plain "
                "`torchrun`, and add --lora if memory is short."
            )
        self.settings = settings
        self.task: Task = plugins.load("tasks", settings.task)
        self.hardware = Hardware.choose(settings.device, settings.precision)
        task, data = self.task, read_splits(settings, self.task)
        classes = task.classes(choose_labels(data["train"], task, settings.min_label_count))

        self.located = located = locate(settings.model)
        self.history = History.inherit(located.folder, located.hub_id, located.revision)
        self.tokenizer = load_tokenizer(located)
        warn_if_umlauts_are_lost(self.tokenizer, located.name)
        self.head = Head(located, task, classes)
        set_seed(settings.seed)
        model = self.head.load()
        check_vocabulary(model, self.tokenizer)
        self.training_hardware = self.hardware.for_training(model)
        length = check_length(model, settings.max_length)
        self.encoder = DocumentEncoder(self.tokenizer, length, settings.truncate)
        self.encoded = {role: list(map(self.encoder, data[role].documents)) for role in data}
        self.records = [data[x].record(x, self.encoded[x]) for x in data if data[x].documents]
        cuts = [Cuts(role, own) for role, own in self.encoded.items()]
        self.cut_tokens = sum(own.tokens for own in cuts)
        self.notes = [own.describe() for own in cuts if own.tokens]
        for warning in (*self.notes, *task.warnings(self.encoded["train"])):
            log.warning("%s", warning)

        self.rows = [
            row
            for one in self.encoded["train"]
            for row in zip(one.windows, task.targets(one, self.head.config.label2id), strict=True)
        ]
        self.default = Choice.default(settings, len(self.rows))
        self._shared = {
            "max_length": length,
            "truncate": settings.truncate,
            "min_label_count": settings.min_label_count,
            "lora": settings.lora,
        }
        # With a `Choice`, all that decides a run's weights.
        self.identity = {
            "task": task.name,
            **self._shared,
            **{f"{one.role} data": one.fingerprint for one in self.records if one.role != "test"},
            "model": weights_fingerprint(model),
        }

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
        scores = {}
        for role, encoded in self.encoded.items():
            if role != "train" and encoded:
                computed = compute_together(model, self.encoder, encoded, self.hardware, True)
                if role == "validation":
                    predicted = tune_and_decode(self.task, computed, model.config)
                else:
                    predicted = [self.task.decode(*pair, model.config) for pair in computed]
                log.info("Scoring %d %s documents.", len(encoded), role)
                scores[role] = self.task.score([x.document for x in encoded], predicted, True)
        before = self.head.config.to_dict()
        tuned = {x: value for x, value in model.config.to_dict().items() if value != before.get(x)}
        return replace(outcome, scores=scores, config=tuned)

    def save(
        self, model: Any, out: Path, outcome: Outcome, files: dict[str, str] | None = None
    ) -> None:
        settings = outcome.settings | {"scored_on": outcome.scored_on}
        step = Step("finetune", settings, outcome.metrics, outcome.seconds, self.records)
        self.history.steps.append(
            replace(step, notes=self.notes, hardware=self.training_hardware.describe())
        )
        with staged_model(out) as scratch:
            if self.settings.lora:
                model = save_adapter(model, scratch, self.located.hub_id)
            save_model(scratch, model, self.tokenizer, self.history)
            for name, text in (files or {}).items():
                (scratch / name).write_text(text, "utf-8")
