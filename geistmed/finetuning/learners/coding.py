"""The learner of `coding`: a frozen encoder, a head on its stored vectors, and a lexical model."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, linear

from geistmed import progress
from geistmed.data.document import Document
from geistmed.errors import DivergedError, GeistmedError, count_of
from geistmed.finetuning.labelled import Splits
from geistmed.finetuning.learner import Run, Trained
from geistmed.finetuning.learners.baseline import FoldValidation
from geistmed.finetuning.learners.encoder import EncoderLearner, Head, output_layer
from geistmed.finetuning.settings import FinetuneSettings, Hyperparameters
from geistmed.hub.models import load_config
from geistmed.inference.torch_backend import compute_logits
from geistmed.outputs import writing
from geistmed.processes import process_count, stop_if_signalled
from geistmed.spool import Spool
from geistmed.tasks.coding import CodingTask, blend_terms, blended
from geistmed.tasks.encoding import join_windows
from geistmed.tasks.lexical import Lexical
from geistmed.tasks.multilabel import THRESHOLD, best_threshold, with_labels
from geistmed.tasks.scores import packed
from geistmed.training.hardware import Hardware
from geistmed.training.job import Schedule
from geistmed.training.loop import rate_factor

log = logging.getLogger(__name__)

# Attention that sharpens before the votes mean anything settles on the wrong words.
VOTE_RATE_FACTOR = 4
DECAY = 1.2  # weight decay x rate x steps, so that a long run is held back no more than a short
# This share of the steps sees a random half of each document, so that a few words are not learned
# by heart. The last ones see it whole, for the codes that do rest on one word.
HALVED = 2 / 3

DEPTH = 2 / 3  # the share of the layers that is kept: the last ones serve to guess masked words
RATE, BATCH_SIZE = 1e-3, 8
STEPS, MIN_EPOCHS, MAX_EPOCHS = 600, 4, 30


class TokenVectors:
    """Each text's (tokens, hidden), on disk in `folder`: 1.5 KB a token for a base model."""

    def __init__(self, folder: Path) -> None:
        # Plain bytes, since unpickling an array is slow beside reading a short text.
        self._folder, self._spool = folder, Spool[bytearray](folder)
        self._places: dict[str, int] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._moments: dict[str, np.ndarray] = {}  # the sums of the vectors, and of their squares

    def add(self, text: str, states: np.ndarray) -> None:
        with writing(self._folder):
            self._spool.append(bytearray(states.astype(np.float16).tobytes()))
        self._places[text], self._shapes[text] = len(self._spool) - 1, states.shape
        self._moments[text] = np.stack([states.sum(0), np.square(states).sum(0)])

    def __contains__(self, text: str) -> bool:
        return text in self._places

    def __getitem__(self, text: str) -> Tensor:
        stored = np.frombuffer(self._spool[self._places[text]], np.float16)
        return torch.from_numpy(stored.reshape(self._shapes[text]))

    def standard(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return each dimension's mean and deviation. A few of BERT's dwarf the rest."""
        tokens = max(sum(self._shapes[text][0] for text in texts), 1)
        sums = sum(self._moments[text].astype(float) for text in texts)
        mean, square = torch.from_numpy(sums / tokens)
        return mean.float(), (square - mean**2).clamp(min=1e-6).sqrt().float()


def attended(outputs: Tensor) -> Tensor:
    """Turn (tokens, 2 * codes) into (codes,), as `tasks.coding.attend` does."""
    attention, votes = outputs.T.float().contiguous().chunk(2)
    return (attention.softmax(1) * votes).sum(1)


def log_odds(truth: np.ndarray) -> np.ndarray:
    """Turn (documents, codes) into (codes,), finite also for a code that all or none have."""
    return np.log((truth.sum(0) + 0.5) / ((~truth).sum(0) + 0.5))


def _half(vectors: Tensor) -> Tensor:
    return vectors[torch.randperm(len(vectors))[len(vectors) // 2 :]]


def fit_head(
    stored: TokenVectors,
    texts: Sequence[str],
    truth: np.ndarray,
    hyperparameters: Hyperparameters,
    hardware: Hardware,
) -> nn.Linear:
    """Train the head on standardized vectors, and return it as a linear map of the raw ones."""
    if hardware.half == torch.float16:  # without loss scaling, small gradients would become zero
        hardware = replace(hardware, half=None)
    torch.manual_seed(hyperparameters.seed)
    mean, deviation = (moment.to(hardware.kind) for moment in stored.standard(texts))
    attention, votes = (nn.Parameter(mean.new_zeros(truth.shape[1], len(mean))) for _ in range(2))
    # Added to every code's attention: a rare code learns from the others where to look.
    common = nn.Parameter(torch.zeros_like(mean))
    bias = nn.Parameter(torch.from_numpy(log_odds(truth)).to(mean))

    steps = hyperparameters.epochs * -(-len(texts) // hyperparameters.batch_size)
    schedule = Schedule(
        steps, round(hyperparameters.warmup * steps), hyperparameters.batch_size, 0, steps
    )
    groups: list[dict[str, Any]] = [
        {"params": [attention, common]},
        {"params": [votes], "lr": VOTE_RATE_FACTOR * hyperparameters.lr},
        {"params": [bias], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(
        groups, hyperparameters.lr, weight_decay=DECAY / steps / hyperparameters.lr, fused=True
    )
    rate = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(schedule, step))
    epochs = (
        torch.randperm(len(texts)).split(hyperparameters.batch_size)
        for _ in range(hyperparameters.epochs)
    )
    batches = progress.track(
        (batch.tolist() for epoch in epochs for batch in epoch), "Training", steps
    )
    for step, batch in enumerate(batches):
        stop_if_signalled()
        whole = (stored[texts[index]] for index in batch)
        documents = map(_half, whole) if step < HALVED * steps else whole
        with hardware.autocast():
            weight = torch.cat([attention + common, votes]).to(hardware.half or mean.dtype)
            standardized = (vectors.to(mean).sub_(mean).div_(deviation) for vectors in documents)
            by_document = [attended(linear(vectors, weight)) for vectors in standardized]
            logits = torch.stack(by_document) + bias
        targets = torch.from_numpy(truth[batch]).to(logits)
        binary_cross_entropy_with_logits(logits, targets).backward()
        optimizer.step()
        optimizer.zero_grad()
        rate.step()
    weight = torch.cat([attention + common, votes]).detach() / deviation
    if not weight.isfinite().all():
        raise DivergedError("The training diverged. Use a lower --lr.")
    head = nn.Linear(len(mean), len(weight))
    head.weight.data = weight
    head.bias.data = torch.cat([torch.zeros_like(bias), bias]).detach() - weight @ mean
    return head.requires_grad_(False)


def best_blend(truth: np.ndarray, terms: dict[str, np.ndarray]) -> dict[str, float]:
    """Weigh the terms by a logistic regression over all codes, which makes scores probabilities."""
    from sklearn.linear_model import LogisticRegression

    if truth.all() or not truth.any():
        return {"lexical": 0.5, "attention": 0.5, "bias": 0.0}
    features = np.stack([term.ravel() for term in terms.values()], axis=1)
    regression = LogisticRegression().fit(features, truth.ravel())
    weights = np.append(regression.coef_, regression.intercept_).round(4).tolist()
    return dict(zip([*terms, "bias"], weights, strict=True))


def shared_threshold(truth: np.ndarray, probabilities: np.ndarray) -> float:
    """Return half the best F1 (Lipton et al. 2014), which is steadier than the cut that gave it."""
    predicted = probabilities >= best_threshold(truth.ravel(), probabilities.ravel())
    return float((predicted & truth).sum() / (predicted.sum() + truth.sum()))


class CodingLearner(FoldValidation, EncoderLearner):
    """A learner whose encoder reads each text once. Its runs are short and have no checkpoints."""

    takes = EncoderLearner.takes | {"lr", "batch_size", "epochs", "warmup"}

    def __init__(self, settings: FinetuneSettings, task: CodingTask) -> None:
        if settings.lora or process_count() > 1:
            raise GeistmedError(
                "The task coding trains a head on a frozen encoder, in one process. Omit --lora "
                "and torchrun. To adapt the encoder, run `geistmed pretrain` first."
            )
        super().__init__(settings, task)
        self.vectors = TokenVectors(Path(settings.out))  # shared by all seeds, trials and folds

    def make_head(self) -> Head:
        source, layers = load_config(self.located), self.settings.layers
        if layers is None and getattr(source, "finetuning_task", None) != self.task.name:
            layers = round(DEPTH * source.num_hidden_layers)
        head = Head(self.located, self.task, self.labels, self.data["train"].documents, layers)
        # The whole head is fitted anew, so it has these codes and no others.
        head.config.id2label = dict(enumerate(self.task.classes(self.labels)))
        head.config.label2id = {name: index for index, name in head.config.id2label.items()}
        return head

    def prepare(self, data: Splits, labels: list[str]) -> None:
        super().prepare(data, labels)
        self._lexical: tuple[Lexical, np.ndarray] | None = None
        batch_size = self.settings.batch_size or BATCH_SIZE
        epochs = round(STEPS * batch_size / len(data["train"].documents))
        epochs = min(max(epochs, MIN_EPOCHS), MAX_EPOCHS)
        self.hyperparameters = Hyperparameters.unless_given(self.settings, RATE, batch_size, epochs)

    def _fitted_lexical(self) -> tuple[Lexical, np.ndarray]:
        """Return the lexical model and its held-out logits, which all seeds and trials share."""
        self._lexical = self._lexical or self.fit_lexical(self.is_train)
        return self._lexical

    def start(self, seed: int) -> Any:
        network = super().start(seed)
        output_layer(network).requires_grad_(True)
        return network

    def restore(self, seed: int, weights: dict[str, np.ndarray]) -> Trained:
        trained = super().restore(seed, weights)
        trained.task = CodingTask(self._fitted_lexical()[0])
        return trained

    def _store_vectors(self) -> None:
        """Store the vectors that the output layer would get, for the texts that lack them."""
        unread = {
            encoded.document.text: encoded
            for documents in self.encoded.values()
            for encoded in documents
            if encoded.document.text not in self.vectors
        }
        if not unread:
            return
        network, hardware = self.head.load(), self.training_hardware
        hardware.hold(network)
        network.classifier = torch.nn.Identity()
        computed = compute_logits(network, self.encoder, unread.values(), hardware)
        for encoded, windows in progress.track(computed, "Reading", len(unread)):
            stop_if_signalled()
            self.vectors.add(encoded.document.text, join_windows(encoded, windows))

    def fit(self, run: Run) -> Trained:
        hyperparameters, train_count = run.hyperparameters, int(self.is_train.sum())
        log.info(
            "%s, %s, on %s.",
            count_of(train_count, "document"),
            count_of(len(self.labels), "code"),
            self.hardware_name,
        )
        self._store_vectors()
        texts = np.array([document.text for document in self.documents], dtype=object)

        def fit_on(mask: np.ndarray) -> Any:
            examples = list(texts[mask]), self.truth[mask]
            return fit_head(self.vectors, *examples, hyperparameters, self.training_hardware)

        head, attention_logits = fit_on(self.is_train), np.zeros(self.truth.shape)
        for part in self.held_out:
            blind = fit_on(~part) if self.is_train[part].any() else head
            attention_logits[part] = [
                attended(blind(self.vectors[text].to(blind.weight))).tolist()
                for text in texts[part]
            ]
        network = self.start(hyperparameters.seed)
        output_layer(network).load_state_dict(head.state_dict())
        trained = Trained(CodingTask(self._fitted_lexical()[0]), network.config, network)
        self._tune(trained, attention_logits[self.is_held_out])
        trained.details = {
            "steps": hyperparameters.epochs * -(-train_count // hyperparameters.batch_size),
            "frozen_layers": network.config.num_hidden_layers,
            "blend": network.config.blend,
        }
        return trained

    def _tune(self, trained: Trained, attention_logits: np.ndarray) -> None:
        """Choose the blend and the threshold on the held-out documents, and predict those."""
        priors = np.zeros(self.truth.shape)
        for part in self.held_out:
            priors[part] = log_odds(self.truth[self.is_train & ~part])
        truth, lexical_logits = self.truth[self.is_held_out], self._fitted_lexical()[1]
        terms = blend_terms(lexical_logits, attention_logits, priors[self.is_held_out])
        blend = best_blend(truth, terms)
        logits = blended(blend, terms)
        threshold = shared_threshold(truth, expit(logits)) if truth.any() else THRESHOLD
        trained.config.update(
            {
                "blend": blend,
                "code_priors": log_odds(self.truth[self.is_train]).round(4).tolist(),
                "label_thresholds": dict.fromkeys(self.labels, threshold),
            }
        )
        if gold := list(compress(self.documents, self.is_held_out)):
            predicted = packed(
                with_labels(document, row, self.labels, trained.config)
                for document, row in zip(gold, logits, strict=True)
            )
            trained.held_out = gold, predicted

    def predict(self, trained: Trained, role: str) -> list[Document]:
        assert isinstance(trained.task, CodingTask)
        self._store_vectors()
        head, documents, task = output_layer(trained.network), self.encoded[role], trained.task
        return packed(
            task.decode_tokens(
                encoded,
                head(self.vectors[encoded.document.text].to(head.weight)).numpy(force=True),
                trained.config,
            )
            for encoded in progress.track(documents, "Predicting", len(documents))
        )
