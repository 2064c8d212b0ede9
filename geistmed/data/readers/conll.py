"""CoNLL and GermEval 2014: a token on each line, and a blank line after each sentence.

A sentence is a document, with its tokens joined by single spaces.
"""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain, pairwise
from pathlib import Path

from geistmed.data.document import Document
from geistmed.data.formats import Annotation, Format, Read, ReadSettings, wanted_field
from geistmed.data.layout.columns import NAMES, Row, find_column, fold
from geistmed.data.spans import TAG, check_tag, shown, tagged_entities, token_spans
from geistmed.data.streams import BOM, File, head, open_text, suffix_of
from geistmed.errors import GeistmedError, count_of
from geistmed.outputs import PathLike

log = logging.getLogger(__name__)

OWN_SUFFIXES = (".conll", ".iob", ".iob2", ".bio")
SUFFIXES = (*OWN_SUFFIXES, ".tsv", ".csv", ".txt", "")
SEPARATORS = "\t;, |"
SAMPLE_LINES, SAMPLE_CHARACTERS = 2000, 100_000
_COMMENTS = ("#", "-DOCSTART-")
_TOKEN_NAMES = {"token", "tokens", "word", "words", "wort", "form", "text"}
_PHRASES = {f"{prefix}-{kind}" for prefix in "BI" for kind in ("NP", "VP", "PP", "NC", "VC", "PC")}
_OUTSIDE = re.compile(r"O(?<!\wO)(?![\w-])")


@dataclass(frozen=True)
class _Layout:
    """Where a file of tagged tokens keeps what, and how surely it is such a file."""

    separator: str
    names: Row  # one for each column, empty without a header
    start: int  # the first line below any title and header
    token: int
    tags: list[int]
    numbering: str | None  # what the first column counts: "tokens", "lines" or "sentences"
    certainty: float  # the share of lines that are a word and a known tag
    regularity: float  # the share that are single words, as many as there are columns
    sample: list[tuple[str, ...]]  # the first cells of each column

    def entity_columns(self) -> list[int]:
        """Return the column of entities, and any column of the entities nested in them."""
        names = {place: fold(self.names[place]) for place in self.tags}
        if named := [place for place in self.tags if names[place] in NAMES["tags"]]:
            return named[-1:]
        # In CoNLL-2003 the columns before the last hold parts of speech and phrases.
        tags = [place for place in self.tags if _PHRASES.isdisjoint(self.sample[place])]
        tags = tags or self.tags[-1:]
        if any(names.values()):
            return tags[:1] + [place for place in tags[1:] if re.search("nest|inner", names[place])]
        columns = (enumerate(self.sample[place]) for place in tags)
        tagged = ({row for row, tag in column if tag != "O"} for column in columns)
        return tags if all(inner < outer for outer, inner in pairwise(tagged)) else tags[-1:]


def _cells(line: str, separator: str) -> Row:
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


def _count_tags(cells: Sequence[str]) -> int:
    return sum(bool(TAG.fullmatch(cell)) for cell in cells)


def _numbering(cells: Sequence[str]) -> str | None:
    """Say what a column counts: "tokens", "lines" or "sentences". It may count nothing."""
    if not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return None
    steps = [int(after) - int(before) for before, after in pairwise(cells)]
    if steps.count(0) > len(steps) / 2:
        return "sentences"
    return "tokens" if min(steps, default=0) < 0 else "lines"


def _find_start(rows: Sequence[Row], width: int) -> tuple[int, Row]:
    """Return the number of the first line below any title and header, and the columns' names."""
    start, names = 1, [""] * width
    for number, row in enumerate(rows, 1):
        is_data = len(row) == width or (len(row) > width and not row[0].startswith(_COMMENTS))
        if is_data and _count_tags(row):
            return start, names
        if len(row) == width and not _TOKEN_NAMES.isdisjoint(map(fold, row)):
            start, names = number + 1, row
        elif not row or (len(row) != width and start == number):
            start = number + 1
    return 1, [""] * width


def _layout(lines: Sequence[str], separator: str) -> _Layout | None:
    """Read some lines with one separator, and measure how well that fits."""
    rows = [_cells(line, separator) for line in lines]
    filled = [row for row in rows if row]
    body = [row for row in filled if not row[0].startswith(_COMMENTS)] or filled
    has_header = any(not _TOKEN_NAMES.isdisjoint(map(fold, row)) for row in body[:1])
    tagged = [row for row in body if _count_tags(row if has_header else row[1:])]
    if not body or (width := Counter(map(len, tagged or body)).most_common(1)[0][0]) < 2:
        return None
    columns = list(zip(*(row for row in tagged or body if len(row) == width), strict=True))
    numbering = _numbering(columns[0]) if width > 2 else None
    start, names = _find_start(rows if tagged else [], width)
    named = (place for place, name in enumerate(names) if fold(name) in _TOKEN_NAMES)
    token = next(named, 1 if numbering else 0)
    tags = [
        place
        for place, column in enumerate(columns)
        if place != token and _count_tags(column) >= len(column) / 2
    ]
    titles = sum(bool(row) and not row[0].startswith("#") for row in rows[: start - 1])
    tagged_words = sum(len(row) == width and " " not in row[token] for row in tagged)
    certainty = min(tagged_words / max(len(body) - min(titles, 5), 1), 1)
    regularity = sum(len(row) == width and " " not in "".join(row) for row in body) / len(body)
    tags = tags or [width - 1]
    return _Layout(separator, names, start, token, tags, numbering, certainty, regularity, columns)


@lru_cache(maxsize=1)  # two formats ask, and then one reads
def _best_layout(top: str) -> _Layout | None:
    """Return the layout that fits the top of a file best, if it has several columns at all."""
    lines = re.split(r"\r\n?|\n", top[:SAMPLE_CHARACTERS])[:SAMPLE_LINES]
    layouts = filter(None, (_layout(lines, each) for each in SEPARATORS if each in top))
    return max(layouts, key=lambda layout: (layout.certainty, layout.regularity), default=None)


def _require_layout(file: File) -> _Layout:
    if not (layout := _best_layout(head(file))):
        raise GeistmedError(f"{file} has no lines of a token and its tag, such as `Berlin B-LOC`.")
    return layout


def _is_comment(row: Row, layout: _Layout, is_in_sentence: bool) -> bool:
    if not row[0].startswith("#"):
        return row[0] == "-DOCSTART-"
    if layout.numbering or len(row) != len(layout.names):
        return True
    return not is_in_sentence and not TAG.fullmatch(row[layout.tags[-1]])


def _starts_sentence(row: Row, before: Row, gap: bool, numbering: str | None) -> bool:
    """Say whether a row begins a sentence. Its number counts for more than a stray blank line."""
    if numbering == "sentences":
        return row[0] != before[0]
    if numbering == "tokens" and row[0].isdecimal() and before[0].isdecimal():
        step = int(row[0]) - int(before[0])
        return step != 1 and (gap or (step < 0 and int(row[0]) < 2))
    return gap


def _whole_row(row: Row, layout: _Layout, needed_tags: Sequence[int]) -> Row:
    """Join the parts of a token that holds a space, and check the row's width and tags."""
    width = len(layout.names)
    if layout.separator == " " and len(row) > width:
        stop = layout.token + len(row) - width + 1
        row[layout.token : stop] = [" ".join(row[layout.token : stop])]
    if len(row) <= max([layout.token, *needed_tags]):
        raise GeistmedError(
            f"it has {count_of(len(row), 'column')}, where the other lines have {width}. "
            "Complete the line."
        )
    for place in needed_tags:
        check_tag(row[place])
    return row + [""] * (width - len(row))


def _sentences(
    file: File, layout: _Layout, needed_tags: Sequence[int]
) -> Iterator[tuple[int, list[Row]]]:
    """Yield each sentence's first line and its columns. Some of these must hold known tags."""
    rows: list[Row] = []
    first_line, after_gap = 0, False
    with open_text(file) as stream:
        for number, line in enumerate(stream, 1):
            row = _cells(line, layout.separator)
            if not row or _is_comment(row, layout, bool(rows) and not after_gap):
                after_gap = after_gap or not row
                continue
            if number < layout.start:
                if row != layout.names:
                    log.info("%s, line %d: %s is a title.", file, number, shown(line.strip()))
                continue
            if rows and _starts_sentence(row, rows[-1], after_gap, layout.numbering):
                yield first_line, list(map(list, zip(*rows, strict=False)))
                rows = []
            first_line, after_gap = first_line if rows else number, False
            try:
                rows.append(_whole_row(row, layout, needed_tags))
            except GeistmedError as error:
                raise GeistmedError(f"{file}, line {number}: {error}") from None
    if rows:
        yield first_line, list(map(list, zip(*rows, strict=False)))


def _read(
    file: File, settings: ReadSettings, annotation: Annotation | None, both_levels: bool = False
) -> Iterator[Read]:
    if not head(file).strip():
        return
    layout = _require_layout(file)
    if settings.text_column is not None:
        layout = replace(layout, token=find_column(settings.text_column, layout.names, str(file)))
    places = layout.tags[:2] if both_levels else layout.entity_columns()
    if settings.label_column is not None and annotation is not None:
        places = [find_column(settings.label_column, layout.names, str(file))]
    elif len(layout.tags) > len(places) and annotation is not None:
        numbers = " and ".join(str(place + 1) for place in places)
        log.info("%s: the tags are those in column %s. --label-column chooses.", file, numbers)

    needs_entities = wanted_field(annotation) == "entities"
    for line, columns in _sentences(file, layout, places if needs_entities else []):
        tokens, levels = columns[layout.token], [columns[place] for place in places]
        text, entities = " ".join(tokens), None
        if needs_entities or all(map(TAG.fullmatch, chain(*levels))):
            spans = token_spans(tokens, text)
            entities = tuple(sorted(chain(*(tagged_entities(spans, tags) for tags in levels))))
        yield Document("", text, entities=entities, origin=f"{file}, line {line}")


def read_levels(file: PathLike) -> Iterator[tuple[list[str], list[list[str]]]]:
    """Yield each sentence's tokens, and its tags in every column just as they are written."""
    layout = _require_layout(Path(file))
    for _, columns in _sentences(Path(file), layout, layout.tags):
        yield columns[layout.token], [columns[place] for place in layout.tags]


def _recognises(file: File, settings: ReadSettings, annotation: Annotation | None) -> bool:
    if suffix_of(file) in OWN_SUFFIXES:
        return True
    field = wanted_field(annotation)
    if field != "entities" and (field or not _OUTSIDE.search(head(file))):
        return False
    if not (layout := _best_layout(head(file))):
        return False
    # One line with `B-Zell-Lymphom` or `Blutgruppe O` is a text, and all of it must be read.
    if layout.certainty >= 0.5 and layout.sample[layout.tags[-1]].count("O") > 1:
        return True
    # Tags in an unknown scheme must get that error, and not one about a table's columns.
    is_narrow = len(layout.names) <= (2 if layout.separator == " " else 6)
    has_rows = len(layout.sample[0]) > 1  # a lone line is more likely an empty table's header
    return field == "entities" and is_narrow and has_rows and layout.regularity >= 0.9


def _has_levels(file: File, settings: ReadSettings, annotation: Annotation | None) -> bool:
    """Say whether lines are GermEval's: a number, a token, an outer tag and an inner tag."""
    layout = _best_layout(head(file)) if _recognises(file, settings, annotation) else None
    return bool(layout and layout.numbering in ("tokens", "lines") and layout.tags[:2] == [2, 3])


CONLL = Format(read=_read, suffixes=SUFFIXES, recognises=_recognises)
GERMEVAL2014 = Format(
    read=partial(_read, both_levels=True), suffixes=SUFFIXES, recognises=_has_levels
)
