"""One label for a text, or for a pair of texts."""

from collections.abc import Sequence
from dataclasses import replace
from operator import eq
from typing import Any

import numpy as np

from geistmed.cards.task_card import MICRO_AVERAGES, TaskCard
from geistmed.data.document import Document
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.lexical import Baseline
from geistmed.tasks.scores import Ranking, Tally, label_columns, named_scores
from geistmed.tasks.task import IGNORE, Task, softmax

PRINTING_CODE = "print(document.label, round(document.scores[document.label], 2))"
CLASSIFY_CODE = """def predict(*texts):
    # The likeliest label, and its probability.
    score, index = read(*texts)[1].mean(0).softmax(-1).max(-1)
    return model.config.id2label[int(index)], float(score)


print(predict("Die Patientin klagt über Übelkeit und Schwindel."{second_text}))"""


class DocumentTask(Task):
    """A task that labels a document as a whole."""

    auto_class: str | None = "AutoModelForSequenceClassification"
    trial_metric = "auroc"

    def tally(self, gold: Sequence[Document], predicted: Sequence[Document]) -> Tally:
        is_right = np.array(list(map(eq, map(self.items, gold), map(self.items, predicted))), int)
        columns = label_columns([self.labels_of(document) for document in gold], predicted)
        return replace(
            super().tally(gold, predicted),
            shares={"accuracy": (is_right, np.ones_like(is_right))},
            rankings={label: Ranking(*column) for label, column in columns.items()},
        )


class ClassifyTask(DocumentTask):
    """The choice of one label, from the mean of the windows' logits."""

    name = "classify"
    field = "label"
    problem_type = "single_label_classification"
    metric = "macro_f1"
    official_metrics: tuple[str, ...] = ("germeval2018",)
    card = TaskCard(
        "text classifier",
        standalone_code=CLASSIFY_CODE.format(second_text=""),
        printing_code=PRINTING_CODE,
        scoring=MICRO_AVERAGES,
    )

    def adopts(self, config: Any) -> bool:
        return config.num_labels > 1 and config.problem_type in (None, self.problem_type)

    def without_network(self) -> Task:
        return ClassifyBaseline() if type(self) is ClassifyTask else super().without_network()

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


class ClassifyBaseline(Baseline, ClassifyTask):
    """`classify` without a network."""


class InferenceTask(ClassifyTask):
    """The choice of one label for a pair of texts, as in natural language inference."""

    name = "nli"
    metric = "accuracy"
    official_metrics = ()
    needs_pair = True
    card = TaskCard(
        "classifier of text pairs",
        standalone_code=CLASSIFY_CODE.format(second_text=', "Ihr ist übel."'),
        printing_code=PRINTING_CODE,
        scoring=MICRO_AVERAGES,
    )


CLASSIFY = ClassifyTask()
NLI = InferenceTask()
