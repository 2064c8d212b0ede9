import html
import json
import re
from pathlib import Path

import pytest
from huggingface_hub import ModelCard, metadata_load
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import geistmed
from geistmed.cards.card import render_card, write_card
from geistmed.cards.history import Ancestor, DataRecord, History, Step
from geistmed.cards.markdown import plain
from geistmed.cards.readme import Readme
from tests import tiny

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
AWKWARD = "a|b: <script>[red]*x*</script> `c` &amp; _d_"


def step(command, settings=None, metrics=None, data=()):
    fixed = {"hardware": "Test CPU", "date": "2026-01-02", "versions": {"geistmed": "0.1.0"}}
    return Step(command, settings or {}, metrics or {}, 150.0, list(data), **fixed)


def history(label="DATE", name="test.jsonl"):
    per_label = {label: {"f1": 0.75, "support": 1200, "intervals": {"f1": [0.7, 0.8]}}}
    scores = {"f1": 0.8125, "macro_f1": 0.75, "intervals": {"f1": [0.75, 0.875]}}
    corpus = DataRecord("train", "clinic/corpus", 1000, 2_000_000, "aa")
    labelled = [
        DataRecord("train", "train.jsonl", 38, 900, "bb"),
        DataRecord("test", name, 12, 300, "cc"),
    ]
    return History(
        ancestors=[Ancestor("deepset/gbert-base", "0123456789abcdef", 0)],
        license="mit",
        language=["de"],
        model_class="GeistmedLongformerForTokenClassification",
        remote_code=True,
        task="ner",
        parameters=131_000_000,
        max_length=8192,
        steps=[
            step("convert", {"architecture": "longformer"}, {"max_difference": 2e-6}),
            step("tokenizer extend", {}, {"fertility_after": 1.25, "words": ["Quastenflosser"]}),
            step(
                "pretrain",
                {"recipe": None},
                {"perplexity": 6.5, "curve": [[0, 90], [9, 6.5]]},
                [corpus],
            ),
            step(
                "finetune",
                {"lr": 5e-4, "lora": True, "scored_on": "test"},
                scores | {"per_label": per_label},
                labelled,
            ),
        ],
    )


def card_of(record):
    return ModelCard(render_card(record, Readme()))


def test_a_whole_card():
    card = card_of(history())
    metadata = card.data.to_dict()
    assert metadata.pop("model-index")[0]["results"] == [
        {
            "task": {"type": "token-classification"},
            "dataset": {"name": "test.jsonl", "type": "unknown", "split": "test"},
            "metrics": [{"type": "f1", "value": 0.8125}, {"type": "macro_f1", "value": 0.75}],
        }
    ]
    assert metadata == {
        "base_model": "deepset/gbert-base",
        "base_model_relation": "finetune",
        "datasets": ["clinic/corpus"],
        "language": ["de"],
        "inference": False,
        "library_name": "geistmed",
        "license": "mit",
        "pipeline_tag": "token-classification",
        "tags": ["geistmed", "longformer", "ner"],
    }
    prose = re.sub(r"```python.*?```|<!--.*?-->", "", card.text, flags=re.DOTALL)
    expected = (Path(__file__).parent / "expected_card.md").read_text("utf-8")
    assert prose.strip() == expected.strip()


def test_a_converted_model_claims_nothing_that_is_unknown(model):
    card = ModelCard.load(model / "README.md")
    assert card.data.to_dict().keys() == {"library_name", "pipeline_tag", "tags"}
    assert re.findall("^## (.*)", card.text, re.MULTILINE) == [
        "Use",
        "Limits",
        "How it was made",
        "References",
    ]
    assert "None" not in card.text


def test_scores_are_claimed_only_for_the_weights_that_earned_them():
    record = history()
    record.steps.append(step("export"))
    assert card_of(record).data.eval_results is None
    assert "were not measured again" in card_of(record).text
    record.steps.append(record.steps[2])
    assert "0.812" not in card_of(record).text.partition("## How it was made")[0]
    record.steps.append(step("convert"))
    assert "| 6.5 |\n\nThe perplexity is from before the last step" in card_of(record).text


def test_a_model_from_scratch_has_no_base_model():
    record = history()
    record.steps[2].settings["from_scratch"] = True
    assert card_of(record).data.base_model is None
    record.ancestors.append(Ancestor("clinic/own", None, 3))
    assert card_of(record).data.base_model == "clinic/own"


def test_unknown_steps_and_keys_are_shown(tmp_path):
    record = history()
    record.steps.append(step("distil", {"teacher": {"layers": [1, 2]}}, {"gap": 0.5, "x": None}))
    stored = json.loads(record.to_json())
    stored["added_later"] = stored["steps"][0]["added_later"] = 1
    (tmp_path / "geistmed.json").write_text(json.dumps(stored))
    assert History.read(tmp_path) == record
    for line in ("### 5. distil", "| teacher | layers 1, 2 |", "| gap | 0.5 |"):
        assert line in card_of(record).text


def test_any_breakdown_of_the_scores_gets_a_table():
    record = history()
    record.steps[-1].metrics["per_relation"] = {"dose": {"f1": 0.5}}
    assert "| relation | F1 |\n| --- | --- |\n| dose | 0.500 |" in card_of(record).text


def test_awkward_names_stay_text():
    card = card_of(history(AWKWARD, AWKWARD + "\n---\n"))
    assert card.data.eval_results[0].dataset_name == AWKWARD + "\n---\n"
    page = MARKDOWN.render(card.text)
    assert "<script>" not in page
    cells = [html.unescape(cell) for cell in re.findall("<td>(.*?)</td>", page)]
    assert {AWKWARD, AWKWARD + " ---"} < set(cells)


@given(st.text("ab_*`[]()<>&#;|\\~!-:$ ", min_size=1).filter(str.strip))
def test_any_text_renders_as_itself(text):
    page = MARKDOWN.render(f"| x |\n| --- |\n| {plain(text)} |")
    [cell] = re.findall("<td>(.*)</td>", page)
    assert "<" not in cell
    assert html.unescape(cell) == " ".join(text.split())


def test_the_plot_is_drawn_from_the_record(tmp_path):
    from matplotlib.image import imread

    images = []
    for last in (6.5, 6.5, 80):
        record = history()
        record.steps[2].metrics["curve"][-1][1] = last
        write_card(tmp_path, record)
        images.append((tmp_path / "perplexity.png").read_bytes())
    assert images[0] == images[1] != images[2]
    assert imread(tmp_path / "perplexity.png").std() > 0


def test_options_last_and_are_inherited(cli, tmp_path):
    write_card(tmp_path, history())
    names = ("--data-name", "train.jsonl=GraSCCo", "--data-name", "test.jsonl=Briefe | 2024")
    options = ("--license", "CC BY-NC 4.0", "--language", "DE, no", "--repo-id", "ada/ner", *names)
    assert cli("card", tmp_path, *options).code == 0
    first = (tmp_path / "README.md").read_text()
    assert cli("card", tmp_path, *options).code == cli("card", tmp_path).code == 0
    assert (tmp_path / "README.md").read_text() == first

    stated = metadata_load(tmp_path / "README.md")
    assert (stated["license"], stated["language"]) == ("cc-by-nc-4.0", ["de", "no"])
    assert stated["datasets"] == ["clinic/corpus", "GraSCCo"]
    assert 'name = "ada/ner"' in first
    assert ".jsonl" not in first + (tmp_path / "geistmed.json").read_text()
    child = History.inherit(tmp_path, None, None)
    assert (child.license, child.language, child.repo_id) == ("cc-by-nc-4.0", ["de", "no"], None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--license", "https://example.org"), "--license takes"),
        (("--license", "Apache 2"), "such as apache-2.0"),
        (("--base-model", "/srv/gbert"), "no repo id"),
        (("--language", "German"), "ISO 639"),
        (("--data-name", "GraSCCo"), "OLD=NEW"),
        (("--data-name", "other=x"), "It has: clinic/corpus, train.jsonl, test.jsonl."),
        (("--data-name", "train.jsonl= "), "is empty"),
        (("--repo-id", 'a"b'), "no repo id"),
    ],
)
def test_a_wrong_option_changes_nothing(cli, tmp_path, options, message):
    write_card(tmp_path, history())
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert message in cli("card", tmp_path, "--license", "other", *options).stderr
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("geistmed.json", b"[1]", "is damaged"),
        ("geistmed.json", b'{"format_version": 2}', "Upgrade geistmed"),
        ("README.md", b"---\ntags: [a\n---\nMine", "metadata at the top"),
        ("README.md", "Mein Überblick".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_damaged_file_is_named_and_kept(cli, model, name, content, message):
    (model / name).write_bytes(content)
    assert message in cli("card", model).stderr
    assert (model / name).read_bytes() == content


def test_a_foreign_folder_is_refused(cli, bert):
    assert "has no geistmed.json" in cli("card", bert).stderr


def test_a_local_source_gives_its_terms_and_not_its_path(tmp_path):
    source = tiny.save_source(tmp_path / "source")
    terms = {"license": "other", "license_name": "clinic-only", "license_link": "https://a.example"}
    (source / "README.md").write_text(f"---\n{json.dumps(terms | {'language': 'de'})}\n---\nTheirs")
    out = geistmed.convert(geistmed.ConvertSettings(source, tmp_path / "out", "longformer", 64)).out
    stated = metadata_load(out / "README.md")
    assert stated.items() >= (terms | {"language": ["de"]}).items()
    assert "base_model" not in stated
    assert "Theirs" not in (out / "README.md").read_text()


@pytest.mark.parametrize("path", ["/srv/ward/a.toml", "~/a.toml", "../a.toml", r"C:\ward\a.toml"])
def test_a_path_in_a_step_is_cut_to_its_name(path):
    record = History(
        steps=[
            step("x", {"recipe": [path], "id": "a/b"}, {}, [DataRecord("train", path, 1, 1, "")])
        ]
    )
    record.forget_paths()
    assert record.steps[0].settings == {"recipe": ["a.toml"], "id": "a/b"}
    assert (record.steps[0].data[0].name, record.steps[0].data[0].hub_id) == ("a.toml", None)
