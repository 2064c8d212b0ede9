"""Reading the rows of a CSV file or a worksheet, which may have a title and may lack a header."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from geistmed.data.formats import Annotation, Read, ReadSettings, wanted_field
from geistmed.data.layout.columns import MAX_NAME_CHARACTERS, fold, is_header, is_usual_name
from geistmed.data.layout.dialects import MAX_TITLE_ROWS, Row
from geistmed.data.layout.guessing import column_samples, guess_columns, likeliest_texts
from geistmed.data.layout.records import SAMPLE_ROWS, Record, peek, to_documents
from geistmed.data.spans import shown
from geistmed.errors import GeistmedError, count_of

log = logging.getLogger(__name__)

NumberedRow = tuple[int, Row]


class _Top(NamedTuple):
    """How a table begins."""

    start: int  # the index of the first row below any title
    has_header: bool
    is_guess: bool = False  # the header has no name that we know


def _filled(row: Row) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _count_title_rows(sample: Sequence[NumberedRow], width: int) -> int:
    """Count the rows at the top that are narrower than the table, or hold one cell and no text."""
    lower_rows = [row for _, row in sample[-SAMPLE_ROWS // 2 :]]
    texts = likeliest_texts(column_samples([""] * width, lower_rows))
    is_narrow = width == 1 or len(_filled(lower_rows[-1])) == 1
    for index, ((number, row), (next_number, _)) in enumerate(pairwise(sample[:MAX_TITLE_ROWS])):
        if len(row) < width:
            continue
        has_text = bool(texts) and row[texts[0].place].strip()
        has_gap_below = next_number > number + 1 + "".join(row).count("\n")
        if is_narrow or len(_filled(row)) > 1 or (has_text and not has_gap_below):
            return index
    return len(sample) - 1 if len(sample) <= MAX_TITLE_ROWS else 0


def _looks_like_names(row: Row, below: Sequence[Row]) -> bool:
    """Say whether a row names its columns: a word or two above long texts, and never repeated."""
    columns = column_samples(row, below)
    if not (texts := likeliest_texts(columns)) or not (name := texts[0].name.strip()):
        return False
    words = len(name.split())
    if name[-1] in ".!?" or words > 3 or texts[0].words < 2 * words or len(below) < 2:
        return False
    if len(row) > 1 and len(_filled(row)) < 2:
        return False
    if len(row) == 1 and (words > 1 or any(" " not in cell for cell in texts[0].filled)):
        return False  # in a lone column, it may as well be a short text
    for column in columns:
        top = column.name.strip()
        if top in column.filled or top.isdecimal() or len(column.name) > MAX_NAME_CHARACTERS:
            return False
    return True


def _find_top(sample: Sequence[NumberedRow], settings: ReadSettings) -> _Top:
    """Find the first row below any title, and whether it is a header."""
    given = {fold(str(name)) for name in (settings.text_column, settings.label_column) if name}
    given_names = {name for name in given if not name.isdecimal()}
    rows = [row for _, row in sample]
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    first = _count_title_rows(sample, width)
    if settings.header is False:
        return _Top(first, has_header=False)
    for index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if not given_names.isdisjoint(map(fold, row)):
            return _Top(index, has_header=True)
        if not is_header(row) or len(row) == 1 < width:
            continue
        is_sure = index <= first or sum(map(is_usual_name, row)) > 1
        if is_sure or _looks_like_names(row, rows[index + 1 :]):
            return _Top(index, has_header=True)
    if settings.header:
        return _Top(first, has_header=True)
    for index in range(first, min(first + MAX_TITLE_ROWS, len(rows))):
        if _looks_like_names(rows[index], rows[index + 1 :]):
            return _Top(index, has_header=True, is_guess=True)
        if len(_filled(rows[index])) > 1 or width == 1:
            break
    return _Top(first, has_header=False)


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

    def notice(number: int, row: Row, role: str) -> None:
        log.info("%s, %s %d: %s is %s.", where, unit, number, shown(" | ".join(_filled(row))), role)

    start, has_header, is_guess = _find_top(sample, settings)
    for number, row in sample[:start]:
        notice(number, row, "a title")
    if is_guess:
        notice(*sample[start], "the header (else pass --no-header)")
    first_row = sample[start][1]
    body = sample[start + 1 :] if has_header else sample[start:]
    if not (rows := [row for _, row in body]):
        return
    has_lone_cell = len(first_row) > 1 and len(_filled(first_row)) == 1
    if wanted_field(annotation) == "label" and not has_header and has_lone_cell:
        raise GeistmedError(
            f"{where}, {unit} {body[0][0]}: {shown(_filled(first_row)[0])} is a title, or a text "
            "without a label. Remove it, complete it, or add a header."
        )
    width = len(first_row) if has_header else Counter(map(len, rows)).most_common(1)[0][0]
    names = [name.strip() for name in first_row] if has_header else [""] * width
    columns = guess_columns(names, rows, settings, annotation, where)
    fewest_cells = max(columns.text or 0, columns.text_pair or 0) + 1

    def records() -> Iterator[Record | GeistmedError]:
        for number, row in chain(body, rest):
            origin = f"{where}, {unit} {number}"
            if len(row) < fewest_cells or any(map(str.strip, row[width:])):
                cells = f"{'is' if len(row) == 1 else 'are'} {count_of(len(row), 'cell')}"
                yield GeistmedError(
                    f"{origin}: there {cells}, where the table has {width}. Complete or remove "
                    'the row, put "quotes" around a text with a separator or a line break, or '
                    "give --delimiter."
                )
            elif not has_header or row != first_row:  # exports that were joined repeat the header
                yield Record(origin, row + [""] * (width - len(row)), columns)

    yield from to_documents(records(), settings, annotation)
