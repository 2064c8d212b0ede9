"""Ready models are put together from the package's files and their source, and checked."""

import hashlib
import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file

import geistmed
from geistmed.hub import parts, ready
from tests import tiny

pytestmark = pytest.mark.usefixtures("tiny_ready")
REAL = ready.SHIPPED
both = pytest.mark.parametrize("name", ["deid", "findings"])


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("GEISTMED_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@both
def test_the_assembled_model_is_the_one_that_was_built(name, tiny_shipped):
    auto, ids = transformers.AutoModelForTokenClassification, torch.arange(5, 45)[None]
    folders = geistmed.ready_model(name), tiny_shipped.parent / "built" / name
    assembled, built = (auto.from_pretrained(folder)(ids).logits for folder in folders)
    torch.testing.assert_close(assembled, built, atol=1e-2, rtol=1e-2)  # it ships in fp16
    shipped = [load_file(file) for file in (tiny_shipped / name).rglob("*.safetensors")]
    assert shipped
    assert not [key for weights in shipped for key in weights if "word_embeddings" in key]


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json", ready.CHECKSUMS])
def test_a_damaged_cache_is_made_anew(file, caplog):
    path = geistmed.ready_model("deid") / file
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) * 9 // 10].ljust(len(whole), b"\0"))
    assert (geistmed.ready_model("deid") / file).read_bytes() == whole
    assert "is made anew" in caplog.text


def test_a_process_reads_the_weights_once_for_its_checks_unless_they_change(monkeypatch, caplog):
    weights, read, digest = geistmed.ready_model("deid") / parts.WEIGHTS, [], hashlib.file_digest
    monkeypatch.setattr(parts, "SECONDS_TO_SETTLE", -1)
    monkeypatch.setattr(
        hashlib,
        "file_digest",
        lambda stream, kind: read.append(stream.name) or digest(stream, kind),
    )
    geistmed.predict(geistmed.PredictSettings("deid", ["Frau Berg kam."], "out.jsonl"))
    assert read.count(str(weights.resolve())) == 1
    weights.write_bytes(weights.read_bytes()[:-4] + b"four")
    geistmed.ready_model("deid")
    assert "is made anew" in caplog.text


def test_a_whole_cache_needs_no_source_and_can_be_copied(monkeypatch, tmp_path):
    geistmed.ready_model("deid")
    monkeypatch.setenv(
        "GEISTMED_CACHE", str(shutil.copytree(tmp_path / "cache", tmp_path / "copy"))
    )
    monkeypatch.setattr(ready, "_assemble", None)
    assert "2024" not in geistmed.Anonymizer()("Sie kam am 3.4.2024.")


@pytest.fixture
def own_copy(tiny_shipped, tmp_path, monkeypatch):
    monkeypatch.setattr(ready, "SHIPPED", shutil.copytree(tiny_shipped, tmp_path / "models"))
    return ready.SHIPPED / "deid"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"source_checksum": "0"}, "downloaded again"),
        ({"own_checksums": {ready.NARROW_WEIGHTS: "0"}}, "Install geistmed again"),
        ({"source": "nobody/nothing"}, "on a machine with a network"),
    ],
)
def test_without_whole_parts_nothing_is_written(fault, message, own_copy, cli, monkeypatch):
    def offline(*arguments, **options):
        raise OSError("Network is unreachable")

    monkeypatch.setattr("geistmed.hub.download.snapshot_download", offline)
    about = own_copy / ready.SOURCE_FILE
    about.write_text(json.dumps(json.loads(about.read_text()) | fault))
    file = tiny.write_jsonl(own_copy.parents[1] / "in.jsonl", [{"text": "Frau Berg kam."}])
    outcome = cli("corpus", "anonymize", file, "--out", "out.jsonl")
    assert (outcome.code, file.with_name("out.jsonl").exists()) == (1, False)
    assert all(part in outcome.stderr for part in (message, "--model", "--patterns-only"))


@both
def test_commands_take_a_ready_model_by_name(name, cli, tmp_path):
    assert cli("predict", name, "--text", "Frau Berg kam.").code == 0
    assert "model.safetensors" in cli("push", name, "we/copy", "--dry-run", "--json").json["files"]
    rows = [{"text": f"Kind {n} in Köln", "label": [[10, 14, "ORT"]]} for n in range(4)]
    data = tiny.write_jsonl(tmp_path / "own.jsonl", rows)
    options = "--task", "ner", "--train", data, "--epochs", 1, "--out", "tuned"
    assert cli("finetune", name, *options).code == 0
    assert "deidentification" not in json.loads((tmp_path / "tuned" / "config.json").read_text())


@pytest.mark.slow
def test_an_export_of_the_ready_model_is_used_in_the_same_way(cli):
    assert cli("export", "deid", "exported", "--to", "onnx").code == 0
    assert geistmed.Anonymizer("exported").detector.rules.knows_clinical_text


def test_a_folder_goes_before_a_ready_name(bert, tmp_path):
    shutil.copytree(bert, tmp_path / "deid")
    with pytest.raises(geistmed.GeistmedError, match="has no head"):
        geistmed.Predictor("deid")
    assert geistmed.Anonymizer().detector.model == geistmed.ready_model("deid")


def test_the_shipped_models_are_small_and_name_a_pinned_source():
    assert sum(file.stat().st_size for file in REAL.rglob("*")) < 20e6
    for name in ("deid", "findings"):
        source = json.loads((REAL / name / ready.SOURCE_FILE).read_text())["source"]
        assert (REAL / name / ready.BARE_GRAPH).stat().st_size < 500_000
        assert len(source.removeprefix("deepset/gbert-base@")) == 40
