"""Entities from offsets, and from one tag for each token."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from geistmed.data.document import Entity
from geistmed.errors import GeistmedError

TAG = re.compile(r"O|[BIESLU][-_]\S.*")

_KEYS = (
    ("start", "start_offset", "begin"),
    ("end", "end_offset"),
    ("label", "type", "entity_group"),
)


def shown(value: Any) -> str:
    """A value from a file, short enough for a message."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 60 else f"{text[:57]}..."


def label_name(label: str) -> str:
    """An umlaut is the same label whether it is stored as one character or as two."""
    return unicodedata.normalize("NFC", label.strip())


def check_span(entity: Entity, text: str) -> Entity:
    if not 0 <= entity.start < entity.end <= len(text):
        raise GeistmedError(
            f"the span {entity.start} to {entity.end} ({entity.label}) is empty or outside the "
            f"text, which has {len(text):,} characters. Offsets count characters from 0, and the "
            "end is exclusive."
        )
    return entity


def _whole_number(value: Any) -> int | None:
    if type(value) is int:
        return value
    is_spelt = isinstance(value, str) and value.isdecimal()
    return int(value) if is_spelt or (isinstance(value, float) and value.is_integer()) else None


def read_span(span: Any, text: str) -> Entity:
    """From `{"start", "end", "label"}`, or from a list of the three as doccano writes it."""
    parts, covered, score = span, None, None
    if isinstance(span, Mapping):
        span = {key.lower(): value for key, value in span.items()}
        parts = [next((span[key] for key in keys if key in span), None) for keys in _KEYS]
        covered, score = span.get("text"), span.get("score")
    if not isinstance(parts, list) or len(parts) != 3:
        parts = [None] * 3
    start, end, label = _whole_number(parts[0]), _whole_number(parts[1]), parts[2]
    if start is None or end is None or not isinstance(label, str | int) or not str(label).strip():
        raise GeistmedError(
            f'{shown(span)} is no span. Write {{"start": 4, "end": 9, "label": "DATE"}}.'
        )
    score = score if isinstance(score, int | float) else None
    entity = check_span(Entity(start, end, label_name(str(label)), score), text)
    if isinstance(covered, str) and covered.split() != text[start:end].split():
        raise GeistmedError(
            f"the span {start} to {end} should cover {shown(covered)}, but covers "
            f"{shown(text[start:end])}. Offsets count characters from 0, and the end is exclusive."
        )
    return entity


def check_tag(tag: Any) -> str:
    if not isinstance(tag, str) or not TAG.fullmatch(tag):
        raise GeistmedError(
            f"the tag {shown(tag)} is in no known scheme. Use tags such as O, B-DATE and I-DATE "
            "(IOB, IOBES or BILOU)."
        )
    return tag


def token_spans(tokens: Sequence[str], text: str) -> list[tuple[int, int]]:
    """Where each token stands in the text."""
    spans, end = [], 0
    for token in tokens:
        if (start := text.find(token, end)) < 0:
            raise GeistmedError(f"the token {shown(token)} is not in the text. Leave the text out.")
        end = start + len(token)
        spans.append((start, end))
    return spans


def tagged_entities(spans: Sequence[tuple[int, int]], tags: Sequence[str]) -> list[Entity]:
    """As conlleval reads tags: an `I` that continues nothing begins an entity."""
    entities: list[Entity] = []
    unfinished = None
    for (start, end), tag in zip(spans, tags, strict=True):
        prefix, label = tag[0], tag[2:]
        if prefix in "IEL" and label == unfinished:
            entities[-1] = Entity(entities[-1].start, end, label)
        elif prefix != "O":
            entities.append(Entity(start, end, label))
        unfinished = label if prefix in "BI" else None
    return entities
