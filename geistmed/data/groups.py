"""Which patient a document belongs to, and tables that have rows for each patient."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from geistmed.data.document import Document
from geistmed.data.formats import ReadSettings
from geistmed.data.layout.cells import as_string
from geistmed.data.layout.columns import NAMES, fold
from geistmed.data.locations import Data, InMemory, as_sources, source_files
from geistmed.data.readers import delimited, excel, jsonl
from geistmed.data.readers.memory import numbered_rows
from geistmed.data.streams import suffix_of
from geistmed.errors import GeistmedError


def _without_zeros(value: Any) -> str:
    """Spell a patient's id without leading zeros, which a spreadsheet takes off `007`."""
    name = as_string(value).strip()
    return (name.lstrip("0") or "0") if name.isdecimal() else name


def group_name(value: Any) -> str:
    """Spell a patient's id in one way. pandas writes `7` as `7.0` if its column has a gap."""
    return _without_zeros(re.sub(r"\A(\d+)[.,]0\Z", r"\1", as_string(value).strip()))


def group_as_written(document: Document, column: str) -> str:
    """Return a document's patient from its `meta`. Stored surrogate keys hash this spelling."""
    values = (value for name, value in document.meta.items() if fold(name) == fold(column))
    if name := _without_zeros(next(values, document.id if fold(column) in NAMES["id"] else "")):
        return name
    raise GeistmedError(
        f"{document.origin or 'A document'} has nothing in the column '{column}'. Its other "
        f"columns are: {', '.join(document.meta) or 'none'}. Complete it, or check --group-column."
    )


def group_of(document: Document, column: str) -> str:
    """Return a document's patient, in a spelling that is the same in every table."""
    return group_name(group_as_written(document, column))


def _file_records(file: Path, column: str) -> Iterator[tuple[str, Any]]:
    """Yield each row of a table that has this column as a dict, with its place in the file."""
    if "json" in suffix_of(file):
        yield from jsonl.read_values(file)
        return
    rows: Iterator[tuple[int, list[str]]]
    if suffix_of(file) in excel.EXCEL.suffixes:
        rows = enumerate(excel.read_sheet(file)[1], 1)
    else:
        rows = delimited.read_rows(file, ReadSettings(text_column=column))
    header = next((row for _, row in rows if fold(column) in map(fold, row)), None)
    if header is None:
        raise GeistmedError(f"{file} has no column '{column}'. Give it the one of --group-column.")
    # Trailing spaces keep two columns of one name apart.
    names = [name + " " * header[:place].count(name) for place, name in enumerate(header)]
    for number, row in rows:
        if any(map(str.strip, row[len(header) :])):
            raise GeistmedError(f"{file}, line {number}: there are more cells than columns.")
        if any(map(str.strip, row)) and row != header:  # Joined files repeat their header.
            yield f"{file}, line {number}", dict(zip(names, row, strict=False))


def _records(data: Data, column: str) -> Iterator[tuple[str, Any]]:
    for source in as_sources(data):
        if isinstance(source, InMemory):
            yield from numbered_rows(source.rows)
        for file in source_files(source):
            yield from _file_records(file, column)


def cells_by_group(data: Data, column: str) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """Yield each row's place, its patient, and the heading and value of its other filled cells."""
    for origin, record in _records(data, column):
        if isinstance(record, GeistmedError):
            raise record
        keys = record if isinstance(record, dict) else ()
        group_key = next((key for key in keys if fold(key) == fold(column)), None)
        if group_key is None or not (patient := group_name(record.pop(group_key))):
            raise GeistmedError(f"{origin} has nothing in the column '{column}'. Complete it.")
        cells = [
            (key, value)
            for key, cell in record.items()
            for value in map(as_string, cell if isinstance(cell, list) else [cell])
            if value.strip()
        ]
        yield origin, patient, cells
