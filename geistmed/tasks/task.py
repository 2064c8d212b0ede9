"""The base class of every task, built in or from a plugin."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from geistmed.cards.task_card import TaskCard
from geistmed.data.document import Document, Entity
from geistmed.data.formats import Annotation
from geistmed.data.spans import trimmed
from geistmed.errors import GeistmedError, count_of
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.scores import Counts, Items, Metrics, Tally

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

IGNORE = -100  # a target that the loss leaves out


def averages(metrics: Metrics) -> dict[str, float]:
    """Return the scores of the whole set, without those of each label and without intervals."""
    return {name: value for name, value in metrics.items() if isinstance(value, float)}


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    """Compute what scipy's function does, whose import takes longer than predicting a letter."""
    exponentials = np.exp(logits - logits.max(axis, keepdims=True))
    return exponentials / exponentials.sum(axis, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def with_entities(document: Document, entities: Sequence[Entity]) -> Document:
    """Return the document with other entities, and so without the relations of its old ones."""
    return replace(document, entities=tuple(entities), relations=())


def _plain_entities(document: Document) -> Document:
    """Leave only labelled offsets: each part of a span with gaps becomes a span of its own."""
    if document.entities is None:
        return document
    parts = [
        Entity(start, end, entity.label, entity.score)
        for entity in document.entities
        for start, end in entity.parts
    ]
    is_changed = any(entity.fragments or entity.attributes for entity in document.entities)
    return with_entities(document, sorted(parts) if is_changed else parts)


class Task(ABC):
    """What is annotated, how a model's outputs stand for it, and how it is scored.

    Attributes:
        name: The name of its entry point, which `--task` takes.
        field: What readers must fill in: "entities", "label" or "labels". With None, they give
            whatever the file has.
        needs_pair: Each document must have a second text.
        takes_pair: A document may have a second text.
        metric: The key of `score` that picks the best epoch.
        trial_metric: What `search --trials` maximizes, if not `metric`.
        official_metrics: The shared tasks' metrics that `--metric` may name.
        auto_class: The transformers class of its network, or None if it needs no network.
        problem_type: The `problem_type` in the network's config.
        learner: Its way of learning, as "module:Class". It is imported only for training.
        swaps_mentions: Training may cut its documents into passages and swap their entities' text.
        decode_options: The keyword arguments of `decode` that a user may set.
        card: Its part of a model's card.
    """

    name: str
    field: str | None = None
    needs_pair = False
    takes_pair = True
    metric: str
    trial_metric: str | None = None
    official_metrics: tuple[str, ...] = ()
    auto_class: str | None
    problem_type: str | None = None
    learner = "geistmed.finetuning.learners.loop:LoopLearner"
    swaps_mentions = False
    decode_options: frozenset[str] = frozenset()
    card = TaskCard()

    # The annotation and its scores

    @property
    def annotation(self) -> Annotation:
        """What a reader needs to know of the task."""
        return Annotation(self.field, self.needs_pair, self.name)

    def check(self, document: Document) -> None:
        """Refuse a document, labelled or not, that the task cannot read."""
        if self.needs_pair and document.text_pair is None:
            raise GeistmedError(
                f"{document.origin or document.id}: the task {self.name} needs two texts, and "
                "there is one. Give the second as --text-pair, or in a column `text_pair`."
            )
        if not self.takes_pair and document.text_pair is not None:
            raise GeistmedError(
                f"{document.origin or document.id}: the task {self.name} reads one text, and "
                "there are two. Make the second a document of its own, or name one with "
                "--text-column."
            )

    def usable(self, documents: Sequence[Document], source: str) -> list[Document]:
        """Return labelled documents as the task learns them, and warn of what it leaves out."""
        entities = [entity for document in documents for entity in document.entities or ()]
        subject = f"{source}: the task {self.name}"
        if gaps := sum(bool(entity.fragments) for entity in entities):
            log.warning("%s reads %s with gaps part by part.", subject, count_of(gaps, "span"))
        if names := sorted({name for entity in entities for name in entity.attributes}):
            log.warning("%s leaves out the attributes %s.", subject, ", ".join(names))
        return [_plain_entities(document) for document in documents]

    @abstractmethod
    def labels_of(self, document: Document) -> Sequence[str]:
        """Return the document's labels, each as often as it occurs."""

    def items(self, document: Document) -> Items:
        """Return what micro F1 counts in a document."""
        if self.field == "entities":
            return {(entity.label, *entity.parts) for entity in trimmed(document).entities or ()}
        return {(label,) for label in self.labels_of(document)}

    def tally(self, gold: Sequence[Document], predicted: Sequence[Document]) -> Tally:
        """Count each document's hits and errors, from which scores are quick to resample."""
        return Tally(Counts(list(map(self.items, gold)), list(map(self.items, predicted))))

    def score(
        self, gold: Sequence[Document], predicted: Sequence[Document], final: bool = False
    ) -> Metrics:
        """Return fractions from 0 to 1, with those of each label under `per_label`.

        `final` scores are reported, and may take the time for `intervals`; others steer training.
        """
        return self.tally(gold, predicted).scores(final)

    # The model's outputs

    def classes(self, labels: Sequence[str]) -> list[str]:
        """Name the model's outputs for these labels."""
        return list(labels)

    def labels_in(self, classes: Sequence[str]) -> list[str]:
        """Return the labels that a trained head with these outputs knows."""
        return [name for name in classes if self.classes([name]) == [name]]

    def adopts(self, config: Any) -> bool:
        """Say whether the task can decode a head of its `auto_class` that another tool trained."""
        return False

    def prepare(
        self, labels: Sequence[str], documents: Sequence[Document]
    ) -> tuple[list[str], dict[str, Any]]:
        """From the training documents, return all outputs, and config entries for `decode`."""
        return self.classes(labels), {}

    def examples_of_head(self, config: Any) -> list[Document]:
        """Return made-up documents from which `prepare` gets what a trained head knows already."""
        return []

    @abstractmethod
    def decode(self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any) -> Document:
        """Return the document with the prediction that its windows' logits amount to."""

    def decode_for_scoring(
        self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any
    ) -> Document:
        """Decode a labelled document, for a task whose `score` needs more than the prediction."""
        return self.decode(encoded, logits, config)

    def calibrate(
        self, gold: Sequence[Document], predicted: Sequence[Document], config: Any
    ) -> bool:
        """Tune the decoding on validation data, store it in `config`, and say if there was any."""
        return False

    # The task's own files

    def save(self, folder: Path) -> None:  # noqa: B027
        """Write what the task has learned beside the network. It travels with the model."""

    def opened(self, folder: Path) -> "Task":
        """Return the task with the state that `save` wrote into a folder."""
        return self

    def without_network(self) -> "Task":
        """Return the form of this task that `baseline` trains."""
        if self.auto_class is not None:
            raise GeistmedError(
                f"The task {self.name} has no baseline. Give --task classify or multilabel, which "
                "covers coding."
            )
        return self

    # For the default learner

    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        """Return for each window one class id, one for each token, or a float for each class.

        A label that is not among the classes is left out of the training.
        """
        raise NotImplementedError(f"The task {self.name} needs `targets`, or its own `learner`.")

    def collate(self, targets: Sequence[np.ndarray]) -> np.ndarray:
        """Stack the targets of a batch's windows. Short ones are filled up with `IGNORE`."""
        shape = tuple(map(max, zip(*(target.shape for target in targets), strict=True)))
        labels = np.full((len(targets), *shape), IGNORE, np.result_type(*targets))
        for row, target in enumerate(targets):
            labels[row, ...][tuple(slice(size) for size in target.shape)] = target
        return labels

    @property
    def has_own_loss(self) -> bool:
        """Whether it replaces the default `loss`, which tells how logits become probabilities."""
        return type(self).loss is not Task.loss

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        """Sum a batch's loss. Training divides it by the step's labels that are not `IGNORE`."""
        from torch.nn import functional  # not at the top: scoring needs no torch

        if not labels.is_floating_point():
            return functional.cross_entropy(
                logits.flatten(0, -2), labels.flatten().long(), ignore_index=IGNORE, reduction="sum"
            )
        losses = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        return (losses * (labels != IGNORE)).sum()

    def priors(self, targets: Sequence[np.ndarray]) -> np.ndarray | None:
        """Return how often each output should say yes, so that a new head can start there.

        From zero, the whole encoder would first be bent to say no to every label.
        """
        if self.problem_type != "multi_label_classification":
            return None
        return (np.sum(targets, axis=0) + 0.5) / (len(targets) + 1)

    def warnings(self, documents: Sequence[Encoded]) -> list[str]:
        """Say what the model cannot learn from these documents as they are."""
        return []
