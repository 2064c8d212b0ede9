"""The document that every reader yields, and its form in JSON Lines."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True, order=True)
class Entity:
    """`text[start:end]`, in Python characters."""

    start: int
    end: int
    label: str
    score: float | None = field(default=None, compare=False)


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

    def to_dict(self) -> dict[str, Any]:
        return asdict(self, dict_factory=_without_empty)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), ensure_ascii=False)


def _without_empty(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in fields
        if value is not None and name != "origin"
    }


def fingerprint(documents: Iterable[Document]) -> str:
    """Identifies the content, whatever format it was read from."""
    digest = hashlib.sha256()
    for document in documents:
        digest.update(json.dumps({**document.to_dict(), "id": None}).encode())
    return digest.hexdigest()[:16]
