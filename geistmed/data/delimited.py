"""CSV and TSV, whatever the separator and the quotes."""

import csv
from collections.abc import Iterator
from pathlib import Path

from geistmed.data.columns import is_header
from geistmed.data.dialects import Dialect, find_dialect, find_table
from geistmed.data.document import Document
from geistmed.data.files import BOM, HEAD_BYTES, head, is_larger, open_text, suffix_of
from geistmed.data.formats import TASK_FIELDS, Format, ReadSettings
from geistmed.data.guessing import samples
from geistmed.data.tables import read_table
from geistmed.errors import GeistmedError

OWN_SUFFIXES = (".csv", ".tsv", ".tab")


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


def _read(file: Path, settings: ReadSettings, task: str | None) -> Iterator[Document]:
    dialect = find_dialect(head(file), is_larger(file, HEAD_BYTES))
    return read_table(_rows(file, dialect), settings, task, str(file), "line")


def _recognises(file: Path, settings: ReadSettings, task: str | None) -> bool:
    """A text file is a table only beyond doubt: a letter with lab values in it must stay whole."""
    if suffix_of(file) in OWN_SUFFIXES:
        return True
    if not (trial := find_table(head(file), is_larger(file, HEAD_BYTES))):
        return False
    if task in TASK_FIELDS:  # plain text would be of no use
        return is_header(trial.rows[0]) or trial.fit > 0.9
    if settings.text_column is not None:
        return True
    if is_header(trial.rows[0]):
        return trial.fit > 0.95 and len(trial.rows) > 1
    columns = samples([""] * len(trial.rows[0]), trial.rows)
    has_labels = any(one.words < 3 and one.variety < 0.7 for one in columns)
    has_texts = any(one.is_prose for one in columns)
    return trial.fit > 0.95 and trial.spaced < 0.1 and has_labels and has_texts


DELIMITED = Format(read=_read, suffixes=(*OWN_SUFFIXES, ".txt", ""), recognises=_recognises)
