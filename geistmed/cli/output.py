"""Results go to stdout; progress and warnings go to stderr. Users' text is never markup."""

import dataclasses
import io
import json
import logging
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import wrapt
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from geistmed import progress
from geistmed.processes import process_rank

# Seconds between progress lines where stderr is a file, such as a cluster's log.
LOG_INTERVAL = 30
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


def plain(value: object, style: str = "") -> Text:
    """Turn a value into inert text. Control characters, which drive a terminal, are escaped."""
    text = f"{value:.4f}" if isinstance(value, float) else str(value).replace("\r\n", "\n")
    return Text(_CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text), style)


def say(line: str | Text) -> None:
    """Print a line of a command's result."""
    stdout.print(line if isinstance(line, Text) else plain(line), soft_wrap=True)


def say_warning(message: str) -> None:
    """Print a warning that belongs to a result."""
    say(Text("Warning: ", "yellow") + plain(message))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, with its columns of numbers aligned to the right. No cell is ever cut."""
    if stdout.quiet:
        return
    cells = list(rows)
    columns = []
    for place, name in enumerate(header):
        is_number = any(isinstance(row[place], int | float) for row in cells)
        columns.append(
            Column(plain(name), justify="right" if is_number else "left", overflow="fold")
        )
    grid = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in cells:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    (stdout if stdout.is_terminal else Console(width=200)).print(grid)


@contextmanager
def muted(for_json: bool) -> Iterator[None]:
    """Drop lines and tables where JSON takes their place, and in all processes but the first."""
    stdout.quiet = for_json or process_rank() != 0
    try:
        yield
    finally:
        stdout.quiet = False


def say_json(result: Any) -> None:
    """Print a command's result, which is a dataclass or a dict, as one JSON object."""
    fields = result if isinstance(result, dict) else dataclasses.asdict(result)
    if process_rank() == 0:
        print(json.dumps(fields, default=os.fspath, allow_nan=False))


def fail(message: str) -> None:
    """Print the error that ends a command."""
    stderr.print(Text("Error: ", "bold red") + plain(message), soft_wrap=True)


class _NoticeHandler(logging.Handler):
    """Shows each warning once, though a command with many runs may meet its cause in each."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            if record.getMessage() in self._warned:
                return
            self._warned.add(record.getMessage())
        lead = Text("Warning: " if record.levelno >= logging.WARNING else "", "yellow")
        stderr.print(lead + plain(record.getMessage()), soft_wrap=True)


@contextmanager
def _terminal_bar(title: str, total: int | None, done: int) -> Iterator[progress.Advance]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
        TimeRemainingColumn(),
    )
    # Steps on a CPU take minutes, so the time left needs a long memory.
    with Progress(
        *columns, console=stderr, transient=True, redirect_stdout=False, speed_estimate_period=3600
    ) as bar:
        task = bar.add_task(plain(title).plain, total=total, completed=done, remark="")
        yield lambda amount, remark: bar.update(task, advance=amount, remark=remark)


@contextmanager
def _log_lines(title: str, total: int | None, done: int) -> Iterator[progress.Advance]:
    started = last = time.monotonic()
    count = done

    def advance(amount: int, remark: str) -> None:
        nonlocal count, last
        count += amount
        if time.monotonic() - last < LOG_INTERVAL or count == done:
            return
        last = time.monotonic()
        parts = [f"{title}: {count:,}" + (f" of {total:,}" if total else ""), remark]
        if total:
            left = (last - started) * max(total - count, 0) / (count - done)
            parts.append(f"{timedelta(seconds=round(left))} left")
        stderr.print(plain(", ".join(filter(None, parts))), soft_wrap=True)

    yield advance


def _hide_bars(transformers_logging: Any) -> None:
    """Hide the bars that transformers draws for every load and save. Those for downloads stay."""
    transformers_logging.set_tqdm_hook(
        lambda make, args, options: make(*args, **options | {"disable": True})
    )


def _print_any_character() -> None:
    """Write files and pipes in UTF-8. Windows would use cp1252, which has no `≥` and no `ş`."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's notices and progress for as long as a command runs."""
    log, handler = logging.getLogger("geistmed"), _NoticeHandler()
    level = log.level
    _print_any_character()
    wrapt.register_post_import_hook(_hide_bars, "transformers.utils.logging")
    if process_rank() == 0:
        progress.display = _terminal_bar if sys.stderr.isatty() else _log_lines
        log.setLevel(logging.INFO)
    else:
        handler.setLevel(logging.ERROR)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        progress.display = None
