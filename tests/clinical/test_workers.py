"""Several processes give what one gives, and end with their parent. The texts are model-written."""

import os
import signal
import subprocess
import sys
import time
from itertools import count, islice
from pathlib import Path

import psutil
import pytest

import geistmed
from geistmed import Document, GeistmedError, machine
from geistmed.clinical import workers
from geistmed.clinical.workers import Plan, Workers
from geistmed.inference import resuming
from tests import tiny
from tests.clinical.job import Job

ROOT = Path(__file__).parents[2]
posix_only = pytest.mark.skipif(os.name != "posix", reason="sends signals")


def test_results_come_in_order_and_the_input_is_read_only_a_little_ahead(caplog):
    numbers = count()
    endless = ((Document(str(n), "x", meta={"local": lambda: 0}), 0.3 * (n == 0)) for n in numbers)
    with Workers(Job(), 2, parcel_characters=1) as pool:
        results = [result for _, result in islice(pool.map(Job.answer, endless), 50)]
    ids, processes, threads = zip(*results, strict=True)
    assert ids == tuple(map(str, range(50)))
    assert next(numbers) <= 50 + 2 * workers.PARCELS_AHEAD
    assert len({*processes, os.getpid()}) == 3
    assert set(threads) == {"1"}
    assert not any(map(psutil.pid_exists, processes))
    assert caplog.messages == ["It says this every time."]


@pytest.mark.parametrize(
    ("text", "message"), [("bad", "^Lower `max_length`.$"), ("fatal", "status 7.*`workers`")]
)
def test_a_failure_in_a_worker_is_a_clear_error(text, message):
    with pytest.raises(GeistmedError, match=message), Workers(Job(), 2) as pool:
        list(pool.map(Job.answer, [(Document("1", text),)]))


@posix_only
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_no_busy_worker_outlives_a_script_that_has_no_main_guard(name, tmp_path):
    (busy := tmp_path / "busy").mkdir()
    (script := tmp_path / "script.py").write_text(f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from geistmed import Document
from geistmed.clinical.workers import Workers
from tests.clinical.job import Job
from geistmed.processes import unwinding_on_sigterm
print("once", flush=True)
try:
    with unwinding_on_sigterm(), Workers(Job(), 2, 1) as pool:
        list(pool.map(Job.hang, [(Document("", {str(busy)!r}),)] * 9))
except KeyboardInterrupt:
    pass
""")
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, script], **streams, start_new_session=True) as parent:
        while len(list(busy.iterdir())) < 2 and parent.poll() is None:
            time.sleep(0.1)
        os.killpg(parent.pid, getattr(signal, name))  # as a terminal does
        # The workers share the parent's stderr, which ends only when they have.
        assert parent.communicate(timeout=120) == (b"once\n", b"")


def test_anonymize_writes_the_same_in_any_number_of_processes_and_resumes(
    tmp_path, monkeypatch, caplog
):
    letters = geistmed.example_letters()[:12]
    rows = [{"patient": n % 5, "text": letter.text} for n, letter in enumerate(letters)]
    file = tiny.write_jsonl(tmp_path / "in.jsonl", [*rows, {"text": "of nobody"}])
    options = {"patterns_only": True, "group_column": "patient", "replace": "surrogates"}
    options |= {"key": tmp_path / "key", "known": [{"patient": 1, "Name": "Befund"}]}

    def run(name, **more):
        caplog.clear()
        out, review = tmp_path / f"{name}.jsonl", tmp_path / f"{name}.csv"
        settings = geistmed.AnonymizeSettings(file, out, review=review, **options, **more)
        result = geistmed.anonymize(settings)
        return out.read_bytes(), review.read_bytes(), result.skipped, list(caplog.messages)

    def interrupted(*arguments, add=resuming.Journal.add):
        add(*arguments)
        raise KeyboardInterrupt

    whole = run("one", workers=1, skip_bad=True)
    monkeypatch.setattr(resuming, "SECONDS_BETWEEN_SAVES", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(resuming.Journal, "add", interrupted)
        run("two", workers=2, skip_bad=True)
    assert "is saved" in caplog.text
    assert run("two", workers=2, skip_bad=True, resume=True) == whole
    with pytest.raises(GeistmedError, match="`workers` must be above 0"):
        run("none", workers=0)


@pytest.mark.parametrize(
    ("characters", "cores", "gigabytes", "wanted", "processes"),
    [
        (10**5, 8, 64, None, 1),
        (10**5, 8, 64, 3, 3),
        (13 * 10**5, 8, 64, None, 3),
        (10**7, 8, 64, None, 8),
        (10**7, 8, 1.5, None, 2),
        (10**7, 8, 0.1, None, 1),
    ],
)
def test_the_input_the_cores_and_the_memory_bound_the_processes(
    monkeypatch, characters, cores, gigabytes, wanted, processes
):
    monkeypatch.setattr(workers, "usable_cores", lambda: cores)
    monkeypatch.setattr(workers, "free_memory", lambda: int(gigabytes * 1e9))
    assert Plan.of(None, characters, wanted, "auto").processes == processes


def test_a_gpu_gets_one_process(tiny_ready, monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 8)
    monkeypatch.setattr("geistmed.machine.fastest_device", lambda: "cuda")
    monkeypatch.setattr(workers, "fastest_device", lambda: "cuda")
    model = geistmed.ready_model("deid")
    on_gpu = Plan.of(model, 10**7, None, "auto")
    assert (on_gpu.device, on_gpu.processes) == ("cuda", 1)
    assert Plan.of(model, 10**7, None, "cpu").processes > 1


def test_the_limits_of_both_versions_of_control_groups_are_found(tmp_path, monkeypatch):
    for name, content in {
        "proc/self/cgroup": "4:memory:/docker/a\n3:cpu:/docker/a\n0::/job/step\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "300\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/job/cpu.max": "250000 100000\n",
        "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
        "sys/fs/cgroup/job/memory.max": "200\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    monkeypatch.setattr(machine.sys, "platform", "linux")
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert list(machine._cgroup_numbers("memory.max", "memory.limit_in_bytes")) == [[300], [200]]
    assert machine.usable_cores() == 3
    (tmp_path / "sys/fs/cgroup/cpu/cpu.cfs_quota_us").write_text("200000")
    assert machine.usable_cores() == 2


def test_a_small_run_imports_no_large_library(tmp_path):
    program = """
import sys
from geistmed import AnonymizeSettings, anonymize, extract, run_demo
anonymize(AnonymizeSettings([{"text": "Frau Moos"}], "out.jsonl", patterns_only=True))
print(*sys.modules.keys() & {"jinja2", "joblib", "pandas", "scipy", "torch", "transformers"})
"""
    assert not subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).split()
