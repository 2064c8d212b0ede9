"""One label for a text, or for a pair of texts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from geistmed.data.document import Document
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.scores import Counts, Ranking, Tally
from geistmed.tasks.task import IGNORE, Metrics, Task


def named_scores(probabilities: np.ndarray, id2label: Mapping[int, str]) -> dict[str, float]:
    # Significant digits, not places: rare labels are ranked by very small scores.
    return {id2label[index]: float(f"{value:.6g}") for index, value in enumerate(probabilities)}


def label_columns(
    gold: Sequence[Sequence[str]], predicted: Sequence[Document]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each label, which documents have it and their scores. Empty if any lacks scores.

    A label that the model does not know scores zero everywhere, which is an AUROC of a half.
    """
    scores = [document.scores for document in predicted if document.scores]
    if len(scores) < len(predicted):
        return {}
    return {
        label: (
            np.array([label in own for own in gold]),
            np.array([own.get(label, 0.0) for own in scores]),
        )
        for label in sorted({label for own in (*gold, *scores) for label in own})
    }


class DocumentTask(Task):
    """A task that labels a document as a whole."""

    auto_class = "AutoModelForSequenceClassification"
    trial_metric = "auroc"

    def tally(self, gold: Sequence[Document], predicted: Sequence[Document]) -> Tally:
        true, guessed = (
            [{(label,) for label in self.labels_of(document)} for document in documents]
            for documents in (gold, predicted)
        )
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
