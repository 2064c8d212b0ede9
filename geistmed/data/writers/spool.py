"""Going through a stream twice, for work that must know all of it before it begins."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """A list in constant memory, which is first filled and then read any number of times.

    Its items wait in a file without a name, which nobody else can open and no kill leaves behind.
    """

    def __init__(self) -> None:
        self._file, self._count = tempfile.TemporaryFile(), 0  # noqa: SIM115

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            pickle.dump(item, self._file)
            self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Item]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

    def close(self) -> None:
        self._file.close()


@contextmanager
def spooled(items: Iterable[Item]) -> Iterator[Iterator[Item]]:
    """Takes all the items on entry, and then gives them again, in constant memory."""
    with closing(Spool[Item]()) as spool:
        spool.extend(items)
        yield iter(spool)
