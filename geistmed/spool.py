"""A list that is kept on disk, for work that must know all of a stream before it begins."""

import pickle
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, Self, TypeVar

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """Holds items that are appended and then read in any order, with 8 bytes of memory for each.

    They wait in a file without a name, which nobody else can open and no kill leaves behind. It
    lies in `folder`, or else in the temporary folder.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._starts = array("q", [0])

    def append(self, item: Item) -> None:
        self._file.seek(self._starts[-1])
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        self._starts.append(self._file.tell())

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> Item:
        self._file.seek(self._starts[range(len(self))[index]])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def spooled(items: Iterable[Item]) -> Iterator[Iterator[Item]]:
    """Take all the items on entry, and then give them again."""
    with Spool[Item]() as spool:
        spool.extend(items)
        yield iter(spool)
