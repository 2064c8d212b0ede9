"""The learner of `coding`: a frozen encoder, a head on its stored vectors, and a lexical model."""

import logging
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from geistmed import progress
from geistmed.data.document import Document
from geistmed.errors import GeistmedError, count_of
from geistmed.finetuning.labelled import Splits
from geistmed.finetuning.learner import Run, Trained
from geistmed.finetuning.learners.baseline import FoldValidation
from geistmed.finetuning.learners.encoder import EncoderLearner
from geistmed.finetuning.learners.heads import Head, output_layer
from geistmed.finetuning.learners.label_attention import TokenVectors, attended, fit_head, log_odds
from geistmed.finetuning.settings import FinetuneSettings, Hyperparameters
from geistmed.hub.models import load_config
from geistmed.inference.inference import compute_logits
from geistmed.processes import process_count, stop_if_signalled
from geistmed.tasks.coding import CodingTask, blend_terms, blended
from geistmed.tasks.encoding import join_windows
from geistmed.tasks.label_scores import packed
from geistmed.tasks.lexical import Lexical
from geistmed.tasks.multilabel import THRESHOLD, best_threshold, with_labels

log = logging.getLogger(__name__)

DEPTH = 2 / 3  # the share of the layers that is kept: the last ones serve to guess masked words
RATE, BATCH_SIZE = 1e-3, 8
STEPS, MIN_EPOCHS, MAX_EPOCHS = 600, 4, 30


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
    """The encoder reads each text once. A run takes minutes, so it writes no checkpoints."""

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
        """The lexical model and its held-out logits are the same for every seed and trial."""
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
