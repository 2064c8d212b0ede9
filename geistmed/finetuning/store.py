"""The store of finished runs, from which folds, seeds, searches and benchmarks resume."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from geistmed.errors import GeistmedError, check_format_version
from geistmed.finetuning.learner import ADDITIONS, Run
from geistmed.finetuning.settings import Hyperparameters
from geistmed.outputs import staged_file
from geistmed.processes import process_rank
from geistmed.training.checkpoints import (
    START_ANEW,
    check_identity,
    own_checkpoints,
    remove_checkpoints,
)

FORMAT_VERSION = 2
OLD_TRIALS = "study.db"  # Optuna's database, beside a file of version 1

Record = dict[str, Any]  # plain data


class Store:
    """A file with a record of each finished run, and a `folder` for the checkpoints of the others.

    A run's name, such as "seed-0", is also that of its subfolder. Only the first process writes.

    Attributes:
        identity: All that decides the results, beside what the runs' names say.
        runs: The record of each finished run by its name, in the order in which they finished.
        without: The learners' `ADDITIONS` that the stored work was begun without.
    """

    def __init__(self, file: Path, folder: Path, resume: bool) -> None:
        self.file, self.folder, self._resume = file, folder, resume
        self.identity: dict[str, Any] = {}
        self.runs: dict[str, Record] = {}
        self.without = frozenset[str]()
        if resume and file.exists():
            self._read()
            self.without = frozenset(ADDITIONS.keys() - self.identity.keys())

    def _read(self) -> None:
        try:
            stored = json.loads(self.file.read_bytes())
            check_format_version(stored["format_version"], FORMAT_VERSION, self.file)
            if stored["format_version"] == 1:
                stored = _from_version_1(stored, self.folder / OLD_TRIALS)
            self.identity = dict(stored["identity"])
            self.runs = {name: dict(record) for name, record in stored["runs"].items()}
        except GeistmedError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, sqlite3.Error) as error:
            file = self.folder / OLD_TRIALS if isinstance(error, sqlite3.Error) else self.file
            raise GeistmedError(f"{file} is damaged. Restore it, or {START_ANEW}") from error

    def insist_on(self, identity: dict[str, Any]) -> None:
        """Take the identity of the runs to come, and refuse stored work that has another."""
        identity = json.loads(json.dumps(identity))
        check_identity(self.folder, self.identity, identity)
        self.identity = identity

    def write(self) -> None:
        if process_rank() == 0:
            content = {"identity": self.identity, "runs": self.runs}
            with staged_file(self.file) as stream:
                json.dump({"format_version": FORMAT_VERSION, **content}, stream)

    def run(self, name: str, hyperparameters: Hyperparameters, metric: str) -> Run:
        """Describe a run that has its checkpoints here, and goes on from them if there are any."""
        folder = self.folder / name
        return Run(hyperparameters, metric, folder, self._resume and bool(own_checkpoints(folder)))

    def finish(self, name: str, record: Record) -> None:
        """Record a run, and only then remove its checkpoints."""
        self.runs[name] = record
        self.write()
        if process_rank() == 0:
            self.discard(name)

    def discard(self, name: str) -> None:
        """Remove a run's checkpoints, and the folders that this leaves empty."""
        remove_checkpoints(self.folder / name)
        for folder in (Path(name), *Path(name).parents):
            with suppress(OSError):
                (self.folder / folder).rmdir()


def _from_version_1(stored: dict[str, Any], database: Path) -> dict[str, Any]:
    runs: dict[str, Record] = {}
    if "cells" in stored:  # a benchmark
        for key, cell in stored["cells"].items():
            records = {f"seed-{seed}": run for seed, run in cell["runs"].items()}
            records |= {"search": cell["searched"], "profile": cell["profile"]}
            runs |= {f"{key}/{name}": record for name, record in records.items() if record}
        return {"identity": {"augment": True}, "runs": runs}
    if database.exists():
        runs |= _trials_of_version_1(database)
    runs |= {name: {"scores": scores} for name, scores in stored.get("folds", {}).items()}
    runs |= {name: {"outcome": outcome} for name, outcome in stored["finished"].items()}
    return {"identity": stored["identity"], "runs": runs}


def _trials_of_version_1(file: Path) -> dict[str, Record]:
    with closing(sqlite3.connect(file)) as database:

        def pairs(table: str, columns: str, trial: int) -> list[Any]:
            query = f"SELECT {columns} FROM trial_{table} WHERE trial_id = ? ORDER BY 1"
            return database.execute(query, [trial]).fetchall()

        trials = {}
        query = "SELECT trial_id, state FROM trials WHERE state IN ('COMPLETE', 'PRUNED')"
        for trial, state in database.execute(f"{query} ORDER BY number").fetchall():
            attributes = pairs("user_attributes", "key, value_json", trial)
            record = {key: json.loads(value) for key, value in attributes}
            if state == "PRUNED":
                record.pop("outcome", None)
            # Of a batch size, the table holds the place among the choices.
            record["drawn"] = dict(pairs("params", "param_name, param_value", trial))
            record["drawn"]["batch_size"] = record["trial"]["batch_size"]
            curve = pairs("intermediate_values", "step, intermediate_value", trial)
            record["curve"] = [score for _, score in curve]
            trials[f"trial-{record['trial']['number']}"] = record
    return trials
