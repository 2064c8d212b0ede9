"""The commands as one program, and how it ends."""

import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from geistmed.cli import output
from geistmed.errors import GeistmedError, naming_flags
from geistmed.processes import unwinding_on_sigterm

# Each has an `app` with its commands.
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

# `--help` and the reference list the commands under these titles, and in this order.
PANELS = {
    "Clinical jobs": ("demo", "corpus", "extract", "link", "build", "letters"),
    "The model family: converting": ("convert", "export"),
    "The model family: pretraining": ("pretrain", "recipe", "tokenizer", "fertility"),
    "The model family: fine-tuning": (
        "inspect",
        "finetune",
        "search",
        "baseline",
        "distill",
        "benchmark",
    ),
    "The model family: predicting and evaluating": ("predict", "evaluate", "score", "compare"),
    "The model family: publishing": ("card", "push"),
    "Extending geistmed": ("plugins",),
}


class _Program(TyperGroup):
    """The commands, sorted into `PANELS`. One that no panel names stays in typer's own."""

    def __init__(self, *, commands: dict[str, Any], **settings: Any) -> None:
        placed = {}
        for title, names in PANELS.items():
            for name in names:
                placed[name] = commands[name]
                placed[name].rich_help_panel = title
        super().__init__(commands=placed | commands, **settings)


app = typer.Typer(
    name="geistmed",
    cls=_Program,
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
