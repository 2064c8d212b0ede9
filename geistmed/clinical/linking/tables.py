"""Reads a terminology from a table, and finds the columns of its codes and names."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from geistmed.clinical.linking.codes import ATC_SUBSTANCE, CLASSIFIED
from geistmed.data.formats import ReadSettings
from geistmed.data.layout.columns import find_column, fold
from geistmed.data.layout.dialects import MAX_TITLE_ROWS, SEPARATORS, find_table
from geistmed.data.readers import delimited, excel
from geistmed.data.streams import head, suffix_of
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

Row = tuple[int, list[str]]  # with its line's number

_CODE_HEADER = re.compile(
    r"(.*_)?(\w*[ck]odes?|schl(ü|ue)ssel(nummer)?|icd_?(10)?(_gm)?|atc|ops)(_?\d+)?"
)
_ID_HEADER = re.compile(r"(.*_)?(id|cui|sctid|pzn|nr\.?|nummer)")
_NAME_HEADER = re.compile(
    r"(.*_)?(\w*(name|titel|title|bezeichnung|bedeutung|beschreibung|description|begriff|text)n?"
    r"|term|label|display|diagnose|wirkstoff|präparat|synonyme?s?)(_?(\d+|de)|_de[rs]_\w+)?"
)
_GROUP_HEADER = re.compile("gruppe|group|kapitel|chapter|block|parent|dreisteller")
_CODE = re.compile(r"(?=.*\d)[\w.:/-]{1,20} ?[*!+†#↔]*")


class TerminologyFile(NamedTuple):
    """A file, with the columns that the user has named by their header or their number from 1."""

    path: Path
    code_column: str | None = None
    name_column: str | None = None


def _unclear(file: Path, question: str) -> GeistmedError:
    return GeistmedError(
        f"{file}: it is not clear which column holds the {question}. Name the columns, or give "
        f"their numbers: --terminology LABEL={file.name}:code=COLUMN:name=COLUMN"
    )


def _headed(header: list[str], pattern: re.Pattern[str]) -> list[int]:
    """Returns the columns with such a header. Those of a code's group count only if alone."""
    columns = [column for column, cell in enumerate(header) if pattern.fullmatch(fold(cell))]
    return [at for at in columns if not _GROUP_HEADER.search(fold(header[at]))] or columns


def _chosen(header: list[str], given: str) -> list[int]:
    if given.isdecimal():
        return [int(given) - 1] if 0 < int(given) <= len(header) else []
    return [column for column, cell in enumerate(header) if fold(cell) == fold(given)][:1]


def _holds_classification(rows: Sequence[Row], column: int) -> bool:
    cells = [row[column] for _, row in rows if row[column:] and row[column]]
    return 2 * sum(bool(CLASSIFIED.match(cell)) for cell in cells) > len(cells)


def _by_header(source: TerminologyFile, rows: list[Row]) -> tuple[int, list[int], list[Row]] | None:
    """Returns the column of the codes, those of the names, and the rows from the header on."""
    file, code, name = source
    for index, (_, row) in enumerate(rows[:MAX_TITLE_ROWS]):
        header = [cell.partition("\n")[0] for cell in row]  # a translation may follow
        usual = _headed(header, _CODE_HEADER) or _headed(header, _ID_HEADER)
        codes = _chosen(header, code) if code else usual
        names = _chosen(header, name) if name else _headed(header, _NAME_HEADER)
        names = [column for column in names if column not in codes]
        if not (codes and names) or f"{code}{name}".isdecimal():
            continue
        classified = [column for column in codes if _holds_classification(rows[index:], column)]
        if len(classified or codes) > 1:
            options = " or ".join(f"'{header[column]}'" for column in classified or codes)
            raise _unclear(file, f"codes, {options}")
        return (classified or codes)[0], names, rows[index:]
    return None


def _by_content(source: TerminologyFile, rows: list[Row]) -> tuple[int, list[int], list[Row]]:
    """Finds the one column that looks like codes, and the one that looks like names."""
    code_counts, name_counts = Counter[int](), Counter[int]()
    for _, row in rows:
        for column, cell in enumerate(row):
            if _CODE.fullmatch(cell) and not re.search("[a-zäöü]{4}", cell):
                code_counts[column] += 1
            elif re.search(r"[^\W\d]{3}", cell):
                name_counts[column] += 1
    widest = max((row for _, row in rows[:MAX_TITLE_ROWS]), key=lambda row: sum(map(bool, row)))
    header = [cell.partition("\n")[0] for cell in widest]
    codes, names = (
        [find_column(given, header, str(source.path))]
        if given
        else [column for column, filled in counts.items() if filled > 0.6 * max(counts.values())]
        for given, counts in ((source.code_column, code_counts), (source.name_column, name_counts))
    )
    if len(codes) != 1 or len(names) != 1 or codes == names:
        raise _unclear(source.path, "codes and which the names")
    # A title, or a header in words of the user's own, ends where the first code stands.
    body = dropwhile(lambda row: not any(map(_CODE.fullmatch, row[1][codes[0] :][:1])), rows)
    width = Counter(len(row) for _, row in rows).most_common(1)[0][0]
    return codes[0], names, [(0, [""] * max(width, codes[0] + 1, names[0] + 1)), *body]


def _rows(file: Path) -> list[Row]:
    rows: Iterable[Row]
    if suffix_of(file) in excel.EXCEL.suffixes:
        rows = enumerate(excel.read_sheet(file)[1], 1)
    else:
        # Without a separator, a table of two short columns could be taken for prose.
        table = find_table(head(file), SEPARATORS, "code")
        settings = ReadSettings(delimiter=table.dialect.separator if table else None)
        rows = delimited.read_rows(file, settings)
    stripped = ((number, [cell.strip() for cell in row]) for number, row in rows)
    return [(number, row) for number, row in stripped if any(row)]


def read_table(source: TerminologyFile) -> Iterator[tuple[str, str]]:
    """Yields each row's code with each of its names."""
    file = source.path
    if not (rows := _rows(file)):
        return
    code_column, name_columns, rows = _by_header(source, rows) or _by_content(source, rows)
    header, incomplete = rows[0][1], []
    for number, row in (row for row in rows if row[1] != header):
        if any(row[len(header) :]):
            raise GeistmedError(
                f"{file}, line {number}: there are {len(row)} cells, where the table has "
                f'{len(header)}. Put "quotes" around a name that holds the separator.'
            )
        row += [""] * (len(header) - len(row))
        code, *names = (" ".join(row[column].split()) for column in (code_column, *name_columns))
        # After a line break in a cell without quotes, prose stands where the code should. In the
        # German ATC list, the next row's code may end it.
        code = re.sub(rf".*[a-z].* ({ATC_SUBSTANCE.pattern})$", r"\1", code)
        is_prose = " " in code and re.search("[a-zäöü]{4}", code)
        if code and any(names) and not is_prose:
            yield from ((code, name) for name in names if name)
        else:
            incomplete.append(number)
    if incomplete:
        message = "%s: %d rows have no code or no name, and are not used. The first is line %d."
        log.warning(message, file, len(incomplete), incomplete[0])
