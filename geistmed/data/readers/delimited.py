"""CSV and TSV. The separator is the one with which the standard's parser finds rows of one width.

No library's guess will do: letters have more lines and commas than their table has rows and
separators, so CleverCSV takes such a table for one with a row on each line.
"""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from operator import attrgetter
from typing import Any

from geistmed.data.formats import Annotation, Format, Read, ReadSettings, wanted_field
from geistmed.data.layout.cells import unescape_formulas
from geistmed.data.layout.columns import MAX_TITLE_ROWS, NAMES, Row, fold, is_header
from geistmed.data.layout.tables import filled_columns, read_table
from geistmed.data.sheets import CSV_WRITER, TSV_WRITER
from geistmed.data.streams import BOM, File, head, open_text, suffix_of
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

OWN_SUFFIXES = (".csv", ".tsv", ".tab")
SEPARATORS = "\t;|,"  # the least likely in a text first
JUDGED_CHARACTERS = 100_000
MAX_CELL_CHARACTERS = 50_000_000
_ONE_COLUMN = "\ud800"  # a separator that no decoded text holds
_SEPARATED = re.compile(rf"[{SEPARATORS}]\S")
_OPENS_A_CELL = re.compile(rf'^[^"\r\n]*[{SEPARATORS}]"[^"\r\n]+\r?$', re.MULTILINE)


@dataclass(frozen=True)
class Dialect:
    """The separator and the quotation mark of a table."""

    separator: str
    quote: str | None = '"'
    padded: bool = False  # a space follows every separator

    def reader(self, lines: Iterable[str]) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=True,
        )

    def rows(self, text: str) -> list[Row]:
        """Parse the rows that are not empty. One that does not parse has no cells, and is last."""
        rows: list[Row] = []
        try:
            for row in self.reader(io.StringIO(text, newline="")):
                if "".join(row).strip():
                    rows.append(row)
        except csv.Error:
            rows.append([])
        last_may_be_cut = len(text) >= JUDGED_CHARACTERS and len(rows) > 1
        return rows[:-1] if last_may_be_cut else rows


def _quoted(text: str, separator: str) -> Dialect:
    """Return the dialect with the standard's `"`, unless the text shows `'` or no quoting."""
    plain, double, single = (Dialect(separator, quote).rows(text) for quote in (None, '"', "'"))

    def is_regular(rows: list[Row]) -> bool:
        return len(set(map(len, rows))) <= 1 and all(rows)

    def changed(rows: list[Row]) -> list[str]:
        """List the rows that read differently with a quotation mark than without."""
        return ["".join(row) for row, as_is in zip(rows, plain, strict=False) if row != as_is]

    changes_needed = len(plain) / 2 if is_regular(double) else 0
    if is_regular(single) and len(single) >= len(double) and len(changed(single)) > changes_needed:
        return Dialect(separator, "'")
    # Between tabs few writers quote, so a quotation there is text unless a writer needed it.
    is_needed = len(changed(double)) > len(plain) / 2 or '"' in "".join(changed(double))
    fits = all(double) and (separator != "\t" or (is_needed and len(double) == len(plain)))
    return Dialect(separator, '"' if fits or not is_regular(plain) else None)


class Table:
    """The top of a text when it is read with one separator, with the signs of a table.

    Attributes:
        rows: Those of the usual width, or of the header's.
        fit: Their share of all rows below a title.
        spaced: The share of separators with a space after them, as prose has.
    """

    def __init__(self, text: str, separator: str, has_header: bool, has_title: bool) -> None:
        self.dialect, self.has_header = _quoted(text, separator), has_header
        rows = self.dialect.rows(text)
        widths = Counter(len(row) for row in rows[: 1 if has_header else None] if len(row) > 1)
        width = max(widths, key=widths.__getitem__, default=None)
        self.rows = [row for row in rows if len(row) == width]
        self.has_title = has_title or rows[:1] != self.rows[:1]
        titles = next((place for place, row in enumerate(rows[:3]) if len(row) > 1), 0)
        self.fit = len(self.rows) / max(len(rows) - titles, 1)
        cells = [cell for row in self.rows for cell in row[1:] if cell]
        self.spaced = sum(cell[0] == " " for cell in cells) / max(len(cells), 1)
        self.merit = (len(self.rows) / max(len(rows), 1), self.spaced < 0.5)
        names = self.rows[0][1:] if has_header and self.rows else None
        if all(name[:1] == " " for name in names) if names else self.spaced > 0.9:
            self.dialect = Dialect(separator, self.dialect.quote or '"', padded=True)

    @property
    def is_likely(self) -> bool:
        """Whether this is a table, and not sentences that happen to have a comma each."""
        has_names = any(map(_holds_names, zip(*self.rows, strict=True)))
        return self.has_header or (self.fit > 0.7 and (self.spaced < 0.5 or has_names))


def _holds_names(column: tuple[str, ...]) -> bool:
    """Say whether a column holds single words, or short phrases that repeat."""
    most_words = max(len(cell.split()) for cell in column)
    return most_words < 2 or (most_words < 5 and len(set(column)) < 0.8 * len(column))


def find_table(
    text: str, separators: str = SEPARATORS, text_column: str | None = None
) -> Table | None:
    """Read a text as a table of several columns, whether or not it is one.

    A header with a usual name, or that of the `text_column`, tells the start and the separator.
    """
    text = text[:JUDGED_CHARACTERS]
    wanted = {fold(text_column)} if text_column and not text_column.isdecimal() else set()
    for number, line in enumerate(islice(re.finditer(r"[^\r\n]+", text), MAX_TITLE_ROWS)):
        if number == 0 and is_header([line[0].strip(' "')]):
            return None
        for separator in sorted(separators, key=line[0].count, reverse=True):
            row = [cell.strip(" \"'") for cell in line[0].split(separator)]
            if len(row) > 1 and (is_header(row) or wanted.intersection(map(fold, row))):
                title, body = text[: line.start()], text[line.start() :]
                table = Table(body, separator, True, bool(title.strip()))
                return table if table.rows else None
    tables = (Table(text, each, False, False) for each in separators if each in text)
    return max((table for table in tables if table.rows), key=attrgetter("merit"), default=None)


def _dialect(file: File, settings: ReadSettings) -> Dialect:
    """Return the dialect of a file that is read as a table, even if it has only one column."""
    given, top = settings.delimiter, head(file)[:JUDGED_CHARACTERS]
    separator = {"tab": "\t", "\\t": "\t", "none": _ONE_COLUMN}.get((given or "").lower(), given)
    if separator is not None and len(separator) != 1:
        raise GeistmedError(f"--delimiter takes one character, tab or none, and not '{given}'.")
    table = find_table(top, separator or SEPARATORS, settings.text_column)
    if not table or not (separator or table.is_likely):
        if not separator and _OPENS_A_CELL.search(top):  # or each line of a letter would be a row
            raise GeistmedError(f"{file}: the separator is not clear. Give it with --delimiter.")
        return _quoted(top, separator or _ONE_COLUMN)
    if table.dialect.quote or any('"' in cell for row in table.rows for cell in row):
        return table.dialect
    # Some writers quote between tabs and some do not, and these rows have not shown which.
    with open_text(file, newline="") as stream:
        later = next((line for line in stream if '"' in line), "") + stream.read(JUDGED_CHARACTERS)
    return _quoted(later, table.dialect.separator)


def read_rows(file: File, settings: ReadSettings) -> Iterator[tuple[int, list[str]]]:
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


def _read(file: File, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Read]:
    return read_table(read_rows(file, settings), settings, annotation, str(file), "line")


def _may_hold_documents(text: str) -> bool:
    """Take a quick look for a usual name or for separators, which spares most letters the rest."""
    lines = [line for line in text[:JUDGED_CHARACTERS].splitlines() if line.strip()]
    top = fold(" ".join(lines[:MAX_TITLE_ROWS]))
    separated = sum(bool(_SEPARATED.search(line)) for line in lines)
    return separated > 0.6 * len(lines) or any(name in top for name in NAMES["text"])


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


def _recognises(file: File, settings: ReadSettings, annotation: Annotation | None) -> bool:
    """Take a text file for a table only beyond doubt: a letter with lab values stays whole."""
    if suffix_of(file) in OWN_SUFFIXES or settings.delimiter or settings.header is not None:
        return True
    is_expected = wanted_field(annotation) is not None or settings.text_column is not None
    table = find_table(head(file)) if is_expected or _may_hold_documents(head(file)) else None
    if not table or not table.is_likely:
        return False
    if is_expected:
        return table.has_header or table.fit > 0.9
    if is_sure := _holds_only_documents(table):
        log.info("%s is read as a table. With --format text or lines, it is plain text.", file)
    return is_sure


CSV = Format(
    read=_read, suffixes=(*OWN_SUFFIXES, ".txt", ""), recognises=_recognises, writer=CSV_WRITER
)
TSV = replace(CSV, recognises=lambda *_: False, writer=TSV_WRITER)  # CSV takes its files
