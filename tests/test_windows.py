"""File handling under Windows' rules, as Python's docs state them. They are acted out here."""

import os
import subprocess
import sys
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from geistmed import GeistmedError, outputs
from geistmed.claims import claim_file, claiming
from geistmed.outputs import staged_file, staged_folder


@pytest.fixture(autouse=True)
def _as_on_windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(outputs, "ON_WINDOWS", True)
    monkeypatch.setattr(outputs, "_SECONDS_BETWEEN_TRIES", (0, 0))


@pytest.fixture
def owners_only(monkeypatch):
    """The paths that were made in a folder of mode 0o700, or were moved out of one."""
    paths, mkdir, replace = set(), os.mkdir, Path.replace

    def make(path, mode=0o777, **options):
        mkdir(path, mode, **options)
        if mode == 0o700:
            paths.add(Path(path).resolve())

    def move(source, target):
        if paths & {source.resolve(), *source.resolve().parents}:
            paths.discard(source.resolve())
            paths.add(target.resolve())
        return replace(source, target)

    monkeypatch.setattr(os, "mkdir", make)
    monkeypatch.setattr(Path, "replace", move)
    return paths


def deny(monkeypatch, method, is_denied):
    allowed = getattr(Path, method)

    def guarded(*arguments, **options):
        if is_denied(*arguments):
            raise PermissionError(13, "Access is denied")
        return allowed(*arguments, **options)

    monkeypatch.setattr(Path, method, guarded)


def test_results_get_their_folders_rights_and_private_ones_the_owners(owners_only):
    with staged_folder(Path("model"), ()) as folder:
        (folder / "config.json").touch()
    for name, private in [("table.csv", False), ("found.csv", True)]:
        with staged_file(Path(name), private) as stream:
            stream.write("Frau Şahin\n")
    assert {path.name for path in owners_only if path.exists()} == {"found.csv"}
    assert sorted(os.listdir()) == ["found.csv", "model", "table.csv"]
    assert Path("found.csv").read_bytes() == "Frau Şahin\n".encode()


def test_a_table_that_is_open_in_excel_is_refused_before_the_work(monkeypatch):
    Path("table.csv").touch()
    deny(monkeypatch, "open", lambda file, *_: file.name == "table.csv")
    with pytest.raises(GeistmedError, match=r"table\.csv cannot be replaced\. Close"), claiming():
        claim_file("table.csv")
    with pytest.raises(GeistmedError, match="Close"), staged_folder(Path(), ["table.csv"]):
        pytest.fail("The work began.")


def test_a_table_that_was_opened_meanwhile_does_not_cost_the_result(monkeypatch):
    Path("table.csv").write_text("old")
    deny(monkeypatch, "replace", lambda _, target: target.name == "table.csv")
    with (
        pytest.raises(GeistmedError, match=r"the result is in .*table\.new\.csv"),
        staged_file(Path("table.csv")) as stream,
    ):
        stream.write("new")
    assert [file.read_text() for file in sorted(Path().iterdir())] == ["old", "new"]


def test_a_move_waits_for_the_virus_scanner(monkeypatch):
    is_scanned = iter([True, True, False])
    deny(monkeypatch, "replace", lambda *_: next(is_scanned))
    with staged_file(Path("table.csv")):
        pass
    assert os.listdir() == ["table.csv"]


def test_a_folder_without_the_right_to_write_is_named(monkeypatch):
    deny(monkeypatch, "touch", lambda *_: True)
    with pytest.raises(GeistmedError, match="is not writable"), claiming():
        claim_file("table.csv")


def test_files_are_read_in_the_same_order_as_elsewhere(monkeypatch):
    from geistmed.data.locations import source_files

    for name in ("a.txt", "B.txt"):
        Path(name).touch()
    monkeypatch.setattr(
        Path, "__lt__", lambda *pair: PureWindowsPath.__lt__(*map(PureWindowsPath, pair))
    )
    assert [file.name for file in source_files(".")] == ["B.txt", "a.txt"]


def test_a_quoted_glob_reaches_the_command_as_it_is(monkeypatch, capsys):
    from geistmed.cli import main

    for name in ("a.txt", "b.txt"):
        Path(name).write_text("Die Lunge ist frei.")
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["geistmed", "inspect", "*.txt"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert "Documents: 2." in capsys.readouterr().out


def test_redirected_output_is_utf_8_whatever_the_code_page():
    Path("Şahin.txt").write_text("Frau Şahin: CRP ≥ 5", "utf-8")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    command = [sys.executable, "-m", "geistmed", "inspect"]
    shown, refused = (
        subprocess.run([*command, name], env=environment, capture_output=True, encoding="utf-8")
        for name in ("Şahin.txt", "Doğan.txt")
    )
    assert "Frau Şahin: CRP ≥ 5" in shown.stdout
    assert "Doğan.txt: no such file" in refused.stderr
