"""This process: its place among those that `torchrun` started, and the signals that stop it.

At a signal, work that must not be lost comes to its end, and other work cleans up.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

# A scheduler sends SIGTERM, and a terminal that is closed sends SIGHUP. Windows has Ctrl-Break.
TERMINATING = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
]

_received: list[int] = []


def process_rank() -> int:
    """Return this process's number. Only process 0 writes and prints."""
    return int(os.environ.get("RANK", 0))


def process_count() -> int:
    """Return the number of processes, which is 1 without `torchrun`."""
    return int(os.environ.get("WORLD_SIZE", 1))


def _silence_closed_terminal() -> None:
    """Send the output nowhere once its terminal is gone, so that no message ends the clean-up."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _note(number: int, frame: object) -> None:
    _silence_closed_terminal()
    # Of several processes, each gets a Ctrl-C twice: from the terminal and from the launcher.
    if _received and number == signal.SIGINT and process_count() == 1:
        raise KeyboardInterrupt
    _received.append(number)


def _exit(number: int, frame: object) -> None:
    _silence_closed_terminal()
    # A second signal, as a shell passes on after the terminal's own, must not end the clean-up.
    for terminating in TERMINATING:
        signal.signal(terminating, signal.SIG_IGN)
    sys.exit(128 + number)


def stop_is_asked() -> bool:
    """Say whether a signal has arrived inside `holding_signals`."""
    return bool(_received)


def stop_if_signalled() -> None:
    """Act on a signal that is being held. Long work that has nothing to save calls this."""
    if _received:
        raise KeyboardInterrupt


@contextmanager
def _handled(handler: Callable[[int, Any], None], *numbers: int) -> Iterator[None]:
    """Install a handler, except for a signal that is ignored, as SIGHUP is under `nohup`."""
    earlier_handlers = {}
    if threading.current_thread() is threading.main_thread():  # No other thread gets signals.
        for number in numbers:
            if signal.getsignal(number) is not signal.SIG_IGN:
                earlier_handlers[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, earlier_handler in earlier_handlers.items():
            signal.signal(number, earlier_handler)


@contextmanager
def holding_signals() -> Iterator[None]:
    """Let SIGTERM, SIGHUP and Ctrl-C only set `stop_is_asked`. A second Ctrl-C stops at once."""
    numbers = [*TERMINATING, signal.SIGINT]
    try:
        with _handled(_note, *numbers):
            yield
    finally:
        is_still_held = _note in map(signal.getsignal, numbers)
        if not is_still_held:
            _received.clear()


def unwinding_on_sigterm() -> AbstractContextManager[None]:
    """Turn SIGTERM and SIGHUP into an exit that removes scratch files, which by default stay."""
    return _handled(_exit, *TERMINATING)
