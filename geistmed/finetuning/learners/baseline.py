"""Learning a lexical model alone, and the validation that it shares with `coding`."""

import copy
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.special import expit

from geistmed.cards.history import History
from geistmed.finetuning.labelled import Splits, Splitter
from geistmed.finetuning.learner import Learner, Run, Trained
from geistmed.tasks.lexical import Lexical, LexicalTask, count_features
from geistmed.tasks.multilabel import best_threshold
from geistmed.tasks.scores import packed, truth_matrix


class FoldValidation(Learner):
    """Validation for a learner that is quick to fit again.

    A small set has no document to spare, so each of its folds is predicted by a fit on the others.

    Attributes:
        documents: The training documents, followed by any validation documents.
        truth: Which document has which label, as (documents, labels).
        is_train: Which of the documents are training documents.
        held_out: A mask for each part of the documents that is validated on.
        is_held_out: Which documents are in any such part.
    """

    def validation_mask(self, splitter: Splitter) -> np.ndarray:
        if splitter.is_small and splitter.tuning_folds():
            return np.zeros(splitter.size, dtype=bool)
        return splitter.tenth()

    def prepare(self, data: Splits, labels: list[str]) -> None:
        super().prepare(data, labels)
        settings, train = self.settings, data["train"].documents
        self.documents = train + data["validation"].documents
        self.truth = truth_matrix(list(map(self.task.labels_of, self.documents)), labels)
        self.is_train = np.arange(len(self.documents)) < len(train)
        self.held_out = [~self.is_train]
        if self.is_train.all():
            splitter = Splitter(train, self.task, settings.seed, settings.group_column)
            self.held_out = splitter.tuning_folds()
        self.is_held_out = np.any([np.zeros_like(self.is_train), *self.held_out], axis=0)

    def fit_lexical(self, is_fitted_on: np.ndarray) -> tuple[Lexical, np.ndarray]:
        """Fit a lexical model, and give each held-out part the logits of one that never saw it."""
        counts = count_features(["\n".join(document.texts) for document in self.documents])
        lexical = Lexical.fit(counts, self.truth, is_fitted_on)
        logits = np.zeros((self.is_held_out.sum(), len(self.labels)))
        for part in self.held_out:
            has_seen_part = is_fitted_on[part].any()
            blind = Lexical.fit(counts, self.truth, ~part) if has_seen_part else lexical
            logits[part[self.is_held_out]] = blind.logits(counts[part])
        return lexical, logits


class BaselineLearner(FoldValidation):
    """The learner of a lexical model, with one threshold for all labels: more would fit noise."""

    command = "baseline"
    task: LexicalTask

    def fit(self, run: Run) -> Trained:
        # A tenth that was set aside only for the threshold is learned from in the end.
        is_fitted_on = self.is_train | (self.settings.dev is None)
        lexical, logits = self.fit_lexical(is_fitted_on)
        trained = Trained(type(self.task)(lexical), copy.deepcopy(self.config))
        truth = self.truth[self.is_held_out]
        if self.task.field == "labels" and truth.any():
            threshold = best_threshold(truth.ravel(), expit(logits).ravel())
            trained.config.label_thresholds = dict.fromkeys(self.labels, threshold)
        encoded = list(
            compress(self.encoded["train"] + self.encoded["validation"], self.is_held_out)
        )
        if encoded:
            predicted = packed(
                trained.task.decode(document, [row], trained.config)
                for document, row in zip(encoded, logits, strict=True)
            )
            trained.held_out = [document.document for document in encoded], predicted
        return trained

    def save(self, trained: Trained, folder: Path, history: History) -> None:
        assert isinstance(trained.task, LexicalTask)
        history.parameters = trained.task.fitted.weights.nnz
        super().save(trained, folder, history)
