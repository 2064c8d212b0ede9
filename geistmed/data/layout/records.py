"""A record of JSON, Parquet or a table -> a document."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from geistmed.data.document import Document, Entity
from geistmed.data.formats import ReadSettings, field_of, option_for
from geistmed.data.layout.columns import Columns, listed, named_columns
from geistmed.data.spans import (
    check_tag,
    label_name,
    read_span,
    shown,
    tagged_entities,
    token_spans,
)
from geistmed.errors import GeistmedError

LABEL_SEPARATORS = "|;,"


def as_string(value: Any) -> str:
    """A number reads as it was typed: 3 is "3", also where it was stored as 3.0."""
    if value is None or value != value:  # NaN is how pandas writes an empty cell
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _as_list(value: Any) -> Any:
    """A list that was written into a cell, as JSON or by pandas. Anything else stays."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        for parse in (json.loads, ast.literal_eval):
            try:
                parsed = parse(value.strip())
                return [list(item) if isinstance(item, tuple) else item for item in parsed]
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return value


def _text(value: Any) -> str:
    if isinstance(value, list | Mapping | bytes):
        raise GeistmedError(f"{shown(value)} is no text. Name the text with --text-column.")
    return value if isinstance(value, str) else as_string(value)


def _name(value: Any) -> str:
    if isinstance(value, list | Mapping):
        raise GeistmedError(f"{shown(value)} is no label. For spans, use {option_for('entities')}.")
    return label_name(as_string(value))


def _label(value: Any) -> str | None:
    if isinstance(value, list):  # doccano writes a single class as a list too
        names = [_name(item) for item in value]
        if len(names) > 1:
            raise GeistmedError(
                f"there are several labels, {shown(value)}. Use {option_for('labels')}."
            )
        value = names[0] if names else None
    return _name(value) or None


def _labels(value: Any, separators: str) -> tuple[str, ...]:
    value = _as_list(value)
    items = value if isinstance(value, list) else re.split(f"[{separators}]", _name(value))
    return tuple(dict.fromkeys(filter(None, map(_name, items))))


def _tokens(value: Any) -> list[str]:
    if not isinstance(tokens := _as_list(value), list):
        raise GeistmedError(f"{shown(value)} is no list of tokens.")
    return [_text(token) for token in tokens]


def _entities(row: Sequence[Any], columns: Columns, text: str) -> tuple[Entity, ...] | None:
    tagged = columns.tokens is not None and columns.tags is not None
    if (place := columns.tags if columns.entities is None and tagged else columns.entities) is None:
        return None
    items = [] if row[place] == "" else _as_list(row[place])
    if items is None:
        return None
    if isinstance(items, Mapping) and all(isinstance(part, list) for part in items.values()):
        parts = zip(*items.values(), strict=False)  # how `datasets` stores a list of spans
        items = [dict(zip(items, span, strict=True)) for span in parts]
    if not isinstance(items, list):
        raise GeistmedError(
            f"{shown(items)} is no list of spans. For a class, use {option_for('label')}."
        )
    if columns.tokens is None or not items or isinstance(items[0], list | Mapping):
        return tuple(read_span(span, text) for span in items)
    tokens = _tokens(row[columns.tokens])
    if len(tokens) != len(items):
        raise GeistmedError(f"there are {len(tokens)} tokens and {len(items)} tags.")
    return tuple(tagged_entities(token_spans(tokens, text), [check_tag(tag) for tag in items]))


def _scores(value: Any) -> dict[str, float] | None:
    if isinstance(value, Mapping) and all(isinstance(x, int | float) for x in value.values()):
        return dict(value)
    return None


def _field(name: str, row: Sequence[Any], columns: Columns, text: str, separators: str) -> Any:
    if name == "entities":
        return _entities(row, columns, text)
    if (place := getattr(columns, name)) is None:
        return None
    return _label(row[place]) if name == "label" else _labels(row[place], separators)


def _other_labels(row: Sequence[Any], columns: Columns, text: str) -> dict[str, Any]:
    """Whatever labels can be read where no task says what they are: each by its shape."""
    found: dict[str, Any] = {}
    if columns.label is not None and not isinstance(row[columns.label], list | Mapping):
        found["label"] = _label(row[columns.label])
    try:
        spans = _entities(row, columns, text)
        if spans or columns.entities != columns.labels:
            found["entities"] = spans
    except GeistmedError:
        spans = None
    is_tags = spans is not None and columns.tokens is not None and columns.tags == columns.labels
    items = None if columns.labels is None or is_tags else row[columns.labels]
    if isinstance(items, list) and not any(isinstance(item, list | Mapping) for item in items):
        found["labels"] = _labels(items, LABEL_SEPARATORS)
    return found


def to_document(
    row: Sequence[Any],
    columns: Columns,
    task: str | None,
    origin: str,
    separators: str = LABEL_SEPARATORS,
) -> Document:
    try:
        if columns.text is not None:
            text = _text(row[columns.text])
        else:
            assert columns.tokens is not None
            text = " ".join(_tokens(row[columns.tokens]))
        pair = None if columns.text_pair is None else row[columns.text_pair]
        if field := field_of(task):
            labels = {field: _field(field, row, columns, text, separators)}
        else:
            labels = _other_labels(row, columns, text)
        return Document(
            "" if columns.id is None else as_string(row[columns.id]).strip(),
            text,
            None if pair is None else _text(pair),
            scores=None if columns.scores is None else _scores(row[columns.scores]),
            origin=origin,
            **labels,
        )
    except GeistmedError as error:
        raise GeistmedError(f"{origin}: {error}") from None


def record_columns(
    names: Sequence[str], settings: ReadSettings, task: str | None, where: str
) -> Columns:
    """The columns of data that always names them, so that nothing needs a guess."""
    columns = named_columns(names, settings, task, where)
    if columns.text is None and columns.tokens is None:
        raise GeistmedError(
            f"{where}: there is no column 'text'. {listed(names) if names else 'It is empty.'} "
            "Name the text with --text-column."
        )
    field = field_of(task)
    is_tagged = field_of(task) == "entities" and None not in (columns.tokens, columns.tags)
    if field and getattr(columns, field) is None and not is_tagged:
        raise GeistmedError(
            f"{where}: the task {task} needs a column '{field}'. {listed(names)} "
            "Check --task, or name the labels with --label-column."
        )
    return columns


def read_records(
    records: Iterable[tuple[str, Any]], settings: ReadSettings, task: str | None
) -> Iterator[Document]:
    """From pairs of a place in the file and the record there. Each may have its own keys."""

    @lru_cache(maxsize=64)
    def columns_of(names: tuple[str, ...]) -> Columns:
        return record_columns(names, settings, task, origin)

    for origin, record in records:
        if not isinstance(record, dict):
            raise GeistmedError(
                f'{origin}: {shown(record)} is no object such as {{"text": "..."}}.'
            )
        yield to_document(list(record.values()), columns_of(tuple(record)), task, origin)
