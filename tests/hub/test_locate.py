import json
import shutil

import pytest
import torch
from huggingface_hub import constants, metadata_load
from safetensors.torch import load_file

from geistmed import GeistmedError
from geistmed.hub.locate import locate
from tests.cards.stand_in import DROP, ROUTES
from tests.cards.support import hub_fixture  # noqa: F401


@pytest.fixture
def source(bert, tmp_path):
    return shutil.copytree(bert, tmp_path / "source")


def test_a_revision_is_fetched_and_named_in_the_card(hub, cli, source, tmp_path):
    (source / "README.md").write_text("---\nlicense: mit\n---\n")
    first = hub.publish("lab/bert", source)
    hub.repos["lab/bert"].refs["v1"] = first
    (source / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    second = hub.publish("lab/bert", source)
    names = ("lab/bert", "lab/bert@v1", f"lab/bert@{first}")
    assert [locate(name).revision for name in names] == [second, first, first]

    assert cli("convert", "lab/bert@v1", tmp_path / "long", "--to", "longformer").code == 0
    assert cli("export", tmp_path / "long", tmp_path / "stock").code == 0
    card = tmp_path / "stock" / "README.md"
    assert metadata_load(card).items() >= {"license": "mit", "base_model": "lab/bert"}.items()
    assert f"/lab/bert) at revision {first[:12]}" in card.read_text()


@pytest.mark.parametrize("suffix", ["", "@v1"])
@pytest.mark.parametrize("offline_mode", [True, False])
def test_the_cache_serves_without_the_hub(
    hub, cli, bert, tmp_path, monkeypatch, suffix, offline_mode
):
    commit = hub.publish("lab/bert", bert)
    hub.repos["lab/bert"].refs["v1"] = commit
    online = locate(f"lab/bert{suffix}")
    hub.faults = dict.fromkeys(ROUTES, DROP)
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline_mode)

    assert locate(f"lab/bert{suffix}") == online
    assert cli("convert", f"lab/bert{suffix}", tmp_path / "long", "--to", "longformer").code == 0
    with pytest.raises(GeistmedError, match="offline mode" if offline_mode else "connection"):
        locate("lab/other")
    assert bool(hub.requests) != offline_mode


def test_one_kind_of_weights_is_fetched_and_only_when_needed(hub, source, monkeypatch):
    torch.save(load_file(source / "model.safetensors"), source / "pytorch_model.bin")
    hub.publish("lab/both", source)
    (source / "model.safetensors").unlink()
    hub.publish("lab/old", source)

    def weights(name, **options):
        return {file.name for file in locate(name, **options).folder.glob("*model.*")}

    assert weights("lab/both", weights=False) == set()
    assert weights("lab/both") == {"model.safetensors"}
    assert weights("lab/old") == {"pytorch_model.bin"}
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert weights("lab/old") == {"pytorch_model.bin"}


@pytest.mark.parametrize("model_type", ["bert", "homemade"])
def test_a_repos_code_is_never_run(hub, cli, source, tmp_path, model_type):
    trace = tmp_path / "it-ran"
    (source / "own.py").write_text(f"open({str(trace)!r}, 'w').close()\n")
    classes = dict.fromkeys(("AutoConfig", "AutoModel", "AutoModelForMaskedLM"), "own.Own")
    for name, added in {
        "config.json": {"model_type": model_type, "auto_map": classes},
        "tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}},
    }.items():
        (source / name).write_text(json.dumps(json.loads((source / name).read_text()) | added))
    hub.publish("lab/own", source)
    data = tmp_path / "train.jsonl"
    data.write_text('{"text": "Ja", "label": "a"}\n{"text": "Nein", "label": "b"}\n')

    for number, model in enumerate(("lab/own", source)):
        long, tuned = tmp_path / f"long{number}", tmp_path / f"tuned{number}"
        options = ("--task", "classify", "--train", data, "--epochs", 1, "--out", tuned)
        codes = (
            cli("convert", model, long, "--to", "longformer").code,
            cli("finetune", model, *options).code,
        )
        assert codes == ((0, 0) if model_type == "bert" else (1, 1))
        assert not any("own." in file.read_text() for file in tuned.glob("*config.json"))
    assert not trace.exists()
    assert not any(path.endswith(".py") for _, path in hub.requests)


@pytest.mark.parametrize(
    ("name", "fault", "message"),
    [
        ("lab/none", {}, "no such model"),
        ("lab/closed", {}, "hf auth login"),
        ("lab/bert@v9", {}, "no such branch, tag or commit"),
        ("lab/a--b", {}, "no Hub id either"),
        ("lab/bert", {"info": 429}, "rate limit"),
        ("lab/bert", {"resolve": DROP}, "connection to the Hub failed"),
    ],
)
def test_a_failed_download_is_explained(hub, bert, monkeypatch, name, fault, message):
    monkeypatch.delenv("HF_TOKEN")
    hub.publish("lab/bert", bert)
    hub.publish("lab/closed", bert, private=True)
    hub.faults = fault
    with pytest.raises(GeistmedError, match=message):
        locate(name)


@pytest.mark.parametrize("name", ["", "./gone", "/srv/gone", "a/b/c", "Ärzte", "my model"])
def test_what_can_only_be_a_path_is_not_sent_to_the_hub(hub, name):
    with pytest.raises(GeistmedError, match="There is no folder"):
        locate(name)
    assert hub.requests == []


def test_a_file_is_no_model(bert):
    with pytest.raises(GeistmedError, match="is a file"):
        locate(bert / "config.json")


@pytest.mark.parametrize("step", ["download", "upload"])
def test_a_failure_in_the_transfer_library_is_explained(hub, cli, longformer, monkeypatch, step):
    def fail(*_, **__):
        raise RuntimeError("Data processing error: CAS service error")

    monkeypatch.setattr("geistmed.hub.download.snapshot_download", fail)
    monkeypatch.setattr("huggingface_hub.HfApi.create_commit", fail)
    outcome = cli("push", "ada/other" if step == "download" else longformer, "ada/letters")
    assert outcome.code == 1
    assert "CAS service error" in outcome.stderr
