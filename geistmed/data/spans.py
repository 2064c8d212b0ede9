"""Entities from offsets or from one tag for each token, and the relations between them."""

import json
import logging
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from geistmed.data.document import Candidate, Document, Entity, Relation
from geistmed.data.formats import leave_out
from geistmed.data.layout.cells import as_string
from geistmed.data.words import cuts_a_word, trim
from geistmed.errors import GeistmedError, count_of

log = logging.getLogger(__name__)

TAG = re.compile(r"O|[BIESLU][-_]\S.*")
_TWO_UTF16_UNITS = re.compile("[\U00010000-\U0010ffff]")

# The keys that other tools use for a span's start, its end and its label. The earlier one counts.
_OTHER_KEYS = {
    "start": ("start_offset", "begin"),
    "end": ("end_offset",),
    "label": ("type", "entity_group", "labels"),
}
_CODE_KEYS = frozenset({"code", "code_system", "second_code", "has_subcodes", "candidates"})


_QuotedSpan = tuple[Entity, str | None]  # with the text that the file says it covers


def shown(value: Any) -> str:
    """Return a value from a file in a form that is short enough for a message."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 60 else f"{text[:57]}..."


def label_name(label: str) -> str:
    """Normalize a label, so that an umlaut is the same whether it is one character or two."""
    return unicodedata.normalize("NFC", label.strip())


def check_span(entity: Entity, text: str) -> Entity:
    """Return the entity if it lies in the text and its fragments are in order."""
    if not 0 <= entity.start < entity.end <= len(text):
        raise GeistmedError(
            f"the span {entity.start} to {entity.end} ({entity.label}) is empty or outside the "
            f"text, which has {count_of(len(text), 'character')}. Offsets count characters from "
            "0, and the end is exclusive."
        )
    if not entity.fragments:
        return entity
    edges = list(sum(entity.fragments, ()))
    if edges != sorted(edges) or (edges[0], edges[-1]) != (entity.start, entity.end):
        raise GeistmedError(
            f"the fragments {shown(entity.fragments)} must follow one another from the span's "
            f"start, {entity.start}, to its end, {entity.end}."
        )
    return entity


def entity_of(parts: Iterable[tuple[int, int]], label: str, **fields: Any) -> Entity:
    """Build an entity from one stretch of text, or from several with gaps between them."""
    ordered = tuple(sorted(parts))
    fragments = ordered if len(ordered) > 1 else ()
    return Entity(ordered[0][0], ordered[-1][1], label, fragments=fragments, **fields)


def attribute_value(value: Any) -> bool | str:
    """Read true and false as booleans, also from formats that hold only strings."""
    name = label_name(str(value))
    return {"true": True, "false": False}.get(name.lower(), name)


def attribute_text(value: bool | str) -> str:
    """Spell an attribute's value for a format that holds only strings."""
    return value if isinstance(value, str) else json.dumps(value)


def whole_number(value: Any) -> int:
    """Read 3, 3.0 or "3" as an integer. Any other value raises an error."""
    if type(value) is int:
        return value
    if isinstance(value, bool) or not float(value).is_integer():
        raise ValueError
    return int(value)


def score_of(fields: Mapping[str, Any]) -> float | None:
    """Return the `score` of a span or a relation, if it has one that is a number."""
    score = fields.get("score")
    return score if isinstance(score, (int, float)) else None


def _code_fields(fields: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Read a span's code and candidates. Other tools use these keys too, in other shapes."""
    codes: dict[str, Any] = {"has_subcodes": fields.get("has_subcodes") is True}
    for key in ("code", "code_system", "second_code"):
        if isinstance(fields.get(key), list | Mapping):
            leave_out("codes that are no single string", origin)
        else:
            codes[key] = as_string(fields.get(key)).strip() or None
    try:
        codes["candidates"] = tuple(
            Candidate(as_string(entry["code"]), as_string(entry["name"]), float(entry["score"]))
            for entry in fields.get("candidates") or ()
        )
    except (KeyError, TypeError, ValueError):
        leave_out("candidates without a code, a name and a score", origin)
    return codes


@lru_cache(64)
def _own_keys(keys: tuple[Any, ...]) -> tuple[str, ...]:
    """Return our names for a span's keys. Most spans of a file have the same, hence the cache."""
    names = [str(key).lower() for key in keys]
    for own, others in _OTHER_KEYS.items():
        if found := next((name for name in (own, *others) if name in names), None):
            names[names.index(found)] = own
    return tuple(names)


def _read_span(span: Any, origin: str) -> _QuotedSpan:
    """Read `{"start", "end", "label"}`, or a list of those three values."""
    try:
        if isinstance(span, list):
            fields = dict(zip(_OTHER_KEYS, span, strict=True))
        else:
            fields = dict(zip(_own_keys(tuple(span)), span.values(), strict=True))
        start, end = whole_number(fields["start"]), whole_number(fields["end"])
        [label] = fields["label"] if isinstance(fields["label"], list) else [fields["label"]]
        if not isinstance(label, (str, int)) or not (label := label_name(str(label))):
            raise ValueError
        details = {} if _CODE_KEYS.isdisjoint(fields) else _code_fields(fields, origin)
        if fragments := fields.get("fragments"):
            parts = sorted((whole_number(first), whole_number(last)) for first, last in fragments)
            details["fragments"] = () if parts == [(start, end)] else tuple(parts)
        if attributes := fields.get("attributes"):
            details["attributes"] = {
                label_name(name): attribute_value(value)
                for name, value in attributes.items()
                if value not in (None, "")
            }
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError):
        raise GeistmedError(
            f'{shown(span)} is no span. Write {{"start": 4, "end": 9, "label": "DATE"}}.'
        ) from None
    entity, quoted = Entity(start, end, label, score_of(fields), **details), fields.get("text")
    return entity, quoted if isinstance(quoted, str) else None


def _covers(entity: Entity, quoted: str, text: str) -> bool:
    covered = entity.covered(text)
    return quoted == covered or _words(quoted) in map(
        _words, (covered, text[entity.start : entity.end])
    )


def _words(passage: str) -> list[str]:
    return passage.replace("\\n", " ").split()  # Label Studio spells out a line break


def _is_plausible(entity: Entity, quoted: str | None, text: str) -> bool:
    """Say whether a span covers what it quotes or, without a quote, whole words."""
    start, end = entity.start, entity.end
    if not 0 <= start < end <= len(text):
        return False
    if quoted is not None:
        return _covers(entity, quoted, text)
    return trim(text, start, end) == (start, end) and not cuts_a_word(text, start, end)


def _in_characters(
    spans: list[_QuotedSpan], items: Sequence[Any], text: str, origin: str
) -> list[_QuotedSpan]:
    """Convert offsets that count UTF-16 units, as doccano's do, if the text shows that they do."""
    matches = enumerate(_TWO_UTF16_UNITS.finditer(text))
    wide_offsets = [match.start() + earlier for earlier, match in matches]
    if not wide_offsets or all(entity.end <= wide_offsets[0] for entity, _ in spans):
        return spans

    def convert(offset: int) -> int:
        return offset - bisect_left(wide_offsets, offset)

    converted = [
        (replace(entity, start=convert(entity.start), end=convert(entity.end)), quoted)
        for entity, quoted in spans
    ]
    plausible_as_given = sum(_is_plausible(*span, text) for span in spans)
    plausible_converted = sum(_is_plausible(*span, text) for span in converted)
    if plausible_converted > plausible_as_given:
        log.info("%s: the offsets count UTF-16 units, and are converted.", origin)
        return converted
    may_be_doccano = any(isinstance(item, list) or "start_offset" in item for item in items)
    if plausible_converted == plausible_as_given and may_be_doccano:
        log.warning(
            "%s: the offsets are taken as characters. If they count UTF-16 units, as "
            "doccano's do, the spans after an emoji are shifted.",
            origin,
        )
    return spans


def read_spans(items: Sequence[Any], text: str, origin: str) -> tuple[Entity, ...]:
    """Read a record's list of spans, in its order, and check each against the text."""
    spans = _in_characters([_read_span(item, origin) for item in items], items, text, origin)
    for entity, quoted in spans:
        covered = check_span(entity, text).covered(text)
        vars(entity)["text"] = covered  # nobody else holds it yet, so its document need not copy it
        if quoted not in (None, covered) and not _covers(entity, quoted or "", text):
            raise GeistmedError(
                f"the span {entity.start} to {entity.end} should cover {shown(quoted)}, but covers "
                f"{shown(covered)}. Offsets count characters from 0, and the end is "
                "exclusive."
            )
    return tuple([entity for entity, _ in spans])


def check_tag(tag: Any) -> str:
    """Return the tag if it belongs to IOB, IOBES or BILOU."""
    if not isinstance(tag, str) or not TAG.fullmatch(tag):
        raise GeistmedError(
            f"the tag {shown(tag)} is in no known scheme. Use tags such as O, B-DATE and I-DATE "
            "(IOB, IOBES or BILOU)."
        )
    return tag


def token_spans(tokens: Sequence[str], text: str) -> list[tuple[int, int]]:
    """Return the start and end of each token in the text."""
    spans, end = [], 0
    for token in tokens:
        if (start := text.find(token, end)) < 0:
            raise GeistmedError(f"the token {shown(token)} is not in the text. Leave the text out.")
        end = start + len(token)
        spans.append((start, end))
    return spans


def tagged_entities(spans: Sequence[tuple[int, int]], tags: Sequence[str]) -> list[Entity]:
    """Join tagged tokens into entities. As in conlleval, an `I` after an `O` begins one."""
    entities: list[Entity] = []
    open_label = None
    for (start, end), tag in zip(spans, tags, strict=True):
        prefix, label = tag[0], tag[2:]
        if prefix in "IEL" and label == open_label:
            entities[-1] = Entity(entities[-1].start, end, label)
        elif prefix != "O":
            entities.append(Entity(start, end, label))
        open_label = label if prefix in "BI" else None
    return entities


def trimmed(document: Document) -> Document:
    """Remove blanks from the edges of a document's spans, so that spans can be compared."""

    def without_blanks(entity: Entity) -> Entity:
        parts = [trim(document.text, *part) for part in entity.parts]
        parts = [(start, end) for start, end in parts if start < end] or list(entity.parts)
        if tuple(parts) == entity.parts:
            return entity
        span = entity_of(parts, entity.label)
        return replace(entity, start=span.start, end=span.end, fragments=span.fragments)

    entities = tuple(map(without_blanks, document.entities or ()))
    return document if entities == (document.entities or ()) else document.edit_entities(entities)


_BY_INDEX, _BY_ID = ("head", "tail"), ("from_id", "to_id")


def is_relation_list(items: Any) -> bool:
    """Tell relations from a user's column of the same name, which travels on as `meta`."""
    if not isinstance(items, list):
        return False
    return not items or any(
        isinstance(item, Mapping) and isinstance(item.get(key), int | float | str)
        for item in items
        for key in ("tail", "to_id")
    )


def _read_relation(item: Any, index_of_id: Mapping[Any, int]) -> Relation:
    try:
        if item.get("from_id") is None:
            head, tail = (whole_number(item[key]) for key in _BY_INDEX)
        else:
            head, tail = (index_of_id[item[key]] for key in _BY_ID)
        label = item["type"] if item.get("label") is None else item["label"]
        if not isinstance(label, str | int) or not str(label).strip():
            raise ValueError
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise GeistmedError(
            f"{shown(item)} is no relation between two of the document's entities. Write "
            '{"label": "dose", "head": 0, "tail": 1}, with indices in its list of entities.'
        ) from None
    return Relation(label_name(str(label)), head, tail, score_of(item))


def read_relations(items: Sequence[Any], spans: Sequence[Any]) -> tuple[Relation, ...]:
    """Read relations that refer to the record's `spans` by index or, as doccano's do, by id."""
    index_of_id = {
        span["id"]: index
        for index, span in enumerate(spans)
        if isinstance(span, Mapping) and isinstance(span.get("id"), int | str)
    }
    return tuple(_read_relation(item, index_of_id) for item in items)
