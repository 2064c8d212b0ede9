"""The options of a settings class. A field gives the type and default, the docstring the help."""

import inspect
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, fields
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import rich.markup
import typer

_ATTRIBUTES = re.compile(r"^Attributes:\n((?: +.*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^    (\w+):(.*(?:\n {5,}.*)*)", re.MULTILINE)
_QUOTED_FLAG = re.compile(r"`(--[\w-]+)`")


@dataclass(frozen=True)
class Option:
    """A field of a settings class, as a terminal gives it.

    Attributes:
        name: The field's name.
        owner: The class that declares the field, or the last subclass that describes it anew.
        help: The field's entry under `Attributes:` in that class's docstring.
        kind: The type of one value: `bool`, `int`, `float` or `str`.
        takes: `one` value, a `list` of them, or `data`, which is one path or several.
        is_path: Whether a value may name a file or a folder.
        default: The field's default, or None where it has no plain one.
        is_required: Whether it must be given.
        is_argument: Whether it is given by its place, and not by a flag.
    """

    name: str
    owner: type
    help: str
    kind: type
    takes: Literal["one", "list", "data"]
    is_path: bool
    default: Any
    is_required: bool
    is_argument: bool = False

    @property
    def flags(self) -> str:
        """The flag, with its `--no-` form for a switch that is not off by default.

        A list is given value by value, so its flag is in the singular: `weights` is `--weight`.
        """
        name = self.name.removesuffix("s") if self.takes == "list" else self.name
        word = name.replace("_", "-")
        has_negative = self.kind is bool and self.default is not False
        return f"--{word}/--no-{word}" if has_negative else f"--{word}"

    @property
    def is_repeatable(self) -> bool:
        return self.takes != "one" and not self.is_argument

    @property
    def metavar(self) -> str:
        """What stands for the value in the help."""
        if self.takes == "data":
            return "DATA"
        return "PATH" if self.is_path else {bool: "", int: "N", float: "X", str: "TEXT"}[self.kind]

    def parameter(self, panel: str | None) -> inspect.Parameter:
        """Return the parameter by which typer parses this option, and lists it under `panel`."""
        text = _QUOTED_FLAG.sub(r"\1", self.help) + " [repeatable]" * self.is_repeatable
        text = rich.markup.escape(text)
        declared = (
            typer.Argument(help=text)
            if self.is_argument
            else typer.Option(self.flags, help=text, metavar=self.metavar, rich_help_panel=panel)
        )
        kind = self.kind if self.takes == "one" else list[self.kind]  # type: ignore[name-defined]
        return inspect.Parameter(
            self.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if self.is_required else self.default,
            annotation=Annotated[kind, declared],
        )


@cache
def options_of(settings: type) -> tuple[Option, ...]:
    """Return an option for each field that a terminal can give, a subclass's before its base's.

    That is each field which takes a switch, a number, a string or a list of those. A field for a
    function or for objects in memory is left out.
    """
    hints, options = get_type_hints(settings), []
    unseen = {field.name: field for field in fields(settings) if field.init}
    for owner in settings.__mro__:
        for name in [*inspect.get_annotations(owner), *_entries(owner)]:
            if field := unseen.pop(name, None):
                options.append(_option(field, hints[name], owner))
    return tuple(filter(None, options))


def _option(field: Field[Any], hint: Any, owner: type) -> Option | None:
    takes, members = _values(hint)
    kinds = [kind for kind in (str, float, int, bool) if kind in members]
    if not kinds:
        return None
    entries = (_entries(base).get(field.name) for base in owner.__mro__)
    return Option(
        field.name,
        owner,
        help=next(filter(None, entries), ""),
        kind=kinds[0],
        takes=takes,
        is_path=os.PathLike[str] in members,
        default=None if field.default in (MISSING, ()) else field.default,
        is_required=is_required(field),
    )


def is_required(field: Field[Any]) -> bool:
    return field.default is MISSING and field.default_factory is MISSING


def title_of(owner: type) -> str:
    """Return the title of a class's options: `TrainingSettings` has the "Training options"."""
    subject = owner.__name__.removesuffix("Settings")
    return {"Read": "Reading", "Write": "Writing"}.get(subject, subject) + " options"


def _entries(owner: type) -> dict[str, str]:
    """Return what a class's own docstring says of each field."""
    section = _ATTRIBUTES.search(inspect.cleandoc(owner.__doc__ or ""))
    entries = _ENTRY.findall(section[1]) if section else []
    return {name: " ".join(text.split()) for name, text in entries}


def _members(hint: Any) -> list[Any]:
    """Return the types that a type stands for: those of a union, or of a literal's values."""
    if get_origin(hint) in (Union, UnionType):
        return [member for part in get_args(hint) for member in _members(part)]
    return list(map(type, get_args(hint))) if get_origin(hint) is Literal else [hint]


def _values(hint: Any) -> tuple[Literal["one", "list", "data"], list[Any]]:
    """Say how many values a field of this type takes, and which types each may have."""
    members = _members(hint)
    inside = {get_origin(member): get_args(member) for member in members}
    for origin in (Sequence, list, tuple):
        if origin in inside:
            return "list", _members(inside[origin][0])
    if Iterable in inside:
        return "data", members
    if Mapping in inside and str not in members:  # as pairs, which the command parses
        return "list", [str]
    return "one", members
