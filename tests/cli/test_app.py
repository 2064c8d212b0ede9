import logging
import subprocess
import sys

import pytest

import geistmed
from geistmed import progress
from geistmed.cli import output
from geistmed.cli.app import PANELS
from geistmed.errors import count_of

COMMANDS = [command.name for panel in PANELS for command in panel.commands]


def modules_after(*calls):
    """The modules that a new process has imported once it has made these calls."""
    code = f"""
import contextlib, sys
from geistmed.cli import main
for call in {calls!r}:
    try:
        with contextlib.redirect_stdout(sys.stderr):
            main(call.split())
    except SystemExit as ended:
        assert not ended.code, call
    assert not sys.modules.keys() & {{"torch", "transformers"}}, call
print(*sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-500:]
    return set(done.stdout.split())


def packages_among(modules):
    return {name.split(".")[1] for name in modules if name.startswith("geistmed.")}


def test_the_lists_of_commands_import_none_of_the_library():
    modules = modules_after("--help", "corpus --help", "--version")
    assert packages_among(modules) <= {"cli", "errors", "processes", "progress"}


def test_no_command_imports_torch_for_its_help():
    modules_after(*(f"{name} --help" for name in COMMANDS))


def test_a_command_imports_no_other_command():
    packages = packages_among(modules_after("corpus anonymize --help"))
    assert "clinical" in packages
    assert not packages & {"conversions", "publishing"}


def test_help_lists_each_command_with_its_half_of_the_product(cli):
    clinical, family = cli("--help").stdout.split("The model family", 1)
    assert all(f" {name} " in clinical for name in ("corpus anonymize", "extract"))
    assert all(f" {name} " in family for name in ("corpus clean", "convert", "push"))
    assert all(f" {name} " in cli("corpus", "-h").stdout for name in ("anonymize", "clean"))
    assert "'corpus anonymize'" in cli("anonymize").stderr


def test_json_takes_the_place_of_lines_and_tables(cli, monkeypatch):
    assert "built in" in cli("plugins").stdout
    assert cli("plugins", "--json").json["plugins"]
    assert cli("recipe", "--json").json["optimizer"] == "adamw"
    monkeypatch.setenv("RANK", "1")
    assert {
        cli(name, *flag).stdout for name in ("plugins", "recipe") for flag in ([], ["--json"])
    } == {""}


def test_users_text_is_not_markup_and_drives_no_terminal(cli, capsys):
    text = "[red]a[/b] :smile: \x1b[2J"
    output.say(text)
    output.table([text], [[text]])
    assert capsys.readouterr().out.count(r"[red]a[/b] :smile: \x1b[2J") == 3
    assert r"[red]a[/b] :smile: \x1b[2J" in cli("convert", text, "out").stderr


def test_progress_reaches_a_log_file_as_lines(capsys, monkeypatch):
    monkeypatch.setattr(output, "LOG_INTERVAL", 0)
    with output.reporting(), progress.bar("Training", 10, 4) as advance:
        advance(1, "loss 2.0")
    assert capsys.readouterr() == ("", "Training: 5 of 10, loss 2.0, 0:00:00 left\n")


def test_every_public_name_loads():
    assert [getattr(geistmed, name).__name__ for name in geistmed.__all__] == geistmed.__all__


def test_a_missing_package_is_named_without_a_traceback(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, geistmed.list_plugins.__module__, None)
    monkeypatch.delitem(vars(geistmed), "list_plugins", raising=False)
    outcome = cli("plugins")
    assert (outcome.code, "needs the Python module" in outcome.stderr) == (1, True)


def test_a_command_shows_each_warning_once(capsys):
    log = logging.getLogger("geistmed.test")
    with output.reporting():
        for _ in range(2):
            log.warning("A label is unknown.")
            log.info("Scoring.")
    shown = capsys.readouterr().err
    assert (shown.count("A label is unknown."), shown.count("Scoring.")) == (1, 2)


def test_a_noun_agrees_with_its_number():
    assert [count_of(count, "label") for count in (0, 1, 1200)] == [
        "0 labels",
        "1 label",
        "1,200 labels",
    ]
    assert [count_of(count, "corpus", "corpora") for count in (1, 2)] == ["1 corpus", "2 corpora"]


@pytest.mark.parametrize("name", ["Meine Briefe", "Briefe von Dr."])
def test_data_on_the_command_line_is_a_path_and_never_a_text(cli, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert f"{name}: no such file" in cli("inspect", name).stderr
    (tmp_path / name).mkdir()
    (tmp_path / name / "a.txt").write_text("Kein Fieber")
    assert cli("inspect", name, "--json").json["characters"]["total"] == 11
