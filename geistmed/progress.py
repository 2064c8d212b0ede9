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
    return display(title, total, done) if display else nullcontext(lambda amount, remark: None)


def track(items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    with bar(title, total) as advance:
        for item in items:
            yield item
            advance(1, "")
