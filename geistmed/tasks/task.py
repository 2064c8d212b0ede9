"""What a task plugin supplies."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from geistmed.data.document import Document, Entity
from geistmed.data.spans import trimmed
from geistmed.errors import GeistmedError
from geistmed.tasks.encoding import Encoded

if TYPE_CHECKING:
    from torch import Tensor

IGNORE = -100

Metrics = dict[str, Any]
# What a document holds, or is predicted to hold. The label comes first; equal items are hits.
Items = Collection[tuple[Any, ...]]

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
    takes_pair = True
    reads_spans = False  # `decode` gives the input's own spans their attributes, in `given`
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
        if not self.takes_pair and document.text_pair is not None:
            raise GeistmedError(
                f"{document.origin or document.id}: the task {self.name} reads one text, and "
                "there are two. Make the second a document of its own, or name one with "
                "--text-column."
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

    def prepare(
        self, labels: Sequence[str], documents: Sequence[Document]
    ) -> tuple[list[str], dict[str, Any]]:
        """All outputs, and what `decode` will need in the config, from the training documents."""
        return self.classes(labels), {}

    def priors(self, targets: Sequence[np.ndarray]) -> np.ndarray | None:
        """How often each output is to say yes, for a new head to start there.

        From zero, the whole encoder would first be bent to say "no" to every label.
        """
        if self.problem_type != "multi_label_classification":
            return None
        return (np.sum(targets, axis=0) + 0.5) / (len(targets) + 1)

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

    def opened(self, folder: Path) -> "Task":
        """The task with what it keeps in a model's folder, beside the weights and the config."""
        return self

    def save(self, folder: Path) -> None:  # noqa: B027
        """Write what `opened` reads."""

    def items(self, document: Document) -> Items:
        """What micro F1 counts."""
        if self.field == "entities":
            return {(one.label, *one.parts) for one in trimmed(document).entities or ()}
        return {(label,) for label in self.labels_of(document)}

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
