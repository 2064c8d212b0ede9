"""Prints the public surface as JSON. At a release, keep the result in tests/surface/."""

import dataclasses
import inspect
import json
from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any

from typer.main import get_command

import geistmed
from geistmed.cli.app import app

# What docs/plugins.md names.
FOR_PLUGINS = {
    "conversions.sources": "Source",
    "data.formats": "Format ReadSettings",
    "tasks.task": "Task",
    "modeling.configuration": "LongConfig",
    "modeling.attention": "SelfAttention",
    "modeling.encoder": "LongPreTrainedModel LongModel",
    "modeling.heads": "LongForMaskedLM LongForSequenceClassification LongForTokenClassification "
    "LongForQuestionAnswering LongForMultipleChoice",
    "modeling.layouts": "FullAttention",
    "modeling.layers": "StartsAtZero",
}


def _parameters(name: str, function: Any) -> Iterator[str]:
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        yield f"{name}({one.name})"
        if one.kind is one.POSITIONAL_OR_KEYWORD:
            yield f"{name}({one.name}) in place {place}"
        if one.default is not one.empty:
            yield f"{name}({one.name}) may be left out"


def _python(name: str, value: Any) -> Iterator[str]:
    yield name
    if inspect.isfunction(value):
        yield from _parameters(name, value)
        return
    # A result's fields are the keys of its command's JSON.
    is_plain = dataclasses.is_dataclass(value) and not name.endswith("Config")
    if is_plain:
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
    if is_plain and not name.endswith("Result"):
        yield from _parameters(name, value)
    for member, inner in vars(value).items():
        if not member.startswith("_") or (member in ("__init__", "__call__") and not is_plain):
            yield f"{name}.{member}"
            if inspect.isfunction(inner) and not (name.endswith("Config") and member[0] == "_"):
                yield from _parameters(f"{name}.{member}", inner)


def _commands(name: str, command: Any) -> Iterator[str]:
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)
    for one in command.params:
        yield from (f"{name} {option}" for option in one.opts)
        if not one.required:
            yield f"{name} {one.opts[0]} may be left out"


def surface() -> list[str]:
    """One line for each thing that a user's program may count on."""
    found = {name: getattr(geistmed, name) for name in geistmed.__all__}
    for module, names in FOR_PLUGINS.items():
        found |= {f"{module}.{x}": resolve_name(f"geistmed.{module}:{x}") for x in names.split()}
    lines = [line for name, value in found.items() for line in _python(name, value)]
    return sorted({*lines, *_commands("geistmed", get_command(app))})


if __name__ == "__main__":
    print(json.dumps(surface(), indent=0))
