"""The commands as one program, and how it ends."""

import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from geistmed.cli import clinical, family, inference, output, publishing
from geistmed.cli.command import Command
from geistmed.errors import GeistmedError, naming_flags
from geistmed.processes import unwinding_on_sigterm

PANELS = (
    clinical.JOBS,
    family.CONVERTING,
    family.PRETRAINING,
    family.FINETUNING,
    inference.PREDICTING,
    publishing.PUBLISHING,
    publishing.EXTENDING,
)

# The first words of the commands whose names have two.
GROUPS = {
    "corpus": "Clean, deduplicate or anonymize a corpus.",
    "tokenizer": "Learn a vocabulary, or add to a model's.",
}


class _Listed(TyperCommand):
    """A command as a list shows it. Its options are derived only once it is called."""

    def __init__(self, name: str, command: Command, panel: str | None = None) -> None:
        super().__init__(name, help=command.help, rich_help_panel=panel)
        self._command = command

    def make_context(self, *arguments: Any, **keywords: Any) -> Any:
        return self._command.parser().make_context(*arguments, **keywords)


class _Program(TyperGroup):
    """The commands of `PANELS`. Each is listed by its full name, as a group spans two panels."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        groups = {
            name: TyperGroup(name=name, help=text, no_args_is_help=True, hidden=True)
            for name, text in GROUPS.items()
        }
        self.commands.update(groups)
        for panel in PANELS:
            for command in panel.commands:
                self.add_command(_Listed(command.name, command, panel.title))
                group, _, name = command.name.rpartition(" ")
                if group:
                    groups[group].add_command(_Listed(name, command))


app = typer.Typer(
    name="geistmed",
    cls=_Program,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        output.say(metadata.version("geistmed"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Long-document BERT models for German and German clinical text."""


@naming_flags()
def main(arguments: Sequence[str] | None = None) -> None:
    try:
        with output.reporting(), unwinding_on_sigterm():
            # On Windows, typer would expand a quoted glob, and any %NAME% in a text.
            app(arguments, prog_name="geistmed", windows_expand_args=False)
    except GeistmedError as error:
        output.fail(str(error))
        sys.exit(1)
    except ModuleNotFoundError as error:  # the smallest install leaves packages out
        output.fail(f"This needs the Python module {error.name}, which is not installed.")
        sys.exit(1)
    except OSError as error:  # a full disk, a file without permission
        output.fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        sys.exit(1)
