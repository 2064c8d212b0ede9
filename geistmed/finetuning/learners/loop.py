"""The default learner: it trains the network on the task's targets, in the training loop."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from transformers import set_seed

from geistmed.cards.history import History
from geistmed.errors import count_of
from geistmed.finetuning.labelled import Splits
from geistmed.finetuning.learner import Run, Trained
from geistmed.finetuning.learners.encoder import EncoderLearner
from geistmed.finetuning.learners.job import FinetuneJob
from geistmed.finetuning.learners.rows import (
    PASSAGE_TOKENS,
    AugmentedRows,
    FixedRows,
    MentionSwapper,
    swap_share,
)
from geistmed.finetuning.settings import FinetuneSettings, Hyperparameters
from geistmed.modeling.configuration import LongConfig
from geistmed.tasks.task import Task
from geistmed.training.checkpoints import Checkpoints
from geistmed.training.loop import train
from geistmed.training.lora import add_lora, save_adapter

log = logging.getLogger(__name__)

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

    rows: FixedRows

    def __init__(self, settings: FinetuneSettings, task: Task) -> None:
        self.takes = frozenset(settings.for_the_learner())  # all of them
        super().__init__(settings, task)

    def prepare(self, data: Splits, labels: list[str]) -> None:
        settings, documents = self.settings, data["train"].documents
        share = swap_share(documents) if self.task.swaps_mentions else 0.0
        # Truncation promises that the rest of a text stays unread, so it cuts no passages.
        self.augments = bool(
            settings.vary or (share and settings.augment and not settings.truncate)
        )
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
