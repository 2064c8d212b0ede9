"""A task: ordered grades, such as those of a pressure sore. Each output says "at least this"."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from geistmed import Document, GeistmedError
from geistmed.tasks.task import Task


def _grade(document: Document) -> int:
    if not (document.label or "").isdecimal():
        raise GeistmedError(f"{document.origin or document.id}: the label must be a whole number.")
    return int(document.label or 0)


class GradeTask(Task):
    name = "grade"
    field = "label"
    auto_class = "AutoModelForSequenceClassification"
    problem_type = "multi_label_classification"
    metric = "accuracy"

    def labels_of(self, document: Document) -> list[str]:
        return [str(_grade(document))]

    def classes(self, labels: Sequence[str]) -> list[str]:
        return sorted(labels, key=int)

    def targets(self, encoded: Any, class_ids: dict[str, int]) -> list[np.ndarray]:
        reached = [_grade(encoded.document) >= int(name) for name in class_ids]
        return [np.array(reached, dtype=np.float32)] * len(encoded.windows)

    def loss(self, logits: Any, labels: Any) -> Any:
        """Every document has at least the lowest grade, so that output has nothing to learn."""
        return super().loss(logits[:, 1:], labels[:, 1:])

    def decode(self, encoded: Any, logits: Sequence[np.ndarray], config: Any) -> Document:
        above_lowest = np.mean(logits, axis=0)[1:] > 0
        return replace(encoded.document, label=config.id2label[int(above_lowest.sum())])

    def score(
        self, gold: Sequence[Document], predicted: Sequence[Document], final: bool = False
    ) -> dict[str, Any]:
        off = np.array([abs(_grade(a) - _grade(b)) for a, b in zip(gold, predicted, strict=True)])
        return {"accuracy": float((off == 0).mean()), "within_one": float((off <= 1).mean())}


GRADE = GradeTask()
