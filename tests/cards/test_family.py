"""Parents, collections, and the page of the docs that publishes a whole family."""

import re
import shlex
import shutil
from pathlib import Path

from huggingface_hub import ModelCard

from geistmed.cards.card import render_card
from geistmed.cards.history import History
from geistmed.cards.readme import Readme
from tests import tiny
from tests.cards.test_card import history, step
from tests.finetuning import toy

PAGE = Path(__file__).parents[2] / "docs" / "publishing.md"
SHORTENED = {
    "pretrain": ("--steps", 2, "--batch-size", 2),
    "finetune": ("--epochs", 1),
    "convert": ("--max-length", 96),
}


def card_on(hub, repo_id):
    return ModelCard(hub.repos[repo_id].files["README.md"].decode())


def members(hub):
    return {collection["title"]: collection["members"] for collection in hub.collections.values()}


def test_the_page_publishes_the_family_that_it_shows(hub, cli, tmp_path, monkeypatch):
    """Its blocks are marked `sh`, so that only this test runs them, against the stand-in."""
    hub.publish("deepset/gbert-base", toy.source(tmp_path / "source"))
    (tmp_path / "letters").mkdir()
    for number in range(12):
        (tmp_path / "letters" / f"{number}.txt").write_text(tiny.text(6, number), "utf-8")
    toy.data(tmp_path, "ner", train=16)
    toy.write(tmp_path, "multilabel", "diagnoses", 20)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("geistmed.conversions.calibration.STEPS", 1)
    page = PAGE.read_text("utf-8")
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        _, command, *arguments = shlex.split(line)
        outcome = cli(command, *arguments, *SHORTENED.get(command, ()))
        assert outcome.code == 0, (line, outcome.stderr)

    rows = re.findall(r"^\| `(\S+)` \| `(\S+)` \| `(\S+)` \|", page, re.MULTILINE)
    assert members(hub) == {"Our clinical models": [repo_id for repo_id, _, _ in rows]}
    assert len(rows) == 7
    for repo_id, parent, relation in rows:
        card = card_on(hub, repo_id)
        assert (card.data.base_model, card.data.base_model_relation) == (parent, relation)
        assert (card.data.license, card.data.language) == ("cc-by-nc-4.0", ["de"])
        assert f"(https://huggingface.co/{parent})" in card.text.partition("## Use")[0]
        assert "invented sentence" in card.text
        assert ("widget" in card.data) == (card.data.pipeline_tag == "fill-mask")
        assert not any(bytes(tmp_path) in file for file in hub.repos[repo_id].files.values())
    assert len(Path("entities.jsonl").read_text("utf-8").splitlines()) == 12


def test_a_child_names_its_parents_latest_repo_wherever_the_folders_are(hub, cli, model, tmp_path):
    child = tmp_path / "child"
    assert cli("export", model, child).code == 0
    assert cli("push", child, "ada/child").code == 0
    assert card_on(hub, "ada/child").data.base_model is None

    parent = shutil.move(model, tmp_path / "moved")
    for repo_id in ("ada/draft", "clinic/final"):
        revision = cli("push", parent, repo_id, "--json").json["revision"]
        assert cli("push", child, "ada/child").code == 0
        assert card_on(hub, "ada/child").data.base_model == repo_id
        assert revision[:12] in card_on(hub, "ada/child").text

    shutil.rmtree(tmp_path / "cache")  # as on another machine
    assert History.inherit(parent, None, None).base_model == "clinic/final"
    assert "base_model: clinic/final" in cli("card", child, "--json").json["text"]
    cli("card", child, "--base-model", "lab/other")
    assert "base_model: lab/other" in cli("card", child, "--json").json["text"]


def test_another_run_of_the_same_command_is_no_parent(hub, cli, bert, model, tmp_path):
    twin, child = tmp_path / "twin", tmp_path / "child"
    assert cli("convert", bert, twin, "--to", "longformer", "--max-length", 256).code == 0
    assert cli("export", model, child).code == cli("push", twin, "ada/twin").code == 0
    assert "ada/twin" not in cli("card", child, "--json").json["text"]


def test_an_export_is_no_quantization_of_a_distant_ancestor():
    record = history()
    record.steps.append(step("export", {"to": "onnx", "int8": True}))
    metadata = ModelCard(render_card(record, Readme())).data
    assert (metadata.base_model_relation, metadata.tags[-1]) == ("finetune", "int8")


def test_a_collection_gathers_ancestors_and_shows_no_private_model(hub, cli, model, tmp_path):
    child = tmp_path / "child"
    assert cli("export", model, child).code == cli("push", model, "parent").code == 0
    for _ in range(2):
        pushed = cli("push", child, "child", "--collection", "Ours", "--json").json
    assert pushed["collection_url"].startswith(f"{hub.url}/collections/ada/")
    assert cli("push", child, "open", "--public", "--collection", "Open").code == 0
    assert "is public" in cli("push", child, "closed", "--collection", "Open").stderr
    assert "needs a title" in cli("push", child, "closed", "--collection", " ").stderr
    assert members(hub) == {"Ours": ["ada/parent", "ada/child"], "Open": ["ada/open"]}
    assert [collection["private"] for collection in hub.collections.values()] == [True, False]
    assert "ada/closed" not in hub.repos

    hub.faults["add_item"] = 503
    assert "is pushed, but not in" in cli("push", child, "child", "--collection", "Ours").stderr
