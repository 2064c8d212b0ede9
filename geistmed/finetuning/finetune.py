"""`geistmed finetune`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from transformers import set_seed

from geistmed import plugins
from geistmed.cards.history import History, Step
from geistmed.checkpoints.locate import locate
from geistmed.checkpoints.saving import save_model
from geistmed.checkpoints.tokenizer import load_tokenizer, warn_if_umlauts_are_lost
from geistmed.errors import require_positive
from geistmed.finetuning.heads import load_for_task
from geistmed.finetuning.job import FinetuneJob
from geistmed.finetuning.labelled import Labelled, choose_labels, hold_out, warn_of_shared_texts
from geistmed.finetuning.predict import predict_encoded
from geistmed.outputs import PathLike, staged_folder
from geistmed.tasks.encoding import DocumentEncoder
from geistmed.tasks.task import Metrics
from geistmed.training.checkpoints import Checkpoints, check_output
from geistmed.training.hardware import Hardware, process_rank
from geistmed.training.job import Schedule
from geistmed.training.loop import train
from geistmed.training.lora import add_lora, save_adapter
from geistmed.training.settings import TrainingSettings
from geistmed.training.starting import check_length, check_vocabulary, weights_fingerprint

log = logging.getLogger(__name__)

RATE, LORA_RATE = 5e-5, 5e-4
WARMUP = 0.1
# Small sets get small batches and more epochs, since it is optimizer steps that they lack.
STEPS_PER_EPOCH, MAX_BATCH_SIZE = 100, 16
MIN_STEPS, MIN_EPOCHS, MAX_EPOCHS = 200, 3, 30


@dataclass(frozen=True)
class FinetuneSettings(TrainingSettings):
    model: PathLike
    task: str
    train: PathLike
    out: PathLike
    dev: PathLike | None = None  # a tenth of `train` unless given
    test: PathLike | None = None
    epochs: int | None = None
    min_label_count: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(epochs=self.epochs, min_label_count=self.min_label_count)


@dataclass(frozen=True)
class FinetuneResult:
    out: Path
    metrics: Metrics  # on the test data if there is any, else on the validation data
    scored_on: str | None  # "test", "validation" or None
    validation_metrics: Metrics
    steps: int


def finetune(settings: FinetuneSettings) -> FinetuneResult:
    """Train a model for a task, and keep the epoch that does best on the validation data."""
    out = check_output(settings.out, settings)
    task, hardware = plugins.load("tasks", settings.task), Hardware.choose(settings.device)
    data = _read(settings, task)
    classes = task.classes(choose_labels(data["train"], task, settings.min_label_count))

    located = locate(settings.model)
    history = History.inherit(located.folder, located.hub_id, located.revision)
    tokenizer = load_tokenizer(located)
    warn_if_umlauts_are_lost(tokenizer, located.name)
    set_seed(settings.seed)
    model = load_for_task(located, task, classes)
    check_vocabulary(model, tokenizer)
    encoder = DocumentEncoder(tokenizer, check_length(model, settings.max_length))
    encoded = {role: list(map(encoder, part.documents)) for role, part in data.items()}
    records = [part.record(role, encoded[role]) for role, part in data.items() if part.documents]
    for warning in task.warnings(encoded["train"]):
        log.warning("%s", warning)

    rows = [
        row
        for one in encoded["train"]
        for row in zip(one.windows, task.targets(one, model.config.label2id), strict=True)
    ]
    schedule = _schedule([len(window.input_ids) for window, _ in rows], settings)
    lr = settings.lr or (LORA_RATE if settings.lora else RATE)
    chosen = {
        "task": task.name,
        "lr": lr,
        "batch_size": schedule.batch_size,
        "epochs": schedule.steps // schedule.validate_every,
        "warmup_steps": schedule.warmup,
        "max_length": encoder.max_length,
        "min_label_count": settings.min_label_count,
        "lora": settings.lora,
        "seed": settings.seed,
    }
    log.info(
        "%d rows from %d documents: %d epochs, batch size %d, rate %g, on %s.",
        *(len(rows), len(encoded["train"]), chosen["epochs"], schedule.batch_size, lr),
        hardware.describe(),
    )
    sources = {f"{one.role} data": one.fingerprint for one in records if one.role != "test"}
    checkpoints = Checkpoints(out, {**chosen, **sources, "model": weights_fingerprint(model)})
    job = FinetuneJob(
        task, encoder, rows, encoded["validation"], schedule, hardware, lr, settings.seed
    )
    if settings.lora:
        model = add_lora(model)
    steps = train(job, model, settings, hardware, checkpoints).state.global_step

    model.load_state_dict(job.best, strict=False)
    scores = {"validation": job.measure(model)} if job.validation else {}
    if "test" in data:
        predicted = predict_encoded(model, task, encoder, encoded["test"], hardware)
        scores["test"] = task.score(data["test"].documents, predicted)
    scored_on = next(reversed(scores), None)
    metrics = scores[scored_on] if scored_on else {}

    if process_rank() == 0:
        chosen |= {
            "steps": steps,
            "best_epoch": job.state.get("best_epoch"),
            "scored_on": scored_on,
        }
        seconds = job.state["seconds"]
        history.steps.append(
            Step("finetune", chosen, metrics, seconds, records, hardware=hardware.describe())
        )
        with staged_folder(out) as scratch:
            if settings.lora:
                model = save_adapter(model, scratch, located.hub_id)
            save_model(scratch, model, tokenizer, history)
        checkpoints.remove()
    return FinetuneResult(out, metrics, scored_on, scores.get("validation", {}), steps)


def _read(settings: FinetuneSettings, task: Any) -> dict[str, Labelled]:
    given = {"train": settings.train, "validation": settings.dev, "test": settings.test}
    data = {role: Labelled.read(path, settings, task) for role, path in given.items() if path}
    for role in list(data)[1:]:
        warn_of_shared_texts(data["train"], data[role], role)
    if "validation" not in data:
        data["train"], data["validation"] = hold_out(data["train"], task, settings.seed)
    return {role: data[role] for role in given if role in data}


def _schedule(lengths: list[int], settings: FinetuneSettings) -> Schedule:
    default_size = int(np.clip(len(lengths) // STEPS_PER_EPOCH, 1, MAX_BATCH_SIZE))
    batch_size = settings.batch_size or default_size
    per_epoch = -(-len(lengths) // batch_size)
    epochs = settings.epochs or int(np.clip(-(-MIN_STEPS // per_epoch), MIN_EPOCHS, MAX_EPOCHS))
    steps = epochs * per_epoch
    return Schedule(steps, round(WARMUP * steps), batch_size, max(lengths), per_epoch)
