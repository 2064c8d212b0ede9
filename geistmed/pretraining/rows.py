"""Packed rows, in the cache or as a stream, and which of them each step takes.

That follows from the seed and the step alone, so that a run can resume.

An entry of the cache is a folder: `tokens.bin` holds all rows end to end, `ends.bin` where each one
ends, as 64-bit integers, and `entry.json` the format version, the tokens' type and the counts.
"""

import hashlib
import json
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from fractions import Fraction
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from geistmed.outputs import PARTIAL, PathLike, cache_folder
from geistmed.training.packing import CorpusSize

# Part of every key. Raise it when the layout, the reading or the packing changes: the rows are
# then made anew from the corpus.
FORMAT_VERSION = 1
ENTRY_NAME = re.compile(r"(note|rows)-[0-9a-f]{32}")


def digest(*parts: Any) -> str:
    """Hash values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


SHUFFLED_TOKENS = 5_000_000  # a stream is shuffled in blocks of this size


Drawn = tuple[int, int, np.ndarray]  # the epoch, the row's number in its source, its ids


class Row(NamedTuple):
    key: tuple[int, ...]  # seeds its masks
    ids: np.ndarray


class Rows(ABC):
    """The packed rows of one corpus."""

    counts: CorpusSize

    @abstractmethod
    def draw(self, seed: Sequence[int], start: int) -> Iterator[Drawn]:
        """Yield shuffled rows without end, leaving out the first `start` of them."""

    @abstractmethod
    def in_order(self) -> list[np.ndarray]:
        """List every row once."""


class StoredRows(Rows):
    """The rows of one entry, which are mapped into memory and shuffled as a whole."""

    def __init__(self, folder: Path) -> None:
        entry = json.loads((folder / "entry.json").read_bytes())
        self.counts = CorpusSize(**entry["counts"])
        if self.counts.rows:  # an empty file cannot be mapped
            self.tokens = np.asarray(np.memmap(folder / "tokens.bin", entry["dtype"], "r"))
            self.ends = np.asarray(np.memmap(folder / "ends.bin", "<i8", "r"))

    def __len__(self) -> int:
        return self.counts.rows

    def __getitem__(self, index: int) -> np.ndarray:
        return self.tokens[self.ends[index - 1] if index else 0 : self.ends[index]]

    def draw(self, seed: Sequence[int], start: int) -> Iterator[Drawn]:
        first, skip = divmod(start, len(self))
        for epoch in count(first):
            for index in np.random.default_rng([*seed, epoch]).permutation(len(self))[skip:]:
                yield epoch, int(index), self[index]
            skip = 0

    def in_order(self) -> list[np.ndarray]:
        return [self[index] for index in range(len(self))]


@dataclass
class StreamedRows(Rows):
    """Rows that are not stored, so that a resumed run reads the corpus again up to its step."""

    make: Callable[[CorpusSize], Iterator[list[int]]]
    length: int
    counts: CorpusSize  # of what has been read in the first pass

    def draw(self, seed: Sequence[int], start: int) -> Iterator[Drawn]:
        return islice(self._shuffled(seed), start, None)

    def in_order(self) -> list[np.ndarray]:
        return [np.array(row, np.int32) for row in self.make(self.counts)]

    def _shuffled(self, seed: Sequence[int]) -> Iterator[Drawn]:
        for epoch in count():
            random = np.random.default_rng([*seed, epoch])
            made = self.make(CorpusSize() if epoch else self.counts)
            rows = ((epoch, index, np.array(row, np.int32)) for index, row in enumerate(made))
            while block := list(islice(rows, SHUFFLED_TOKENS // self.length)):
                yield from (block[index] for index in random.permutation(len(block)))


class Cache:
    """A folder of entries that any number of processes may make and read at once."""

    def __init__(self, folder: PathLike | None) -> None:
        self.folder = Path(folder or cache_folder())
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._clear_stale_scratch()

    def _clear_stale_scratch(self) -> None:
        """Remove the tokens that killed runs were writing. A living run holds its entry's lock."""
        for scratch in list(self.folder.glob(f"*{PARTIAL}")):
            if ENTRY_NAME.fullmatch(scratch.stem):
                with suppress(Timeout, OSError), FileLock(scratch.with_suffix(".lock"), timeout=0):
                    shutil.rmtree(scratch)

    @contextmanager
    def _making(self, name: str) -> Iterator[Path | None]:
        """Yield a scratch folder that becomes the entry, or None if the entry exists.

        Of several processes, one makes it while the others wait.
        """
        with FileLock(self.folder / f"{name}.lock"):
            if (self.folder / name).exists():
                yield None
                return
            scratch = self.folder / f"{name}{PARTIAL}"
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir(mode=0o700)  # the tokens give back the text
            try:
                yield scratch
                scratch.rename(self.folder / name)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def note(self, key: Any, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return a small result that is slow to get, and `make` it only if it is not stored."""
        name = f"note-{digest(FORMAT_VERSION, key)}"
        with self._making(name) as scratch:
            if scratch:
                (scratch / "note.json").write_text(json.dumps(make()))
        return json.loads((self.folder / name / "note.json").read_bytes())

    def rows(
        self, key: Any, vocabulary: int, make: Callable[[CorpusSize], Iterable[list[int]]]
    ) -> StoredRows:
        """Return the rows for a key, and `make` them only if they are not stored."""
        name = f"rows-{digest(FORMAT_VERSION, key)}"
        with self._making(name) as scratch:
            if scratch:
                counts, dtype, end = CorpusSize(), "<u2" if vocabulary <= 2**16 else "<u4", 0
                with (
                    (scratch / "tokens.bin").open("wb") as tokens,
                    (scratch / "ends.bin").open("wb") as ends,
                ):
                    for row in make(counts):
                        end += len(row)
                        tokens.write(np.array(row, dtype).tobytes())
                        ends.write(end.to_bytes(8, "little"))
                entry = {"format_version": FORMAT_VERSION, "dtype": dtype, "counts": asdict(counts)}
                (scratch / "entry.json").write_text(json.dumps(entry))
        return StoredRows(self.folder / name)


def apportion(rows: int, weights: Sequence[float]) -> list[int]:
    """Share out the first `rows` among the sources. No share ever shrinks as `rows` grows."""
    exact, shares = [Fraction(weight) for weight in weights], []
    for place, weight in enumerate(exact):
        shares.append(int(rows * weight / sum(exact[place:]) + Fraction(1, 2)))
        rows -= shares[-1]
    return shares


def mix(
    sources: Sequence[Rows], weights: Sequence[float], batch_size: int, seed: int, start: int
) -> Iterator[list[Row]]:
    """Yield the rows of every step from `start` on. A source that runs out starts again."""
    taken = apportion(start * batch_size, weights)
    streams = [source.draw([seed, number], taken[number]) for number, source in enumerate(sources)]
    for step in count(start + 1):
        due = apportion(step * batch_size, weights)
        yield [
            Row((seed, number, epoch, index), ids)
            for number, stream in enumerate(streams)
            for epoch, index, ids in islice(stream, due[number] - taken[number])
        ]
        taken = due
