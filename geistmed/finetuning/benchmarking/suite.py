"""A suite: the tasks of a benchmark, each with the options of `finetune` or `search`."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from geistmed.data.locations import HUB_PREFIX
from geistmed.errors import GeistmedError, check_format_version, listed
from geistmed.finetuning.settings import FinetuneSettings, SearchSettings
from geistmed.outputs import PathLike

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("suites")
DEFAULT_SEEDS = 3
DATA_KEYS = ("train", "dev", "test")
# What the benchmark sets itself, or has no place for in its table.
RESERVED = ("model", "out", "resume", "overwrite", "folds", "vary")
OWN_KEYS = {"metric": str, "columns": list, "source": str}
_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    list: "a list of names",
}


@dataclass(frozen=True)
class SuiteTask:
    """One column of the benchmark's table.

    Attributes:
        name: Its name in the suite.
        settings: How to learn it, without a model and an output folder.
        metric: A key of the task's scores or a published metric, or None for the task's own.
        columns: The keys of further scores to show.
        source: Where to get the data.
    """

    name: str
    settings: FinetuneSettings
    metric: str | None
    columns: list[str]
    source: str | None


def load_suite(
    suite: PathLike | Mapping[str, Any], data_folder: PathLike | None, overrides: dict[str, Any]
) -> list[SuiteTask]:
    """Read a file, a shipped suite or a dict. The `overrides` replace keys in every task."""
    name, root = "The suite", None
    if isinstance(suite, Mapping):
        content = dict(suite)
    else:
        name, file = str(suite), _find(suite)
        content, root = _parse(file), Path() if file.parent == SHIPPED else file.parent
    if data_folder is not None:
        root = Path(data_folder).expanduser()
    check_format_version(content.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, name)
    tables, defaults = content.pop("tasks", None), content.pop("defaults", {})
    if content or not tables or not isinstance(tables, Mapping):
        problem = f"has the unknown entry '{min(content)}'" if content else "has no tasks"
        raise GeistmedError(
            f"{name} {problem}. Give each task a table [tasks.NAME] with its task, train and "
            "test, and put the keys that all share into [defaults]."
        )
    tasks = []
    for task_name, table in tables.items():
        try:
            keys = {"seeds": DEFAULT_SEEDS} | _checked(defaults) | _checked(table) | overrides
            tasks.append(_build(task_name, keys, root))
        except GeistmedError as error:
            raise GeistmedError(f"{name}, task {task_name}: {error}") from error
    return tasks


def _find(suite: PathLike) -> Path:
    if (file := Path(suite).expanduser()).is_file():
        return file
    shipped = {file.stem: file for file in SHIPPED.glob("*.toml")}
    if str(suite).lower() not in shipped:
        raise GeistmedError(f"{suite} is neither a file nor a shipped suite: {listed(shipped)}.")
    return shipped[str(suite).lower()]


def _parse(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except ValueError as error:
        raise GeistmedError(
            f"{file} is no TOML in UTF-8: {error}. Put text in quotes, and a path with "
            "backslashes in single quotes."
        ) from error


def _checked(table: Any) -> dict[str, Any]:
    """Return a table's keys as the settings spell them, with values of the right types."""
    if not isinstance(table, Mapping):
        raise GeistmedError("this is no table. Write its keys below a line [tasks.NAME].")
    types = {field.name: field.type for field in fields(SearchSettings)} | OWN_KEYS
    checked = {}
    for written, value in table.items():
        key = written.strip().lower().lstrip("-").replace("-", "_")
        if key in RESERVED:
            raise GeistmedError(f"a suite cannot set '{written}'. Remove that key.")
        if key not in types:
            nearest = get_close_matches(key, types.keys() - RESERVED, 1)
            advice = (
                f"Did you mean '{nearest[0]}'?" if nearest else "The keys are finetune's options."
            )
            if isinstance(value, Mapping):
                advice = 'Put a name that has a dot in quotes: [tasks."name.1"].'
            raise GeistmedError(f"the key '{written}' is unknown. {advice}")
        checked[key] = value if key in DATA_KEYS else _typed(key, value, types[key])
    return checked


def _typed(key: str, value: Any, hint: Any) -> Any:
    kinds = get_args(hint) or (hint,)
    if kinds[0] is list and isinstance(value, str):
        value = [value]
    elif type(value) is int and kinds[0] in (float, str):  # `warmup = 0`, `label_column = 3`
        value = kinds[0](value)
    if type(value) not in kinds:
        wanted = _TYPE_NAMES.get(kinds[0], "of another type")
        raise GeistmedError(f"{key} must be {wanted}, and not {value!r}.")
    return value


def _below(root: Path, key: str, data: Any) -> Any:
    """Let relative paths start at `root`."""
    if isinstance(data, list):
        return [_below(root, key, source) for source in data]
    if not isinstance(data, str | os.PathLike):
        raise GeistmedError(f"{key} must be a path in quotes or a list of paths, not {data!r}.")
    return data if str(data).startswith(HUB_PREFIX) else root / Path(data).expanduser()


def _build(name: str, keys: dict[str, Any], root: Path | None) -> SuiteTask:
    if missing := [key for key in ("task", "train", "test") if keys.get(key) is None]:
        raise GeistmedError(f"it needs the key {' and the key '.join(missing)}.")
    if root is not None:
        keys |= {key: _below(root, key, keys[key]) for key in DATA_KEYS if key in keys}
    metric, source = keys.pop("metric", None), keys.pop("source", None)
    columns = list(map(str, keys.pop("columns", [])))
    kind = SearchSettings if "grid" in keys or "trials" in keys else FinetuneSettings
    return SuiteTask(name, kind(model="", out="", **keys), metric, columns, source)
