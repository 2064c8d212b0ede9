"""A workbook in which every cell is a string, so that none is a formula, a date or a number."""

import re
from collections.abc import Iterable
from typing import Any, TextIO

from geistmed.data.document import Document
from geistmed.data.formats import Writer, WriteSettings
from geistmed.data.writers.rows import cells_of, table_of
from geistmed.errors import GeistmedError

MAX_CELL, MAX_ROWS = 32_767, 1_048_576
# What XML cannot hold or would change, and an underscore that would read as such an escape.
_ESCAPED = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def _stored(cell: str) -> str:
    return _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", cell)


def _check(document: Document) -> None:
    for name, cell in cells_of(document).items():
        if (size := len(_stored(cell).encode("utf-16-le")) // 2) > MAX_CELL:
            raise GeistmedError(
                f"{document.origin or document.id}: its {name} has {size:,} characters, and a "
                f"cell of Excel holds {MAX_CELL:,}. Write csv or jsonl."
            )


def _write(documents: Iterable[Document], stream: TextIO, settings: WriteSettings) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("documents")

    def string(value: str) -> Any:
        cell = WriteOnlyCell(sheet, _stored(value))
        cell.data_type, cell.number_format = "s", "@"  # also after someone has edited it
        return cell

    for number, row in enumerate(table_of(documents), 1):
        if number > MAX_ROWS:
            raise GeistmedError(f"A sheet of Excel holds {MAX_ROWS:,} rows. Write csv or jsonl.")
        sheet.append([string(value) if value else None for value in row])
    book.save(stream.buffer)


WRITER = Writer(write=_write, suffixes=(".xlsx",), check=_check)
