"""Parting labelled documents. Copies of a text, and a patient's documents, stay together."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from geistmed.data.document import Document
from geistmed.data.groups import group_of
from geistmed.errors import GeistmedError
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)

VALIDATION_SHARE = 0.1
MAX_VALIDATION = 2000
MIN_TO_SPLIT = 10
TUNING_FOLDS, ENOUGH_TO_SPARE = 5, 2000


class Splitter:
    """Keeps *units* of documents whole, and walks through them along their rarest labels."""

    def __init__(
        self, documents: Sequence[Document], task: Task, seed: int, column: str | None = None
    ) -> None:
        self.size, self.kind = len(documents), "patients" if column else "texts"
        joined, first = DisjointSet(range(self.size)), dict[object, int]()
        for index, one in enumerate(documents):
            for key in [tuple(one.texts), *([group_of(one, column)] if column else [])]:
                joined.merge(index, first.setdefault(key, index))
        units = sorted(map(sorted, joined.subsets()))
        labels = [{x for index in unit for x in task.labels_of(documents[index])} for unit in units]
        self.counts = counts = Counter(label for own in labels for label in own)
        order = np.random.default_rng(seed).permutation(len(units)).tolist()
        order.sort(key=lambda at: min(((counts[x], x) for x in labels[at]), default=(0, "")))
        self.units = [(units[at], labels[at]) for at in order]

    def tenth(self) -> np.ndarray:
        """(documents,): which are for validation. Every label keeps an example in training."""
        aside, held, left = np.zeros(self.size, dtype=bool), 0, self.counts.copy()
        if len(self.units) < MIN_TO_SPLIT:
            few = (len(self.units), self.kind)
            log.warning("%d %s are too few to hold any out, so nothing is validated.", *few)
            return aside
        share = min(VALIDATION_SHARE, MAX_VALIDATION / len(self.units))
        for seen, (unit, labels) in enumerate(self.units, 1):
            if held < int(seen * share + 0.5) and all(left[label] > 1 for label in labels):
                aside[unit], held = True, held + 1
                left.subtract(labels)
        return aside

    def folds(self, count: int) -> list[np.ndarray]:
        """For each fold, which documents it holds."""
        if not 2 <= count <= len(self.units):
            raise GeistmedError(
                f"--folds must be from 2 to the number of different {self.kind}, which is "
                f"{len(self.units)}, and not {count}."
            )
        fold, sizes = np.zeros(self.size, dtype=int), np.zeros(count, dtype=int)
        for unit, _ in self.units:
            fold[unit] = smallest = sizes.argmin()
            sizes[smallest] += len(unit)
        return [fold == number for number in range(count)]

    def for_tuning(self) -> list[np.ndarray]:
        """For a model that is quickly fitted again: folds, or of a large set a tenth."""
        if MIN_TO_SPLIT <= len(self.units) < ENOUGH_TO_SPARE:
            return self.folds(TUNING_FOLDS)
        return [aside] if (aside := self.tenth()).any() else []
