"""Writes docs/commands.md from the command line's own help."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from typer.main import get_command

from geistmed.cli.app import app

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
INTRODUCTION = """\
# Commands

`scripts/reference.py` writes this page from the code. Options that many commands take stand once,
under [shared options](#shared-options).

Results go to stdout, and progress and warnings to stderr. With `--json`, stdout is one JSON object,
in which scores are fractions from 0 to 1. A mistake ends with a message and a non-zero exit code.
"""

# A command takes a group if it has all of these options, each with its usual help and default.
GROUPS = {
    "reading": ("--format", "--text-column", "--delimiter", "--header"),
    "label": ("--label-column", "--label-separator", "--annotator", "--include-unfinished"),
    "writing": ("--rows", "--out-format", "--cas-layer"),
    "hardware": ("--device", "--precision"),
    "window": ("--max-length", "--truncate"),
    "training": (
        "--lr",
        "--batch-size",
        "--micro-batch-size",
        "--seed",
        "--save-every",
        "--resume",
    ),
    "split": ("--dev", "--test", "--min-label-count"),
    "fine-tuning": ("--epochs", "--warmup", "--seeds", "--layers", "--augment", "--validate"),
}
SINGLE_OPTIONS = ("--group-column", "--lora", "--report-to", "--push", "--overwrite", "--json")

Rows = dict[str, str]  # lines of a table, by the option or argument that each describes


def _is_argument(parameter: Any) -> bool:
    return not parameter.opts[0].startswith("-")


def _name(parameter: Any) -> str:
    if _is_argument(parameter):
        return parameter.name.upper() + ("..." if parameter.nargs < 0 else "")
    flags = "/".join([parameter.opts[0], *parameter.secondary_opts])
    return " ".join(filter(None, (flags, parameter.metavar)))


def _row(parameter: Any) -> str:
    default = "" if parameter.default is None or parameter.default is False else parameter.default
    cells = (f"`{_name(parameter)}`", parameter.help or "", str(default))
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _rows(command: Any) -> Rows:
    return {each.opts[0]: _row(each) for each in command.params if not each.hidden}


def _table(rows: Iterable[str]) -> str:
    return "\n".join(["| | | default |", "|---|---|---|", *rows, ""])


def _leaves(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    """The command itself, or else its subcommands, with their full names."""
    if not hasattr(command, "commands"):
        yield name, command
        return
    for word, inner in command.commands.items():
        yield from _leaves(f"{name} {word}", inner)


def _usual_rows(program: Any) -> Rows:
    """For each option, the row that most commands have."""
    counts = Counter(row for _, command in _leaves("", program) for row in _rows(command).items())
    return dict(row for row, _ in reversed(counts.most_common()))


def _usage(name: str, command: Any) -> str:
    words = [
        _name(parameter) if parameter.required else f"[{_name(parameter)}]"
        for parameter in command.params
        if parameter.required or _is_argument(parameter)
    ]
    words = [
        word if " " in word or word[0] != "-" else f"{word} {word[2:].upper()}" for word in words
    ]
    return " ".join(["geistmed", name, *words])


def _command_section(name: str, command: Any, usual: Rows) -> Iterator[str]:
    shared = {f"[{title}](#{title}-options)": flags for title, flags in GROUPS.items()}
    shared |= {f"`{flag}`": (flag,) for flag in SINGLE_OPTIONS}
    own, taken = _rows(command), []
    for mention, flags in shared.items():
        if all(own.get(flag) == usual[flag] for flag in flags):
            taken.append(mention)
            own = {flag: row for flag, row in own.items() if flag not in flags}
    yield f"### {name}\n\n`{_usage(name, command)}`\n\n{command.help}\n"
    if own:
        yield _table(own.values())
    if taken:
        yield f"Shared options: {', '.join(taken)}.\n"


def _sections(program: Any) -> Iterator[str]:
    usual = _usual_rows(program)
    panels = groupby(program.commands.values(), lambda command: command.rich_help_panel)
    for title, commands in panels:
        yield f"## {title or 'Other commands'}\n"
        for command in commands:
            for name, leaf in _leaves(command.name, command):
                yield from _command_section(name, leaf, usual)
    yield "## Shared options\n"
    for title, flags in (GROUPS | {"single": SINGLE_OPTIONS}).items():
        yield f"### {title.capitalize()} options\n"
        yield _table(usual[flag] for flag in flags)


def reference() -> str:
    return "\n".join([INTRODUCTION, *_sections(get_command(app))])


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
