"""Splitting labelled documents. Copies of a text, and a patient's documents, stay together."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from geistmed.data.document import Document
from geistmed.data.groups import group_of
from geistmed.errors import GeistmedError, count_of
from geistmed.inference.evaluation.cautions import wording
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)

VALIDATION_SHARE = 0.1
MAX_VALIDATION = 2000
MIN_TO_SPLIT = 10
TUNING_FOLDS, ENOUGH_TO_SPARE = 5, 2000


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
    """Makes stratified splits, as masks over the documents.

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
