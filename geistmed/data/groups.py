"""Which patient a document belongs to, and tables with a row for each."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from geistmed.data.document import Document
from geistmed.data.formats import ReadSettings
from geistmed.data.layout.cells import as_string
from geistmed.data.layout.columns import NAMES, fold
from geistmed.data.locations import source_files
from geistmed.data.readers import delimited, excel, jsonl
from geistmed.data.streams import suffix_of
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike


def _group(value: Any) -> str:
    """A spreadsheet takes the zeros off 007."""
    name = as_string(value).strip()
    return (name.lstrip("0") or "0") if name.isdecimal() else name


def group_of(document: Document, column: str) -> str:
    given = (value for name, value in document.meta.items() if fold(name) == fold(column))
    if name := _group(next(given, document.id if fold(column) in NAMES["id"] else "")):
        return name
    raise GeistmedError(
        f"{document.origin or 'A document'} has nothing in the column '{column}'. Its other "
        f"columns are: {', '.join(document.meta) or 'none'}. Complete it, or check --group-column."
    )


def _records(file: Path, column: str) -> Iterator[tuple[str, Any]]:
    if "json" in suffix_of(file):
        yield from jsonl.read_values(file)
        return
    is_workbook = suffix_of(file) in excel.EXCEL.suffixes
    rows = (
        enumerate(excel.read_sheet(file)[1], 1)
        if is_workbook
        else delimited.read_rows(file, ReadSettings(text_column=column))
    )
    header = next((row for _, row in rows if fold(column) in map(fold, row)), None)
    if header is None:
        raise GeistmedError(f"{file} has no column '{column}'. Give it the one of --group-column.")
    for number, row in rows:
        if any(map(str.strip, row[len(header) :])):
            raise GeistmedError(f"{file}, line {number}: there are more cells than columns.")
        if any(map(str.strip, row)):  # spaces keep two columns of one name apart
            names = (x + " " * header[:place].count(x) for place, x in enumerate(header))
            yield f"{file}, line {number}", dict(zip(names, row, strict=False))


def read_by_group(source: PathLike, column: str) -> dict[str, list[dict[str, str]]]:
    """The rows of each patient, without the column that names them."""
    rows: dict[str, list[dict[str, str]]] = defaultdict(list)
    for origin, record in (one for file in source_files(source) for one in _records(file, column)):
        if isinstance(record, GeistmedError):
            raise record
        keys = [x for x in record if fold(x) == fold(column)] if isinstance(record, dict) else []
        if not keys or not (name := _group(record.pop(keys[0]))):
            raise GeistmedError(f"{origin} has nothing in the column '{column}'. Complete it.")
        for key, value in record.items():
            values = value if isinstance(value, list) else [value]
            rows[name] += [{key: as_string(one)} for one in values if as_string(one).strip()]
    return dict(rows)
