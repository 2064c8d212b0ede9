"""The document that every reader yields, and its form in JSON Lines."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, order=True)
class Entity:
    """`text[start:end]`, in Python characters."""

    start: int
    end: int
    label: str
    score: float | None = field(default=None, compare=False)
    fragments: tuple[tuple[int, int], ...] = ()  # of a span with gaps, from `start` to `end`
    attributes: dict[str, bool | str] = field(default_factory=dict, compare=False)

    @property
    def parts(self) -> tuple[tuple[int, int], ...]:
        return self.fragments or ((self.start, self.end),)

    def covered(self, text: str) -> str:
        return " ".join(text[start:end] for start, end in self.parts)

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"start": self.start, "end": self.end, "label": self.label}
        more = {"fragments": list(map(list, self.fragments)), "attributes": self.attributes}
        fields |= {} if self.score is None else {"score": self.score}
        return fields | {name: value for name, value in more.items() if value}


@dataclass(frozen=True)
class Document:
    """A text with what is known or predicted about it. None means "not labelled that way"."""

    id: str
    text: str
    text_pair: str | None = None
    entities: tuple[Entity, ...] | None = None
    label: str | None = None
    labels: tuple[str, ...] | None = None
    scores: dict[str, float] | None = None  # a prediction's probability for every label
    origin: str = field(default="", compare=False, repr=False)  # "file, line 3", for messages
    meta: dict[str, Any] = field(default_factory=dict, compare=False)  # the input's other columns
    # For each predicted label, the passages that raised it: their `start`, `end` and `score`.
    evidence: dict[str, list[dict[str, Any]]] = field(default_factory=dict, compare=False)
    # In a prediction, the input's own spans with predicted attributes. It is never written.
    given: tuple[Entity, ...] | None = field(default=None, compare=False, repr=False)

    @property
    def texts(self) -> list[str]:
        return [self.text] if self.text_pair is None else [self.text, self.text_pair]

    def _content(self) -> dict[str, Any]:
        fields = {
            "text": self.text,
            "text_pair": self.text_pair,
            "entities": self.entities and [entity.to_dict() for entity in self.entities],
            "label": self.label,
            "labels": self.labels,
            "scores": self.scores,
        }
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in fields.items()
            if value is not None
        }

    def to_dict(self) -> dict[str, Any]:
        fields = {"id": self.id, **self._content()}
        for entity, span in zip(self.entities or (), fields.get("entities", ()), strict=True):
            span["text"] = entity.covered(self.text)
        more = {"evidence": self.evidence, "meta": self.meta}
        return fields | {name: value for name, value in more.items() if value}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), ensure_ascii=False)


def fingerprint(documents: Iterable[Document]) -> str:
    """Identifies the content, whatever format it was read from. Stored runs depend on it."""
    digest = hashlib.sha256()
    for document in documents:
        digest.update(json.dumps({"id": None, **document._content()}).encode())
    return digest.hexdigest()[:16]
