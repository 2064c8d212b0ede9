"""One label for a text, or for a pair of texts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from geistmed.data.document import Document
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.label_scores import label_columns, named_scores
from geistmed.tasks.scores import Counts, Ranking, Tally
from geistmed.tasks.task import IGNORE, Metrics, Task


class DocumentTask(Task):
    """A task that labels a document as a whole."""

    auto_class = "AutoModelForSequenceClassification"
    trial_metric = "auroc"

    def tally(self, gold: Sequence[Document], predicted: Sequence[Document]) -> Tally:
        true, guessed = (list(map(self.items, side)) for side in (gold, predicted))
        columns = label_columns([self.labels_of(document) for document in gold], predicted)
        return Tally(
            Counts(true, guessed),
            [(int(one == other), 1) for one, other in zip(true, guessed, strict=True)],
            rankings={label: Ranking(*column) for label, column in columns.items()},
        )

    def score(
        self, gold: Sequence[Document], predicted: Sequence[Document], final: bool = False
    ) -> Metrics:
        return self.tally(gold, predicted).scores(final)


class ClassifyTask(DocumentTask):
    name = "classify"
    field = "label"
    problem_type = "single_label_classification"
    metric = "macro_f1"

    def labels_of(self, document: Document) -> list[str]:
        return [] if document.label is None else [document.label]

    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        label = encoded.document.label
        target = IGNORE if label is None else class_ids.get(label, IGNORE)
        return [np.array(target, dtype=np.int64)] * len(encoded.windows)

    def decode(self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any) -> Document:
        merged = np.mean(logits, axis=0, dtype=float)
        return replace(
            encoded.document,
            label=config.id2label[int(merged.argmax())],
            scores=named_scores(softmax(merged), config.id2label),
        )


class InferenceTask(ClassifyTask):
    name = "nli"
    metric = "accuracy"
    needs_pair = True


CLASSIFY = ClassifyTask()
NLI = InferenceTask()
