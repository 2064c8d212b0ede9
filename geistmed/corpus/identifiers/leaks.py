"""What stayed of the identifiers that people have marked. White space is not counted."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geistmed.corpus.identifiers.findings import Finding
from geistmed.data.document import Document


@dataclass(frozen=True)
class Stayed:
    spans: int
    spans_stayed: int  # whole or in part
    characters: int
    characters_stayed: int
    share_stayed: float


@dataclass(frozen=True)
class Leaks(Stayed):
    by_kind: dict[str, Stayed]
    by_document: dict[str, Stayed]  # by its number in the gold data, since an id may be a name
    other_characters: int
    other_replaced: int
    share_other_replaced: float


def _stayed(counts: Counter[str]) -> tuple[int, int, int, int, float]:
    share = counts["left"] / max(counts["size"], 1)
    return counts["spans"], counts["leaky"], counts["size"], counts["left"], share


class LeakCount:
    def __init__(self) -> None:
        self.kinds: dict[str, Counter[str]] = defaultdict(Counter)
        self.documents: dict[int, Counter[str]] = {}

    def add(self, number: int, gold: Document, found: Sequence[Finding]) -> None:
        visible = np.array([not letter.isspace() for letter in gold.text], dtype=bool)
        left, marked = visible.copy(), np.zeros_like(visible)
        for one in found:
            left[one.start : one.end] = False
        own = self.documents[number] = Counter()
        for entity in gold.entities or ():
            places = np.concatenate([np.arange(*part) for part in entity.parts])
            marked[places] = True
            counts = {"spans": 1, "leaky": int(left[places].any())}
            own.update(counts)
            self.kinds[entity.label].update(
                counts, size=int(visible[places].sum()), left=int(left[places].sum())
            )
        parts = {"size": marked & visible, "left": marked & left, "other": visible & ~marked}
        own.update(
            {name: int(x.sum()) for name, x in parts.items()},
            lost=int((parts["other"] & ~left).sum()),
        )

    def result(self) -> Leaks:
        total = Counter[str]()
        for own in self.documents.values():
            total.update(own)
        return Leaks(
            *_stayed(total),
            {kind: Stayed(*_stayed(own)) for kind, own in sorted(self.kinds.items())},
            {str(number): Stayed(*_stayed(own)) for number, own in sorted(self.documents.items())},
            *(total["other"], total["lost"], total["lost"] / max(total["other"], 1)),
        )
