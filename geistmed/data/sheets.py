"""Documents as a table with a row for each document or entity, and CSV that opens as text."""

import csv
import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from geistmed.data.document import Document
from geistmed.data.formats import PARTS, Writer, WriteSettings
from geistmed.data.layout.cells import escape_formulas
from geistmed.data.layout.columns import meta_columns
from geistmed.data.streams import BOM
from geistmed.errors import count_of
from geistmed.outputs import staged_file
from geistmed.spool import spooled

log = logging.getLogger(__name__)

Cell = str | int | float
# A column is known by its group and its name, since the user's names may be any, even ours.
Column = tuple[str, str]
Cells = dict[Column, Cell]

ENTITY_ROWS_HOLD = PARTS - {"text_pair", "label", "labels", "evidence", "candidates"}
SEVERAL = " | "  # between the texts of entities that share a cell

_FIXED = "fixed"
# The order of the columns. A name stands for a fixed column, or for a whole group of the user's.
_DOCUMENT_ORDER = "id text text_pair label labels entities relations meta scores evidence"
_ENTITY_ORDER = (
    "id meta text label start end fragments score attribute code code_system code_name "
    "second_code has_subcodes relation"
)
_ALWAYS = {"documents": "id text", "entities": "id text label start end score code"}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _document_rows(documents: Iterable[Document]) -> Iterator[Cells]:
    for document in documents:
        fields = document.to_dict()
        meta = meta_columns(fields.pop("meta", {}))
        cells: Cells = {(_FIXED, name): as_text(value) for name, value in fields.items()}
        yield cells | {("meta", name): as_text(value) for name, value in meta.items()}


def _entity_rows_of(document: Document) -> Iterator[Cells]:
    """Yield a row for each entity. A relation appears in its head's, as the text of its tail."""
    entities = document.entities or ()
    tails: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for relation in sorted(document.relations, key=lambda relation: entities[relation.tail]):
        tails[relation.head][relation.label].append(entities[relation.tail].text)
    meta: Cells = {("meta", name): as_text(value) for name, value in document.meta.items()}
    for index, entity in enumerate(entities):
        fields = {"id": document.id, **entity.to_dict(), "code_name": entity.code_name}
        fields.pop("candidates", None)
        cells = dict(meta)
        for name, value in fields.pop("attributes", {}).items():
            cells["attribute", name] = as_text(value)
        for name, value in fields.items():
            if value is not None:
                cells[_FIXED, name] = value if type(value) in (int, float) else as_text(value)
        for label, texts in tails[index].items():
            cells["relation", label] = SEVERAL.join(texts)
        yield cells


def _entity_rows(documents: Iterable[Document]) -> Iterator[Cells]:
    without_entities = 0
    for document in documents:
        without_entities += not document.entities
        yield from _entity_rows_of(document)
    if without_entities:
        documents_have = count_of(without_entities, "document has", "documents have")
        log.warning("%s no entities, and so no row in the table.", documents_have)


def _header(columns: list[Column], order: list[str]) -> list[str]:
    """Name the columns. Where a name is taken, its group comes before it: `meta.start`."""
    taken = {name for name in order if name not in ("meta", "attribute", "relation")}
    names = []
    for group, name in columns:
        while group != _FIXED and name in taken:
            name = f"{group}.{name}"
        taken.add(name)
        names.append(name)
    return names


@dataclass(frozen=True)
class Table:
    """A table's header and rows. A column's width is the most cells that one value needs."""

    header: list[str]
    widths: list[int]
    rows: Iterator[list[Cell]]


@contextmanager
def table_of(
    documents: Iterable[Document],
    settings: WriteSettings,
    width: Callable[[str], int] = lambda text: 1,
) -> Iterator[Table]:
    """Read all documents to learn the columns. `width` counts the cells that a text needs."""
    by_entity = settings.rows == "entities"
    order = (_ENTITY_ORDER if by_entity else _DOCUMENT_ORDER).split()
    widths = {(_FIXED, name): 1 for name in _ALWAYS[settings.rows].split()}

    def measured(cells: Cells) -> Cells:
        for column, cell in cells.items():
            widths[column] = max(widths.get(column, 1), width(str(cell)))
        return cells

    def position(column: Column) -> int:
        group, name = column
        return order.index(name if group == _FIXED else group)

    rows = _entity_rows(documents) if by_entity else _document_rows(documents)
    with spooled(map(measured, rows)) as surveyed:
        columns = sorted(widths, key=position)
        yield Table(
            _header(columns, order),
            [widths[column] for column in columns],
            ([cells.get(column, "") for column in columns] for cells in surveyed),
        )


class Sheet:
    """A CSV stream in which a spreadsheet takes no cell for a formula."""

    def __init__(self, stream: TextIO, separator: str = ",") -> None:
        stream.write(BOM)  # without it, Excel garbles umlauts
        self._writer = csv.writer(stream, delimiter=separator)

    def add(self, cells: Iterable[Cell]) -> None:
        self._writer.writerow(escape_formulas(str(cell)) for cell in cells)


def _write_csv(
    separator: str, documents: Iterable[Document], stream: TextIO, settings: WriteSettings
) -> None:
    with table_of(documents, settings) as table:
        sheet = Sheet(stream, separator)
        sheet.add(table.header)
        for row in table.rows:
            sheet.add(row)


CSV_WRITER = Writer(write=partial(_write_csv, ","), suffixes=(".csv",), is_table=True)
TSV_WRITER = Writer(write=partial(_write_csv, "\t"), suffixes=(".tsv", ".tab"), is_table=True)


CSV_ENDINGS = (".csv",)


_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


@contextmanager
def staged_sheet(
    file: Path | None, header: Sequence[str], private: bool = False
) -> Iterator[Callable[..., object]]:
    """Yield a function that adds a row, in which no cell can run as a formula."""
    if file is None:
        yield lambda *cells: None
        return
    with staged_file(file, private) as stream:
        sheet = Sheet(stream)
        sheet.add(header)
        yield lambda *cells: sheet.add([_BLANKS.sub(" ", str(cell)) for cell in cells])
