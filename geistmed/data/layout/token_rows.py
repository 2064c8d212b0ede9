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
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

SEPARATORS = "\t;, |"
SAMPLE_LINES = 2000
_TOKEN_NAMES = {"token", "tokens", "word", "words", "wort", "form", "text"}
_PHRASES = {f"{prefix}-{kind}" for prefix in "BI" for kind in ("NP", "VP", "PP", "NC", "VC", "PC")}


@dataclass(frozen=True)
class Layout:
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
        """Whether each column tags fewer tokens than the one before it, and no others."""
        tagged = ({at for at, tag in enumerate(self.sample[x]) if tag != "O"} for x in places)
        return all(inner < outer for outer, inner in pairwise(tagged))


@dataclass(frozen=True)
class Sentence:
    line: int
    tokens: list[str]
    levels: list[list[str]]


def _cells(line: str, separator: str) -> list[str]:
    """No cells for a blank line. A quote is a token, unless a spreadsheet has put it around one."""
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
    while not cells[-1].strip():
        cells.pop()
        if not cells:
            return []
    return [cell.strip(" ") for cell in cells]


def _share(cells: Sequence[str], pattern: re.Pattern[str]) -> float:
    return sum(bool(pattern.fullmatch(cell)) for cell in cells) / len(cells)


def _numbering(cells: Sequence[str]) -> str | None:
    if not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return None
    steps = [int(after) - int(before) for before, after in pairwise(cells)]
    if steps.count(0) > len(steps) / 2:
        return "sentences"
    return "tokens" if min(steps, default=0) < 0 else "lines"


def _is_header(row: Sequence[str]) -> bool:
    return not _TOKEN_NAMES.isdisjoint(map(fold, row)) and not any(map(TAG.fullmatch, row))


def _layout(lines: Sequence[str], separator: str) -> Layout | None:
    rows = [_cells(line, separator) for line in lines]
    body = [row for row in rows if row and not row[0].startswith(("#", "-DOCSTART-"))]
    body = body or [row for row in rows if row]
    first = 0 if body and _is_header(body[0]) else 1  # without a header, that is the token
    tagged = [row for row in body if any(map(TAG.fullmatch, row[first:]))]
    if not body or (width := Counter(map(len, tagged or body)).most_common(1)[0][0]) < 2:
        return None
    columns = list(zip(*(row for row in tagged or body if len(row) == width), strict=True))
    numbering = _numbering(columns[0]) if width > 2 else None
    token = 1 if numbering else 0
    if len(top := body[0]) == width and _is_header(top) and fold(top[token]) not in _TOKEN_NAMES:
        token = next(place for place, name in enumerate(top) if fold(name) in _TOKEN_NAMES)
    tags = [x for x in range(width) if x != token and _share(columns[x], TAG) >= 0.5]
    words = sum(len(row) == width and " " not in row[token] for row in tagged)

    start, names = 1, [""] * width
    for number, row in enumerate(rows if tagged else [], 1):
        if (
            len(row) >= width
            and any(map(TAG.fullmatch, row))
            and (len(row) == width or row in body)
        ):
            break
        if len(row) == width and fold(row[token]) in _TOKEN_NAMES:
            start, names = number + 1, row
        elif not row or (len(row) != width and start == number):
            start = number + 1
    above = sum(bool(row) and not row[0].startswith("#") for row in rows[: start - 1])
    certainty = min(words / max(len(body) - min(above, 5), 1), 1)
    regularity = sum(len(row) == width and " " not in "".join(row) for row in body) / len(body)
    tags = tags or [width - 1]
    outside = columns[tags[-1]].count("O")
    found = (numbering, certainty, outside, regularity, columns)
    return Layout(separator, names, start, token, tags, *found)


@lru_cache(maxsize=1)  # two formats ask, and then one reads
def _best_layout(sample: str) -> Layout | None:
    lines = re.split(r"\r\n?|\n", sample, maxsplit=SAMPLE_LINES)[:SAMPLE_LINES]
    layouts = [layout for one in SEPARATORS if one in sample and (layout := _layout(lines, one))]
    return max(layouts, key=lambda layout: (layout.certainty, layout.regularity), default=None)


def find_layout(file: Path) -> Layout | None:
    return _best_layout(head(file)[:100_000])


def require_layout(file: Path, token_column: str | None = None) -> Layout:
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
    """Numbers say more than a blank line, which may have slipped in or out."""
    if numbering == "sentences":
        return row[0] != before[0]
    if numbering == "tokens" and row[0].isdecimal() and before[0].isdecimal():
        step = int(row[0]) - int(before[0])
        return step != 1 and (gap or (step < 0 and int(row[0]) < 2))
    return gap


def read_sentences(
    file: Path, layout: Layout, levels: Sequence[int], strict: bool = True
) -> Iterator[Sentence]:
    """The tokens, and the tags in the columns `levels`. If `strict`, in a known scheme."""
    rows: list[list[str]] = []
    first, gap = 0, False

    def sentence() -> Sentence:
        tokens = [row[layout.token] for row in rows]
        return Sentence(first, tokens, [[row[place] for row in rows] for place in levels])

    with open_text(file) as stream:
        for number, line in enumerate(stream, 1):
            row = _cells(line, layout.separator)
            if number < layout.start:
                if row and row != layout.names and not _is_comment(row, layout, False):
                    log.info(
                        "%s, line %d: %s is taken as a title.", file, number, shown(line.strip())
                    )
                continue
            if not row or _is_comment(row, layout, bool(rows) and not gap):
                gap = gap or not row
                continue
            if rows and _starts_sentence(row, rows[-1], gap, layout.numbering):
                yield sentence()
                rows = []
            try:
                _check_row(row, layout, levels if strict else [])
            except GeistmedError as error:
                raise GeistmedError(f"{file}, line {number}: {error}") from None
            first, gap = first if rows else number, False
            rows.append(row + [""] * (len(layout.names) - len(row)))
    if rows:
        yield sentence()


def _check_row(row: list[str], layout: Layout, levels: Sequence[int]) -> None:
    width = len(layout.names)
    if layout.separator == " " and len(row) > width:  # a token with a space in it
        stop = layout.token + len(row) - width + 1
        row[layout.token : stop] = [" ".join(row[layout.token : stop])]
    if len(row) <= max([layout.token, *levels]):
        raise GeistmedError(
            f"there are {len(row)} columns, where the other lines have {width}. Complete the line."
        )
    for place in levels:
        check_tag(row[place])
