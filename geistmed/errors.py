"""The error for a user's mistake, and the checks that many modules share."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

# A flag such as --max-length, or else a whole command in backticks, which keeps its flags.
_COMMAND_OR_FLAG = re.compile(r"`[^`]*`|(?<![^\s(])--([a-z][a-z0-9-]*)")
_command_line_is_running = False


class GeistmedError(ValueError):
    """A mistake that the user can put right. The message says what is wrong, where, and the remedy.

    Write a setting into the message as its flag, such as `--max-length`. The command line shows
    that as it is, and a Python caller sees the argument, `max_length`.

    Example:
        >>> str(GeistmedError("Lower --max-length."))
        'Lower `max_length`.'
    """

    def __str__(self) -> str:
        message = super().__str__()
        return message if _command_line_is_running else _COMMAND_OR_FLAG.sub(_as_argument, message)


class DivergedError(GeistmedError):
    """Training has ruined the weights."""


def _as_argument(match: re.Match[str]) -> str:
    if (flag := match[1]) is None:
        return match[0]
    name = flag.replace("-", "_")
    return f"`{name.removeprefix('no_')}=False`" if name.startswith("no_") else f"`{name}`"


@contextmanager
def naming_flags() -> Iterator[None]:
    """Let errors name flags, for as long as the command line runs."""
    global _command_line_is_running
    _command_line_is_running = True
    try:
        yield
    finally:
        _command_line_is_running = False


def require_positive(**settings: float | None) -> None:
    """Refuse any of these settings that is given and not above zero."""
    for name, value in settings.items():
        if value is not None and not 0 < value < float("inf"):
            raise GeistmedError(f"--{name.replace('_', '-')} must be above 0, and not {value}.")


def check_format_version(found: object, known: int, what: object) -> None:
    """Refuse something stored, named by `what`, whose format this release does not know."""
    if not str(found).isdecimal():
        raise GeistmedError(f"{what} is damaged: it has no format version.")
    if int(str(found)) > known:
        raise GeistmedError(
            f"{what} was written by a newer geistmed, in format version {found}. Upgrade geistmed."
        )


def listed(names: Collection[str], most: int = 20) -> str:
    """Join names for a message, which thousands of codes would bury."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(sorted(names)[:most]) + rest


def count_of(count: int, singular: str, plural: str | None = None) -> str:
    """Put a number before a noun, and before any verb that must agree with it.

    Example:
        >>> count_of(1200, "label"), count_of(1, "label is", "labels are")
        ('1,200 labels', '1 label is')
    """
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def require_extra(extra: str, *modules: str) -> None:
    """Refuse to go on unless the modules of one of the package's extras are installed."""
    if missing := [name for name in modules if not find_spec(name)]:
        raise GeistmedError(
            f'This needs {listed(missing)}. In your clone, run `pip install ".[{extra}]"`.'
        )
