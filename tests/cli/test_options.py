"""An option is written once, in its settings class."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Literal

import pytest

import geistmed
from geistmed import Document
from geistmed.cli.app import PANELS
from geistmed.cli.command import Command
from geistmed.data.locations import Data
from scripts import reference
from tests import tiny

COMMANDS = [command for panel in PANELS for command in panel.commands]
every_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)


@dataclass(frozen=True, kw_only=True)
class KitchenSettings:
    """A base class.

    Attributes:
        heat: The oven's heat.
        lid: Whether to use a lid.
        sink: Not for this dish.
    """

    heat: float = 0.5
    lid: bool | None = None
    sink: int = 2


@dataclass(frozen=True)
class SoupSettings(KitchenSettings):
    """A field of each kind.

    Attributes:
        greens: What goes in.
        cook: Who cooks. This entry goes on
            here: in a second line, with [brackets] and `--heat`.
        stock: What it is cooked in.
        spices: A spice.
        portion_sizes: A portion.
        pot: The pot.
        stir: Stir it.
        strain: Strain it.
        heat: The stove's heat.

    Example:
        stir: not an entry
    """

    greens: Data
    cook: str
    stock: Data | None = None
    spices: str | Sequence[str] = ()
    portion_sizes: Sequence[float] = field(default_factory=list)
    pot: Literal["small", "large"] = "small"
    stir: bool = True
    strain: bool = False
    taste: Callable[[str], bool] | None = None
    notes: Sequence[Document] = ()
    menu: Mapping[str, str] | str | None = None


@pytest.fixture
def soup(cli, monkeypatch):
    """Runs a command for those settings, and gives the settings that reached its function."""
    made = []

    def function(settings: "SoupSettings"):
        """Cook a soup."""
        made.append(settings)

    command = Command(function, "soup GREENS...", without=("sink",))
    monkeypatch.setitem(vars(PANELS[0]), "commands", [command])
    monkeypatch.setenv("COLUMNS", "200")

    def run(line):
        outcome = cli("soup", *line.split())
        return made.pop() if made else outcome

    return run


def test_what_is_not_given_keeps_its_default(soup):
    assert soup("leek --cook Ada") == SoupSettings("leek", "Ada")


def test_each_kind_of_field_is_parsed(soup):
    line = "leek kale --cook 7 --stock a --stock b --spice salt --portion-size 1 --portion-size .5"
    line += " --pot large --no-stir --strain --menu m --heat 0 --no-lid"
    positional = (["leek", "kale"], "7", ["a", "b"], ["salt"], [1.0, 0.5], "large", False, True)
    assert soup(line) == SoupSettings(*positional, menu="m", heat=0.0, lid=False)


@pytest.mark.parametrize(
    "line",
    ["leek", "--cook Ada"]
    + [f"leek --cook Ada {more}" for more in ("--heat x", "--sink 1", "--taste x", "--note x")],
)
def test_what_is_missing_mistyped_or_not_offered_is_refused(soup, line):
    assert soup(line).code == 2


def test_help_gives_each_entry_under_the_class_that_wrote_it(soup):
    own, inherited = soup("--help").stdout.split("Kitchen options")
    assert (
        "Who cooks. This entry goes on here: in a second line, with [brackets] and --heat." in own
    )
    assert re.search(r"--heat .*The stove's heat\. \[default: 0\.5\]", own)
    assert re.search(r"--stir .*--no-stir .*Stir it\.", own)
    assert re.search(r"--spice .*A spice\. \[repeatable\]", own)
    assert re.search(r"--lid .*--no-lid .*Whether to use a lid\.", inherited)
    assert "oven" not in own + inherited


def test_a_new_field_reaches_the_command_its_help_and_the_reference(cli, tmp_path, monkeypatch):
    seen = []

    @dataclass(frozen=True)
    class Extended(geistmed.CleanSettings):
        """With one more field.

        Attributes:
            polish_rounds: How often to polish.
        """

        polish_rounds: int = 3

        def __post_init__(self):
            super().__post_init__()
            seen.append(self.polish_rounds)

    monkeypatch.setitem(vars(geistmed), "CleanSettings", Extended)
    monkeypatch.setenv("COLUMNS", "200")
    corpus = tiny.write_jsonl(tmp_path / "corpus.jsonl", [{"text": tiny.text(40)}])
    call = ("corpus", "clean", corpus, "--out", tmp_path / "clean.jsonl")
    assert (cli(*call, "--polish-rounds", 5).code, seen) == (0, [5])
    assert "How often to polish. [default: 3]" in cli("corpus", "clean", "--help").stdout
    assert "- `--polish-rounds`: How often to polish. [3]\n" in reference.reference()


def test_data_that_is_given_twice_is_all_read(cli, tmp_path):
    rows = [{"text": tiny.text(9, seed), "label": "ab"[seed % 2]} for seed in range(20)]
    first = tiny.write_jsonl(tmp_path / "first.jsonl", rows)
    more = [{"text": tiny.text(9, seed), "label": "c"} for seed in range(20, 30)]
    second = tiny.write_jsonl(tmp_path / "second.jsonl", more)
    data = ("--train", first, "--train", second)
    outcome = cli("baseline", "--task", "classify", *data, "--out", tmp_path / "model")
    assert outcome.code == 0, outcome.stderr
    assert set(geistmed.Predictor(tmp_path / "model")("Knie").scores) == {"a", "b", "c"}


@every_command
def test_every_offered_field_has_help(command):
    assert [
        option.name for option in command.options if not option.help.endswith((".", ".'"))
    ] == []


@every_command
def test_a_command_withholds_only_fields_that_it_has(command):
    names = {each.name for settings in command.classes for each in fields(settings)}
    assert set(command.without) <= names
