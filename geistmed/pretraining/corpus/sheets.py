"""Lists for people to check in a spreadsheet."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from geistmed.data.writers.delimited import Sheet
from geistmed.outputs import staged_file

CSV = (".csv",)

_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


@contextmanager
def staged_sheet(
    file: Path | None, header: Sequence[str], private: bool = False
) -> Iterator[Callable[..., object]]:
    """Yield a function that adds a row, in which no cell can run as a formula."""
    if file is None:
        yield lambda *cells: None
        return
    with staged_file(file, private) as stream:
        sheet = Sheet(stream)
        sheet.add(header)
        yield lambda *cells: sheet.add([_BLANKS.sub(" ", str(cell)) for cell in cells])
