"""Any number of labels for a text, such as diagnosis codes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from geistmed.data.document import Document
from geistmed.tasks.classify import DocumentTask, label_columns, named_scores
from geistmed.tasks.encoding import Encoded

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


class MultilabelTask(DocumentTask):
    name = "multilabel"
    field = "labels"
    problem_type = "multi_label_classification"
    metric = "f1"

    def labels_of(self, document: Document) -> list[str]:
        return list(dict.fromkeys(document.labels or ()))

    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        target = np.zeros(len(class_ids), dtype=np.float32)
        target[[class_ids[x] for x in self.labels_of(encoded.document) if x in class_ids]] = 1
        return [target] * len(encoded.windows)

    def decode(self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any) -> Document:
        # One passage is enough for a label to apply, however much else the document says.
        scores = named_scores(expit(np.max(logits, axis=0).astype(float)), config.id2label)
        thresholds = getattr(config, "label_thresholds", None) or {}
        labels = (x for x, score in scores.items() if score >= thresholds.get(x, THRESHOLD))
        return replace(encoded.document, labels=tuple(labels), scores=scores)

    def calibrate(
        self, gold: Sequence[Document], predicted: Sequence[Document], config: Any
    ) -> bool:
        """One threshold for the best micro F1, and a label's own where it has enough examples."""
        columns = label_columns([self.labels_of(document) for document in gold], predicted)
        known = {label: columns[label] for label in config.id2label.values()}
        positive, scores = (np.concatenate(side) for side in zip(*known.values(), strict=True))
        if not positive.any():
            return False
        shared = best_threshold(positive, scores)
        config.label_thresholds = {
            label: best_threshold(has, own)
            if min(has.sum(), (~has).sum()) >= MIN_EXAMPLES
            else shared
            for label, (has, own) in known.items()
        }
        return True


MULTILABEL = MultilabelTask()
