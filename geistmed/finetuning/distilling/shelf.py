"""A list that is kept on disk."""

import pickle
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Generic, TypeVar

Item = TypeVar("Item")


class Shelf(Generic[Item]):
    """Holds items that are appended and then read in any order, with 8 bytes of memory for each."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._starts = file, array("q", [0])

    def append(self, item: Item) -> None:
        self._file.seek(self._starts[-1])
        pickle.dump(item, self._file)
        self._starts.append(self._file.tell())

    def __getitem__(self, index: int) -> Item:
        self._file.seek(self._starts[index])
        return pickle.load(self._file)


@contextmanager
def shelf_in(folder: Path) -> Iterator[Shelf[Any]]:
    """Give a shelf whose file has no name, so nobody else opens it and no kill leaves it behind."""
    with TemporaryFile(dir=folder) as file:
        yield Shelf(file)
