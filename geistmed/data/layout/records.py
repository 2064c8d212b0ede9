"""Documents from the records of JSON, Parquet or a table."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from geistmed.data.document import Document, Entity
from geistmed.data.formats import Annotation, Read, ReadSettings, wanted_field
from geistmed.data.layout.cells import as_string, as_structure
from geistmed.data.layout.columns import Columns, fold, listed, meta_places, named_columns
from geistmed.data.layout.labels import FLAGS, LabelStyle, listed_items
from geistmed.data.left_out import leave_out
from geistmed.data.relations import is_relation_list, read_relations
from geistmed.data.spans import check_tag, read_spans, shown, tagged_entities, token_spans
from geistmed.errors import GeistmedError, count_of

log = logging.getLogger(__name__)

# How much of a file decides its layout.
SAMPLE_ROWS, FEWEST_ROWS = 1000, 20
SAMPLE_CHARACTERS = 1_000_000

Item = TypeVar("Item")


class Record(NamedTuple):
    """One row or object of a file, with its place there and the roles of its cells."""

    origin: str
    cells: Sequence[Any]
    columns: Columns

    def get(self, role: str) -> Any:
        """Return the cell that has this role, or None if no column has it."""
        place = getattr(self.columns, role)
        return None if place is None else self.cells[place]


def peek(items: Iterator[Item], size: Callable[[Item], int]) -> tuple[list[Item], Iterator[Item]]:
    """Return a sample of the first items, and the rest.

    A fault that the file has within the sample is raised only after the items before it.
    """
    sample, total_size = [], 0
    try:
        for item in islice(items, SAMPLE_ROWS):
            sample.append(item)
            total_size += size(item)
            if total_size > SAMPLE_CHARACTERS and len(sample) > FEWEST_ROWS:
                break
    except GeistmedError as error:
        if not sample:
            raise
        return sample, _raising(error)
    return sample, items


def _raising(error: GeistmedError) -> Iterator[Any]:
    yield from ()
    raise error


def _text(value: Any) -> str:
    if isinstance(value, list | Mapping | bytes):
        raise GeistmedError(f"{shown(value)} is no text. Name the text with --text-column.")
    return value if isinstance(value, str) else as_string(value)


def _tokens(record: Record) -> list[str]:
    if not isinstance(tokens := as_structure(record.get("tokens")), list):
        raise GeistmedError(f"{shown(tokens)} is no list of tokens.")
    return [_text(token) for token in tokens]


def _items(cell: Any) -> Any:
    """Return the list in a cell. `datasets` stores a list of objects as an object of lists."""
    items = [] if cell == "" else as_structure(cell)
    if isinstance(items, Mapping) and all(isinstance(values, list) for values in items.values()):
        rows = zip(*items.values(), strict=False)
        return [dict(zip(items, row, strict=True)) for row in rows]
    return items


def _entities_role(columns: Columns) -> str:
    return "tags" if columns.entities is None and columns.is_tagged else "entities"


def _entities(record: Record, text: str) -> tuple[Entity, ...] | None:
    if (items := _items(record.get(_entities_role(record.columns)))) is None:
        return None
    if not isinstance(items, list):
        raise GeistmedError(
            f"{shown(items)} is no list of spans. For a class, use --task classify."
        )
    if record.columns.tokens is None or not items or isinstance(items[0], list | Mapping):
        return read_spans(items, text, record.origin)
    tokens = _tokens(record)
    if len(tokens) != len(items):
        raise GeistmedError(
            f"it has {count_of(len(tokens), 'token')} and {count_of(len(items), 'tag')}."
        )
    return tuple(tagged_entities(token_spans(tokens, text), [check_tag(tag) for tag in items]))


def _flagged_labels(record: Record) -> tuple[str, ...]:
    """Return the labels whose own columns hold a 1 or an x."""
    names = record.columns.names
    cells = {names[place]: as_string(record.cells[place]) for place in record.columns.flags}
    for name, cell in cells.items():
        if cell.strip() and cell.strip().lower() not in FLAGS:
            raise GeistmedError(f"column '{name}' holds {shown(cell)}. Write 1 or 0.")
    return tuple(name for name, cell in cells.items() if FLAGS.get(cell.strip().lower()))


def _field_value(field: str, record: Record, text: str, style: LabelStyle) -> Any:
    """Read a document's `entities`, `label` or `labels`."""
    if field == "entities":
        return _entities(record, text)
    if record.columns.flags:
        return _flagged_labels(record)
    if getattr(record.columns, field) is None:
        return None
    return getattr(style, field)(record.get(field))


def _fields_by_shape(record: Record, text: str, style: LabelStyle) -> dict[str, Any]:
    """Read whatever labels the record has, where no task says which to expect."""
    columns, fields = record.columns, ["entities"]
    if not style.several and listed_items(record.get("label"), False) is None:
        fields.append("label")
    if style.several or listed_items(record.get("labels"), False) is not None:
        fields.append("labels")
    values = {}
    for field in fields:
        with suppress(GeistmedError):
            values[field] = _field_value(field, record, text, style)
    # One column, such as `label`, can be the candidate for several fields. Spans win if it has any.
    spans_place = getattr(columns, _entities_role(columns))
    if values.get("entities"):
        return {
            field: value
            for field, value in values.items()
            if field == "entities" or getattr(columns, field) != spans_place
        }
    return values | ({"entities": None} if spans_place == columns.labels else {})


def _mapping_of(cell: Any, value_type: Any) -> dict[str, Any] | None:
    """Return the object in a cell, if all its values have that type."""
    mapping = as_structure(cell)
    if not isinstance(mapping, Mapping):
        return None
    fits = all(isinstance(value, value_type) for value in mapping.values())
    return dict(mapping) if fits else None


def _relations_place(record: Record) -> int | None:
    for place, name in enumerate(record.columns.names):
        if name.strip().lower() == "relations" and is_relation_list(_items(record.cells[place])):
            return place
    return None


def _meta(record: Record, field: str | None, relations_place: int | None) -> dict[str, Any]:
    meta: dict[str, Any] = {}
    for name, place in meta_places(record.columns, field):
        if place == relations_place:
            continue
        value = record.cells[place]
        if not isinstance(value, str | int | float | None):  # dates and decimals become text
            value = json.loads(json.dumps(value, default=str))
        meta |= value if name == "meta" and isinstance(value, dict) else {name: value}
    return {name: value for name, value in meta.items() if as_string(value)}


def _document(record: Record, field: str | None, style: LabelStyle) -> Document:
    has_text = record.columns.text is not None
    text = _text(record.get("text")) if has_text else " ".join(_tokens(record))
    pair, relations_place = record.get("text_pair"), _relations_place(record)
    if field:
        labels = {field: _field_value(field, record, text, style)}
    else:
        labels = _fields_by_shape(record, text, style)
    document = Document(
        as_string(record.get("id")).strip(),
        text,
        None if pair is None else _text(pair),
        scores=_mapping_of(record.get("scores"), int | float),
        origin=record.origin,
        meta=_meta(record, field, relations_place),
        evidence=_mapping_of(record.get("evidence"), list) or {},
        **labels,
    )
    if relations_place is None or document.entities is None:
        return document
    items, spans = _items(record.cells[relations_place]), _items(record.get("entities")) or []
    try:
        return replace(document, relations=read_relations(items, spans))
    except GeistmedError:
        if field:
            raise
        leave_out("faulty lists of relations", record.origin)
        return document


def _label_style(sample: Sequence[Record], field: str | None, settings: ReadSettings) -> LabelStyle:
    """Find out from the first records how a cell lists its labels."""
    cells = [record.get(field or "labels") for record in sample if field != "entities"]
    try:
        style = LabelStyle.of(cells, field == "labels", settings.label_separator)
    except GeistmedError as error:
        raise GeistmedError(f"{sample[0].origin} and on: {error}") from None
    if field is None and sample and (place := sample[0].columns.labels) is not None:
        with suppress(GeistmedError):  # no task says that there are several, but the column may
            name = sample[0].columns.names[place]
            column = [record.get("labels") for record in sample if name in record.columns.names]
            several = LabelStyle.of(column, True, settings.label_separator)
            is_plural = fold(name) == "labels"
            if several.separator == "#" or (is_plural and several.separator):
                return several
    if style.positions and field:
        log.info("%s and on: labels are named by their position, from 0.", sample[0].origin)
    return style


def to_documents(
    records: Iterable[Record | GeistmedError], settings: ReadSettings, annotation: Annotation | None
) -> Iterator[Read]:
    """Yield a document for each record, or the error that says why it is none."""

    def size(record: Record | GeistmedError) -> int:
        return len(str(record.cells)) if isinstance(record, Record) else 0

    field = wanted_field(annotation)
    sample, rest = peek(iter(records), size)
    readable = [record for record in sample if isinstance(record, Record)]
    style = _label_style(readable, field, settings)
    for record in chain(sample, rest):
        if not isinstance(record, Record):
            yield record
            continue
        try:
            yield _document(record, field, style)
        except GeistmedError as error:
            yield GeistmedError(f"{record.origin}: {error}")


def _record_columns(
    record: Mapping[str, Any], settings: ReadSettings, annotation: Annotation | None, where: str
) -> Columns:
    """Return the roles of a record's keys. These have names, so nothing is guessed."""
    names, field = list(record), wanted_field(annotation)
    columns = named_columns(names, settings, annotation, where)
    if columns.text is None and columns.tokens is None:
        raise GeistmedError(
            f"{where}: there is no column 'text'. {listed(names) if names else 'It is empty.'} "
            "Name the text with --text-column."
        )
    if field == "labels" and columns.labels is None:
        cells = [as_string(value).lower() for value in record.values()]
        columns = columns.with_flags([place for place in columns.free if cells[place] in FLAGS])
    if annotation and field and not columns.holds(field):
        raise GeistmedError(
            f"{where}: {annotation.needed_by} needs a column '{field}'. {listed(names)} "
            "Check --task, or name the labels with --label-column."
        )
    return columns


def read_records(
    records: Iterable[tuple[str, Any]], settings: ReadSettings, annotation: Annotation | None
) -> Iterator[Read]:
    """Read pairs of a place in the file and the object or error there. The keys may vary."""

    def with_columns() -> Iterator[Record | GeistmedError]:
        @lru_cache(maxsize=64)
        def columns_of(names: tuple[str, ...]) -> Columns:
            return _record_columns(record, settings, annotation, origin)

        for origin, record in records:
            try:
                if isinstance(record, GeistmedError):
                    raise record
                if not isinstance(record, dict):
                    raise GeistmedError(
                        f'{origin}: {shown(record)} is no object such as {{"text": "..."}}.'
                    )
                yield Record(origin, list(record.values()), columns_of(tuple(record)))
            except GeistmedError as error:
                yield error

    return to_documents(with_columns(), settings, annotation)
