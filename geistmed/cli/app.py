"""The commands as one program, and how it ends."""

import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import Annotated

import typer

from geistmed.cli import output
from geistmed.errors import GeistmedError, naming_flags
from geistmed.processes import unwinding_on_sigterm

# Each has an `app` with its commands. `--help` lists them in this order.
MODULES = (
    "demo",
    "building",
    "conversions",
    "tokenization",
    "corpus",
    "anonymizing",
    "extracting",
    "pretraining",
    "data",
    "finetuning",
    "distilling",
    "prediction",
    "benchmarking",
    "linking",
    "publishing",
)

app = typer.Typer(
    name="geistmed",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in MODULES:
    app.add_typer(import_module(f"geistmed.cli.{module}").app)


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
