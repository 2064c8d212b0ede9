"""Finding bad documents before a long run begins, and going past them where the user asks."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from geistmed import progress
from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.errors import GeistmedError

Skip = Callable[[GeistmedError], None]


class ScreenedDocuments:
    """The documents that pass a run's checks. Each iteration reads them anew.

    Args:
        read: Reads the documents, and hands each error in a record or a file to its argument.
        check: Raises `GeistmedError` for a document that the run cannot take.
        skip_bad: Whether a bad document is listed in `skipped`, instead of ending the run.
    """

    def __init__(
        self,
        read: Callable[[Skip], Iterable[Document]],
        check: Callable[[Document], None],
        skip_bad: bool,
    ) -> None:
        self._read, self._check, self._skip_bad = read, check, skip_bad
        self.skipped: list[str] = []
        self.characters = 0  # of the documents that `count` has seen

    def __iter__(self) -> Iterator[Document]:
        self.skipped.clear()
        for document in self._read(self._skip):
            try:
                check_text(document)
                self._check(document)
            except GeistmedError as error:
                self._skip(error)
            else:
                yield document

    def count(self, name: str) -> int:
        """Read and check all documents once, and return how many pass. `name` is for messages."""
        total = 0
        with _quiet_readers():  # They give their warnings in the run itself.
            for document in progress.track(self, "Checking"):
                total += 1
                self.characters += sum(map(len, document.texts))
        if not total:
            raise GeistmedError(" ".join([f"{name} holds no documents.", *self.skipped[:1]]))
        return total

    def _skip(self, error: GeistmedError) -> None:
        if not self._skip_bad:
            raise error
        self.skipped.append(str(error))


@contextmanager
def _quiet_readers() -> Iterator[None]:
    readers = logging.getLogger("geistmed.data")
    level = readers.level
    readers.setLevel(logging.ERROR)
    try:
        yield
    finally:
        readers.setLevel(level)
