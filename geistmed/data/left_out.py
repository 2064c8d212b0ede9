"""The annotations that readers cannot keep, counted for one warning about a whole source."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from geistmed.data.document import Document

log = logging.getLogger(__name__)


@dataclass
class _Tally:
    counts: Counter[str] = field(default_factory=Counter)
    first_places: dict[str, object] = field(default_factory=dict)


_current_tally: ContextVar[_Tally | None] = ContextVar("left_out", default=None)


def leave_out(kind: str, where: object, count: int = 1) -> None:
    """Note that a reader drops annotations of a kind, which is a plural such as "notes"."""
    if count and (tally := _current_tally.get()):
        tally.counts[kind] += count
        tally.first_places.setdefault(kind, where)


def warning_of_left_out(documents: Iterable[Document], source: str) -> Iterator[Document]:
    """Yield the documents, and then warn of all that their readers left out."""
    tally, remaining = _Tally(), iter(documents)
    while True:
        # The tally is set only while a reader runs, since several sources may be read in turns.
        token = _current_tally.set(tally)
        try:
            document = next(remaining, None)
        finally:
            _current_tally.reset(token)
        if document is None:
            break
        yield document
    if tally.counts:
        kinds = (
            f"{kind} ({count:,}, the first in {tally.first_places[kind]})"
            for kind, count in tally.counts.items()
        )
        log.warning("%s: these annotations are left out: %s.", source, "; ".join(kinds))
