"""Lists for people to check in a spreadsheet."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from geistmed.outputs import staged_file

CSV = (".csv",)

# A spreadsheet that is set to German starts a new cell at a semicolon, despite the quotes.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


def _as_text(value: object) -> str:
    return _FORMULA.sub(r"\1'", _BLANKS.sub(" ", str(value)))


@contextmanager
def staged_sheet(file: Path | None, header: Sequence[str]) -> Iterator[Callable[..., object]]:
    """Yield a function that adds a row, in which no cell can run as a formula."""
    if file is None:
        yield lambda *cells: None
        return
    with staged_file(file) as stream:
        stream.write("\ufeff")  # without it, Excel garbles umlauts
        writer = csv.writer(stream)
        writer.writerow(header)
        yield lambda *cells: writer.writerow(map(_as_text, cells))
