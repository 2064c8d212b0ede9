"""CSV and TSV, whatever the separator and the quotes."""

import csv
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from geistmed.data.document import Document
from geistmed.data.formats import Format, ReadSettings, field_of
from geistmed.data.layout.dialects import (
    SAMPLE_CHARACTERS,
    Dialect,
    Trial,
    find_dialect,
    find_table,
)
from geistmed.data.layout.guessing import samples
from geistmed.data.layout.tables import read_table
from geistmed.data.streams import BOM, HEAD_BYTES, head, is_larger, open_text, suffix_of
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

OWN_SUFFIXES = (".csv", ".tsv", ".tab")

_SEPARATED = re.compile(r"[\t;|,]\S")


def _rows(file: Path, dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    with open_text(file, newline="") as stream:
        reader, line = dialect.reader(line.removeprefix(BOM) for line in stream), 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise GeistmedError(
                f"{file}, line {line}: a quoted cell does not end as it should ({error}). "
                "Close its quotes, and double those inside it."
            ) from None


def _from_first_quote(file: Path) -> str:
    with open_text(file, newline="") as stream:
        return next((line for line in stream if '"' in line), "") + stream.read(SAMPLE_CHARACTERS)


def _read(file: Path, settings: ReadSettings, task: str | None) -> Iterator[Document]:
    dialect = find_dialect(head(file), is_larger(file, HEAD_BYTES), lambda: _from_first_quote(file))
    return read_table(_rows(file, dialect), settings, task, str(file), "line")


def _may_be_table(text: str) -> bool:
    """A quick look, which spares a folder of letters the trial of every dialect."""
    if re.search(r"\b(text|premise|sentence1?|satz|labels?)\b", text[:1000].lower()):
        return True
    lines = [line for line in re.split(r"[\r\n]+", text[:100_000]) if line.strip()]
    return sum(bool(_SEPARATED.search(line)) for line in lines) > 0.8 * len(lines) - 2


def _is_labelled_table(trial: Trial) -> bool:
    columns = samples([""] * len(trial.rows[0]), trial.rows)
    has_labels = any(one.words < 3 and one.variety < 0.7 for one in columns)
    return trial.spaced < 0.1 and has_labels and any(one.is_prose for one in columns)


def _recognises(file: Path, settings: ReadSettings, task: str | None) -> bool:
    """A text file is a table only beyond doubt: a letter with lab values in it must stay whole."""
    if suffix_of(file) in OWN_SUFFIXES:
        return True
    text = head(file)
    is_expected = field_of(task) or settings.text_column is not None
    if not is_expected and not _may_be_table(text):
        return False
    if not (trial := find_table(text, is_larger(file, HEAD_BYTES))):
        return False
    if is_expected:
        return trial.has_header or trial.fit > 0.9
    has_rows = trial.fit > 0.95 and len(trial.rows) > 1
    if is_table := has_rows and (trial.has_header or _is_labelled_table(trial)):
        log.info("%s is read as a table. With --format text or lines, it is plain text.", file)
    return is_table


DELIMITED = Format(read=_read, suffixes=(*OWN_SUFFIXES, ".txt", ""), recognises=_recognises)
