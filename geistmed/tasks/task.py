"""What a task plugin supplies."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from geistmed.data.document import Document
from geistmed.tasks.encoding import Encoded

IGNORE = -100

Metrics = dict[str, Any]


def averages(metrics: Metrics) -> dict[str, float]:
    """The figures for the whole set, without those for each label and the intervals."""
    return {name: value for name, value in metrics.items() if isinstance(value, float)}


class Task(ABC):
    name: str
    auto_class: str
    problem_type: str | None = None
    metric: str  # the key of `score` that picks the best checkpoint
    trial_metric: str | None = None  # what `search --trials` maximizes, if not `metric`

    def check(self, document: Document) -> None:  # noqa: B027
        """Refuse a document, labelled or not, that the task cannot read."""

    @abstractmethod
    def labels_of(self, document: Document) -> Sequence[str]:
        """The document's labels, each as often as it occurs."""

    def classes(self, labels: Sequence[str]) -> list[str]:
        """The model's outputs for these labels."""
        return list(labels)

    @abstractmethod
    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        """For each window, one class id, one for each token, or a float for each class.

        A label that is not among the classes is left out of the training.
        """

    @abstractmethod
    def decode(self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any) -> Document:
        """The document with the prediction that its windows' logits amount to."""

    @abstractmethod
    def score(
        self, gold: Sequence[Document], predicted: Sequence[Document], final: bool = False
    ) -> Metrics:
        """Fractions from 0 to 1, with those of each label under `per_label`.

        `final` scores are reported, and may take the time for `intervals`; others steer training.
        """

    def warnings(self, documents: Sequence[Encoded]) -> list[str]:
        """What the model cannot learn from these documents as they are."""
        return []

    def calibrate(
        self, gold: Sequence[Document], predicted: Sequence[Document], config: Any
    ) -> bool:
        """Tune the decoding on validation data, store it in `config`, and say if there was any."""
        return False
