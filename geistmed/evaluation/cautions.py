"""Reasons not to believe a score. They name no text and no patient, since cards carry them."""

from collections import Counter
from collections.abc import Sequence

from geistmed.data.document import Document
from geistmed.data.groups import group_of
from geistmed.tasks.scores import Counts
from geistmed.tasks.task import Task

TINY = 50  # documents: with fewer, one of them is over two points


def overlaps(
    train: Sequence[Document], other: Sequence[Document], role: str, column: str | None
) -> list[str]:
    texts = {tuple(one.texts) for one in train}
    shared = {"texts are also": sum(tuple(one.texts) in texts for one in other)}
    if column:
        sides = ({group_of(one, column) for one in side} for side in (train, other))
        shared["patients are also"] = len(set.intersection(*sides))
    return [
        f"{count} {role} {what} in the training data, which flatters scores."
        for what, count in shared.items()
        if count
    ]


def cautions(
    task: Task, gold: Sequence[Document], predicted: Sequence[Document], role: str
) -> list[str]:
    said = []
    if len(gold) < TINY:
        said.append(f"The {role} set is tiny ({len(gold)} documents), so its scores are unsure.")
    true = [frozenset(task.items(one)) for one in gold]
    if task.field in ("label", "labels") and any(true):
        commonest = [
            Counter(filter(None, true)).most_common(1)[0][0],
            {Counter(item for own in true for item in own).most_common(1)[0][0]},
        ]
        constant = max(Counts(true, [answer] * len(true)).f1 for answer in commonest)
        if constant >= Counts(true, list(map(task.items, predicted))).f1:
            said.append(
                f"Always giving the commonest answer does as well on the {role} set "
                f"(micro F1 {constant:.3f}), so the model has shown no skill."
            )
    return said
