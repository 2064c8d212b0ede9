"""How a table's cells are separated and quoted.

`csv.Sniffer` goes by letter frequencies, which fails on prose. Here each dialect parses the top of
the file, and the one that gives the most regular table wins.
"""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from geistmed.data.columns import is_header

SEPARATORS = "\t;|,"
ONE_COLUMN = "\ud800"  # a separator that no decoded text holds
SAMPLE_ROWS = 1000
MAX_CELL = 50_000_000


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str | None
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


@dataclass(frozen=True)
class Trial:
    dialect: Dialect
    rows: list[list[str]]  # those of the usual width
    fit: float  # the share of lines that gave such rows
    spaced: float  # the share of separators with a space after them, as prose has


def _parse(text: str, dialect: Dialect) -> Iterator[tuple[list[str] | None, int]]:
    """Each row, or None for one that does not parse, with the lines that it took."""
    reader, done = dialect.reader(io.StringIO(text, newline="")), 0
    for _ in range(SAMPLE_ROWS):
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error:
            row = None
        if row is None or any(map(str.strip, row)):
            yield row, reader.line_num - done
        done = reader.line_num


def _is_quoted(cell: str, quote: str, is_usual: bool) -> bool:
    """Whether a writer put the quotes there. Where few writers quote, a quotation is text."""
    is_wrapped = len(cell) > 1 and cell[0] == cell[-1] == quote
    inner = cell[1:-1]
    return is_wrapped and quote not in inner.replace(quote * 2, "") and (is_usual or quote in inner)


def _left_quoted(rows: list[list[str]], dialect: Dialect) -> int:
    """How many rows have kept quotes that another dialect would take off."""
    count = 0
    for quote in {'"', "'"} - {dialect.quote}:
        wrapped = [row for row in rows if any(_is_quoted(cell, quote, True) for cell in row)]
        is_usual = len(wrapped) > max(len(rows) / 2, 1) or (
            quote == '"' and dialect.separator != "\t"
        )
        count += sum(any(_is_quoted(cell, quote, is_usual) for cell in row) for row in wrapped)
    return count


def _try(text: str, dialect: Dialect, is_cut: bool) -> Trial | None:
    parsed = list(_parse(text, dialect))
    if is_cut and len(parsed) > 1:
        parsed.pop()
    least = 1 if dialect.separator == ONE_COLUMN else 2
    widths = Counter(len(row) for row, _ in parsed if row and len(row) >= least)
    if not widths:
        return None
    width = widths.most_common(1)[0][0]
    for index, (row, _) in enumerate(parsed[:20]):
        if row and len(row) >= least and is_header(row):
            parsed, width = parsed[index:], len(row)  # what stands above is a title
            break
    rows = [row for row, _ in parsed if row and len(row) == width]
    # A row may leave out its last cells, which is half as good.
    lines = sum(n * (len(row) == width or len(row) < width and 0.5) for row, n in parsed if row)
    fit = (lines - _left_quoted(rows, dialect) / 2) / sum(n for _, n in parsed)
    cells = [cell for row in rows for cell in row[1:] if cell]
    spaced = sum(cell[0] == " " for cell in cells) / max(len(cells), 1)
    return Trial(dialect, rows, fit, spaced)


def _best(text: str, separators: str, is_cut: bool, padded: bool = False) -> Trial | None:
    trials = []
    for separator in separators:
        quotes = (None, '"', "'") if separator == "\t" else ('"', "'", None)
        for quote in quotes:
            if quote == quotes[0] or quote is None or quote in text:
                trials.append(_try(text, Dialect(separator, quote, padded), is_cut))
    tables = [trial for trial in trials if trial and _is_table(trial)]
    return max(tables, key=_rank, default=None)


def _rank(trial: Trial) -> tuple[bool, float]:
    return len(trial.rows[0]) > 1 and is_header(trial.rows[0]), trial.fit - trial.spaced / 4


def _is_table(trial: Trial) -> bool:
    """Sentences that happen to have a comma each are not."""
    if trial.dialect.separator == ONE_COLUMN or is_header(trial.rows[0]):
        return True
    columns = zip(*trial.rows, strict=True)
    has_words = any(all(len(cell.split()) < 2 for cell in column) for column in columns)
    return trial.fit > 0.7 and (trial.spaced < 0.5 or has_words)


def find_table(text: str, is_cut: bool) -> Trial | None:
    """The best reading of `text` as a table of several columns, if it is one."""
    first = text.lstrip()[:100].partition("\n")[0].partition("\r")[0]
    if is_header([first.strip('"')]):
        return None
    best = _best(text, "".join(one for one in SEPARATORS if one in text), is_cut)
    if best and best.spaced == 1:
        return _best(text, best.dialect.separator, is_cut, padded=True) or best
    return best


def find_dialect(text: str, is_cut: bool) -> Dialect:
    best = find_table(text, is_cut) or _best(text, ONE_COLUMN, is_cut)
    return best.dialect if best else Dialect(ONE_COLUMN, None)
