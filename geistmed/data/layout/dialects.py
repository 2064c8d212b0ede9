"""How a table's cells are separated and quoted. CleverCSV judges what a header does not show."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from geistmed.data.layout.columns import MAX_TITLE_ROWS, Row, fold, is_header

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
