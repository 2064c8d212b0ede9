"""Reads a terminology: a table of codes and names, or one of BfArM's text files."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from geistmed.clinical.linking.claml import read_claml
from geistmed.data.archives import is_archive
from geistmed.data.formats import ReadSettings
from geistmed.data.layout.columns import fold
from geistmed.data.layout.dialects import MAX_TITLE_ROWS, SEPARATORS, find_table
from geistmed.data.readers import delimited, excel
from geistmed.data.streams import head, open_text, suffix_of
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

Row = tuple[int, list[str]]  # with its line's number

_CODE_HEADER = re.compile(
    r"(.*_)?(\w*[ck]odes?|schl(ü|ue)ssel(nummer)?|icd_?(10)?(_gm)?|atc|ops)(_?\d+)?"
)
_ID_HEADER = re.compile(r"(.*_)?(id|cui|sctid|pzn|nr\.?|nummer)")
_NAME_HEADER = re.compile(
    r"(.*_)?(\w*(name|titel|title|bezeichnung|bedeutung|beschreibung|description|begriff|text)n?"
    r"|term|label|display|diagnose|wirkstoff|synonyme?s?)(_?(\d+|de))?"
)
_CODE = re.compile(r"(?=.*\d)[\w.:/-]{1,20}[*!+†#]?")
# The marks of the dagger-asterisk system, and the dash of a code that has subcodes.
_ICD_MARKS = re.compile(r"([A-Z]\d\d(?:\.\d+)?)\.?-?[*!+†]?")
# BfArM's files have no header, and are known by the start of their lines.
_METADATA_LINE = re.compile(r"\d;[TN];[XS];")
_ALPHABET_LINE = re.compile(r"[0-6]\|I?\d+\|[^|]*\|[^|]*\|")


class Entry(NamedTuple):
    """One name of a code. Among entries that are equally near, the lowest `rank` wins."""

    code: str
    name: str
    rank: int = 0


def _bfarm_rows(file: Path, separator: str, pattern: re.Pattern[str]) -> Iterator[list[str]]:
    """Yields the fields of each line. BfArM does not quote them."""
    with open_text(file) as stream:
        lines = [(number, line.strip()) for number, line in enumerate(stream, 1) if line.strip()]
    usual = Counter(line.count(separator) for _, line in lines).most_common(1)[0][0]
    for number, line in lines:
        if not pattern.match(line) or line.count(separator) < usual:
            raise GeistmedError(
                f"{file}, line {number}: this is not a whole line. Download the file again."
            )
        yield line.split(separator, usual)


def _metadata(file: Path) -> Iterator[tuple[str, str]]:
    """Reads `..._syst_kodes.txt` of ICD-10 or OPS: field 7 is the code, and field 9 its title."""
    for fields in _bfarm_rows(file, ";", _METADATA_LINE):
        if len(fields) < 9:
            raise GeistmedError(f"{file} has {len(fields)} fields, and the title is the ninth.")
        yield fields[6], fields[8]


def _alphabet(file: Path) -> Iterator[tuple[str, str]]:
    """Reads Alpha-ID or an alphabetical index. The first code is taken; the text comes last."""
    left_out = 0
    for kind, _, *fields, text in _bfarm_rows(file, "|", _ALPHABET_LINE):
        codes = [field for field in fields if re.match(r"[A-Z]\d\d|\d-\d", field)]
        if kind == "0" or not codes:  # in Alpha-ID no longer valid, and in an index a reference
            left_out += 1
        else:
            yield codes[0], re.sub(r"\s*(?:\(s\.a\. .*\)|- s\.a\. .*)$", "", text)
    if left_out:
        log.info("%s: %d lines are no longer valid or have no code.", file, left_out)


def _named_columns(row: list[str]) -> tuple[int, list[int]] | None:
    """Returns the column of the codes and those of the names, if this row is a header."""

    def matching(pattern: re.Pattern[str]) -> list[int]:
        return [column for column, cell in enumerate(row) if pattern.fullmatch(fold(cell))]

    codes, names = matching(_CODE_HEADER) or matching(_ID_HEADER), matching(_NAME_HEADER)
    names = [column for column in names if column not in codes]
    return (codes[0], names) if codes and names else None


def _guess_columns(rows: Sequence[Row], file: Path) -> tuple[int, list[int]]:
    """Finds the one column that looks like codes, and the one that looks like names."""
    code_counts, name_counts = Counter[int](), Counter[int]()
    for _, row in rows:
        for column, cell in enumerate(row):
            if _CODE.fullmatch(cell) and not re.search("[a-zäöü]{4}", cell):
                code_counts[column] += 1
            elif re.search(r"[^\W\d]{3}", cell):
                name_counts[column] += 1
    codes, names = (
        [column for column, filled in counts.items() if filled > 0.6 * max(counts.values())]
        for counts in (code_counts, name_counts)
    )
    if len(codes) != 1 or len(names) != 1 or codes == names:
        raise GeistmedError(
            f"{file}: it is not clear which column holds the codes and which the names. Give the "
            "table a header that calls them `code` and `name`."
        )
    return codes[0], names


def _table_rows(file: Path) -> list[Row]:
    rows: Iterable[Row]
    if suffix_of(file) in excel.EXCEL.suffixes:
        rows = enumerate(excel.read_sheet(file)[1], 1)
    else:
        # Without a separator, a table of two short columns could be taken for prose.
        table = find_table(head(file), SEPARATORS, "code")
        settings = ReadSettings(delimiter=table.dialect.separator if table else None)
        rows = delimited.read_rows(file, settings)
    stripped = ((number, [" ".join(cell.split()) for cell in row]) for number, row in rows)
    return [(number, row) for number, row in stripped if any(row)]


def _table(file: Path) -> Iterator[tuple[str, str]]:
    if not (rows := _table_rows(file)):
        return
    for index, (_, header) in enumerate(rows[:MAX_TITLE_ROWS]):
        if columns := _named_columns(header):
            rows, width = [row for row in rows[index:] if row[1] != header], len(header)
            break
    else:
        columns = _guess_columns(rows, file)
        width = Counter(len(row) for _, row in rows).most_common(1)[0][0]
        # A title, or a header in words of the user's own, ends where the first code stands.
        rows = list(dropwhile(lambda row: not any(map(_CODE.fullmatch, row[1])), rows))
    code_column, name_columns = columns
    incomplete = []
    for number, row in rows:
        if any(row[width:]):
            raise GeistmedError(
                f"{file}, line {number}: there are {len(row)} cells, where the table has {width}. "
                'Put "quotes" around a name that holds the separator.'
            )
        row += [""] * (width - len(row))
        code, names = row[code_column], [row[column] for column in name_columns if row[column]]
        # After a line break in a cell without quotes, prose stands where the code should.
        is_prose = " " in code and re.search("[a-zäöü]{4}", code)
        if code and names and not is_prose:
            yield from ((code, name) for name in names)
        else:
            incomplete.append(number)
    if incomplete:
        message = "%s: %d rows have no code or no name, and are not used. The first is line %d."
        log.warning(message, file, len(incomplete), incomplete[0])


def read_terminology(file: Path, rank: int = 0) -> list[Entry]:
    """Returns the codes and names of a file, whose content tells its format."""
    if suffix_of(file) in (".xls", ".ods", ".pdf", ".docx"):
        raise GeistmedError(f"{file} is not read. Save its codes and names as .xlsx or .csv.")
    if is_archive(file):
        raise GeistmedError(f"{file} is an archive. Unpack it, and give the file with the codes.")
    start = "" if suffix_of(file) in excel.EXCEL.suffixes else head(file).lstrip()
    pairs: Iterable[tuple[str, str]]
    if start.startswith("<") and "<ClaML" in start:
        pairs = read_claml(file)
    elif start.startswith(("<", "{", "[")):
        raise GeistmedError(f"{file} is no ClaML and no table. Save its codes and names as CSV.")
    elif _METADATA_LINE.match(start):
        pairs = _metadata(file)
    elif _ALPHABET_LINE.match(start):
        pairs = _alphabet(file)
    else:
        pairs = _table(file)
    entries = []
    for code, name in dict.fromkeys(pairs):
        marked = _ICD_MARKS.fullmatch(code)
        entries.append(Entry(marked[1] if marked else code, name, rank))
    if not entries:
        raise GeistmedError(
            f"{file} holds no codes. Give a table with a code and a name in each row."
        )
    return entries
