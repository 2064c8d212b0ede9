"""Signals: work that must not be lost comes to its end, and other work cleans up."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from geistmed.processes import process_count

_received: list[int] = []


def _note(number: int, frame: object) -> None:
    # Of several processes, each gets a Ctrl-C twice: from the terminal and from the launcher.
    if _received and number == signal.SIGINT and process_count() == 1:
        raise KeyboardInterrupt
    _received.append(number)


def stop_is_asked() -> bool:
    return bool(_received)


def stop_if_signalled() -> None:
    """For long work that has nothing to save."""
    if _received:
        raise KeyboardInterrupt


@contextmanager
def _handled(handler: Callable[[int, Any], None], *numbers: int) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextmanager
def holding_signals() -> Iterator[None]:
    """SIGTERM and Ctrl-C only make `stop_is_asked` true. A second Ctrl-C stops at once."""
    try:
        with _handled(_note, signal.SIGTERM, signal.SIGINT):
            yield
    finally:
        if signal.getsignal(signal.SIGTERM) is not _note:
            _received.clear()


def unwinding_on_sigterm() -> AbstractContextManager[None]:
    """By default it ends the process on the spot, with its scratch files left behind."""
    return _handled(lambda number, _: sys.exit(128 + number), signal.SIGTERM)
