import json
import random
import shutil

import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

import geistmed
from geistmed.cards.history import History
from geistmed.cli.publishing import pushing
from geistmed.hub.locate import locate
from geistmed.tasks.classify import ClassifyTask
from tests import tiny
from tests.cards.stand_in import DROP, READ_TOKEN, WRITE_TOKEN
from tests.cards.support import WITHOUT_GEISTMED, run_python, snippet
from tests.finetuning import toy

MARKER = "Quastenflosser"


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_pushed_model_gives_the_same_logits_without_geistmed(hub, cli, model, tmp_path):
    pushed = cli("push", model, "letters", "--json").json
    repo = hub.repos["ada/letters"]
    assert repo.private
    assert (pushed["repo_id"], pushed["revision"]) == ("ada/letters", repo.refs["main"])
    assert pushed["files"] == {name: len(content) for name, content in repo.files.items()}
    assert [route for route, _ in hub.requests].count("commit") == 1
    assert repo.files["README.md"] == (model / "README.md").read_bytes()

    text = tiny.text(12)
    code = snippet(repo.files["README.md"].decode())
    code += "torch.save(read(sys.argv[1])[1], 'logits.pt'); print(type(model).__module__)"
    assert "transformers_modules.ada.letters" in run_python(WITHOUT_GEISTMED + code, tmp_path, text)
    inputs = transformers.AutoTokenizer.from_pretrained(model)(text, return_tensors="pt")
    assert inputs.input_ids.shape[1] > tiny.SOURCE_LENGTH
    expected = transformers.AutoModelForMaskedLM.from_pretrained(model)(**inputs).logits
    torch.testing.assert_close(torch.load(tmp_path / "logits.pt"), expected, atol=1e-6, rtol=0)


def test_no_text_token_or_path_is_uploaded_after_every_kind_of_step(hub, cli, tmp_path):
    work = tmp_path / "station-7b"
    source = tiny.save_source(work / "source", vocab_file=str(work / "vocab.txt"))
    texts = [f"{tiny.text(2, seed)} Metoprololsuccinat {seed}" for seed in range(40)]
    texts[3] += f" Herr {MARKER} kam."
    rows = [{"text": text, "label": "ab"[index % 2]} for index, text in enumerate(texts)]
    data = tiny.write_jsonl(work / "letters.jsonl", rows)
    tuning = ("--task", "classify", "--lora", "--epochs", 1, "--batch-size", 16)
    for command in (
        ("tokenizer", "extend", source, data, "--out", work / "1"),
        ("pretrain", work / "1", data, "--steps", 2, "--batch-size", 2, "--out", work / "2"),
        ("finetune", work / "2", "--train", data, "--out", work / "3", *tuning),
        ("push", work / "3", "clinic/letters"),
    ):
        outcome = cli(*command)
        assert outcome.code == 0, outcome.stderr

    files = hub.repos["clinic/letters"].files
    assert {"perplexity.png", "adapter/adapter_model.safetensors"} < files.keys()
    assert b"Metoprololsuccinat" in files["tokenizer.json"]
    for secret in (MARKER, MARKER.lower(), WRITE_TOKEN, work.name, str(tmp_path)):
        assert [name for name in files if secret.encode() in files[name]] == []
    assert [name for name in files if b"Metoprolol" in files[name]] == ["tokenizer.json"]
    card = files["README.md"].decode()
    assert "fertility after" in card
    assert "(perplexity.png)" in card


def test_pushing_a_ready_model_leaves_its_cache_as_it_is(hub, cli, tiny_ready):
    before = contents(geistmed.ready_model("deid"))
    assert cli("push", "deid", "ours").code == cli("card", "deid", "--license", "mit").code == 0
    assert "model.safetensors" in hub.repos["ada/ours"].files
    assert {file: file.read_bytes() for file in before} == before


def test_only_model_files_are_uploaded(hub, cli, model):
    written = {file.name for file in model.iterdir()}
    strays = ["optimizer.pt", "train.log", "predictions.jsonl", "report.html", "search.db", ".env"]
    strays += ["notes.py", "vocab.txt", "scores.json", "old.safetensors", "perplexity.png"]
    strays += ["checkpoint-5/model.safetensors", "checkpoint-5/config.json", "adapter/README.md"]
    for name in strays:
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_text(MARKER)
    assert cli("push", model, "ada/letters").code == 0
    assert hub.repos["ada/letters"].files.keys() == written


def test_whatever_a_task_saves_goes_to_the_hub_and_comes_back(hub, cli, tmp_path, monkeypatch):
    saved = {
        "state.bin": b"\x00raw",
        "rules/[de] words.tsv": b"a\tb",
        "checkpoints/lines_config.json": b"1\n2\n",
    }

    def save(_, folder):
        for name, content in saved.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)

    monkeypatch.setattr(ClassifyTask, "save", save)
    out = toy.train(toy.source(tmp_path / "source"), "classify", tmp_path).out
    assert cli("push", out, "ada/first").code == cli("push", "ada/first", "ada/copy").code == 0
    for offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        folder = locate("ada/copy").folder
        assert {name: (folder / name).read_bytes() for name in saved} == saved


def test_a_second_push_removes_the_first_models_parts(hub, cli, model, tmp_path):
    (model / "adapter").mkdir()
    (model / "adapter/adapter_config.json").write_text("{}")
    cli("push", model, "ada/letters")
    repo = hub.repos["ada/letters"]
    repo.add(repo.files | {"paper.pdf": b"theirs"})

    shutil.rmtree(model / "adapter")
    loaded = transformers.AutoModelForMaskedLM.from_pretrained(model)
    loaded.save_pretrained(tmp_path / "shards", max_shard_size="100KB")
    (model / "model.safetensors").unlink()
    shards = [shutil.copy(file, model) for file in (tmp_path / "shards").glob("model*.safet*")]
    assert len(shards) > 2
    assert cli("push", model, "ada/letters").code == 0
    assert repo.files.keys() == {file.name for file in model.iterdir()} | {"paper.pdf"}

    commits = len(repo.commits)
    assert cli("push", model, "ada/letters").code == 0
    assert len(repo.commits) == commits


def test_a_dry_run_needs_no_token_or_network_and_changes_nothing(hub, cli, model, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    with (model / "README.md").open("a") as card:
        card.write("[red]Mine[/red] \x1b[2J\n")
    before = contents(model)
    outcome = cli("push", model, "ada/letters", "--dry-run")
    assert outcome.code == 0
    for expected in ('name = "ada/letters"', "model.safetensors", "[red]Mine[/red] \\x1b[2J"):
        assert expected in outcome.stdout
    assert (hub.requests, contents(model)) == ([], before)


@pytest.mark.parametrize(
    ("route", "fault", "message"),
    [
        ("whoami", 429, "rate limit"),
        ("whoami", DROP, "connection to the Hub failed"),
        ("create", 403, "The Hub refused (403: Not today)"),
        ("validate", 503, "The Hub has a fault"),
        ("preupload", 429, "rate limit"),
        ("batch", 403, "The Hub refused"),
        ("upload", DROP, "connection to the Hub failed"),
        ("upload", 429, "rate limit"),
        ("commit", 401, "does not accept your token"),
        ("commit", DROP, "connection to the Hub failed"),
    ],
)
def test_a_failed_push_is_explained_and_can_be_repeated(hub, cli, model, route, fault, message):
    before = contents(model)
    hub.faults[route] = fault
    outcome = cli("push", model, "ada/letters")
    assert (outcome.code, outcome.stdout) == (1, "")
    assert message in outcome.stderr
    assert WRITE_TOKEN not in outcome.stderr
    assert contents(model) == before
    assert not any(repo.files for repo in hub.repos.values())

    hub.faults.clear()
    assert cli("push", model, "ada/letters").code == 0
    assert (
        hub.repos["ada/letters"].files["model.safetensors"] == before[model / "model.safetensors"]
    )


@pytest.mark.parametrize(
    ("token", "repo_id", "message"),
    [
        ("", "ada/letters", "not logged in"),
        ("hf_expired", "ada/letters", "does not accept your token"),
        (READ_TOKEN, "ada/letters", "may only read"),
        (WRITE_TOKEN, "ada/my letters", "is no repo id"),
        (WRITE_TOKEN, "ada/ärzte", "is no repo id"),
        (WRITE_TOKEN, "", "is no repo id"),
        (WRITE_TOKEN, "bob/letters", "Choose one of: ada, clinic."),
        (WRITE_TOKEN, "archive/letters", "Choose one of: ada, clinic."),
        (WRITE_TOKEN, "archive/closed", "The Hub refused (403"),
        (WRITE_TOKEN, "ada/open", "exists and is public"),
        (WRITE_TOKEN, "open", "exists and is public"),
    ],
)
def test_login_name_and_visibility_are_checked_first(
    hub, cli, model, monkeypatch, token, repo_id, message
):
    monkeypatch.setenv("HF_TOKEN", token)
    hub.publish("ada/open")
    hub.publish("archive/closed", private=True)
    outcome = cli("push", model, repo_id)
    assert outcome.code == 1
    assert message in outcome.stderr
    with pytest.raises(geistmed.GeistmedError) as refused, pushing(repo_id, model):
        pytest.fail("The training has started.")
    assert message in str(refused.value)
    assert {route for route, _ in hub.requests} <= {"whoami", "info", "auth_check"}


def test_public_is_explicit_and_opens_no_private_repo(hub, cli, model):
    outcome = cli("push", model, "ada/open", "--public")
    assert (outcome.code, hub.repos["ada/open"].private) == (0, False)
    assert "states no licence" in outcome.stderr
    hub.publish("ada/closed", private=True)
    assert "exists and is private" in cli("push", model, "ada/closed", "--public").stderr
    assert hub.repos["ada/closed"].files == {}


def test_offline_mode_and_invalid_metadata_are_named(hub, cli, model, monkeypatch):
    card = model / "README.md"
    card.write_text(card.read_text().replace("---\n", "---\nlicense: homemade\n", 1))
    assert "'homemade' is no known licence" in cli("push", model, "ada/a", "--dry-run").stderr
    refused = cli("push", model, "ada/letters", "--collection", "Ours")
    assert '"license" is not valid' in refused.stderr
    assert (hub.repos, hub.collections) == ({}, {})
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "Unset HF_HUB_OFFLINE" in cli("push", model, "ada/letters").stderr


def test_pushing_follows_a_successful_training_in_the_first_process(
    hub, model, monkeypatch, capsys
):
    with pushing(None, model):
        pass
    with monkeypatch.context() as second:
        second.setenv("RANK", "1")
        with pushing("ada/letters", model):
            pass
    assert hub.requests == []
    with pytest.raises(KeyboardInterrupt), pushing("ada/letters", model):
        raise KeyboardInterrupt
    assert hub.repos == {}
    again = f"geistmed push {model} ada/letters"
    with pytest.raises(geistmed.GeistmedError, match=again), pushing("letters", model):
        hub.faults["commit"] = 500

    hub.faults.clear()
    with pushing("letters", model):
        pass
    assert hub.repos["ada/letters"].private
    assert "model.safetensors" in hub.repos["ada/letters"].files
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("command", ["pretrain", "finetune", "search"])
def test_training_commands_check_first_and_push_afterwards(command, hub, cli, model, tmp_path):
    rows = [{"text": tiny.text(2, n), "label": "ab"[n % 2]} for n in range(20)]
    data, out = tiny.write_jsonl(tmp_path / "data.jsonl", rows), tmp_path / "out"
    options = ["--task", "classify", "--train", data, "--epochs", 1]
    options = {"pretrain": [data, "--steps", 1], "search": [*options, "--trials", 1]}.get(
        command, options
    )
    hub.publish("ada/open")
    assert "is public" in cli(command, model, *options, "--out", out, "--push", "ada/open").stderr
    assert not out.exists()
    assert cli(command, model, *options, "--out", out, "--push", "new", "--json").json["out"]
    assert (
        hub.repos["ada/new"].files["model.safetensors"] == (out / "model.safetensors").read_bytes()
    )


def test_a_repo_that_became_public_meanwhile_gets_nothing(hub, model):
    with pytest.raises(geistmed.GeistmedError, match="is public"), pushing("ada/letters", model):
        hub.publish("ada/letters")
    assert (hub.repos["ada/letters"].files, hub.blobs) == ({}, {})


@pytest.mark.parametrize("name", ["README.md", "config.json", "model.safetensors"])
@pytest.mark.parametrize("kind", ["an access token", "the local path"])
def test_a_pasted_secret_stops_the_push(hub, cli, model, name, kind):
    other_token = "hf_" + "".join(random.Random(0).choices("abcXYZ", k=34))
    secret, file = other_token if "token" in kind else str(model / "train.log"), model / name
    if name == "README.md":
        file.write_text(file.read_text() + f"Trained with {secret}\n")
    elif name == "config.json":
        file.write_text(json.dumps(json.loads(file.read_text()) | {"remark": secret}))
    else:
        weights = {key: value.clone() for key, value in load_file(file).items()}
        save_file(weights, file, {"remark": secret})
    outcome = cli("push", model, "ada/letters")
    assert f"{name} holds {kind}" in outcome.stderr
    assert other_token not in outcome.stderr
    assert hub.repos == {}


@pytest.mark.parametrize("name", ["window.py", "model.safetensors", "tokenizer.json"])
def test_a_model_that_would_not_load_is_refused(hub, cli, model, name):
    (model / name).unlink()
    assert f"{name} is missing" in cli("push", model, "ada/letters").stderr
    assert hub.requests == []


def test_a_model_on_the_hub_can_be_shown_and_copied(hub, cli, model):
    (model / "adapter").mkdir()
    (model / "adapter/adapter_config.json").write_text("{}")
    revision = cli("push", model, "ada/first", "--json").json["revision"]
    first = hub.repos["ada/first"].files
    assert "Licence: mit." in cli("card", f"ada/first@{revision}", "--license", "mit").stdout
    assert cli("push", f"ada/first@{revision}", "clinic/copy").code == 0

    copy = hub.repos["clinic/copy"].files
    assert {name for name in first if first[name] != copy[name]} == {"README.md", "geistmed.json"}
    assert cli("card", "ada/first", "--json").json["text"].encode() == first["README.md"]
    assert History.inherit(model, None, None).repo_id is None
