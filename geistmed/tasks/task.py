"""What a task plugin supplies."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from geistmed.data.document import Document, Entity
from geistmed.errors import GeistmedError
from geistmed.tasks.encoding import Encoded

if TYPE_CHECKING:
    from torch import Tensor

IGNORE = -100

Metrics = dict[str, Any]

log = logging.getLogger(__name__)
_FLATTENED = "%s: the task %s %s."


def _flat(document: Document) -> Document:
    if not any(one.fragments or one.attributes for one in document.entities or ()):
        return document
    parts = (Entity(*part, x.label, x.score) for x in document.entities or () for part in x.parts)
    return replace(document, entities=tuple(sorted(parts)))


def averages(metrics: Metrics) -> dict[str, float]:
    """The figures for the whole set, without those for each label and the intervals."""
    return {name: value for name, value in metrics.items() if isinstance(value, float)}


class Task(ABC):
    name: str
    auto_class: str
    # What readers must fill in a document: "entities", "label" or "labels". With None, they give
    # whatever the file has.
    field: str | None = None
    needs_pair = False
    problem_type: str | None = None
    metric: str  # the key of `score` that picks the best checkpoint
    trial_metric: str | None = None  # what `search --trials` maximizes, if not `metric`

    def check(self, document: Document) -> None:
        """Refuse a document, labelled or not, that the task cannot read."""
        if self.needs_pair and document.text_pair is None:
            raise GeistmedError(
                f"{document.origin or document.id}: the task {self.name} needs two texts, and "
                "there is one. Give the second as `text_pair` (on the command line, --text-pair)."
            )

    def usable(self, documents: Sequence[Document], source: str) -> list[Document]:
        """Labelled documents as the task learns and scores them. What it leaves out is said."""
        entities = [entity for document in documents for entity in document.entities or ()]
        if gaps := sum(bool(entity.fragments) for entity in entities):
            log.warning(_FLATTENED, source, self.name, f"reads {gaps} spans with gaps part by part")
        if names := sorted({name for entity in entities for name in entity.attributes}):
            log.warning(
                _FLATTENED, source, self.name, f"leaves out the attributes {', '.join(names)}"
            )
        return [_flat(document) for document in documents]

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

    def collate(self, targets: Sequence[np.ndarray]) -> np.ndarray:
        """The targets of a batch's windows as one array. Rows are filled up with `IGNORE`."""
        shape = tuple(map(max, zip(*(target.shape for target in targets), strict=True)))
        labels = np.full((len(targets), *shape), IGNORE, np.result_type(*targets))
        for row, target in enumerate(targets):
            labels[row, ...][tuple(slice(size) for size in target.shape)] = target
        return labels

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        """Summed over a batch. Training divides it by the step's labels that are not `IGNORE`."""
        from torch.nn import functional  # not at the top: scoring needs no torch

        if not labels.is_floating_point():
            flat = (logits.flatten(0, -2), labels.flatten().long())
            return functional.cross_entropy(*flat, ignore_index=IGNORE, reduction="sum")
        losses = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        return (losses * (labels != IGNORE)).sum()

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
