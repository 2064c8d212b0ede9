"""How a command is declared, and how it runs."""

import inspect
import pkgutil
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import typer

from geistmed.cli import output
from geistmed.cli.options import Option, is_required, options_of, title_of

Function = TypeVar("Function", bound=Callable[..., object])
Values = dict[str, Any]  # what was parsed, by the field's name

# The fields of `ReadSettings` that mean nothing to a command which reads no labels, or no patients.
LABELS = ("label_column", "label_separator", "annotator", "include_unfinished")
PATIENTS = ("group_column",)


@dataclass(frozen=True)
class PrintSettings:
    """What every command takes.

    Attributes:
        json: Print the result as one JSON object.
    """

    json: bool = False


@dataclass(frozen=True)
class Command:
    """A function that calls the library, as a command.

    Each of its parameters is annotated with a settings class, whose fields become the options. It
    shows its result through `output` and returns it, and its docstring is the command's help.

    Attributes:
        function: That function. Its annotations are strings, so that they import nothing early.
        usage: The command's name, and then the fields that are arguments, as in
            `predict MODEL [DATA...]`. An option stands there only to be required (`--out`) or
            optional (`[--out]`) where its field is not.
        without: The inherited fields that the command does not offer.
        before: Checks or amends the parsed values before the settings are made of them.
        after: Checks the result once it is printed.
    """

    function: Callable[..., object]
    usage: str
    without: Collection[str] = ()
    before: Callable[[Values], None] | None = None
    after: Callable[[Any], None] | None = None

    @property
    def name(self) -> str:
        """The words that call the command, such as `corpus clean`."""
        return " ".join(word for word in self.usage.split() if re.fullmatch("[a-z]+", word))

    @property
    def help(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def classes(self) -> list[type]:
        """The settings classes, of which the first is the command's own. This imports them."""
        beside = self.function.__globals__
        names = [each.annotation for each in inspect.signature(self.function).parameters.values()]
        return [beside[name] if name in beside else pkgutil.resolve_name(name) for name in names]

    @property
    def options(self) -> list[Option]:
        """The arguments in their order, and then the options."""
        offered = {
            option.name: option
            for settings in (*self.classes, PrintSettings)
            for option in options_of(settings)
            if option.name not in self.without
        }
        placed = []
        for word in self.usage.removeprefix(self.name).split():
            option = offered.pop(re.sub(r"\W", "", word).lower())
            takes = option.takes if "..." in word or not word.isupper() else "one"
            placed.append(
                replace(option, takes=takes, is_required=word[0] != "[", is_argument=word.isupper())
            )
        return [*placed, *offered.values()]

    def parser(self) -> Any:
        """Return typer's command, which parses the options and runs this one."""

        def run(**values: Any) -> None:
            self._run(values)

        parameters = [option.parameter(self._panel(option)) for option in self.options]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        single = typer.Typer(add_completion=False)
        single.command(self.name, help=self.help)(run)
        return typer.main.get_command(single)

    def _panel(self, option: Option) -> str | None:
        """Return the title of an inherited option. The others stand first, under typer's own."""
        is_own = option.is_required or option.owner in (*self.classes, PrintSettings)
        return None if is_own else title_of(option.owner)

    def _run(self, values: Values) -> None:
        if self.before:
            self.before(values)
        for option in (option for kind in self.classes for option in options_of(kind)):
            if option.takes == "data" and (given := values.get(option.name)):
                sources = list(map(_source, [given] if isinstance(given, str) else given))
                values[option.name] = sources if len(sources) > 1 else sources[0]  # as in Python
        settings = [_filled(kind, values) for kind in self.classes]
        with output.muted(values["json"]):
            result = self.function(*settings)
        if values["json"]:
            output.say_json(result)
        if self.after:
            self.after(result)


def _source(given: str) -> str | Path:
    """Mark several words as a path, since in Python such a string may be a text."""
    return Path(given) if len(given.split()) > 1 and not given.startswith("hf:") else given


def _filled(settings: type, values: Values) -> Any:
    """Make the settings. A field for which nothing was given keeps its default, or else is None."""
    given = {name: value for name, value in values.items() if value is not None}
    names = [each.name for each in fields(settings) if each.name in given or is_required(each)]
    return settings(**{name: given.get(name) for name in names})


@dataclass(frozen=True)
class Panel:
    """Commands that `--help` and the reference list under one title, as they are defined."""

    title: str
    commands: list[Command] = field(default_factory=list)

    def command(self, usage: str, **details: Any) -> Callable[[Function], Function]:
        """Make a function a command of this panel. `Command` explains the arguments."""

        def add(function: Function) -> Function:
            self.commands.append(Command(function, usage, **details))
            return function

        return add
