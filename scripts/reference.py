"""Writes docs/commands.md from the commands and their settings classes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from geistmed.cli.app import PANELS
from geistmed.cli.command import Command, PrintSettings
from geistmed.cli.options import Option, options_of, title_of

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
INTRODUCTION = """\
# Commands

`scripts/reference.py` writes this page from the code. [Shared options](#shared-options) stand once.
Defaults are in brackets.

Results go to stdout, and progress and warnings to stderr. With `--json`, which every command takes,
stdout is one JSON object, in which scores are fractions from 0 to 1. A mistake ends with a message
and a non-zero exit code.
"""
OFTEN = 3  # so many commands make an entry a usual one

COMMANDS = [command for panel in PANELS for command in panel.commands]
# The command whose section lists a class's options, for the classes that have one.
HOMES = {command.classes[0]: command.name for command in COMMANDS if command.classes}


def _name(option: Option) -> str:
    if option.is_argument:
        return option.name.upper() + "..." * (option.takes != "one")
    return option.flags


def _entry(option: Option) -> str:
    default = "on" if option.default is True else option.default
    notes = [] if default is None or default is False else [str(default)]
    notes += ["repeatable"] * option.is_repeatable
    return f"- `{_name(option)}`: {option.help}" + "".join(f" [{note}]" for note in notes) + "\n"


def _usage(command: Command) -> str:
    words = ["geistmed", command.name]
    for option in command.options:
        if option.is_argument:
            words.append(_name(option) if option.is_required else f"[{_name(option)}]")
        elif option.is_required:
            words += [option.flags, option.metavar.replace("TEXT", option.name.upper())]
    return " ".join(words)


def _declared(owner: type) -> list[Option]:
    return [option for option in options_of(owner) if option.owner is owner]


def _shared_classes(command: Command) -> list[type]:
    """Return the classes whose options the command takes, and other commands too."""
    return [
        owner
        for owner in dict.fromkeys(option.owner for option in command.options)
        if owner not in (*command.classes[:1], PrintSettings)
        and sum(any(each.owner is owner for each in other.options) for other in COMMANDS) > 1
    ]


def _own_options(command: Command) -> list[Option]:
    elsewhere = (*_shared_classes(command), PrintSettings)
    return [option for option in command.options if option.owner not in elsewhere]


def _quoted(options: Iterable[Option]) -> list[str]:
    return [f"`{option.flags}`" for option in options]


def _mention(owner: type, command: Command) -> str:
    """Link to a class's options, and name those of them that the command lacks."""
    title = HOMES.get(owner, title_of(owner)).lower()
    link = f"[{title.removesuffix(' options')}](#{title.replace(' ', '-')})"
    lacking = _quoted(option for option in _declared(owner) if option.name in command.without)
    return f"{link} (not {', '.join(lacking)})" if lacking else link


def _command_section(command: Command, usual: list[str]) -> Iterator[str]:
    own = _own_options(command)
    yield f"### {command.name}\n\n`{_usage(command)}`\n\n{command.help}\n"
    yield "".join(entry for entry in map(_entry, own) if entry not in usual)
    shared = _quoted(each for each in own if _entry(each) in usual and not each.is_required)
    shared += [_mention(owner, command) for owner in _shared_classes(command)]
    if shared:
        yield f"Shared: {', '.join(shared)}.\n"


def _sections() -> Iterator[str]:
    counts = Counter(_entry(option) for command in COMMANDS for option in _own_options(command))
    usual = [entry for entry, count in counts.items() if count >= OFTEN]
    for panel in PANELS:
        yield f"## {panel.title}\n"
        for command in panel.commands:
            yield from _command_section(command, usual)
    yield f"## Shared options\n\nUnless a command says otherwise:\n\n{''.join(usual)}"
    for owner in dict.fromkeys(owner for command in COMMANDS for owner in _shared_classes(command)):
        if owner not in HOMES:
            yield f"### {title_of(owner)}\n\n{''.join(map(_entry, _declared(owner)))}"


def reference() -> str:
    return "\n".join(filter(None, [INTRODUCTION, *_sections()]))


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
