"""Any number of labels for a text, such as diagnosis codes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from geistmed.data.document import Document
from geistmed.tasks.classify import DocumentTask
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.label_scores import named_scores, score_matrix, truth_matrix

THRESHOLD = 0.5  # for a model that has none stored
# With fewer validation examples, a label's own threshold would fit their noise.
MIN_EXAMPLES = 20


def best_threshold(positive: np.ndarray, scores: np.ndarray) -> float:
    """The cut with the highest F1, halfway between the scores on either side of it."""
    levels, level = np.unique(scores, return_inverse=True)
    hits = np.bincount(level, positive)[::-1].cumsum()[::-1]
    found = np.bincount(level)[::-1].cumsum()[::-1]
    lowest = int((hits / (found + positive.sum())).argmax())
    return float(levels[lowest] + (levels[lowest - 1] if lowest else 0.0)) / 2


def best_thresholds(positive: np.ndarray, scores: np.ndarray) -> list[float]:
    """One threshold for the best micro F1, and a label's own where it has enough examples."""
    shared = best_threshold(positive.ravel(), scores.ravel())
    return [
        best_threshold(has, own) if min(has.sum(), (~has).sum()) >= MIN_EXAMPLES else shared
        for has, own in zip(positive.T, scores.T, strict=True)
    ]


def labelled(
    document: Document, logits: np.ndarray, config: Any, names: Sequence[str] = ()
) -> Document:
    """With the labels that reach their thresholds, or else with `config.top_labels` ranked."""
    scores = named_scores(expit(logits.astype(float)), dict(enumerate(names)) or config.id2label)
    thresholds = getattr(config, "label_thresholds", None) or {}
    labels = [x for x, score in scores.items() if score >= thresholds.get(x, THRESHOLD)]
    if top := getattr(config, "top_labels", None):
        labels = sorted(scores, key=lambda label: -scores[label])[:top]
    return replace(document, labels=tuple(labels), scores=scores)


class MultilabelTask(DocumentTask):
    name = "multilabel"
    field = "labels"
    problem_type: str | None = "multi_label_classification"
    metric = "f1"

    def labels_of(self, document: Document) -> list[str]:
        return list(dict.fromkeys(document.labels or ()))

    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        target = np.zeros(len(class_ids), dtype=np.float32)
        target[[class_ids[x] for x in self.labels_of(encoded.document) if x in class_ids]] = 1
        return [target] * len(encoded.windows)

    def decode(self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any) -> Document:
        # One passage is enough for a label to apply, however much else the document says.
        return labelled(encoded.document, np.max(logits, axis=0), config)

    def calibrate(
        self, gold: Sequence[Document], predicted: Sequence[Document], config: Any
    ) -> bool:
        names = list(config.id2label.values())
        scores = score_matrix(predicted, names)
        if not (positive := truth_matrix(list(map(self.labels_of, gold)), names)).any():
            return False
        config.label_thresholds = dict(zip(names, best_thresholds(positive, scores), strict=True))
        return True


MULTILABEL = MultilabelTask()
