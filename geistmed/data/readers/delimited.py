"""CSV and TSV, whatever the separator and the quotes. CleverCSV judges what no header shows."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from geistmed.data.formats import Annotation, Format, Read, ReadSettings, wanted_field
from geistmed.data.layout.cells import unescape_formulas
from geistmed.data.layout.columns import MAX_TITLE_ROWS, NAMES, Row, fold, is_header
from geistmed.data.layout.tables import filled_columns, read_table
from geistmed.data.sheets import CSV_WRITER, TSV_WRITER
from geistmed.data.streams import BOM, head, open_text, suffix_of
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

SEPARATORS = "\t;|,"
JUDGED_CHARACTERS = 100_000
MAX_CELL_CHARACTERS = 50_000_000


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


@dataclass(frozen=True)
class Table:
    """The top of a text when it is read as a table, with the signs of whether it is one."""

    dialect: Dialect
    rows: list[Row]  # those of the usual width
    has_header: bool
    has_title: bool  # text stands above the first row
    fit: float  # the share of rows that have the usual width
    spaced: float  # the share of separators with a space after them, as prose has

    @property
    def is_likely(self) -> bool:
        """Whether this is a table, and not sentences that happen to have a comma each."""
        has_names = any(map(_holds_names, zip(*self.rows, strict=True)))
        return self.has_header or (self.fit > 0.7 and (self.spaced < 0.5 or has_names))


def _holds_names(column: tuple[str, ...]) -> bool:
    """Say whether a column holds single words, or short phrases that repeat."""
    most_words = max(len(cell.split()) for cell in column)
    return most_words < 2 or (most_words < 5 and len(set(column)) < 0.8 * len(column))


def find_header(text: str, separators: str, name: str | None = None) -> tuple[int, str] | None:
    """Return where a header with a usual name or this one starts, and its separator."""
    wanted = {fold(name)} if name and not name.isdecimal() else set()
    for line in islice(re.finditer(r"[^\r\n]+", text), MAX_TITLE_ROWS):
        for separator in sorted(separators, key=line[0].count, reverse=True):
            row = [cell.strip(" \"'") for cell in line[0].split(separator)]
            if len(row) > 1 and (is_header(row) or wanted.intersection(map(fold, row))):
                return line.start(), separator
    return None


def _best_separator(text: str, separators: str) -> str:
    """Return the separator whose rows are most alike, and whose cells look most like data."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    quotes = [quote for quote in ('"', "'", "") if quote in text]
    dialects = [SimpleDialect(separator, quote, "") for separator in separators for quote in quotes]
    text = re.sub(r"\r\n?", "\n", text).replace("\0", " ")
    without_empty_rows = re.sub(r"(?m)^[\s;,|\"]*\n", "", text)
    scores = ConsistencyDetector().compute_consistency_scores(without_empty_rows, dialects)
    best = max(dialects, key=lambda dialect: (scores[dialect].P, scores[dialect].Q or 0))
    return str(best.delimiter)


def find_quote(text: str, separator: str) -> str | None:
    """Return the standard's `"`, unless the table holds together better with `'` or with none."""
    plain, double, single = (Dialect(separator, quote).rows(text) for quote in (None, '"', "'"))

    def is_regular(rows: list[Row]) -> bool:
        return len(set(map(len, rows))) <= 1 and all(rows)

    def changed(rows: list[Row]) -> list[str]:
        """List the rows that read differently with a quotation mark than without."""
        return ["".join(row) for row, as_is in zip(rows, plain, strict=False) if row != as_is]

    changes_needed = len(plain) / 2 if is_regular(double) else 0
    if is_regular(single) and len(single) >= len(double) and len(changed(single)) > changes_needed:
        return "'"
    if not is_regular(plain):
        return '"'
    if separator != "\t":
        return '"' if all(double) else None
    # Between tabs few writers quote, so a quotation there is text unless a writer needed it.
    is_needed = len(changed(double)) > len(plain) / 2 or '"' in "".join(changed(double))
    return '"' if is_needed and all(double) and len(double) == len(plain) else None


def find_table(
    text: str, separators: str = SEPARATORS, text_column: str | None = None
) -> Table | None:
    """Read a text as a table of several columns, whether or not it is one."""
    text = text[:JUDGED_CHARACTERS]
    first_line = re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0]
    if is_header([first_line.strip('"')]):
        return None
    title = ""
    if header := find_header(text, separators, text_column):
        start, separators = header
        title, text = text[:start], text[start:]
    if not (separators := "".join(separator for separator in separators if separator in text)):
        return None
    separator = _best_separator(text, separators) if len(separators) > 1 else separators
    dialect = Dialect(separator, find_quote(text, separator))
    rows = dialect.rows(text)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return None
    width = len(rows[0]) if header else widths.most_common(1)[0][0]
    title_rows = next((place for place, row in enumerate(rows[:3]) if len(row) > 1), 0)
    rows = rows[title_rows:]
    fitting = [row for row in rows if len(row) == width]
    cells = [cell for row in fitting for cell in row[1:] if cell]
    spaced = sum(cell[0] == " " for cell in cells) / max(len(cells), 1)
    is_padded = all(cell[:1] == " " for cell in rows[0][1:]) if header else spaced > 0.9
    if is_padded:
        dialect = replace(dialect, quote=dialect.quote or '"', padded=True)
    has_title = bool(title.strip() or title_rows) or len(rows[0]) != width
    return Table(dialect, fitting, bool(header), has_title, len(fitting) / len(rows), spaced)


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
    read=_read, suffixes=(*OWN_SUFFIXES, ".txt", ""), recognises=_recognises, writer=CSV_WRITER
)
TSV = replace(CSV, writer=TSV_WRITER)
