"""The default learner: it trains the network on the task's targets, in the training loop."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import accumulate, pairwise, repeat
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import set_seed

from geistmed.cards.history import History
from geistmed.errors import count_of
from geistmed.finetuning.labelled import Splits
from geistmed.finetuning.learner import Run, Trained
from geistmed.finetuning.learners.encoder import EncoderLearner, trained_weights
from geistmed.finetuning.learners.rows import (
    PASSAGE_TOKENS,
    AugmentedRows,
    FixedRows,
    MentionSwapper,
    Row,
    swap_share,
)
from geistmed.finetuning.settings import Hyperparameters
from geistmed.inference.torch_backend import compute_together, tune_and_decode, window_inputs
from geistmed.modeling.configuration import LongConfig
from geistmed.tasks.encoding import DocumentEncoder, Encoded
from geistmed.tasks.task import IGNORE, Task
from geistmed.training.batches import Batch
from geistmed.training.checkpoints import Checkpoints
from geistmed.training.hardware import Hardware
from geistmed.training.job import Job, Schedule, parameter_groups, with_own_rates
from geistmed.training.loop import train
from geistmed.training.lora import add_lora, save_adapter
from geistmed.training.selective_backprop import sample_rows

log = logging.getLogger(__name__)

BEST_WEIGHTS = "best.safetensors"
HEAD_RATE_FACTOR = 10  # a new head has far to go, and small sets give it few steps
PATIENCE = 3
WEIGHT_DECAY = 0.01


@dataclass
class FinetuneJob(Job):
    """A training on a task's targets, validated after each epoch that could be kept."""

    task: Task
    encoder: DocumentEncoder
    rows: FixedRows
    validation: list[Encoded]
    hardware: Hardware
    run: Run
    title = "Fine-tuning"

    def __post_init__(self) -> None:
        self.state = {"curve": [], "own_rates": True}
        self.best_weights: dict[str, Tensor] = {}
        hyperparameters = self.run.hyperparameters
        self.epoch_ends = list(accumulate(self.rows.steps_by_epoch(hyperparameters)))
        self.schedule = Schedule(
            steps=self.epoch_ends[-1],
            warmup=round(hyperparameters.warmup * self.epoch_ends[-1]),
            batch_size=hyperparameters.batch_size,
            row_tokens=max(len(window.input_ids) for window, _ in self.rows.typical),
            validate_every=self.epoch_ends[0],
            largest_step=self.rows.largest_step(hyperparameters),
        )

    def steps(self, start: int) -> Iterator[list[Row]]:
        for epoch, (first_step, end) in enumerate(pairwise([0, *self.epoch_ends])):
            if end > start:
                batches = self.rows.batches(self.run.hyperparameters, epoch)
                yield from batches[max(start - first_step, 0) :]
        yield from repeat(batches[-1])  # the loop reads ahead, past the last step

    def collate(self, rows: Sequence[Row]) -> Batch:
        labels = torch.from_numpy(self.task.collate([target for _, target in rows]))
        return {**window_inputs([window for window, _ in rows], self.encoder), "labels": labels}

    def loss(self, model: Any, batch: Batch, total: Tensor) -> Tensor:
        # Not the model's own, since the stock heads average over the pass and not over the step.
        labels = batch.pop("labels")
        logits = model(**batch).logits.float()
        if (labels == IGNORE).all():  # a process that has no row in this step
            return 0 * logits.sum()
        if self.rows.may_be_sampled and self.hardware.kind == "cpu":
            logits.register_hook(partial(sample_rows, total=total))
        return self.task.loss(logits, labels) / total

    def optimizer(self, model: Any) -> torch.optim.Optimizer:
        named, lr = list(model.named_parameters()), self.run.hyperparameters.lr
        head = [parameter for name, parameter in named if "classifier." in name]
        body = [parameter for name, parameter in named if "classifier." not in name]
        groups = parameter_groups(body, lr, WEIGHT_DECAY)
        groups += parameter_groups(head, lr * HEAD_RATE_FACTOR, WEIGHT_DECAY)
        return torch.optim.AdamW(with_own_rates(groups, model, self.state), fused=True)

    def validates_after(self, step: int) -> bool:
        return step in self.epoch_ends  # epochs can differ in length

    def validate(self, model: Any, step: int) -> bool:
        if step == 0 or not self.validation:
            return True
        metric, curve = self.run.metric, self.state["curve"]
        first_to_keep = self.rows.first_epoch_to_keep(self.run.hyperparameters)
        if len(curve) < first_to_keep and not self.run.go_on:  # nothing depends on this score
            curve.append(None)
            return True
        computed = compute_together(model, self.encoder, self.validation, self.hardware)
        predicted = tune_and_decode(self.task, computed, model.config)
        scores = self.task.score([encoded.document for encoded in self.validation], predicted)
        curve.append(scores[metric])
        log.info("Epoch %d: validation %s %.4f", len(curve), metric, curve[-1])
        # AUROC can be perfect while every decision is still wrong, so the task's metric is second.
        rank = [scores[metric], scores[self.task.metric]]
        has_rival = len(curve) - 1 > first_to_keep
        # A tie goes to the later epoch: on a small set, the score moves in coarse steps.
        if not has_rival or rank >= self.state["best_rank"]:
            self.state |= {"best_epoch": len(curve), "best_rank": rank}
            self.best_weights = trained_weights(model)
        if self.run.go_on and not self.run.go_on(curve):
            return False
        # Scores are noisy while the rate is high, so the first half always runs.
        is_stale = len(curve) - self.state["best_epoch"] >= PATIENCE
        return not (self.rows.may_stop_early and is_stale and 2 * step >= self.schedule.steps)

    def save(self, folder: Path) -> None:
        save_file(self.best_weights, folder / BEST_WEIGHTS)

    def restore(self, folder: Path) -> None:
        stored = load_file(folder / BEST_WEIGHTS)
        self.best_weights = {name: weight.clone() for name, weight in stored.items()}


RATE, LORA_RATE = 5e-5, 5e-4
# Augmented rows are not learned by heart, so they bear a higher rate and more steps.
AUGMENTED_RATE, SHALLOW_RATE, SHALLOW_LAYERS = 1e-4, 2e-4, 6
MIN_STEPS, MIN_AUGMENTED_STEPS, MIN_AUGMENTED_BATCH = 200, 500, 4
# Small sets get small batches and more epochs, since it is optimizer steps that they lack.
STEPS_PER_EPOCH, MAX_BATCH_SIZE = 100, 16
MIN_EPOCHS, MAX_EPOCHS = 3, 30
BERT_TOKENS = 512  # a model that reads more was chosen for long documents


class LoopLearner(EncoderLearner):
    """The learner that fine-tunes the whole network or LoRA adapters, and keeps the best epoch."""

    takes = (
        EncoderLearner.takes
        | {"lr", "batch_size", "epochs", "warmup", "lora", "augment", "vary"}
        | {"micro_batch_size", "save_every", "report_to"}
    )
    rows: FixedRows

    def prepare(self, data: Splits, labels: list[str]) -> None:
        settings, documents = self.settings, data["train"].documents
        share = swap_share(documents) if self.task.swaps_mentions else 0.0
        # Truncation promises that the rest of a text stays unread, so it cuts no passages.
        may_swap = settings.augment and not settings.truncate and "augment" not in self.without
        self.augments = bool(settings.vary or (share and may_swap))
        super().prepare(data, labels)
        self.settled["augment"] = self.augments
        arguments = (self.task, self.encoder, self.encoded["train"], self.config.label2id)
        if self.augments:
            self.rows = AugmentedRows(*arguments, settings.vary or MentionSwapper(documents, share))
        else:
            self.rows = FixedRows(*arguments)
        self.hyperparameters = self._default_hyperparameters()

    def window_length(self, limit: int) -> int:
        """Choose short windows for a model that learns from passages, since it does best so."""
        is_long = isinstance(self.config, LongConfig) or limit > BERT_TOKENS
        if self.augments and self.task.swaps_mentions and not (is_long or self.settings.max_length):
            return min(limit, PASSAGE_TOKENS)
        return limit

    def _default_hyperparameters(self) -> Hyperparameters:
        lr, min_steps, min_batch = RATE, MIN_STEPS, 1
        if self.augments:
            is_shallow = self.config.num_hidden_layers <= SHALLOW_LAYERS
            lr = SHALLOW_RATE if is_shallow else AUGMENTED_RATE
            min_steps, min_batch = MIN_AUGMENTED_STEPS, MIN_AUGMENTED_BATCH
        row_count = len(self.rows.typical)
        batch_size = self.settings.batch_size or min(
            max(row_count // STEPS_PER_EPOCH, min_batch), MAX_BATCH_SIZE
        )
        steps_per_epoch = -(-row_count // batch_size)
        epochs = min(max(-(-min_steps // steps_per_epoch), MIN_EPOCHS), MAX_EPOCHS)
        lr = LORA_RATE if self.settings.lora else lr
        return Hyperparameters.unless_given(self.settings, lr, batch_size, epochs)

    def start(self, seed: int) -> Any:
        set_seed(seed)
        network = self.head.load([target for _, target in self.rows.typical])
        if self.settings.lora:
            return add_lora(network)
        if self.augments:  # few words occur in a small set, and updating all rows costs time
            network.get_input_embeddings().requires_grad_(False)
        return network

    def make_job(self, run: Run) -> FinetuneJob:
        validation = self.encoded["validation"] if self.settings.validate else []
        return FinetuneJob(self.task, self.encoder, self.rows, validation, self.hardware, run)

    def fit(self, run: Run) -> Trained:
        hyperparameters = run.hyperparameters
        log.info(
            "%s from %s: %s, batch size %d, rate %g, on %s.",
            count_of(len(self.rows.typical), "row"),
            count_of(len(self.encoded["train"]), "document"),
            count_of(hyperparameters.epochs, "epoch"),
            hyperparameters.batch_size,
            hyperparameters.lr,
            self.hardware_name,
        )
        job, network = self.make_job(run), self.start(hyperparameters.seed)
        checkpoints = Checkpoints(run.folder, self.identity | asdict(hyperparameters))
        settings = replace(self.settings, seed=hyperparameters.seed, seeds=1, resume=run.resume)
        trainer = train(job, network, settings, self.training_hardware, checkpoints)
        network.load_state_dict(job.best_weights, strict=False)
        details = {
            "warmup_steps": job.schedule.warmup,
            "steps": trainer.state.global_step,
            "best_epoch": job.state.get("best_epoch"),
        }
        rank, seconds = job.state.get("best_rank", []), job.state["seconds"]
        return Trained(self.task, network.config, network, details, rank, seconds=seconds)

    def save(self, trained: Trained, folder: Path, history: History) -> None:
        if self.settings.lora:
            merged = save_adapter(trained.network, folder, self.located.hub_id)
            trained = replace(trained, network=merged)
        super().save(trained, folder, history)
