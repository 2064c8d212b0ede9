"""How library code reports progress without printing. The command line installs a display."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

T = TypeVar("T")

# Called with the amount of work just done, and a remark such as the current loss.
Advance = Callable[[int, str], None]
Display = Callable[[str, int | None, int], AbstractContextManager[Advance]]

display: Display | None = None


def bar(title: str, total: int | None = None, done: int = 0) -> AbstractContextManager[Advance]:
    """Show a progress bar, if there is a display, and give the function that advances it."""
    return display(title, total, done) if display else nullcontext(lambda amount, remark: None)


def track(items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, and advance a progress bar by one for each."""
    with bar(title, total) as advance:
        for item in items:
            yield item
            advance(1, "")
