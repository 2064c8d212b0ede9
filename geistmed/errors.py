"""The error for a user's mistake."""

from collections.abc import Collection
from importlib.util import find_spec


class GeistmedError(ValueError):
    """Something that the user can put right. The message says what, where and how."""


class DivergedError(GeistmedError):
    """Training has ruined the weights."""


def require_positive(**options: float | None) -> None:
    """Refuse any given option that is not above zero, under its command-line name."""
    for name, value in options.items():
        if value is not None and not 0 < value < float("inf"):
            raise GeistmedError(f"--{name.replace('_', '-')} must be above 0, and not {value}.")


def listed(names: Collection[str], most: int = 20) -> str:
    """For a message, which thousands of codes would bury."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(sorted(names)[:most]) + rest


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise GeistmedError(f"This needs {listed(missing)}: pip install 'geistmed[{extra}]'")
