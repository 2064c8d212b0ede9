"""Labelled data, read and checked before any training."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from geistmed.cards.history import DataRecord
from geistmed.data.checks import check_text
from geistmed.data.document import Document, fingerprint
from geistmed.data.reading import ReadSettings, hub_dataset_id, read_documents, source_name
from geistmed.errors import GeistmedError
from geistmed.finetuning.settings import FinetuneSettings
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

    def labels(self, task: Task) -> Counter[str]:
        return Counter(label for document in self.documents for label in task.labels_of(document))

    def record(self, role: str, encoded: Sequence[Encoded]) -> DataRecord:
        tokens = sum(one.length for one in encoded)
        digest = fingerprint(self.documents)
        return DataRecord(role, self.name, len(encoded), tokens, digest, self.hub_id)


def read_splits(settings: FinetuneSettings, task: Task) -> dict[str, Labelled]:
    """By role: train, validation (which may be empty) and, if given, test."""
    given = {"train": settings.train, "validation": settings.dev, "test": settings.test}
    data = {
        role: Labelled.read(path, settings, task)
        for role, path in given.items()
        if path is not None
    }
    for role in list(data)[1:]:
        warn_of_shared_texts(data["train"], data[role], role)
        if unknown := data[role].labels(task).keys() - data["train"].labels(task).keys():
            log.warning(
                "These %s labels are not in the training data, and count as missed: %s.",
                *(role, ", ".join(sorted(unknown))),
            )
    if "validation" not in data:
        data["train"], data["validation"] = hold_out(data["train"], task, settings.seed)
    return {role: data[role] for role in given if role in data}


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
        return data, replace(data, documents=[])

    left = Counter(label for own in labels.values() for label in own)
    texts = list(labels)
    texts = [texts[index] for index in np.random.default_rng(seed).permutation(len(texts))]
    texts.sort(key=lambda text: min(((left[x], x) for x in labels[text]), default=(0, "")))
    share = min(VALIDATION_SHARE, MAX_VALIDATION / len(texts))
    held: set[tuple[str, str | None]] = set()
    for seen, text in enumerate(texts, 1):  # every tenth, along the strata
        if len(held) < int(seen * share + 0.5) and all(left[x] > 1 for x in labels[text]):
            held.add(text)
            left.subtract(labels[text])
    kept = [document for document in data.documents if content(document) not in held]
    aside = [document for document in data.documents if content(document) in held]
    return replace(data, documents=kept), replace(data, documents=aside)


def warn_of_shared_texts(train: Labelled, other: Labelled, role: str) -> None:
    known = set(map(content, train.documents))
    if shared := sum(content(document) in known for document in other.documents):
        log.warning(
            "%d %s texts are also in the training data, which flatters scores.", shared, role
        )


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
