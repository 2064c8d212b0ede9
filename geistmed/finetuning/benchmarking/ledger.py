"""What a benchmark has finished. It holds figures only: no text, no prediction and no path."""

import json
import re
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from geistmed.errors import GeistmedError, check_format_version
from geistmed.finetuning.benchmarking.scoring import ScoredRun
from geistmed.outputs import staged_file
from geistmed.training.checkpoints import START_ANEW

FILE_NAME, WORK_FOLDER = "benchmark-state.json", "unfinished-benchmark"
FORMAT_VERSION = 1
CELL_KEY = re.compile(r"[0-9a-f]{16}")


@dataclass
class CellRecord:
    """The finished work of one model on one task.

    Attributes:
        runs: The scores of each seed, by its number as a string.
        searched: The hyperparameters that a search has chosen.
        profile: The model's fertility, perplexity and speed on the test texts.
    """

    runs: dict[str, ScoredRun] = field(default_factory=dict)
    searched: dict[str, Any] | None = None
    profile: dict[str, float | None] = field(default_factory=dict)


class Ledger:
    """The records in an output folder. Each one's key is a hash of all that decides its scores."""

    def __init__(self, out: Path, resume: bool) -> None:
        self.file, self._work = out / FILE_NAME, out / WORK_FOLDER
        self.cells: dict[str, CellRecord] = {}
        if resume and self.file.exists():
            self._read()

    def _read(self) -> None:
        try:
            stored = json.loads(self.file.read_bytes())
            check_format_version(stored["format_version"], FORMAT_VERSION, self.file)
            for key, cell in stored["cells"].items():
                runs = {seed: ScoredRun(**run) for seed, run in cell["runs"].items()}
                self.cells[key] = CellRecord(**cell | {"runs": runs})
        except GeistmedError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise GeistmedError(f"{self.file} is damaged. Restore it, or {START_ANEW}") from error

    def write(self) -> None:
        cells = {key: asdict(cell) for key, cell in self.cells.items() if cell != CellRecord()}
        with staged_file(self.file) as stream:
            json.dump({"format_version": FORMAT_VERSION, "cells": cells}, stream)

    def record(self, key: str) -> CellRecord:
        return self.cells.setdefault(key, CellRecord())

    def work_folder(self, key: str, name: str) -> Path:
        """Name the folder for the checkpoints of a cell's search, or of one of its seeds."""
        return self._work / key / name

    def unfinished(self) -> list[Path]:
        """List the folders of all searches and seeds that have begun and not been removed."""
        return sorted(
            folder for folder in self._work.glob("*/*") if CELL_KEY.fullmatch(folder.parent.name)
        )

    def remove(self, folder: Path) -> None:
        """Remove a work folder, and the folders above it that this empties."""
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            folder.parent.rmdir()
            self._work.rmdir()
