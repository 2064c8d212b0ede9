"""Excel workbooks."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import islice
from typing import Any

from geistmed.data.formats import Annotation, Format, Read, ReadSettings
from geistmed.data.layout.cells import as_string
from geistmed.data.layout.records import SAMPLE_ROWS
from geistmed.data.layout.tables import read_table
from geistmed.data.streams import File, open_bytes
from geistmed.data.workbooks import WRITER, join_continued
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)


def _shown(cell: Any) -> str:
    """Return a cell as Excel shows it, as far as that matters for a text, a label or an id."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, str):
        return unescape(value) if "_x" in value else value  # _x000D_ is a carriage return
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if type(value) is int and not cell.number_format.strip("0"):
        return str(value).zfill(len(cell.number_format))
    return as_string(value)


def rows_of(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs write wrong ones, which would cut the table short
    return ([_shown(cell) for cell in row] for row in sheet.iter_rows())


def _size(sheet: Any) -> int:
    """Count the characters in the first rows of a sheet."""
    return sum(len(cell) for row in islice(rows_of(sheet), SAMPLE_ROWS) for cell in row)


@contextmanager
def _workbook_bytes(file: File) -> Iterator[io.BytesIO]:
    """Yield a workbook's content. Any failure in the block is reported as the file's."""
    try:
        with open_bytes(file) as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and rules, which we do not read
            yield io.BytesIO(stream.read())
    except (GeistmedError, PermissionError):
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own
        raise GeistmedError(
            f"{file} is damaged, has a password or is no workbook ({error}). "
            "Save it again as .xlsx or .csv."
        ) from error


def sheet_names(file: File) -> list[str]:
    """List a workbook's sheets without loading it, which would parse all of its texts."""
    from openpyxl.reader.excel import ExcelReader

    with _workbook_bytes(file) as data:
        reader = ExcelReader(data, read_only=True)
        reader.read_manifest()
        reader.read_workbook()
        return [sheet.name for sheet in reader.parser.sheets]


@contextmanager
def open_workbook(file: File) -> Iterator[Any]:
    from openpyxl import load_workbook

    with _workbook_bytes(file) as data:
        yield load_workbook(data, read_only=True, data_only=True)


def read_sheet(file: File) -> tuple[str, list[list[str]]]:
    """Return the name and the rows of the visible sheet that has the most text, all as strings."""
    with open_workbook(file) as book:
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        sizes = {sheet: len(visible) > 1 and _size(sheet) for sheet in visible}
        sheet = max(visible, key=lambda sheet: sizes[sheet])
        if unread := [other.title for other in visible if sizes[other] and other is not sheet]:
            log.warning(
                "%s: only the sheet '%s' is read, and not '%s'. Save each sheet as a file.",
                file,
                sheet.title,
                "' or '".join(unread),
            )
        return sheet.title, list(rows_of(sheet))


def whole_rows(rows: list[list[str]]) -> Iterator[tuple[int, list[str]]]:
    """Number a sheet's rows, make them equally long, and join texts that take several cells."""
    width = max(map(len, rows), default=0)
    return enumerate(join_continued([row + [""] * (width - len(row)) for row in rows]), 1)


def _read(file: File, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Read]:
    title, rows = read_sheet(file)
    return read_table(whole_rows(rows), settings, annotation, f"{file}, sheet '{title}'", "row")


EXCEL = Format(read=_read, suffixes=(".xlsx", ".xlsm"), writer=WRITER)
