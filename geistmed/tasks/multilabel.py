"""Any number of labels for a text, such as diagnosis codes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from geistmed.cards.task_card import MICRO_AVERAGES, TaskCard
from geistmed.data.document import Document
from geistmed.tasks.classify import DocumentTask
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.lexical import Baseline
from geistmed.tasks.scores import named_scores, score_matrix, truth_matrix
from geistmed.tasks.task import Task, sigmoid

THRESHOLD = 0.5  # for a model that has none stored
# With fewer validation examples, a label's own threshold would fit their noise.
MIN_EXAMPLES = 20

STANDALONE_CODE = """def predict(text):
    # The labels that reach their thresholds in any window, with their scores.
    scores = read(text)[1].amax(0).sigmoid().tolist()
    thresholds = getattr(model.config, "label_thresholds", None) or {}
    named = {model.config.id2label[index]: score for index, score in enumerate(scores)}
    return {label: score for label, score in named.items() if score >= thresholds.get(label, 0.5)}


print(predict("Die Patientin klagt über Übelkeit und Schwindel."))"""


def best_threshold(positive: np.ndarray, scores: np.ndarray) -> float:
    """Return the cut with the highest F1, halfway between the scores on either side of it."""
    levels, level = np.unique(scores, return_inverse=True)
    hits = np.bincount(level, positive)[::-1].cumsum()[::-1]
    found = np.bincount(level)[::-1].cumsum()[::-1]
    lowest = int((hits / (found + positive.sum())).argmax())
    return float(levels[lowest] + (levels[lowest - 1] if lowest else 0.0)) / 2


def best_thresholds(positive: np.ndarray, scores: np.ndarray) -> list[float]:
    """Give a label its own threshold if it has enough examples, and else a shared one."""
    shared = best_threshold(positive.ravel(), scores.ravel())
    thresholds = []
    for has_label, label_scores in zip(positive.T, scores.T, strict=True):
        has_enough = min(has_label.sum(), (~has_label).sum()) >= MIN_EXAMPLES
        thresholds.append(best_threshold(has_label, label_scores) if has_enough else shared)
    return thresholds


def with_labels(
    document: Document,
    logits: np.ndarray,
    names: Sequence[str],
    config: Any,
    top: int | None = None,
) -> Document:
    """Give a document the labels that reach their thresholds, or the `top` ones in their order."""
    scores = named_scores(sigmoid(logits.astype(float)), dict(enumerate(names)))
    if top:
        labels = sorted(scores, key=lambda label: -scores[label])[:top]
    else:
        thresholds = getattr(config, "label_thresholds", None) or {}
        labels = [label for label in scores if scores[label] >= thresholds.get(label, THRESHOLD)]
    return replace(document, labels=tuple(labels), scores=scores)


class MultilabelTask(DocumentTask):
    """A decision on each label by itself, with thresholds that are chosen on validation data."""

    name = "multilabel"
    field = "labels"
    problem_type: str | None = "multi_label_classification"
    metric = "f1"
    decode_options = frozenset({"top"})
    card = TaskCard(
        "multi-label text classifier",
        standalone_code=STANDALONE_CODE,
        printing_code="for label in document.labels:\n"
        "    print(label, round(document.scores[label], 2))",
        scoring=MICRO_AVERAGES,
    )

    def adopts(self, config: Any) -> bool:
        return config.problem_type == "multi_label_classification"

    def without_network(self) -> Task:
        return MultilabelBaseline() if type(self) is MultilabelTask else super().without_network()

    def labels_of(self, document: Document) -> list[str]:
        return list(dict.fromkeys(document.labels or ()))

    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        target = np.zeros(len(class_ids), dtype=np.float32)
        labels = self.labels_of(encoded.document)
        target[[class_ids[label] for label in labels if label in class_ids]] = 1
        return [target] * len(encoded.windows)

    def decode(
        self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any, top: int | None = None
    ) -> Document:
        # One passage is enough for a label to apply, however much else the document says.
        names = [config.id2label[index] for index in range(len(config.id2label))]
        return with_labels(encoded.document, np.max(logits, axis=0), names, config, top)

    def calibrate(
        self, gold: Sequence[Document], predicted: Sequence[Document], config: Any
    ) -> bool:
        names = list(config.id2label.values())
        scores = score_matrix(predicted, names)
        if not (positive := truth_matrix(list(map(self.labels_of, gold)), names)).any():
            return False
        config.label_thresholds = dict(zip(names, best_thresholds(positive, scores), strict=True))
        return True


class MultilabelBaseline(Baseline, MultilabelTask):
    """`multilabel` without a network."""


MULTILABEL = MultilabelTask()
