"""Labelled data, read and checked before any training."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geistmed.cards.history import DataRecord
from geistmed.data.document import Document, fingerprint
from geistmed.data.reading import ReadSettings, read_documents, source_name
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)

VALIDATION_SHARE = 0.1
MAX_VALIDATION = 2000
MIN_TO_SPLIT = 10


@dataclass(frozen=True)
class Labelled:
    name: str
    documents: list[Document]

    @classmethod
    def read(cls, source: PathLike, settings: ReadSettings, task: Task) -> "Labelled":
        documents = list(read_documents(source, settings, task.name))
        if not documents:
            raise GeistmedError(f"{source} holds no documents.")
        return cls(source_name(source), documents)

    def record(self, role: str, encoded: Sequence[Encoded]) -> DataRecord:
        tokens = sum(one.length for one in encoded)
        return DataRecord(role, self.name, len(encoded), tokens, fingerprint(self.documents))


def content(document: Document) -> tuple[str, str | None]:
    return document.text, document.text_pair


def hold_out(data: Labelled, task: Task, seed: int) -> tuple[Labelled, Labelled]:
    """Split off a tenth for validation, stratified by each text's rarest label.

    Copies of a text stay together, and every label keeps an example in training.
    """
    labels: dict[tuple[str, str | None], set[str]] = {}
    for document in data.documents:
        labels.setdefault(content(document), set()).update(task.labels_of(document))
    if len(labels) < MIN_TO_SPLIT:
        log.warning("%d texts are too few to hold any out, so nothing is validated.", len(labels))
        return data, Labelled(data.name, [])

    left = Counter(label for own in labels.values() for label in own)
    texts = list(labels)
    texts = [texts[index] for index in np.random.default_rng(seed).permutation(len(texts))]
    texts.sort(key=lambda text: min(((left[x], x) for x in labels[text]), default=(0, "")))
    share = min(VALIDATION_SHARE, MAX_VALIDATION / len(texts))
    held = set()
    for seen, text in enumerate(texts, 1):  # every tenth, along the strata
        if len(held) < int(seen * share + 0.5) and all(left[x] > 1 for x in labels[text]):
            held.add(text)
            left.subtract(labels[text])
    kept = [document for document in data.documents if content(document) not in held]
    aside = [document for document in data.documents if content(document) in held]
    return Labelled(data.name, kept), Labelled(data.name, aside)


def warn_of_shared_texts(train: Labelled, other: Labelled, role: str) -> None:
    known = set(map(content, train.documents))
    if shared := sum(content(document) in known for document in other.documents):
        log.warning(
            "%d %s texts are also in the training data, which flatters scores.", shared, role
        )


def choose_labels(train: Labelled, task: Task, min_count: int) -> list[str]:
    counts = Counter(label for document in train.documents for label in task.labels_of(document))
    labels = sorted(label for label, count in counts.items() if count >= min_count)
    if len(task.classes(labels)) < (1 if task.problem_type == "multi_label_classification" else 2):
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
