"""Packed rows on disk, made once for each content and settings, and mapped into memory.

An entry is a folder: `tokens.bin` holds all rows end to end, `ends.bin` where each one ends, as
64-bit integers, and `entry.json` the format version, the tokens' type and the counts.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from geistmed.outputs import PathLike
from geistmed.training.packing import Counts

# Part of every key. Raise it when the layout, the reading or the packing changes: the rows are
# then made anew from the corpus.
FORMAT_VERSION = 1


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


class StoredRows:
    def __init__(self, folder: Path) -> None:
        entry = json.loads((folder / "entry.json").read_bytes())
        self.counts = Counts(**entry["counts"])
        if self.counts.rows:  # an empty file cannot be mapped
            self.tokens = np.asarray(np.memmap(folder / "tokens.bin", entry["dtype"], "r"))
            self.ends = np.asarray(np.memmap(folder / "ends.bin", "<i8", "r"))

    def __len__(self) -> int:
        return self.counts.rows

    def __getitem__(self, index: int) -> np.ndarray:
        return self.tokens[self.ends[index - 1] if index else 0 : self.ends[index]]


class Cache:
    def __init__(self, folder: PathLike | None) -> None:
        self.folder = Path(
            folder or os.environ.get("GEISTMED_CACHE") or user_cache_path("geistmed")
        )
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextmanager
    def _making(self, name: str) -> Iterator[Path | None]:
        """A scratch folder that becomes the entry, or None if that exists.

        Of several processes, one makes it while the others wait.
        """
        with FileLock(self.folder / f"{name}.lock"):
            if (self.folder / name).exists():
                yield None
                return
            scratch = self.folder / f"{name}.partial"
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir(mode=0o700)  # the tokens give back the text
            try:
                yield scratch
                scratch.rename(self.folder / name)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def note(self, key: Any, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """A small result that is slow to get."""
        name = f"note-{digest(FORMAT_VERSION, key)}"
        with self._making(name) as scratch:
            if scratch:
                (scratch / "note.json").write_text(json.dumps(make()))
        return json.loads((self.folder / name / "note.json").read_bytes())

    def rows(
        self, key: Any, vocabulary: int, make: Callable[[Counts], Iterable[list[int]]]
    ) -> StoredRows:
        name = f"rows-{digest(FORMAT_VERSION, key)}"
        with self._making(name) as scratch:
            if scratch:
                counts, dtype, end = Counts(), "<u2" if vocabulary <= 2**16 else "<u4", 0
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
