import logging
import subprocess
import sys

from geistmed import progress
from geistmed.cli import output
from geistmed.errors import count_of


def test_help_answers_without_torch():
    code = "import sys; sys.modules['torch'] = sys.modules['transformers'] = None\n"
    code += "from geistmed.cli import main; main(['--help'])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "convert" in done.stdout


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
    import geistmed

    assert [getattr(geistmed, name).__name__ for name in geistmed.__all__] == geistmed.__all__


def test_a_missing_package_is_named_without_a_traceback(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "geistmed.publishing.inventory", None)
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
