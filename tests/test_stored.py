"""What earlier releases wrote still opens. `stored/` is never changed, only added to."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.testing import assert_close

from geistmed import Anonymizer, Predictor
from geistmed.cards.history import History

STORED = Path(__file__).parent / "stored" / "1"
IDS = torch.arange(5, 85)[None]  # longer than the source's 32 tokens


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


@pytest.mark.parametrize("name", ["longformer", "nystromformer"])
def test_a_model_gives_its_old_outputs(name):
    hidden = transformers.AutoModel.from_pretrained(name)(IDS).last_hidden_state
    assert_close(hidden, load_file("expected.safetensors")[name])
    assert [step.command for step in History.read(Path(name)).steps] == ["convert", "pretrain"]


def test_an_adapter_gives_its_old_logits():
    config = transformers.AutoConfig.from_pretrained("adapter")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(
        "longformer", config=config
    )
    logits = peft.PeftModel.from_pretrained(base, "adapter")(IDS).logits
    assert_close(logits, load_file("expected.safetensors")["adapter"])


@pytest.mark.parametrize("name", ["pretrain", "search"])
def test_an_interrupted_run_resumes(name, cli):
    command = json.loads(Path("commands.json").read_text())[name]
    outcome = cli(*command.split(), "--resume", "--json")
    assert "afresh" not in outcome.stderr
    assert outcome.json["out"] == name
    if name == "pretrain":
        weights = load_file("pretrain/model.safetensors")["bert.embeddings.word_embeddings.weight"]
        assert_close(weights, load_file("expected.safetensors")[name], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["pretrain", "search"])
def test_a_setting_that_a_later_release_adds_stops_no_resume(name, cli):
    for file in (*Path(name).rglob("geistmed-checkpoint.json"), *Path(name).rglob("state.json")):
        stored = json.loads(file.read_text())
        del stored["identity"]["lora"]
        file.write_text(json.dumps(stored))
    command = json.loads(Path("commands.json").read_text())[name]
    outcome = cli(*command.split(), "--resume", "--json")
    assert "afresh" not in outcome.stderr
    assert outcome.json["out"] == name


def test_farsight_spans_coding_a_baseline_and_an_export_give_their_old_predictions():
    shutil.unpack_archive("predictors.tar.xz", filter="data")  # the hashed tables are mostly zeros
    expected = json.loads(Path("expected.json").read_text())
    assert list(expected) == ["baseline", "coding", "onnx", "spans"]
    for name, old in expected.items():
        found = Predictor(name)(old["text"]).to_dict()
        assert found.get("scores", {}) == pytest.approx(old.get("scores", {}), abs=1e-4)
        assert found.get("entities", []) == [
            pytest.approx(x, abs=1e-3) for x in old.get("entities", [])
        ]


def test_a_built_model_is_used_as_it_was():
    shutil.unpack_archive("built-deid.tar.xz", filter="data")
    anonymizer, old = (
        Anonymizer("built-deid"),
        json.loads(Path("built-deid.json").read_text("utf-8")),
    )
    assert anonymizer.detector.rules.knows_clinical_text
    assert anonymizer(old["text"]) == old["anonymized"]
