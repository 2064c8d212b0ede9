"""Scratch can hold patients' text, so it is private, and it does not outlast its run for long."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from geistmed.claims import claim_file, claim_folder, claiming
from geistmed.outputs import file_names, staged_file, staged_folder
from geistmed.processes import holding_signals, stop_is_asked, unwinding_on_sigterm

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no modes and no SIGHUP")

STORED = Path(__file__).parent / "stored" / "1"
KILLED_WHILE_WRITING = """
import os, pathlib
from geistmed import claims, outputs

def replace_but_the_last(source, target, replace=pathlib.Path.replace):
    os.kill(os.getpid(), 9) if source.name == "z.txt" else replace(source, target)

pathlib.Path.replace = replace_but_the_last
with claims.claiming(), outputs.staged_file(claims.claim_file("first.jsonl")) as stream:
    print("Frau Quandel", file=stream, flush=True)
    with outputs.staged_folder(claims.claim_folder("brat", False), ()) as folder:
        (folder / "2024" / "05").mkdir(parents=True)
        for name in ("2024/05/a.txt", "edited.txt", "z.txt"):
            (folder / name).write_text("Frau Quandel")
"""
SAVING_AFTER_A_SIGNAL = """
import os, pathlib, time
from geistmed import processes

with processes.holding_signals():
    os.write(1, b"started")
    while not processes.stop_is_asked():
        time.sleep(0.01)
    print("saving", flush=True)
    pathlib.Path("saved").touch()
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    umask = os.umask(0o002)
    yield
    os.umask(umask)


def modes(folder):
    return [stat.S_IMODE(path.stat().st_mode) for path in sorted(Path(folder).iterdir())]


def test_a_file_is_private_until_it_is_whole():
    for _ in ("new", "replaced"):
        with staged_file(Path("out.jsonl")):
            assert modes(".")[0] == 0o600
        assert modes(".") == [0o664]


def test_a_private_file_stays_so_though_it_replaces_an_open_one():
    Path("found.jsonl").touch(0o664)
    with staged_file(Path("found.jsonl"), private=True) as stream:
        stream.write("Frau Quandel")
    assert modes(".") == [0o600]


def test_a_folders_files_are_private_until_all_are_whole():
    with staged_folder(Path("out"), ()) as folder:
        (folder / "a.txt").write_text("Frau Quandel")
        assert modes("out") == [0o700]
    assert (modes("."), modes("out")) == ([0o775], [0o664])


def test_what_a_kill_leaves_is_cleared_and_nothing_else():
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING]).returncode == -9
    assert {".first.jsonl.partial", "brat/2024/05/a.txt"} <= set(file_names(Path()))
    os.utime("brat/edited.txt", (2**32, 2**32))
    Path(".mine.partial").touch()
    with claiming(), staged_file(claim_file("running.jsonl")):
        claim_file("other.jsonl")
        claim_folder("brat", overwrite=True)
    assert file_names(Path()) == [".mine.partial", "brat/edited.txt", "running.jsonl"]
    assert os.listdir("brat") == ["edited.txt"]


def test_a_closed_terminal_ends_a_run_in_order():
    with pytest.raises(SystemExit, match="129"), unwinding_on_sigterm(), staged_file(Path("out")):
        signal.raise_signal(signal.SIGHUP)
    assert (os.listdir(), signal.getsignal(signal.SIGHUP)) == ([], signal.SIG_DFL)
    with holding_signals():
        signal.raise_signal(signal.SIGHUP)
        assert stop_is_asked()


def test_a_message_to_a_closed_terminal_does_not_end_the_work_that_is_being_saved():
    terminal, device = os.openpty()
    process = subprocess.Popen([sys.executable, "-c", SAVING_AFTER_A_SIGNAL], stdout=device)
    os.close(device)  # or the read would wait for ever on a process that has failed
    assert os.read(terminal, 100).startswith(b"started")
    os.close(terminal)
    process.send_signal(signal.SIGHUP)
    assert (process.wait(timeout=60), os.listdir()) == (0, ["saved"])


def test_under_nohup_a_closed_terminal_stops_nothing():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with unwinding_on_sigterm(), holding_signals():
        signal.raise_signal(signal.SIGHUP)
        assert not stop_is_asked()


def test_predicting_with_onnx_writes_nothing_but_its_output(tmp_path):
    pytest.importorskip("onnxruntime")
    shutil.unpack_archive(STORED / "predictors.tar.xz", filter="data")
    (home := tmp_path / "home").mkdir()
    Path("letter.txt").write_text("Die Lunge ist frei.")
    environment = {"HOME": str(home), "TMPDIR": str(home), "PYTHONPATH": os.environ["PYTHONPATH"]}
    program = (
        "import geistmed as g; g.predict(g.PredictSettings('onnx', 'letter.txt', 'out.jsonl'))"
    )
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    assert "scores" in Path("out.jsonl").read_text()
    assert list(home.iterdir()) == []


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("out", ["out.csv", "out.xlsx", "out --out-format cas"])
@pytest.mark.parametrize("outputs_disk_is_full", [False, True])
def test_the_disk_that_is_full_is_named(cli, monkeypatch, out, outputs_disk_is_full):
    make = tempfile.TemporaryFile

    def temporary_file(dir=None):
        return make(dir=dir) if dir and not outputs_disk_is_full else open("/dev/full", "w+b")

    monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)
    Path("letter.txt").write_text("Die Lunge ist frei. " * 1000)
    message = cli("inspect", "letter.txt", "--out", *out.split()).stderr
    assert ("could not be written" in message) == outputs_disk_is_full
    assert (f"temporary folder {tempfile.gettempdir()}" in message) != outputs_disk_is_full
    assert os.listdir() == ["letter.txt"]
