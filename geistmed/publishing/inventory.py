"""`geistmed plugins`."""

from dataclasses import dataclass
from importlib import import_module

from geistmed import plugins
from geistmed.errors import GeistmedError


@dataclass(frozen=True)
class Plugin:
    group: str
    name: str
    origin: str  # "built in", or the package and its version
    target: str  # module:object
    problem: str | None


def list_plugins() -> list[Plugin]:
    """Every plugin, built in or installed. Each is loaded, to tell whether it works."""
    # First, since it loads the architectures, and would meet a half-imported one otherwise.
    import_module("transformers")
    return [
        Plugin(group, name, plugins.origin(entry), entry.value, _problem(group, name))
        for group in plugins.BUILT_IN
        for name, entries in plugins.find(group).items()
        for entry in entries
    ]


def _problem(group: str, name: str) -> str | None:
    try:
        plugins.load(group, name)
    except GeistmedError as error:
        return str(error)
    return None
