"""How a table's cells are separated and quoted. CleverCSV judges what a header does not show."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from geistmed.data.formats import ReadSettings
from geistmed.data.layout.columns import fold, is_header
from geistmed.errors import GeistmedError

SEPARATORS = "\t;|,"
ONE_COLUMN = "\ud800"  # a separator that no decoded text holds
JUDGED = 100_000  # characters
MAX_TITLE_ROWS = 20
MAX_CELL = 50_000_000


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str | None = '"'
    padded: bool = False  # a space follows every separator

    def reader(self, lines: Iterable[str]) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=True,
        )

    def rows(self, text: str) -> list[list[str]]:
        """Those that are not empty. One that does not parse has no cells."""
        rows: list[list[str]] = []
        try:
            rows += (x for x in self.reader(io.StringIO(text, newline="")) if "".join(x).strip())
        except csv.Error:
            rows.append([])
        return rows[:-1] if len(text) >= JUDGED and rows[1:] else rows  # the last may be cut


@dataclass(frozen=True)
class Table:
    dialect: Dialect
    rows: list[list[str]]  # those of the usual width
    has_header: bool
    fit: float  # their share
    spaced: float  # the share of separators with a space after them, as prose has


def _from_header(text: str, separators: str, named: str | None) -> tuple[str, str] | None:
    """The text from a header of known names on, and the separator that it shows."""

    def is_known(row: list[str]) -> bool:
        return is_header(row) or bool(
            named and not named.isdecimal() and fold(named) in map(fold, row)
        )

    for line in islice(re.finditer(r"[^\r\n]+", text), MAX_TITLE_ROWS):
        splits = {x: [cell.strip(" \"'") for cell in line[0].split(x)] for x in separators}
        if headers := [x for x, row in splits.items() if len(row) > 1 and is_known(row)]:
            return text[line.start() :], max(headers, key=lambda x: len(splits[x]))
    return None


def _separator(text: str, separators: str) -> str:
    """The one whose rows are most alike, and whose cells look most like data."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    quotes = [quote for quote in ('"', "'", "") if quote in text]
    candidates = [SimpleDialect(one, quote, "") for one in separators for quote in quotes]
    lines = re.sub(r"(?m)^[\s;,|\"]*\n", "", re.sub(r"\r\n?", "\n", text).replace("\0", " "))
    scores = ConsistencyDetector().compute_consistency_scores(lines, candidates)
    return str(max(candidates, key=lambda one: (scores[one].P, scores[one].Q or 0)).delimiter)


def find_quote(text: str, separator: str) -> str | None:
    """The standard's `"`, unless the table holds together better with another or with none."""
    plain, double, single = (Dialect(separator, x).rows(text) for x in (None, '"', "'"))

    def is_regular(rows: list[list[str]]) -> bool:
        return len(set(map(len, rows))) <= 1 and all(rows)

    def unquoted(rows: list[list[str]]) -> list[str]:
        return ["".join(row) for row, given in zip(rows, plain, strict=False) if row != given]

    most = len(plain) / 2 if is_regular(double) else 0
    if is_regular(single) and len(single) >= len(double) and len(unquoted(single)) > most:
        return "'"
    if not is_regular(plain):
        return '"'
    if separator != "\t":
        return '"' if all(double) else None
    # Between tabs few writers quote, so a quotation there is text unless a writer needed it.
    is_needed = len(unquoted(double)) > len(plain) / 2 or '"' in "".join(unquoted(double))
    return '"' if is_needed and all(double) and len(double) == len(plain) else None


def find_table(text: str, separators: str = SEPARATORS, named: str | None = None) -> Table | None:
    """The reading of `text` as a table of several columns, whether or not it is one."""
    text = text[:JUDGED]
    first = re.match(r"\s*([^\r\n]*)", text)
    assert first is not None  # it matches the empty string
    if is_header([first[1].strip('"')]):
        return None
    if header := _from_header(text, separators, named):
        text, separators = header
    if not (separators := "".join(one for one in separators if one in text)):
        return None
    separator = _separator(text, separators) if separators[1:] else separators
    dialect = Dialect(separator, find_quote(text, separator))
    rows = dialect.rows(text)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return None
    width = len(rows[0]) if header else widths.most_common(1)[0][0]
    rows = rows[next((at for at, row in enumerate(rows[:3]) if len(row) > 1), 0) :]  # past a title
    whole = [row for row in rows if len(row) == width]
    cells = [cell for row in whole for cell in row[1:] if cell]
    spaced = sum(cell[0] == " " for cell in cells) / max(len(cells), 1)
    if all(cell[:1] == " " for cell in rows[0][1:]) if header else spaced > 0.9:
        dialect = replace(dialect, quote=dialect.quote or '"', padded=True)
    return Table(dialect, whole, bool(header), len(whole) / len(rows), spaced)


def _holds_names(column: Sequence[str]) -> bool:
    words = max(len(cell.split()) for cell in column)
    return words < 2 or (words < 5 and len(set(column)) < 0.8 * len(column))


def is_table(table: Table) -> bool:
    """Sentences that happen to have a comma each are not."""
    has_names = any(map(_holds_names, zip(*table.rows, strict=True)))
    return table.has_header or (table.fit > 0.7 and (table.spaced < 0.5 or has_names))


def find_dialect(text: str, settings: ReadSettings) -> Dialect:
    given = settings.delimiter
    separator = {"tab": "\t", "\\t": "\t", "none": ONE_COLUMN}.get((given or "").lower(), given)
    if separator is not None and len(separator) != 1:
        raise GeistmedError(f"--delimiter takes one character, tab or none, and not '{given}'.")
    table = find_table(text, separator or SEPARATORS, settings.text_column)
    if table and (separator or is_table(table)):
        return table.dialect
    separator = separator or ONE_COLUMN
    return Dialect(separator, find_quote(text[:JUDGED], separator))
