"""Workbooks in which text stays text, and never becomes a formula, date or number."""

import logging
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from itertools import chain, count, islice, starmap
from typing import IO, Any, TextIO

from geistmed.data.document import Document
from geistmed.data.formats import Writer, WriteSettings
from geistmed.data.sheets import Cell, Table, table_of
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

MAX_CELL, MAX_ROWS = 32_767, 1_048_576
# What XML cannot hold or would change, and an underscore that would read as such an escape.
# A pattern that starts with one set of characters is searched several times as fast.
_ESCAPED = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff_](?:(?<!_)|(?=x[0-9A-Fa-f]{4}))")
_CONTINUED = re.compile(r"(.*) \(continued \d+\)", re.DOTALL)
_SHOWN_CHARACTERS: dict[Cell, int] = {"document": 20, "text": 40, "name": 40, "evidence": 80}
_NO_DATE = datetime(1980, 1, 1)  # so that the same documents always give the same bytes


def _stored(text: str) -> str:
    return _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _pieces(text: str) -> list[str]:
    """Halve a text until every piece fits into a cell.

    Excel's limit counts UTF-16 units, and openpyxl cuts the escaped text at the same number.
    """
    is_short = len(text) * len("_x0000_") <= MAX_CELL
    if is_short or len(_stored(text).encode("utf-16-le")) // 2 <= MAX_CELL:
        return [text]
    middle = len(text) // 2
    return _pieces(text[:middle]) + _pieces(text[middle:])


def cells_needed(text: str) -> int:
    return len(_pieces(text))


def _split_rows(table: Table) -> Iterator[list[Cell]]:
    """Yield the header and the rows. A text that is too long continues in further columns."""
    header: list[Cell] = []
    for name, width in zip(table.header, table.widths, strict=True):
        header += [name, *(f"{name} (continued {number})" for number in range(1, width))]
        if width > 1:
            log.warning(
                "A cell of Excel holds %s characters, so longer values of '%s' continue in the "
                "next columns. geistmed joins them when it reads the file.",
                f"{MAX_CELL:,}",
                name,
            )
    yield header
    wide = [(place, width) for place, width in enumerate(table.widths) if width > 1]
    for cells in map(list, table.rows):
        for place, width in reversed(wide):
            pieces = _pieces(str(cells[place]))
            cells[place : place + 1] = pieces + [""] * (width - len(pieces))
        yield cells


def join_continued(rows: list[list[str]]) -> list[list[str]]:
    """Join the columns of a sheet into which this writer has split long texts."""
    header = rows[0] if rows else []
    for place in reversed(range(1, len(header))):
        if (match := _CONTINUED.fullmatch(header[place])) and match[1] in header[:place]:
            for row in rows[1:]:
                row[place - 1 : place + 1] = ["".join(row[place - 1 : place + 1])]
            del header[place]
    return rows


class _UndatedArchive(zipfile.ZipFile):
    def writestr(self, zinfo_or_arcname: Any, data: Any, *args: Any, **kwargs: Any) -> None:
        super().writestr(zipfile.ZipInfo(zinfo_or_arcname), data, zipfile.ZIP_DEFLATED)


def _save(book: Any, xml_of: Mapping[str, IO[bytes]], stream: IO[bytes]) -> None:
    """Save a workbook whose sheets have been written to the files that their titles name."""
    from openpyxl.writer.excel import ExcelWriter

    class FromOpenFile(ExcelWriter):
        def write_worksheet(self, sheet: Any) -> None:
            member, xml = zipfile.ZipInfo(sheet.path.removeprefix("/")), xml_of[sheet.title]
            member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, xml.tell()
            xml.seek(0)
            with archive.open(member, "w") as target:
                shutil.copyfileobj(xml, target)
            self.manifest.append(sheet)

    book.properties.created = book.properties.modified = _NO_DATE
    with _UndatedArchive(stream, "w") as archive:
        FromOpenFile(book, archive).write_data()


def _fill(sheet: Any, header: list[Cell], rows: Iterable[list[Cell]], xml: IO[bytes]) -> None:
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet._writer import WorksheetWriter

    def filled(cell: Any, value: Cell) -> Any:
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        cell.value = _stored(value)
        cell.data_type = "s"
        return cell

    text_cells = [WriteOnlyCell(sheet) for _ in header]  # for every row, as styling one is slow
    for cell in text_cells:
        cell.number_format = "@"  # text, also after someone has edited it
    sheet.freeze_panes = "A2"
    for number, name in enumerate(header, 1):
        if name in _SHOWN_CHARACTERS:
            sheet.column_dimensions[get_column_letter(number)].width = _SHOWN_CHARACTERS[name]
    # Left alone, openpyxl puts the sheet into a named file, which a kill would leave behind.
    sheet._writer = WorksheetWriter(sheet, xml)
    sheet._writer.write_top()
    try:
        for row in chain([header], rows):
            sheet.append(list(starmap(filled, zip(text_cells, row, strict=True))))
    finally:
        sheet.close()


def write_workbook(tables: Mapping[str, Table], stream: TextIO) -> None:
    """Write a sheet for each table. One with too many rows goes on in `NAME 2`, and so on."""
    from openpyxl import Workbook

    book, xml_of = Workbook(write_only=True), dict[str, IO[bytes]]()
    with ExitStack() as files:
        for name, table in tables.items():
            rows = _split_rows(table)
            header, first = next(rows), list(islice(rows, 1))
            for title in chain([name], (f"{name} {number}" for number in count(2))):
                xml_of[title] = files.enter_context(tempfile.TemporaryFile())
                fitting = chain(first, islice(rows, MAX_ROWS - 2))
                _fill(book.create_sheet(title), header, fitting, xml_of[title])
                if not (first := list(islice(rows, 1))):
                    break
        _save(book, xml_of, stream.buffer)


def _for_one_sheet(rows: Iterator[list[Cell]]) -> Iterator[list[Cell]]:
    """Refuse more rows than one sheet holds, since documents are read back from only one."""
    yield from islice(rows, MAX_ROWS - 1)
    if next(rows, None):
        raise GeistmedError(f"A sheet of Excel holds {MAX_ROWS:,} rows. Write csv or jsonl.")


def _write_excel(documents: Iterable[Document], stream: TextIO, settings: WriteSettings) -> None:
    with table_of(documents, settings, width=cells_needed) as table:
        write_workbook({settings.rows: replace(table, rows=_for_one_sheet(table.rows))}, stream)


WRITER = Writer(write=_write_excel, suffixes=(".xlsx",), is_table=True)
