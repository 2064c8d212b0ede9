"""Documents from the records of JSON, Parquet or a table, and how a column spells its labels."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from geistmed.data.document import Document, Entity
from geistmed.data.formats import Annotation, Read, ReadSettings, leave_out, wanted_field
from geistmed.data.layout.cells import as_items, as_string, as_structure
from geistmed.data.layout.columns import Columns, fold, listed, meta_places, named_columns
from geistmed.data.spans import (
    check_tag,
    is_relation_list,
    label_name,
    read_relations,
    read_spans,
    shown,
    tagged_entities,
    token_spans,
)
from geistmed.errors import GeistmedError, count_of

log = logging.getLogger(__name__)

FLAGS = {
    **dict.fromkeys(("1", "1.0", "x", "true", "wahr", "ja", "yes"), True),
    **dict.fromkeys(("0", "0.0", "false", "falsch", "nein", "no"), False),
}
# The surest first, so that "Diabetes, Typ 2|Asthma" is two labels. doccano writes the `#`.
_SEPARATORS = {"|": r"\|", "#": r"\S#\S", ";": ";", ",": ","}
_BITS = {"0": False, "1": True, "False": False, "True": True}


def _name(value: Any) -> str:
    if isinstance(value, list | Mapping):
        raise GeistmedError(f"{shown(value)} is no label. For spans, use --task ner.")
    return label_name(as_string(value))


def listed_items(value: Any, bare: bool) -> list[Any] | None:
    """Return the items of a cell that holds a list in any notation, and else None."""
    value = as_items(value, bare)
    if isinstance(value, Mapping):
        if isinstance(value.get("choices"), list):  # Label Studio's
            return value["choices"]
        if all(as_string(flag) in _BITS for flag in value.values()):
            return [name for name, flag in value.items() if _BITS[as_string(flag)]]
    return value if isinstance(value, list) else None


def _find_separator(cells: Sequence[str]) -> str | None:
    """Return what stands between labels in these cells. A comma that may be part of one raises."""
    for separator, pattern in _SEPARATORS.items():
        if any(re.search(pattern, cell) for cell in cells):
            if separator == ",":
                _check_commas(cells)
            return separator
    return None


def _check_commas(cells: Sequence[str]) -> None:
    lists = [[piece.strip() for piece in cell.split(",")] for cell in cells]
    first_pieces = {pieces[0] for pieces in lists}
    if any(piece in first_pieces for pieces in lists for piece in pieces[1:]):
        return  # what follows a comma here is a label of its own elsewhere
    for cell, pieces in zip(cells, lists, strict=True):
        if ", " in cell and any(" " in piece or piece.islower() for piece in pieces[1:]):
            raise GeistmedError(
                f"{shown(cell)} may be one label or several. Say which with --label-separator, "
                'which takes "," or "none".'
            )


@dataclass(frozen=True)
class LabelStyle:
    """How one column spells its labels."""

    several: bool  # whether a plain cell may hold more than one label
    separator: str | None = None  # "" for none; None where no cell has shown one yet
    positions: int = 0  # the length of lists that hold a 0 or a 1 for each label

    @classmethod
    def of(cls, cells: Sequence[Any], several: bool, separator: str | None) -> "LabelStyle":
        """Infer the style from the first cells of a column, and the user's separator if any."""
        if separator is not None:
            separator = "" if separator.lower() == "none" else separator
        elif several:
            strings = [cell for cell in cells if isinstance(cell, str)]
            separator = _find_separator(
                [cell for cell in strings if listed_items(cell, bare=True) is None]
            )
        by_name = cls(several, separator)
        lists = list(filter(None, map(by_name._items, cells)))
        spelled = ([as_string(item).strip() for item in items] for items in lists)
        bit_lists = [items for items in spelled if all(item in _BITS for item in items)]
        if len(bit_lists) <= len(lists) / 2:  # the other rows are then faults, and not labels
            return by_name
        # A list of the labels "0" and "1" repeats neither, and is not always equally long.
        repeats = any(len(set(bits)) < len(bits) for bits in bit_lists)
        are_numbers = not isinstance(lists[0][0], str) and min(map(len, lists)) > 1
        return cls(several, separator, len(bit_lists[0])) if repeats or are_numbers else by_name

    def _items(self, cell: Any) -> list[Any]:
        if (items := listed_items(cell, self.several)) is not None:
            return items
        if not self.several or not isinstance(cell, str) or not cell.strip():
            return [cell] if as_string(cell).strip() else []
        separator = _find_separator([cell]) if self.separator is None else self.separator
        return cell.split(separator) if separator else [cell]

    def labels(self, cell: Any) -> tuple[str, ...]:
        """Return the distinct labels of a cell."""
        names = [_name(item) for item in self._items(cell)]
        if not (self.positions and names):
            return tuple(dict.fromkeys(filter(None, names)))
        if len(names) != self.positions or not _BITS.keys() >= set(names):
            raise GeistmedError(
                f"{shown(cell)} is no list of {self.positions} zeros and ones, as the first is. "
                "Give every row one for each label."
            )
        return tuple(str(place) for place, bit in enumerate(names) if _BITS[bit])

    def label(self, cell: Any) -> str | None:
        """Return the one label of a cell, or None if it is empty."""
        if len(names := self.labels(cell)) > 1:
            raise GeistmedError(f"there are several labels, {shown(names)}. Use --task multilabel.")
        return next(iter(names), None)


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
