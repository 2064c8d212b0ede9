"""Labelled data, read and checked before any training."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from geistmed.cards.history import DataRecord
from geistmed.data.checks import check_text
from geistmed.data.document import Document, fingerprint
from geistmed.data.reading import ReadSettings, hub_dataset_id, read_documents, source_name
from geistmed.errors import GeistmedError, listed
from geistmed.evaluation.cautions import overlaps
from geistmed.outputs import PathLike
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labelled:
    name: str
    documents: list[Document]
    hub_id: str | None = None

    @classmethod
    def read(cls, source: PathLike, settings: ReadSettings, task: Task) -> "Labelled":
        documents = task.usable(list(read_documents(source, settings, task.name)), str(source))
        if not documents:
            raise GeistmedError(f"{source} holds no documents.")
        for document in documents:
            check_text(document)
            task.check(document)
        return cls(source_name(source), documents, hub_dataset_id(source))

    def split(self, aside: np.ndarray) -> tuple["Labelled", "Labelled"]:
        """The documents that are not `aside`, and those that are."""
        kept, held = (list(compress(self.documents, own)) for own in (~aside, aside))
        return replace(self, documents=kept), replace(self, documents=held)

    def labels(self, task: Task) -> Counter[str]:
        return Counter(label for document in self.documents for label in task.labels_of(document))

    def record(self, role: str, encoded: Sequence[Encoded]) -> DataRecord:
        tokens = sum(one.length for one in encoded)
        digest = fingerprint(self.documents)
        return DataRecord(role, self.name, len(encoded), tokens, digest, self.hub_id)


Splits = dict[str, Labelled]  # by role: "train", "validation" and "test"


def read_splits(settings: ReadSettings, task: Task, **given: PathLike | None) -> Splits:
    """Those of `train`, `validation` and `test` that are given."""
    data = {x: Labelled.read(path, settings, task) for x, path in given.items() if path is not None}
    train = data["train"]
    for role in list(data)[1:]:
        for warning in overlaps(train.documents, data[role].documents, role, settings.group_column):
            log.warning("%s", warning)
        if unknown := data[role].labels(task).keys() - train.labels(task).keys():
            log.warning(
                "These %s labels are not in the training data, and count as missed: %s.",
                *(role, listed(unknown)),
            )
    return data


def choose_labels(train: Labelled, task: Task, min_count: int) -> list[str]:
    counts = train.labels(task)
    labels = sorted(label for label, count in counts.items() if count >= min_count)
    fewest = 1 if task.problem_type in ("multi_label_classification", "regression") else 2
    if len(task.classes(labels)) < fewest:
        raise GeistmedError(
            f"{train.name} has too few labels to learn: {len(labels)} of {len(counts)} occur "
            f"{min_count} or more times. Check the data with `geistmed inspect`."
        )
    if rare := len(counts) - len(labels):
        log.warning(
            "%d labels occur fewer than %d times in training and are not learned. "
            "Scores still count them.",
            rare,
            min_count,
        )
    return labels
