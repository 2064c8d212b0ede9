"""CSV and TSV that a spreadsheet opens as text."""

import csv
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TextIO

from geistmed.data.document import Document
from geistmed.data.formats import Writer, WriteSettings
from geistmed.data.layout.cells import escape_formulas
from geistmed.data.streams import BOM
from geistmed.data.writers.rows import table_of


class Sheet:
    def __init__(self, stream: TextIO, separator: str = ",") -> None:
        stream.write(BOM)  # without it, Excel garbles umlauts
        self._writer = csv.writer(stream, delimiter=separator)

    def add(self, cells: Sequence[str]) -> None:
        self._writer.writerow(map(escape_formulas, cells))


def _write(
    separator: str, documents: Iterable[Document], stream: TextIO, settings: WriteSettings
) -> None:
    sheet = Sheet(stream, separator)
    for row in table_of(documents):
        sheet.add(row)


CSV = Writer(write=partial(_write, ","), suffixes=(".csv",))
TSV = Writer(write=partial(_write, "\t"), suffixes=(".tsv", ".tab"))
