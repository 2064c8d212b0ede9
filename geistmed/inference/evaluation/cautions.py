"""Reasons not to believe a score. They name no text and no patient, since cards carry them."""

from collections import Counter
from collections.abc import Sequence

from geistmed.data.document import Document
from geistmed.data.groups import group_of
from geistmed.errors import count_of
from geistmed.tasks.scores import Counts
from geistmed.tasks.task import Task

TINY = 50  # documents: with fewer, each of them is worth over two points


def wording(document: Document) -> tuple[str, ...]:
    """Return what the copies of a text share, though an export has changed their white space."""
    return tuple("".join(text.split()) for text in document.texts)


def overlaps(
    train: Sequence[Document], scored: Sequence[Document], role: str, column: str | None
) -> list[str]:
    """Warn of the texts, and the patients in `column`, that are also in the training data."""
    train_texts = set(map(wording, train))
    shared = {"texts": sum(wording(document) in train_texts for document in scored)}
    if column:
        train_patients = {group_of(document, column) for document in train}
        scored_patients = {group_of(document, column) for document in scored}
        shared["patients"] = len(train_patients & scored_patients)
    return [
        f"The training data also has {count} of the {role} {kind}, which flatters scores."
        for kind, count in shared.items()
        if count
    ]


def cautions(
    task: Task, gold: Sequence[Document], predicted: Sequence[Document], role: str
) -> list[str]:
    """Warn of a tiny set, and of predictions that a constant answer does as well as."""
    warnings = []
    if len(gold) < TINY:
        warnings.append(
            f"The {role} set is tiny ({count_of(len(gold), 'document')}), so its scores are unsure."
        )
    if task.field not in ("label", "labels"):
        return warnings
    if any(gold_items := [frozenset(task.items(document)) for document in gold]):
        [(commonest_set, _)] = Counter(filter(None, gold_items)).most_common(1)
        all_items = (item for items in gold_items for item in items)
        [(commonest_label, _)] = Counter(all_items).most_common(1)
        constant_f1 = max(
            Counts(gold_items, [answer] * len(gold)).f1
            for answer in (commonest_set, {commonest_label})
        )
        if constant_f1 >= Counts(gold_items, list(map(task.items, predicted))).f1:
            warnings.append(
                f"Always giving the commonest answer does as well on the {role} set "
                f"(micro F1 {constant_f1:.3f}), so the model has shown no skill."
            )
    return warnings
