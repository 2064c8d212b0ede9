"""Labelled data, read and checked before any training, and split.

Copies of a text, and a patient's documents, stay on one side of every split.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from geistmed.cards.history import DataRecord
from geistmed.data.checks import check_text
from geistmed.data.document import Document, fingerprint
from geistmed.data.formats import ReadSettings
from geistmed.data.groups import group_of
from geistmed.data.locations import Data, describe, hub_dataset_id, source_name
from geistmed.data.reading import read_documents
from geistmed.data.versions import read_latest
from geistmed.errors import GeistmedError, count_of, listed
from geistmed.finetuning.settings import FinetuneSettings
from geistmed.inference.evaluation.cautions import overlaps, wording
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)

VALIDATION_SHARE = 0.1
MAX_VALIDATION = 2000
MIN_TO_SPLIT = 10
TUNING_FOLDS, ENOUGH_TO_SPARE = 5, 2000


def _lost_relations(given: Sequence[Document], usable: Sequence[Document]) -> bool:
    had_any = any(document.relations for document in given)
    return had_any and not any(document.relations for document in usable)


@dataclass(frozen=True)
class LabelledData:
    """The documents of one source, with the name under which a card may show them."""

    name: str
    documents: list[Document]
    hub_id: str | None = None

    @classmethod
    def read(cls, source: Data, settings: ReadSettings, task: Task, role: str) -> "LabelledData":
        """Read test data as `evaluate` does. In other data, a document's last version counts."""
        read = read_documents if role == "test" else read_latest
        given = list(read(source, settings, task.annotation))
        documents = task.usable(given, describe(source))
        if role == "train" and _lost_relations(given, documents):
            log.warning(
                "%s: the task %s leaves out the relations. The task relations learns them too.",
                describe(source),
                task.name,
            )
        if not documents:
            raise GeistmedError(f"{describe(source)} holds no documents.")
        for document in documents:
            check_text(document)
            task.check(document)
        return cls(source_name(source), documents, hub_dataset_id(source))

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.documents)

    def split(self, aside: np.ndarray) -> tuple["LabelledData", "LabelledData"]:
        """Part the documents into those that the mask does not set `aside`, and those it does."""
        kept = replace(self, documents=list(compress(self.documents, ~aside)))
        return kept, replace(self, documents=list(compress(self.documents, aside)))

    def label_counts(self, task: Task) -> Counter[str]:
        return Counter(label for document in self.documents for label in task.labels_of(document))

    def record(self, role: str, encoded: Sequence[Encoded]) -> DataRecord:
        """Describe the data for a model's history, without any of its text."""
        tokens = sum(document.length for document in encoded)
        return DataRecord(role, self.name, len(encoded), tokens, self.fingerprint, self.hub_id)


Splits = dict[str, LabelledData]  # by role: "train", "validation" and "test"


def read_splits(settings: FinetuneSettings, task: Task) -> Splits:
    """Read the training data, and the validation and test data where they are given."""
    train = LabelledData.read(settings.train, settings, task, "train")
    splits = {"train": train}
    for role, source in (("validation", settings.dev), ("test", settings.test)):
        if source is None:
            continue
        splits[role] = data = LabelledData.read(source, settings, task, role)
        for warning in overlaps(train.documents, data.documents, role, settings.group_column):
            log.warning("%s", warning)
        if unknown := data.label_counts(task).keys() - train.label_counts(task).keys():
            log.warning(
                "These %s labels are not in the training data, and count as missed: %s.",
                role,
                listed(unknown),
            )
    return splits


def choose_labels(train: LabelledData, task: Task, min_count: int) -> list[str]:
    """Return the labels that have at least `min_count` training examples."""
    counts = train.label_counts(task)
    labels = sorted(label for label, count in counts.items() if count >= min_count)
    fewest = 1 if task.problem_type in ("multi_label_classification", "regression") else 2
    if len(task.classes(labels)) < fewest:
        raise GeistmedError(
            f"{train.name} has too few labels to learn: {len(labels)} of {len(counts)} occur "
            f"{min_count} or more times. Check the data with `geistmed inspect`."
        )
    if rare := len(counts) - len(labels):
        log.warning(
            "%s fewer than %d times in training. Such labels are not learned, though scores "
            "still count them.",
            count_of(rare, "label occurs", "labels occur"),
            min_count,
        )
    return labels


def _inseparable(documents: Sequence[Document], column: str | None) -> list[list[int]]:
    """Group the indices of documents that share their text, or their value in `column`."""
    groups = DisjointSet(range(len(documents)))
    first_with: dict[object, int] = {}
    for index, document in enumerate(documents):
        groups.merge(index, first_with.setdefault(wording(document), index))
        if column:
            groups.merge(index, first_with.setdefault(group_of(document, column), index))
    return sorted(map(sorted, groups.subsets()))


class Splitter:
    """The stratified splits, as masks over the documents.

    It shuffles the groups of documents that must stay together, and then sorts them by their
    rarest label. Taking every n-th group then spreads each label evenly.
    """

    def __init__(
        self, documents: Sequence[Document], task: Task, seed: int, column: str | None = None
    ) -> None:
        self.size, self.kind = len(documents), "patients" if column else "texts"
        groups = [
            (group, {label for index in group for label in task.labels_of(documents[index])})
            for group in _inseparable(documents, column)
        ]
        self.counts = Counter(label for _, labels in groups for label in labels)
        shuffled = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
        self.groups = sorted(shuffled, key=lambda group: self._rarest(group[1]))

    def _rarest(self, labels: set[str]) -> tuple[int, str]:
        return min(((self.counts[label], label) for label in labels), default=(0, ""))

    def tenth(self) -> np.ndarray:
        """Choose a tenth of the documents for validation. Every label keeps a training example."""
        aside = np.zeros(self.size, dtype=bool)
        if len(self.groups) < MIN_TO_SPLIT:
            log.warning(
                "%s too few to hold any out, so nothing is validated.",
                count_of(len(self.groups), f"{self.kind[:-1]} is", f"{self.kind} are"),
            )
            return aside
        share = min(VALIDATION_SHARE, MAX_VALIDATION / len(self.groups))
        taken, examples_left = 0, self.counts.copy()
        for seen, (group, labels) in enumerate(self.groups, 1):
            is_due = taken < int(seen * share + 0.5)
            if is_due and all(examples_left[label] > 1 for label in labels):
                aside[group] = True
                taken += 1
                examples_left.subtract(labels)
        return aside

    def folds(self, count: int) -> list[np.ndarray]:
        """Part the documents into folds of about equal size."""
        if not 2 <= count <= len(self.groups):
            raise GeistmedError(
                f"--folds must be from 2 to the number of different {self.kind}, which is "
                f"{len(self.groups)}, and not {count}."
            )
        fold_of, sizes = np.zeros(self.size, dtype=int), np.zeros(count, dtype=int)
        for group, _ in self.groups:
            fold_of[group] = smallest = sizes.argmin()
            sizes[smallest] += len(group)
        return [fold_of == number for number in range(count)]

    @property
    def is_small(self) -> bool:
        """Whether a learner that is quick to fit again should validate in folds, not on a tenth."""
        return len(self.groups) < ENOUGH_TO_SPARE

    def tuning_folds(self) -> list[np.ndarray]:
        """Return the folds for such a learner, or none if the documents are too few."""
        return self.folds(TUNING_FOLDS) if len(self.groups) >= MIN_TO_SPLIT else []
