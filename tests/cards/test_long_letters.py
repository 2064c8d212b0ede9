"""On a long letter, every call that a task model's card offers gives what `predict` gives."""

import json
import re
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import metadata_load

import geistmed
from geistmed import plugins
from tests import tiny
from tests.finetuning import toy

HEAD = "ENTLASSBRIEF\r\nDiagnosen:\tWunde ☒ (Knie), Lunge²\n\n [SEP] </s> Kö\u00adln 😀 "
LETTER = HEAD + "\n".join(tiny.text(2, seed) for seed in range(14)) + "\nHerr BERG, Köln."
TASKS = list(plugins.BUILT_IN["tasks"])
DECODED_BY_THE_CARD = {"ner", "classify", "multilabel", "nli"}
STOCK = {"convbert": {"embedding_size": 16}, "longformer": {"attention_window": 8}}
FAMILIES = [*tiny.FAMILIES, *STOCK, "to-farsight", "to-longformer", "to-nystromformer"]
QUICK = {
    *((task, "bert") for task in TASKS),
    *(("ner", family) for family in ("roberta", "convbert")),
}


def source(folder, family):
    if not family.startswith("to-"):
        return toy.source(folder / "source", family, **STOCK.get(family, {}))
    short, to = toy.source(folder / "source"), family.removeprefix("to-")
    far_heads = {"far_heads": 0} if to == "farsight" else {}
    return geistmed.convert(geistmed.ConvertSettings(short, folder / to, to, 64, **far_heads)).out


def documents(task, folder):
    kind = {"spans": "ner", "relations": "ner", "coding": "multilabel"}.get(task, task)
    rows = [json.loads(line) for line in toy.write(folder, kind, "rows", 24).open()]
    for row in rows if task == "relations" else ():
        is_pair = len(row["entities"]) == 2
        row["relations"] = [{"head": 0, "tail": 1, "label": "near"}] if is_pair else []
    return tiny.write_jsonl(folder / "train.jsonl", rows)


def run_blocks(folder):
    """Run the card's code, and return what each block has defined."""
    blocks = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.S)
    defined = [{} for _ in blocks]
    for code, names in zip(blocks, defined, strict=True):
        assert "pipeline" not in code
        exec(code.replace('"MODEL"', repr(str(folder))), names)
    return defined


def in_the_cards_form(document, task):
    if task == "ner":
        keys = ("start", "end", "label", "text")
        return [{key: getattr(entity, key) for key in keys} for entity in document.entities]
    if task == "multilabel":
        return pytest.approx({label: document.scores[label] for label in document.labels}, abs=1e-4)
    return document.label, pytest.approx(document.scores[document.label], abs=1e-4)


@pytest.mark.parametrize(
    ("task", "family"),
    [
        pytest.param(task, family, marks=() if (task, family) in QUICK else pytest.mark.slow)
        for task in TASKS
        for family in FAMILIES
    ],
)
def test_the_cards_calls_give_what_predict_gives(task, family, tmp_path):
    """The model has hardly learned, so that any other window or decoding changes its answers."""
    train = documents(task, tmp_path)
    out = toy.train(source(tmp_path, family), task, tmp_path, train=train, lr=1e-5).out
    metadata = metadata_load(out / "README.md")
    assert (metadata["library_name"], metadata["inference"]) == ("geistmed", False)
    assert "widget" not in metadata
    short, *standalone = run_blocks(out)
    assert bool(standalone) == ("pipeline_tag" in metadata) == (task in DECODED_BY_THE_CARD)

    inputs = [(LETTER,), (unicodedata.normalize("NFD", LETTER),), (" ",)]
    if task == "nli":
        inputs = [(LETTER, "Ja."), ("Ja.", LETTER), (LETTER[:150], LETTER[-150:])]
    predictor = geistmed.Predictor(out)
    for texts in inputs:
        expected = predictor(*texts)
        assert short["predict"](*texts) == expected
        for names in standalone:
            assert names["predict"](*texts) == in_the_cards_form(expected, task)
    if task == "ner":
        assert predictor(LETTER).entities[-1].start > 0.8 * len(LETTER)


def test_the_docs_offer_no_pipeline_for_a_task():
    root = Path(__file__).parents[2]
    for page in (root / "README.md", *root.glob("docs/*.md")):
        assert not re.search(r'pipeline\("(ner|\w+-classification)', page.read_text("utf-8")), page
