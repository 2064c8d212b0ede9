"""How a table's cells are separated and quoted.

`csv.Sniffer` goes by letter frequencies, which fails on prose. Here each dialect parses the top of
the file, and the one that gives the most regular table wins.
"""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from geistmed.data.layout.columns import is_header

SEPARATORS = "\t;|,"
ONE_COLUMN = "\ud800"  # a separator that no decoded text holds
SAMPLE_ROWS = 1000
SAMPLE_CHARACTERS = 1_000_000
MAX_TITLE_ROWS = 20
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
    has_header: bool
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
    top = [row or [] for row, _ in parsed[:MAX_TITLE_ROWS]]
    header = next((row for row in top if len(row) >= least and is_header(row)), None)
    if header:
        parsed, width = parsed[top.index(header) :], len(header)
    else:  # a line or two without a separator are a title
        parsed = parsed[next((at for at, row in enumerate(top[:3]) if len(row) >= least), 0) :]
    rows = [row for row, _ in parsed if row and len(row) == width]
    # Under a header, a row may leave out its last cells.
    short = sum(n for row, n in parsed if header and row and len(row) < width)
    whole = sum(n for row, n in parsed if row and len(row) == width)
    fit = (whole + short / 2 - _left_quoted(rows, dialect) / 2) / sum(n for _, n in parsed)
    cells = [cell for row in rows for cell in row[1:] if cell]
    spaced = sum(cell[0] == " " for cell in cells) / max(len(cells), 1)
    return Trial(dialect, rows, bool(header), fit, 1 if dialect.padded else spaced)


def _trials(text: str, separators: str, is_cut: bool) -> Iterator[Trial]:
    """The likelier first, since that settles a tie."""
    for separator in separators:
        quotes = (None, '"', "'") if separator == "\t" else ('"', "'", None)
        for quote in quotes:
            if quote and quote != quotes[0] and quote not in text:
                continue
            if trial := _try(text, Dialect(separator, quote), is_cut):
                padded = _is_padded(trial) and _try(text, Dialect(separator, quote, True), is_cut)
                yield padded or trial


def _is_padded(trial: Trial) -> bool:
    """Whether a space follows the separators, except perhaps before a quote."""
    cells = [cell for row in trial.rows for cell in row[1:] if cell]
    needs_quotes = {trial.dialect.separator, trial.dialect.quote, "\n"}
    plain = [cell for cell in cells if needs_quotes.isdisjoint(cell)]
    return sum(cell[0] == " " for cell in plain) > 0.9 * len(plain)


def _rank(trial: Trial) -> float:
    return trial.fit + trial.has_header / 2 - trial.spaced / 4


def _holds_names(column: Sequence[str]) -> bool:
    words = max(len(cell.split()) for cell in column)
    return words < 2 or (words < 5 and len(set(column)) < 0.8 * len(column))


def _is_table(trial: Trial) -> bool:
    """Sentences that happen to have a comma each are not."""
    has_names = any(map(_holds_names, zip(*trial.rows, strict=True)))
    return trial.has_header or (trial.fit > 0.7 and (trial.spaced < 0.5 or has_names))


def find_table(text: str, is_cut: bool) -> Trial | None:
    """The best reading of `text` as a table of several columns, if it is one."""
    first = text.lstrip()[:100].partition("\n")[0].partition("\r")[0]
    if is_header([first.strip('"')]):
        return None
    trials = _trials(text, "".join(one for one in SEPARATORS if one in text), is_cut)
    return max(filter(_is_table, trials), key=_rank, default=None)


def find_dialect(text: str, is_cut: bool, from_first_quote: Callable[[], str]) -> Dialect:
    """`from_first_quote` gives the text from the first line that has a `"`, however far down."""
    best = find_table(text, is_cut)
    best = best or max(_trials(text, ONE_COLUMN, is_cut), key=_rank, default=None)
    if not best:
        return Dialect(ONE_COLUMN, None)
    if best.dialect == Dialect("\t", None) and not any('"' in "".join(row) for row in best.rows):
        # Some writers quote between tabs and some do not, and the top has not shown which.
        later = "\t".join(best.rows[0]) + "\n" + from_first_quote()
        trials = _trials(later, "\t", len(later) >= SAMPLE_CHARACTERS)
        best = max(trials, key=lambda trial: trial.fit, default=best)
    return best.dialect
