"""CSV and TSV that a spreadsheet opens as text."""

import csv
from collections.abc import Iterable
from functools import partial
from typing import TextIO

from geistmed.data.document import Document
from geistmed.data.layout.cells import escape_formulas
from geistmed.data.streams import BOM
from geistmed.data.writers.interface import Writer, WriteSettings
from geistmed.data.writers.rows import Cell, table_of


class Sheet:
    """A CSV stream in which a spreadsheet takes no cell for a formula."""

    def __init__(self, stream: TextIO, separator: str = ",") -> None:
        stream.write(BOM)  # without it, Excel garbles umlauts
        self._writer = csv.writer(stream, delimiter=separator)

    def add(self, cells: Iterable[Cell]) -> None:
        self._writer.writerow(escape_formulas(str(cell)) for cell in cells)


def _write_csv(
    separator: str, documents: Iterable[Document], stream: TextIO, settings: WriteSettings
) -> None:
    with table_of(documents, settings) as table:
        sheet = Sheet(stream, separator)
        sheet.add(table.header)
        for row in table.rows:
            sheet.add(row)


CSV = Writer(write=partial(_write_csv, ","), suffixes=(".csv",), is_table=True)
TSV = Writer(write=partial(_write_csv, "\t"), suffixes=(".tsv", ".tab"), is_table=True)
