"""CSV and TSV, whatever the separator and the quotes."""

import csv
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from geistmed.data.formats import Annotation, Format, Read, ReadSettings, wanted_field
from geistmed.data.layout.cells import unescape_formulas
from geistmed.data.layout.columns import NAMES, fold
from geistmed.data.layout.dialects import (
    JUDGED_CHARACTERS,
    SEPARATORS,
    Dialect,
    Table,
    find_header,
    find_quote,
    find_table,
)
from geistmed.data.layout.tables import filled_columns, read_table
from geistmed.data.streams import BOM, head, open_text, suffix_of
from geistmed.data.writers import delimited as writing
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

OWN_SUFFIXES = (".csv", ".tsv", ".tab")

_SEPARATED = re.compile(rf"[{SEPARATORS}]\S")
_ONE_COLUMN = "\ud800"  # a separator that no decoded text holds


def _dialect(file: Path, settings: ReadSettings) -> Dialect:
    """Return the dialect of a file that is read as a table, even if it has only one column."""
    given, top = settings.delimiter, head(file)[:JUDGED_CHARACTERS]
    separator = {"tab": "\t", "\\t": "\t", "none": _ONE_COLUMN}.get((given or "").lower(), given)
    if separator is not None and len(separator) != 1:
        raise GeistmedError(f"--delimiter takes one character, tab or none, and not '{given}'.")
    table = find_table(top, separator or SEPARATORS, settings.text_column)
    if not table or not (separator or table.is_likely):
        return Dialect(separator := separator or _ONE_COLUMN, find_quote(top, separator))
    if table.dialect.quote or '"' in top:
        return table.dialect
    # Some writers quote between tabs and some do not, and the top has not shown which.
    with open_text(file, newline="") as stream:
        later = next((line for line in stream if '"' in line), "") + stream.read(JUDGED_CHARACTERS)
    return replace(table.dialect, quote=find_quote(later, table.dialect.separator))


def read_rows(file: Path, settings: ReadSettings) -> Iterator[tuple[int, list[str]]]:
    """Yield the cells of each row, with the number of the line that it starts on."""
    dialect = _dialect(file, settings)
    with open_text(file, newline="") as stream:
        reader = dialect.reader(line.removeprefix(BOM) for line in stream)
        line_number = 1
        try:
            for row in reader:
                yield line_number, list(map(unescape_formulas, row))
                line_number = reader.line_num + 1
        except csv.Error as error:
            raise GeistmedError(
                f"{file}, line {line_number}: a quoted cell does not end as it should ({error}), "
                "so no further row can be told. Close its quotes, and double those inside it."
            ) from None


def _read(file: Path, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Read]:
    return read_table(read_rows(file, settings), settings, annotation, str(file), "line")


def _may_be_table(text: str) -> bool:
    """Take a quick look, which spares a letter the import and the work of CleverCSV."""
    lines = [line for line in text[:JUDGED_CHARACTERS].splitlines() if line.strip()]
    separated = sum(bool(_SEPARATED.search(line)) for line in lines)
    return separated > max(0.6 * len(lines), 1) or bool(find_header(text, SEPARATORS))


def _holds_only_documents(table: Table) -> bool:
    """Say whether each row is texts with their id and labels. A row of lab values holds more."""
    if table.fit <= 0.95 or len(table.rows) < 2:
        return False
    names = [fold(cell) for cell in table.rows[0]] if table.has_header else []
    has_text = any(name in NAMES["text"] for name in names)
    if has_text and any(name in (*NAMES["id"], "label", "labels", "entities") for name in names):
        return True
    if table.has_title:  # which may well be the top of a letter
        return False
    if has_text and names[0] in NAMES["text"]:
        return True
    columns = filled_columns([""] * len(table.rows[0]), table.rows[table.has_header :])
    texts = [column for column in columns if column.is_prose]
    labels = [column for column in columns if column.words < 3 and column.variety < 0.7]
    if not texts or not all(column in texts + labels or column.is_id for column in columns):
        return False
    return table.has_header or (table.spaced < 0.1 and 0 < len(labels) <= 2)


def _recognises(file: Path, settings: ReadSettings, annotation: Annotation | None) -> bool:
    """Take a text file for a table only beyond doubt: a letter with lab values stays whole."""
    if suffix_of(file) in OWN_SUFFIXES or settings.delimiter or settings.header is not None:
        return True
    top = head(file)
    is_expected = wanted_field(annotation) is not None or settings.text_column is not None
    if not is_expected and not _may_be_table(top):
        return False
    if not (table := find_table(top)) or not table.is_likely:
        return False
    if is_expected:
        return table.has_header or table.fit > 0.9
    if is_sure := _holds_only_documents(table):
        log.info("%s is read as a table. With --format text or lines, it is plain text.", file)
    return is_sure


CSV = Format(
    read=_read, suffixes=(*OWN_SUFFIXES, ".txt", ""), recognises=_recognises, writer=writing.CSV
)
TSV = replace(CSV, writer=writing.TSV)
