"""An export predicts as torch does, and needs none."""

import json
import re
import shutil
import subprocess
import sys
from functools import cache
from itertools import product
from pathlib import Path

import onnx_ir
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import geistmed
from geistmed import Document, GeistmedError, Predictor
from geistmed.conversions.onnx import export as exporting
from geistmed.conversions.onnx.graph import Exported, quantize
from geistmed.inference.onnx_backend import open_session
from geistmed.modeling.farsight import GeistmedFarsightConfig, GeistmedFarsightForMaskedLM
from tests import tiny
from tests.finetuning import toy
from tests.modeling.models import FAMILIES, batch, build

TASKS = {"ner": "ner", "spans": "ner", "coding": "multilabel", **{x: x for x in toy.TASKS[1:]}}
# Tracing takes seconds. These have every task and every family.
QUICK = [
    *[("bert", "ner"), ("roberta", "classify"), ("bert", "nli"), ("farsight", "spans")],
    *[("longformer", "coding"), ("nystromformer", "multilabel")],
]
ALL = [
    pytest.param(*pair, marks=[] if pair in QUICK else pytest.mark.slow)
    for pair in product(("bert", "roberta", *FAMILIES), TASKS)
]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @cache
    def make(family, task, int8=False):
        folder = tmp_path_factory.mktemp("onnx")
        source = toy.source(folder / "source", family if family == "roberta" else "bert")
        if family in FAMILIES:
            heads = {"far_heads": 0} if family == "farsight" else {}
            settings = geistmed.ConvertSettings(source, folder / "long", family, 256, **heads)
            source = geistmed.convert(settings).out
        if family == "farsight":
            config = json.loads((source / "config.json").read_text())
            config |= {"far_heads": [[1, 2]], "far_tokens": 40}
            config = GeistmedFarsightConfig.from_dict(config)
            GeistmedFarsightForMaskedLM(config).save_pretrained(source)
        data = toy.data(folder, TASKS[task], 128)
        epochs = 16 if int8 else 4  # any rounding tips a model that is still undecided
        model = toy.train(source, task, folder, epochs=epochs, lora=task == "classify", **data).out
        check = {"int8": True, "check": data["test"]} if int8 else {}
        return model, geistmed.export(
            geistmed.ExportSettings(model, folder / "onnx", to="onnx", **check)
        )

    return make


def numbers_apart(document):
    text = document.to_json()
    return re.sub(r"\d\.\d+(e-\d+)?", "", text), [
        float(x[0]) for x in re.finditer(r"\d\.\d+(e-\d+)?", text)
    ]


@pytest.mark.parametrize(("family", "task"), ALL)
def test_the_export_gives_torchs_predictions(exported, family, task):
    model, result = exported(family, task)
    assert result.max_difference < 1e-4
    texts = ["", "Knie", "Die Lunge ist gut", tiny.text(3), tiny.text(9, 1), tiny.text(40, 2)]
    documents = [Document("", text, "Die Wunde" if task == "nli" else None) for text in texts]
    ours, torchs = (map(numbers_apart, Predictor(x).stream(documents)) for x in (result.out, model))
    for (actual, scores), (expected, exact) in zip(ours, torchs, strict=True):
        assert actual == expected
        assert scores == pytest.approx(exact, abs=2e-3)


@pytest.mark.parametrize(
    ("family", "fields"),
    [
        ("farsight", {"sep_token_id": 7}),
        ("farsight", {"attention_window": 8, "window_overlap": 0, "far_tokens": None}),
        ("longformer", {"attention_window": [4, 40]}),
        ("longformer", {"full_attention_limit": 0}),
        ("nystromformer", {}),
        ("nystromformer", {"attention_window": 0, "num_landmarks": 64, "full_attention_limit": 0}),
        ("nystromformer", {"attention_window": 0, "num_landmarks": 0, "conv_kernel_size": None}),
    ],
)
def test_what_is_traced_is_the_family_itself(family, fields):
    model = build(family, **fields)

    @given(st.lists(st.integers(1, 70), min_size=1, max_size=3))
    @torch.no_grad()
    def check(lengths):
        inputs = batch(lengths)
        real = inputs["attention_mask"].bool()
        assert_close(
            Exported(model)(*inputs.values())[real], model(**inputs)[0][real], atol=1e-4, rtol=1e-4
        )

    check()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the memory from /proc")
def test_a_farsight_graph_needs_less_memory_than_one_matrix_of_all_scores(exported):
    out, length = exported("farsight", "spans")[1].out, 6000
    command = [sys.executable, "-m", "benchmarks.onnx_memory", out, "--lengths", str(length)]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    megabytes = float(table.splitlines()[-1].split("|")[2].replace(",", ""))
    assert 0 < megabytes < length**2 * 4 / 1e6


def test_the_far_heads_loop_holds_no_path_and_survives_int8(exported, tmp_path):
    exact = exported("farsight", "spans")[1].out / "model.onnx"
    assert str(Path(geistmed.__file__).parent).encode() not in exact.read_bytes()
    rough = Path(shutil.copy(exact, tmp_path))
    quantize(onnx_ir.load(rough), tmp_path)
    inputs = {name: tensor.numpy() for name, tensor in batch([150]).items()}
    inputs["token_type_ids"] = 0 * inputs["input_ids"]
    expected, actual = (open_session(file).run(None, inputs)[0] for file in (exact, rough))
    assert 0 < abs(actual - expected).mean() < 0.05 * abs(expected).mean()


def test_int8_is_smaller_says_how_well_it_agrees_and_needs_no_torch(exported, cli, tmp_path):
    model, result = exported("bert", "ner", int8=True)
    assert result.agreement >= exporting.LOW_AGREEMENT
    assert result.notes == []
    assert b"MatMulInteger" in (graph := (result.out / "model.onnx").read_bytes())
    assert str(Path(torch.__file__).parent).encode() not in graph
    pushed = geistmed.push(geistmed.PushSettings(result.out, "a/b", dry_run=True))
    assert {"model.onnx", "tokenizer.json"} <= set(pushed.files)
    code = re.search(r"```python\n(.*?)```", pushed.card, re.DOTALL)[1].replace(
        '"a/b"', repr(str(result.out))
    )
    data = model.parent / "test.jsonl"
    code += (
        f"import geistmed.cli\ngeistmed.cli.main(['predict', {str(result.out)!r}, {str(data)!r}])"
    )
    absent = (
        "torch",
        "transformers",
        "sklearn",
        "datasets",
        "pyarrow",
        "matplotlib",
        "onnx",
        "faker",
    )
    absent += ("cassis", "openpyxl", "peft", "accelerate", "optuna", "psutil")
    assert '"label": "007"' in tiny.run_without(code, *absent)
    scores = [
        cli("evaluate", one, data, "--json").json["metrics"]["f1"] for one in (model, result.out)
    ]
    assert scores[1] > scores[0] - 0.05 > 0.7
    out = tmp_path / "anonymous.jsonl"
    assert cli("corpus", "anonymize", data, "--model", result.out, "--out", out).code == 0
    assert "[007]" in out.read_text()


def test_an_export_that_is_newer_or_cut_short_or_misused_is_refused(exported, cli, tmp_path):
    out = shutil.copytree(exported("bert", "ner")[1].out, tmp_path / "copy")
    assert "Omit --device" in cli("predict", out, "--text", "a", "--precision", "bf16").stderr
    assert "Lower --max-length" in cli("predict", out, "--text", "a", "--max-length", 33).stderr
    assert "can only predict" in cli("export", out, tmp_path / "again", "--to", "onnx").stderr
    assert "goes with --to onnx" in cli("export", out, tmp_path / "again", "--int8").stderr
    (out / "model.onnx").write_bytes((out / "model.onnx").read_bytes()[:-9])
    for command in (("predict", out, "--text", "a"), ("push", out, "a/b", "--dry-run")):
        assert "is damaged" in cli(*command).stderr
    config = json.loads((out / "config.json").read_text())
    config["geistmed_runtime"]["format_version"] += 1
    (out / "config.json").write_text(json.dumps(config))
    with pytest.raises(GeistmedError, match="newer geistmed"):
        Predictor(out)


def test_a_graph_that_differs_fails_and_low_agreement_is_said(exported, caplog):
    model, result = exported("bert", "ner")
    other = transformers.AutoModelForTokenClassification.from_pretrained(model)
    other.classifier.bias.data += 0.1
    probes = exporting._probes(tiny.tokenizer(), 32, 32)
    with pytest.raises(GeistmedError, match=r"differ from the model's by 0\.1"):
        exporting._difference(other, open_session(result.out / "model.onnx"), probes)
    step, documents = exporting.Step("export", {}, {}, 0.0), [Document("", "Die Knie und Lunge")]
    untrained = toy.train(model.parent / "source", "ner", model.parent, "untrained", lr=1e-9).out
    exporting._compare_predictions(
        untrained, result.out, geistmed.plugins.load("tasks", "ner"), documents, step
    )
    assert step.metrics["agreement"] < 0.95
    assert "which is low" in caplog.text


def test_an_encoder_without_a_head_gives_its_vectors(bert, tmp_path, capsys):
    out = geistmed.export(geistmed.ExportSettings(bert, tmp_path / "out", to="ONNX")).out
    code = re.search(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)[1]
    exec(re.sub(r'encode\(".*"\)', 'encode("Die")', code.replace('"MODEL"', repr(str(out)))), {})
    assert "(1, 3, 32)" in capsys.readouterr().out
    with pytest.raises(GeistmedError, match="an encoder alone"):
        Predictor(out)
