"""The rows of a CSV file or a worksheet: where the table begins, and what its columns hold.

Names decide first. Without them, the longest column is the text, a first column of distinct codes
is the id, and the column that is left is the label. Anything else is a question to the user.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

from geistmed.data.formats import Annotation, Read, ReadSettings, wanted_field
from geistmed.data.layout.columns import (
    MAX_TITLE_ROWS,
    Columns,
    Row,
    fold,
    is_header,
    listed,
    named_columns,
)
from geistmed.data.layout.records import FLAGS, Record, peek, to_documents
from geistmed.data.names import first_names, surnames
from geistmed.data.spans import shown
from geistmed.errors import GeistmedError, count_of

log = logging.getLogger(__name__)

MAX_PAIR_RATIO = 4  # beyond it, two columns of texts are a title and a body, and not a pair
_PERSON = re.compile(r"(?<!label)(?<!class)(?<!klassen)name|^pat(ient)?|^arzt|^autor|^author")
_WORD = re.compile(r"(?<!\S)\S*?[^\W\d_]{2}\S*")  # codes, numbers and dates are no words

NumberedRow = tuple[int, Row]


class Column:
    """The first cells of a column, and what they suggest that it holds."""

    def __init__(self, place: int, name: str, rows: Sequence[Row]) -> None:
        self.place, self.name = place, name.strip()
        self.cells = [row[place].strip() if place < len(row) else "" for row in rows]
        self.filled = [cell for cell in self.cells if cell]
        count = max(len(self.filled), 1)
        texts = [cell[:2000] for cell in self.filled if cell[0] + cell[-1] != "[]"]
        self.words = sum(len(_WORD.findall(text)) for text in texts) / count  # in the mean cell
        self.variety = len(set(self.filled)) / count  # 1 where no cell repeats
        self.is_prose = self.words >= 3 and self.variety > 0.25
        are_codes = all(re.fullmatch(r"\S*\d\S*", cell) for cell in self.cells)
        self.is_id = place == 0 and are_codes and self.variety == 1

    def __str__(self) -> str:
        return f"'{self.name}'" if self.name else str(self.place + 1)

    def holds_people(self) -> bool:
        """Say whether the cells may be names, which as labels would be saved with a model."""
        if _PERSON.search(fold(self.name).replace("_", "")):
            return True
        values = [set(re.findall(r"[^\W\d_]+", cell.title())) for cell in set(self.filled)]
        people = [words for words in values if words & first_names() or set() < words <= surnames()]
        return len(people) > len(values) / 2

    def is_topped_by_data(self) -> bool:
        """Say whether the name is a number, or is like a cell below apart from its digits."""
        shapes = {re.sub(r"\d+", "0", cell) for cell in self.filled}
        return self.name.isdecimal() or re.sub(r"\d+", "0", self.name) in shapes

    def refines(self, coarse: "Column") -> bool:
        """Say whether each value goes with just one value of the other column."""
        return len(set(zip(self.cells, coarse.cells, strict=True))) == len(set(self.cells))


def filled_columns(names: Sequence[str], rows: Sequence[Row]) -> list[Column]:
    columns = (Column(place, name, rows) for place, name in enumerate(names))
    return [column for column in columns if column.filled]


def _longest_first(columns: Iterable[Column]) -> list[Column]:
    """Rank the columns of words by length. A long label that repeats comes after any prose."""
    with_words = (column for column in columns if column.words)
    return sorted(with_words, key=lambda column: (-column.is_prose, -column.words, -column.variety))


def _with_texts(
    columns: Columns, ranked: list[Column], annotation: Annotation | None, where: str
) -> Columns:
    """Fill in the column of the text, and of the second text if there is one."""
    needs_pair = annotation is not None and annotation.needs_pair and columns.text_pair is None
    if columns.text is not None or columns.tokens is not None:
        return replace(columns, text_pair=ranked[0].place) if needs_pair and ranked else columns
    has_header = any(columns.names)
    text, *rest = ranked or [Column(0, "", [])]
    if (text.words < 2 and text.variety < 0.5) or (has_header and text.words <= 1):
        raise GeistmedError(
            f"{where}: no column holds texts. {listed(columns.names)} Name one with --text-column."
        )
    rivals = [column for column in rest if column.is_prose]
    are_alike = len(rivals) == 1 and text.words < MAX_PAIR_RATIO * rivals[0].words
    if (needs_pair and rest) or (are_alike and not has_header and not wanted_field(annotation)):
        first, second = sorted((text.place, rest[0].place))
        return replace(columns, text=first, text_pair=second)
    if rivals:
        message = "%s: the text is column %s, and not %s. --text-column chooses."
        log.warning(message, where, text, " or ".join(map(str, rivals)))
    return replace(columns, text=text.place)


def _label_place(
    free: list[Column], names: Sequence[str], annotation: Annotation, where: str
) -> int | None:
    """Return the place of the labels. Of a coarse and a fine label, that is the coarse one."""
    if annotation.field == "entities":
        candidates = free = [column for column in free if column.filled[0].startswith("[")]
    else:
        candidates = [column for column in free if len(set(column.cells)) > 1 or len(free) == 1]
        if len(candidates) > 1:  # only what repeats can be told from other facts about a patient
            candidates = [each for each in candidates if each.variety < 1 and not each.is_prose]
        candidates = [column for column in candidates if not column.holds_people()]
    if len(candidates) == 1:
        return candidates[0].place
    for column in candidates if not any(names) else ():
        if all(other.refines(column) for other in candidates):
            log.info("%s: the label is column %s. --label-column chooses.", where, column)
            return column.place
    if not annotation.field:
        return None
    if candidates:
        problem = f"columns {', '.join(map(str, candidates[:10]))} could each hold the labels."
    elif free:
        problem = "no column is sure to hold the labels."
    else:
        problem = f"no column holds the {annotation.field} that {annotation.needed_by} needs."
    raise GeistmedError(f"{where}: {problem} {listed(names)} Name one with --label-column.")


def _find_columns(
    names: Row, rows: list[Row], settings: ReadSettings, annotation: Annotation | None, where: str
) -> Columns:
    """Find a table's columns by name, and else by content. Without a header, names are empty."""
    columns = named_columns(names, settings, annotation, where)
    samples = filled_columns(names, rows)

    def free() -> list[Column]:
        return [sample for sample in samples if sample.place in columns.free]

    columns = _with_texts(columns, _longest_first(free()), annotation, where)
    if annotation and annotation.needs_pair and columns.text_pair is None:
        raise GeistmedError(
            f"{where}: {annotation.needed_by} needs two columns of texts. {listed(names)}"
        )
    if columns.id is None and any(column.is_id for column in free()):
        columns = replace(columns, id=0)
    field = wanted_field(annotation) or "label"
    if field == "labels" and not columns.holds(field):
        flags = (each for each in free() if all(cell.lower() in FLAGS for cell in each.filled))
        columns = columns.with_flags([column.place for column in flags])
    if annotation is None or columns.holds(field):
        return columns
    label: dict[str, Any] = {field: _label_place(free(), names, annotation, where)}
    return replace(columns, **label)


def _filled(row: Row) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _commonest(numbers: Iterable[int]) -> int:
    """Return the number that occurs most often, and of several such the largest."""
    return max((count, number) for number, count in Counter(numbers).items())[1]


def _count_titles(sample: Sequence[NumberedRow]) -> int:
    """Count the top rows that are narrower than the table, or are one cell that is no document."""
    rows = [row for _, row in sample]
    width = _commonest(map(len, rows))
    fills_several = len(_filled(rows[-1])) > 1
    texts = _longest_first(filled_columns([""] * width, rows))[:1]
    for index, ((number, row), (next_number, _)) in enumerate(pairwise(sample[:MAX_TITLE_ROWS])):
        has_text = any(column.cells[index] for column in texts)
        has_gap_below = next_number > number + 1 + "".join(row).count("\n")
        stands_alone = fills_several and len(_filled(row)) == 1 and (has_gap_below or not has_text)
        if not (len(row) < width or stands_alone or row[0].startswith("sep=")):  # Excel's note
            return index
    return len(sample) - 1 if len(sample) <= MAX_TITLE_ROWS else 0


def _are_names(row: Row, below: Sequence[Row]) -> bool | None:
    """Say whether a row names its columns: a few words above long texts, and never repeated.

    Return None where the row may be a text, since the others are just one or little longer.
    """
    columns = filled_columns(row, below)
    if not (texts := _longest_first(columns)):
        return False
    text, words = texts[0], len(texts[0].name.split())
    if not 0 < words <= 3 or text.name[-1] in ".!?":
        return False
    if len(columns) == 1:  # in a lone column, it may as well be a short text
        return words == 1 and len(below) > 1 and all(len(cell.split()) > 1 for cell in text.filled)
    if len(_filled(row)) < 2 or any(column.is_topped_by_data() for column in columns):
        return False
    if text.words >= 2 * words:
        return len(below) > 1 or None
    return None if text.is_prose and len(below) > 1 else False


def _find_header(rows: list[Row], first: int, settings: ReadSettings, where: str) -> int | None:
    """Return the index of the header. `first` is that of the first row below any evident title."""
    if settings.header is False:
        return None
    given = (settings.text_column, settings.label_column)
    given_names = {fold(name) for name in given if name and not name.isdecimal()}
    is_wide = _commonest(map(len, rows)) > 1
    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if not given_names.isdisjoint(map(fold, row)):
            return index
        # Further down, a usual name may as well be the label of a row.
        if is_header(row) and (len(row) > 1 or not is_wide):
            is_sure = index <= first or sum(is_header([cell, ""]) for cell in row) > 1
            if is_sure or _are_names(row, rows[index + 1 :]):
                return index
    top = range(first, min(MAX_TITLE_ROWS, len(rows)))
    index = next((index for index in top if len(_filled(rows[index])) > 1), first)
    are_names = _are_names(rows[index], rows[index + 1 :])
    if settings.header:
        return first if are_names is False else index
    if are_names is None:
        raise GeistmedError(
            f"{where}: {shown(' | '.join(rows[index]))} may be the header, or a document. Say "
            "which with --header or --no-header."
        )
    return index if are_names else None


def read_table(
    numbered: Iterable[NumberedRow],
    settings: ReadSettings,
    annotation: Annotation | None,
    where: str,
    unit: str,
) -> Iterator[Read]:
    """Read documents from rows with their numbers. Messages call a number `unit`: line or row."""
    filled_rows = ((number, row) for number, row in numbered if any(map(str.strip, row)))
    sample, rest = peek(filled_rows, lambda numbered_row: sum(map(len, numbered_row[1])))
    if not sample:
        return
    rows, titles = [row for _, row in sample], _count_titles(sample)
    header = _find_header(rows, titles, settings, where)
    start = titles if header is None else header + 1
    for index, (number, row) in enumerate(sample[:start]):
        if index != header or not (is_header(row) or settings.header):
            role = "the header (else pass --no-header)" if index == header else "a title"
            cells = shown(" | ".join(_filled(row)))
            log.info("%s, %s %d: %s is %s.", where, unit, number, cells, role)
    if not (body := rows[start:]):
        return
    heading = None if header is None else rows[header]
    width = len(heading) if heading else _commonest(map(len, body))
    names = [name.strip() for name in heading or [""] * width]
    has_lone_cell = len(body[0]) > 1 and len(_filled(body[0])) == 1
    if wanted_field(annotation) == "label" and not heading and has_lone_cell:
        raise GeistmedError(
            f"{where}, {unit} {sample[start][0]}: {shown(_filled(body[0])[0])} is a title, or a "
            "text without a label. Remove it, complete it, or add a header."
        )
    columns = _find_columns(names, body, settings, annotation, where)
    fewest_cells = max(columns.text or 0, columns.text_pair or 0) + 1

    def records() -> Iterator[Record | GeistmedError]:
        for number, row in chain(sample[start:], rest):
            origin = f"{where}, {unit} {number}"
            if len(row) < fewest_cells or any(map(str.strip, row[width:])):
                cells = f"{'is' if len(row) == 1 else 'are'} {count_of(len(row), 'cell')}"
                yield GeistmedError(
                    f"{origin}: there {cells}, where the table has {width}. Complete or remove "
                    'the row, put "quotes" around a text with a separator or a line break, or '
                    "give --delimiter."
                )
            elif row != heading:  # exports that were joined repeat the header
                yield Record(origin, row + [""] * (width - len(row)), columns)

    yield from to_documents(records(), settings, annotation)
