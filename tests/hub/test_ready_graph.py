"""A ready model predicts through its graph as it does through torch, and needs none for that."""

import os
import shutil

import pytest
import torch

import geistmed
from geistmed import GeistmedError, Predictor, machine
from geistmed.hub import ready
from geistmed.inference import backend, onnx_backend, torch_backend
from scripts.ship import ship_graph
from tests import tiny

TEXTS = ["", "Frau Berg kam.", tiny.text(9, 1), tiny.text(40, 2)]


@pytest.fixture(scope="module")
def traced(tiny_shipped, tmp_path_factory):
    folder = shutil.copytree(tiny_shipped, tmp_path_factory.mktemp("traced") / "models")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(ready, "SHIPPED", folder)
        ship_graph("deid")
    return folder


@pytest.fixture(autouse=True)
def _with_graph(_no_shipped_weights, traced, monkeypatch):
    monkeypatch.setattr(ready, "SHIPPED", traced)


@pytest.fixture
def through_torch(monkeypatch):
    """The texts that torch has computed."""
    texts, compute = [], torch_backend.compute_logits

    def watched(*arguments, **options):
        for encoded, logits in compute(*arguments, **options):
            texts.append(encoded.document.text)
            yield encoded, logits

    monkeypatch.setattr(torch_backend, "compute_logits", watched)
    return texts


def test_the_graph_gives_what_torch_gives_for_a_copy_of_the_folder(tmp_path, through_torch):
    folder = geistmed.ready_model("deid")
    by_name, by_folder = (
        Predictor(model, min_probability=0.1)(TEXTS) for model in ("deid", folder)
    )
    assert through_torch == []
    copy = shutil.copytree(folder, tmp_path / folder.name)
    expected = Predictor(copy, min_probability=0.1)(TEXTS)
    assert through_torch == TEXTS
    assert by_name == by_folder == expected
    assert [entity.score for entity in by_name[-1].entities] == pytest.approx(
        [entity.score for entity in expected[-1].entities], abs=2e-4
    )
    assert by_name[-1].entities


def test_a_cached_model_needs_neither_torch_nor_the_hub(traced):
    geistmed.ready_model("deid")
    code = (
        "import pathlib, geistmed.hub.ready as ready, geistmed\n"
        f"ready.SHIPPED = pathlib.Path({str(traced)!r})\n"
        "print(geistmed.Anonymizer()('Sie kam am 3.4.2024.'), 'done')"
    )
    assert "done" in tiny.run_without(code, "torch", "transformers", "onnx", "onnxscript")


@pytest.mark.parametrize(
    ("options", "has_gpu", "has_bf16", "hands_over"),
    [
        ({}, False, False, False),
        ({}, True, False, True),
        ({}, False, True, True),
        ({"device": "cpu"}, True, False, False),
        ({"precision": "fp32"}, False, True, False),
    ],
)
def test_faster_hardware_gets_all_of_a_large_input(
    options, has_gpu, has_bf16, hands_over, through_torch, monkeypatch
):
    on_cpu = torch_backend.Hardware.choose("cpu", "fp32")
    monkeypatch.setattr(torch_backend.Hardware, "choose", lambda *_: on_cpu)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(machine, "GPU_DRIVERS", [os.devnull])
    monkeypatch.setattr(backend, "cpu_has_bf16", lambda: has_bf16)
    monkeypatch.setattr(backend, "MIN_BF16_WIDTH", 1)
    monkeypatch.setattr(backend, "SECONDS_FOR_TORCH", 0.003)
    predictor = Predictor("deid", **options)
    small = predictor(TEXTS[1])
    assert through_torch == []
    assert predictor(TEXTS * 10)[1].entities == small.entities
    assert through_torch == (TEXTS * 10 if hands_over else [])


def test_the_quick_look_at_the_hardware_agrees_with_torch():
    found = torch_backend.Hardware.choose("auto")
    assert backend.fastest_device() == found.kind
    assert backend.cpu_has_bf16() == bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def test_a_device_or_precision_that_is_asked_for_goes_to_torch(through_torch, monkeypatch):
    Predictor("deid", precision="bf16")(TEXTS)
    assert through_torch == TEXTS
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(GeistmedError, match="finds no cuda device"):
        Predictor("deid", device="cuda")


@pytest.mark.parametrize(
    ("variable", "cores", "threads"),
    [("", 8, 0), ("0", 8, 0), ("2", 8, 2), ("3,2", 8, 3), ("", 3, 3), ("4", 1, 1)],
)
def test_the_threads_follow_the_variable_and_the_allowed_cores(
    variable, cores, threads, traced, monkeypatch
):
    weights = geistmed.ready_model("deid") / "model.safetensors"
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(machine, "_cgroup_numbers", lambda *_: [])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    session = onnx_backend.open_session(traced / "deid" / ready.BARE_GRAPH, weights)
    assert session.get_session_options().intra_op_num_threads == threads
