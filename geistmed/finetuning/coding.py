"""Fine-tuning for coding: a frozen encoder, a head on its stored vectors, and a lexical model."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from geistmed import progress
from geistmed.errors import GeistmedError
from geistmed.finetuning.experiment import Experiment, Outcome
from geistmed.finetuning.heads import Head, output_layer
from geistmed.finetuning.label_attention import States, attended, fit_head, log_odds
from geistmed.finetuning.labelled import Labelled
from geistmed.finetuning.settings import WARMUP, Choice, FinetuneSettings
from geistmed.prediction.inference import compute_logits
from geistmed.processes import process_count
from geistmed.signals import stop_if_signalled
from geistmed.tasks.coding import CodingTask, blended, terms
from geistmed.tasks.encoding import join_windows
from geistmed.tasks.label_scores import packed, truth_matrix
from geistmed.tasks.lexical import count_features, fit_apart
from geistmed.tasks.multilabel import THRESHOLD, best_threshold, labelled

log = logging.getLogger(__name__)

DEPTH = 2 / 3  # the share of the layers that is kept: the last ones serve to guess masked words
RATE, BATCH_SIZE = 1e-3, 8
STEPS, MIN_EPOCHS, MAX_EPOCHS = 600, 4, 30


def best_blend(truth: np.ndarray, own: dict[str, np.ndarray]) -> dict[str, float]:
    """A logistic regression over all codes, after which the scores are probabilities."""
    from sklearn.linear_model import LogisticRegression

    if truth.all() or not truth.any():
        return {"lexical": 0.5, "attention": 0.5, "bias": 0.0}
    fitted = LogisticRegression().fit(np.stack([x.ravel() for x in own.values()], 1), truth.ravel())
    weights = np.append(fitted.coef_, fitted.intercept_).round(4).tolist()
    return dict(zip([*own, "bias"], weights, strict=True))


def shared_threshold(truth: np.ndarray, probabilities: np.ndarray) -> float:
    """Half the best F1 (Lipton et al. 2014), which is steadier than the cut that reached it."""
    found = probabilities >= best_threshold(truth.ravel(), probabilities.ravel())
    return float((found & truth).sum() / (found.sum() + truth.sum()))


class CodingExperiment(Experiment):
    """It takes minutes and not days, so it keeps no checkpoints within a run."""

    task: CodingTask
    _lexical: np.ndarray | None

    def __init__(self, settings: FinetuneSettings, task: CodingTask) -> None:
        if settings.lora or process_count() > 1:
            raise GeistmedError(
                "The task coding trains a head on a frozen encoder, in one process. Omit --lora "
                "and torchrun. To adapt the encoder, run `geistmed pretrain` first."
            )
        self.states = States(Path(settings.out))  # shared by all seeds, trials and folds
        super().__init__(settings, task)

    def _hold_out(self, train: Labelled) -> tuple[Labelled, Labelled]:
        """A small set has no document to spare, and is validated in folds."""
        parts = self._splitter(train).for_tuning()
        return train.split(parts[0] if len(parts) == 1 else np.zeros(len(train.documents), bool))

    def _head(self, labels: list[str]) -> Head:
        head, self.codes = super()._head(labels), labels
        config, layers = head.config, head.config.num_hidden_layers
        config.id2label = dict(enumerate(self.task.classes(labels)))
        config.label2id = {name: index for index, name in config.id2label.items()}
        if not hasattr(config, "blend") and (kept := round(DEPTH * layers)) < layers:
            each = {x: own for x, own in vars(config).items() if isinstance(own, list)}
            config.update({x: own[:kept] for x, own in each.items() if len(own) == layers})
            config.num_hidden_layers = kept
        return head

    def _plan(self) -> Choice:
        settings, train = self.settings, self.data["train"].documents
        self.documents = train + self.data["validation"].documents
        self.truth = truth_matrix(list(map(self.task.labels_of, self.documents)), self.codes)
        self.is_train = np.arange(len(self.documents)) < len(train)
        self.held = [~self.is_train]
        if self.is_train.all():
            self.held = self._splitter(self.data["train"]).for_tuning()
        self.rows, self._lexical = [], None
        size = settings.batch_size or BATCH_SIZE
        epochs = min(max(round(STEPS * size / len(train)), MIN_EPOCHS), MAX_EPOCHS)
        warmup = WARMUP if settings.warmup is None else settings.warmup
        return Choice(settings.lr or RATE, size, warmup, settings.epochs or epochs, settings.seed)

    def start(self, seed: int, trained: dict[str, Tensor] | None = None) -> Any:
        model = super().start(seed, trained).requires_grad_(False)
        output_layer(model).requires_grad_(True)
        self._fit_lexical()
        return model

    def _read(self) -> None:
        """Store the vectors that the output layer would get, for the texts that lack them."""
        every = (one for own in self.encoded.values() for one in own)
        new = {x.document.text: x for x in every if x.document.text not in self.states.places}
        if not new:
            return
        model, hardware = self.head.load(), self.training_hardware
        hardware.hold(model)
        model.classifier = torch.nn.Identity()
        computed = compute_logits(model, self.encoder, new.values(), hardware)
        for one, windows in progress.track(computed, "Reading", len(new)):
            stop_if_signalled()
            self.states.add(one.document.text, join_windows(one, windows))

    def _fit_lexical(self) -> np.ndarray:
        """Give the task its lexical model, and return the logits for what was held out."""
        if self._lexical is None:
            counts = count_features([document.text for document in self.documents])
            model, self._lexical = fit_apart(counts, self.truth, self.is_train, self.held)
            self.task = CodingTask(model)
        return self._lexical

    def fit(
        self,
        choice: Choice,
        folder: Path,
        resume: bool,
        metric: str,
        go_on: Callable[[list[float]], bool] | None = None,
    ) -> tuple[Any, Outcome]:
        started, hardware = time.monotonic(), self.training_hardware
        texts = np.array([document.text for document in self.documents], dtype=object)
        log.info(
            "%d documents, %d codes, on %s.",
            self.is_train.sum(),
            len(self.codes),
            hardware.describe(),
        )
        self._read()

        def fit(chosen: np.ndarray) -> Any:
            return fit_head(self.states, list(texts[chosen]), self.truth[chosen], choice, hardware)

        head, attention = fit(self.is_train), np.zeros(self.truth.shape)
        for held in self.held:
            own = fit(~held) if self.is_train[held].any() else head
            attention[held] = [
                attended(own(self.states[x].to(own.weight))).tolist() for x in texts[held]
            ]
        model = self.start(choice.seed)
        output_layer(model).load_state_dict(head.state_dict())
        steps = choice.epochs * -(-int(self.is_train.sum()) // choice.batch_size)
        chosen = {"task": self.task.name, **asdict(choice), **self._shared, "steps": steps}
        chosen |= {"frozen_layers": model.config.num_hidden_layers}
        outcome = self._tune(Outcome(chosen, 0.0, []), attention, model.config, metric)
        return model, replace(outcome, seconds=time.monotonic() - started)

    def _tune(self, outcome: Outcome, attention: np.ndarray, config: Any, metric: str) -> Outcome:
        """Choose the blend and the thresholds on what was held out, and score that."""
        held = np.any([np.zeros_like(self.is_train), *self.held], axis=0)
        priors = np.zeros(self.truth.shape)
        for part in self.held:
            priors[part] = log_odds(self.truth[self.is_train & ~part])
        truth, own = (
            self.truth[held],
            terms(self._fit_lexical()[held], attention[held], priors[held]),
        )
        blend = best_blend(truth, own)
        logits = blended(blend, own)
        threshold = shared_threshold(truth, expit(logits)) if truth.any() else THRESHOLD
        tuned = {
            "blend": blend,
            "code_priors": log_odds(self.truth[self.is_train]).round(4).tolist(),
            "label_thresholds": dict.fromkeys(self.codes, threshold),
        }
        config.update(tuned)
        outcome = replace(outcome, config=tuned, settings=outcome.settings | {"blend": blend})
        if not held.any():
            return outcome
        gold = [self.documents[index] for index in np.flatnonzero(held)]
        found = packed(
            labelled(*pair, config, self.codes) for pair in zip(gold, logits, strict=True)
        )
        outcome = self._scored(outcome, "validation", gold, found)
        return replace(
            outcome, rank=[outcome.metrics.get(x, 0.0) for x in (metric, self.task.metric)]
        )

    def assess(self, model: Any, outcome: Outcome) -> Outcome:
        if not (encoded := self.encoded.get("test")):
            return outcome
        self._read()
        model.config.update(outcome.config)
        head, task = output_layer(model), self.task
        outputs = (
            head(self.states[x.document.text].to(head.weight)).numpy(force=True) for x in encoded
        )
        pairs = progress.track(zip(encoded, outputs, strict=True), "Predicting", len(encoded))
        found = packed(task.decode_tokens(*pair, model.config) for pair in pairs)
        return self._scored(outcome, "test", self.data["test"].documents, found)
