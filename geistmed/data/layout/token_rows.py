"""Files with a token on each line and a blank line after each sentence."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from geistmed.data.layout.columns import find_column, fold
from geistmed.data.spans import TAG, check_tag, shown
from geistmed.data.streams import BOM, head, open_text
from geistmed.errors import GeistmedError, count_of

log = logging.getLogger(__name__)

SEPARATORS = "\t;, |"
SAMPLE_LINES = 2000
_COMMENTS = ("#", "-DOCSTART-")
_TOKEN_NAMES = {"token", "tokens", "word", "words", "wort", "form", "text"}
_PHRASES = {f"{prefix}-{kind}" for prefix in "BI" for kind in ("NP", "VP", "PP", "NC", "VC", "PC")}


@dataclass(frozen=True)
class Layout:
    """Where a file of tagged tokens keeps what, and how surely it is such a file."""

    separator: str
    names: list[str]  # one for each column, empty without a header
    start: int  # the first line below any title and header
    token: int
    tags: list[int]
    numbering: str | None  # what the first column counts: "tokens", "lines" or "sentences"
    certainty: float  # the share of lines that are a word and a known tag
    outside: int  # the lines with the tag O
    regularity: float  # the share that are single words, as many as there are columns
    sample: list[tuple[str, ...]]  # the first cells of each column

    @property
    def phrases(self) -> list[int]:
        """The columns whose tags mark noun and verb phrases."""
        return [place for place in self.tags if not _PHRASES.isdisjoint(self.sample[place])]

    def is_nested(self, places: Sequence[int]) -> bool:
        """Say whether each column tags fewer tokens than the one before it, and no others."""
        columns = (self.sample[place] for place in places)
        tagged = ({row for row, tag in enumerate(column) if tag != "O"} for column in columns)
        return all(inner < outer for outer, inner in pairwise(tagged))


@dataclass(frozen=True)
class Sentence:
    """The tokens of a sentence, and its tags in each column that is read."""

    line: int
    tokens: list[str]
    levels: list[list[str]]


def _cells(line: str, separator: str) -> list[str]:
    """Split a line. A quotation mark is a token, unless a spreadsheet has put it around one."""
    line = line.removeprefix(BOM).strip(" \r\n")
    if not line.strip(separator + "\t"):
        return []
    if separator == " ":
        return re.split("[ \t]+", line.strip("\t"))
    cells = line.split(separator)
    if '"' in line and (separator != "\t" or '""' in line or line.endswith('"')):
        with suppress(csv.Error):
            parsed = next(csv.reader([line], delimiter=separator, strict=True))
            cells = parsed if parsed[0] else cells
    if separator != "\t" and ("", "") in pairwise(cells[:3]) and any(cells[2:]):
        place = cells.index("")  # the separator as a token, without quotes
        cells[place : place + 2] = [separator]
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.strip(" ") for cell in cells]


def _has_tag(cells: Sequence[str]) -> bool:
    return any(map(TAG.fullmatch, cells))


def _holds_tags(column: Sequence[str]) -> bool:
    return sum(bool(TAG.fullmatch(cell)) for cell in column) >= len(column) / 2


def _numbering(cells: Sequence[str]) -> str | None:
    """Say what a column counts: "tokens", "lines" or "sentences". It may count nothing."""
    if not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return None
    steps = [int(after) - int(before) for before, after in pairwise(cells)]
    if steps.count(0) > len(steps) / 2:
        return "sentences"
    return "tokens" if min(steps, default=0) < 0 else "lines"


def _is_header(row: Sequence[str]) -> bool:
    return not _TOKEN_NAMES.isdisjoint(map(fold, row)) and not _has_tag(row)


def _find_start(rows: Sequence[list[str]], width: int, token: int) -> tuple[int, list[str]]:
    """Return the number of the first line below any title and header, and the columns' names."""
    start, names = 1, [""] * width
    for number, row in enumerate(rows, 1):
        is_data = len(row) == width or (len(row) > width and not row[0].startswith(_COMMENTS))
        if is_data and _has_tag(row):
            break
        if len(row) == width and fold(row[token]) in _TOKEN_NAMES:
            start, names = number + 1, row
        elif not row or (len(row) != width and start == number):
            start = number + 1
    return start, names


def _layout(lines: Sequence[str], separator: str) -> Layout | None:
    """Read some lines with one separator, and measure how well that fits."""
    rows = [_cells(line, separator) for line in lines]
    filled = [row for row in rows if row]
    if not (body := [row for row in filled if not row[0].startswith(_COMMENTS)] or filled):
        return None
    top = body[0]
    first_tag = 0 if _is_header(top) else 1  # without a header, the first column is the token
    tagged = [row for row in body if _has_tag(row[first_tag:])]
    width = Counter(map(len, tagged or body)).most_common(1)[0][0]
    if width < 2:
        return None
    columns = list(zip(*(row for row in tagged or body if len(row) == width), strict=True))
    numbering = _numbering(columns[0]) if width > 2 else None
    token = 1 if numbering else 0
    if len(top) == width and _is_header(top) and fold(top[token]) not in _TOKEN_NAMES:
        token = next(place for place, name in enumerate(top) if fold(name) in _TOKEN_NAMES)
    tags = [place for place in range(width) if place != token and _holds_tags(columns[place])]
    tags = tags or [width - 1]

    start, names = _find_start(rows if tagged else [], width, token)
    title_lines = sum(bool(row) and not row[0].startswith("#") for row in rows[: start - 1])
    tagged_words = sum(len(row) == width and " " not in row[token] for row in tagged)
    regular_rows = sum(len(row) == width and " " not in "".join(row) for row in body)
    return Layout(
        separator=separator,
        names=names,
        start=start,
        token=token,
        tags=tags,
        numbering=numbering,
        certainty=min(tagged_words / max(len(body) - min(title_lines, 5), 1), 1),
        outside=columns[tags[-1]].count("O"),
        regularity=regular_rows / len(body),
        sample=columns,
    )


@lru_cache(maxsize=1)  # two formats ask, and then one reads
def _best_layout(sample: str) -> Layout | None:
    lines = re.split(r"\r\n?|\n", sample, maxsplit=SAMPLE_LINES)[:SAMPLE_LINES]
    separators = (separator for separator in SEPARATORS if separator in sample)
    layouts = filter(None, (_layout(lines, separator) for separator in separators))
    return max(layouts, key=lambda layout: (layout.certainty, layout.regularity), default=None)


def find_layout(file: Path) -> Layout | None:
    """Return the layout that fits the top of a file best, if it has several columns at all."""
    return _best_layout(head(file)[:100_000])


def require_layout(file: Path, token_column: str | None = None) -> Layout:
    """Return a file's layout, with the tokens in the column that the user has named, if any."""
    if not (layout := find_layout(file)):
        raise GeistmedError(f"{file} has no lines of a token and its tag, such as `Berlin B-LOC`.")
    if token_column is None:
        return layout
    return replace(layout, token=find_column(token_column, layout.names, str(file)))


def _is_comment(row: list[str], layout: Layout, is_in_sentence: bool) -> bool:
    if not row[0].startswith("#"):
        return row[0] == "-DOCSTART-"
    if layout.numbering or len(row) != len(layout.names):
        return True
    return not is_in_sentence and not TAG.fullmatch(row[layout.tags[-1]])


def _starts_sentence(row: list[str], before: list[str], gap: bool, numbering: str | None) -> bool:
    """Say whether a row begins a sentence. Its number counts for more than a stray blank line."""
    if numbering == "sentences":
        return row[0] != before[0]
    if numbering == "tokens" and row[0].isdecimal() and before[0].isdecimal():
        step = int(row[0]) - int(before[0])
        return step != 1 and (gap or (step < 0 and int(row[0]) < 2))
    return gap


def read_sentences(
    file: Path, layout: Layout, levels: Sequence[int], strict: bool = True
) -> Iterator[Sentence]:
    """Yield sentences with the tags in the columns `levels`. `strict` refuses unknown tags."""
    rows: list[list[str]] = []
    first_line, after_gap = 0, False

    def sentence() -> Sentence:
        tokens = [row[layout.token] for row in rows]
        return Sentence(first_line, tokens, [[row[place] for row in rows] for place in levels])

    with open_text(file) as stream:
        for number, line in enumerate(stream, 1):
            row = _cells(line, layout.separator)
            if number < layout.start:
                if row and row != layout.names and not _is_comment(row, layout, False):
                    log.info(
                        "%s, line %d: %s is taken as a title.", file, number, shown(line.strip())
                    )
                continue
            if not row or _is_comment(row, layout, bool(rows) and not after_gap):
                after_gap = after_gap or not row
                continue
            if rows and _starts_sentence(row, rows[-1], after_gap, layout.numbering):
                yield sentence()
                rows = []
            try:
                _check_row(row, layout, levels if strict else [])
            except GeistmedError as error:
                raise GeistmedError(f"{file}, line {number}: {error}") from None
            if not rows:
                first_line = number
            after_gap = False
            rows.append(row + [""] * (len(layout.names) - len(row)))
    if rows:
        yield sentence()


def _check_row(row: list[str], layout: Layout, levels: Sequence[int]) -> None:
    """Check a row's width and tags, after joining the parts of a token that holds a space."""
    width = len(layout.names)
    if layout.separator == " " and len(row) > width:
        stop = layout.token + len(row) - width + 1
        row[layout.token : stop] = [" ".join(row[layout.token : stop])]
    if len(row) <= max([layout.token, *levels]):
        raise GeistmedError(
            f"it has {count_of(len(row), 'column')}, where the other lines have {width}. "
            "Complete the line."
        )
    for place in levels:
        check_tag(row[place])
