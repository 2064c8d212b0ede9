"""The task `spans`, from training to the card."""

import json
import re

import pytest
import transformers

import geistmed
from geistmed import Document, Entity, ReadSettings, Relation, plugins
from geistmed.finetuning.labelled import LabelledData
from geistmed.tasks.spans import THRESHOLDS
from tests import tiny
from tests.finetuning import toy


def row(text, *spans):
    entities = [
        {"start": text.index(words), "end": text.index(words) + len(words), "label": label}
        | {"attributes": more[0] if more else {}}
        for words, label, *more in spans
    ]
    return {"text": text, "entities": entities}


NEGATED = {"negated": True}
ROWS = [
    row("keine Fraktur im Knie", ("Fraktur im Knie", "Befund", NEGATED), ("Knie", "Ort")),
    row("eine Fraktur der Schulter", ("Fraktur der Schulter", "Befund"), ("Schulter", "Ort")),
    row(
        "Wunde und Schmerzen",
        ("Wunde", "Befund"),
        ("Wunde", "Ort"),
        ("Schmerzen", "Befund", {"time": "past"}),
    ),
    row("Der Befund der Lunge ist gut", ("Befund der Lunge", "Ort"), ("Lunge", "Ort")),
    row("Wir empfehlen eine Kontrolle"),
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny.write_jsonl(tmp_path_factory.mktemp("spans") / "train.jsonl", ROWS)


@pytest.fixture(scope="module")
def model(start, data):
    return toy.train(
        start("bert"), "spans", data.parent, train=data, test=data, epochs=150, lr=5e-3
    )


def test_a_tiny_model_learns_nested_spans_by_heart(model, data):
    assert [model.metrics[x] for x in ("f1", "nested_f1", "attribute_f1")] == [1, 1, 1]
    assert set(model.metrics["per_attribute"]) == {"negated", "time=past"}
    assert geistmed.evaluate(geistmed.EvaluateSettings(model.out, data)).metrics == model.metrics
    config = transformers.AutoModelForTokenClassification.from_pretrained(model.out).config
    assert config.longest_span == 6


@pytest.mark.parametrize("family", ["roberta", "farsight", "longformer", "nystromformer"])
def test_every_encoder_trains_with_lora_on_long_texts(start, tmp_path, family):
    data = toy.write(tmp_path, "ner", "train", 6, length=90)
    result = toy.train(start(family), "spans", tmp_path, train=data, test=data, lora=True)
    assert (result.out / "adapter").is_dir()
    assert geistmed.evaluate(geistmed.EvaluateSettings(result.out, data)).metrics == result.metrics


def test_given_spans_are_kept_and_get_their_attributes(model, cli, tmp_path, learned):
    rows = [row(ROWS[0]["text"], ("Fraktur im Knie", "Term", {"code": "S82"})), row("gut")]
    given = tiny.write_jsonl(tmp_path / "given.jsonl", rows)
    first, second = map(
        json.loads, cli("predict", model.out, given, "--keep-spans").stdout.splitlines()
    )
    [kept] = first["entities"]
    assert (kept["label"], kept["attributes"]) == ("Term", {"code": "S82", "negated": True})
    assert second["entities"] == []
    assert (
        "needs a model of the task spans"
        in cli("predict", learned("ner").out, given, "--keep-spans").stderr
    )
    assert "has no spans" in cli("predict", model.out, "--text", "gut", "--keep-spans").stderr


def test_nesting_and_attributes_are_shown(model, cli, tmp_path, capsys):
    shown = cli("predict", model.out, "--text", ROWS[0]["text"]).stdout
    assert "keine [Fraktur im Knie Befund]\n" in shown
    assert re.search(r"Fraktur im Knie +Befund .* True", shown)
    wrong = [row(ROWS[0]["text"], ("Fraktur im Knie", "Befund"), ("Knie", "Ort", NEGATED))]
    gold, page = tiny.write_jsonl(tmp_path / "gold.jsonl", wrong), tmp_path / "report.html"
    assert cli("evaluate", model.out, gold, "--report", page).code == 0
    assert all(
        x in page.read_text() for x in ("Befund (negated)", ' nested">Knie', "<h2>Attributes")
    )
    code = re.search(r"```python\n(.*?)```", (model.out / "README.md").read_text(), re.DOTALL)[1]
    exec(code.replace('"MODEL"', repr(str(model.out))) + f"print(predict({ROWS[0]['text']!r}))", {})
    assert "'negated': True" in capsys.readouterr().out


@pytest.mark.parametrize("task", ["ner", "spans", "relations"])
def test_a_task_that_leaves_out_the_relations_says_so(task, caplog):
    spans = (Entity(0, 3, "DRUG"), Entity(4, 7, "DOSE"))
    letter = Document("a", "ASS 100", entities=spans, relations=(Relation("dose", 0, 1),))
    LabelledData.read([letter], ReadSettings(), plugins.load("tasks", task), "train")
    assert ("leaves out the relations" in caplog.text) == (task != "relations")


def test_a_model_stores_the_least_score_of_its_spans(start, data, tmp_path):
    def spans(name, **settings):
        out = toy.train(
            start("bert"), "spans", tmp_path, name, train=data, epochs=25, lr=5e-3, **settings
        ).out
        predicted = geistmed.Predictor(out).stream(row["text"] for row in ROWS)
        return [span for document in predicted for span in document.entities]

    usual = spans("usual", validate=False)
    limit = sorted(span.score for span in usual)[len(usual) // 2] - 5e-5  # they are rounded
    strict = spans("strict", validate=False, min_span_score=limit)
    assert usual != strict == [span for span in usual if span.score >= limit]
    assert toy.last_step(tmp_path / "strict")["settings"]["min_span_score"] == limit
    with pytest.raises(geistmed.GeistmedError, match="ner has no use for `min_span_score`"):
        toy.train("/no/model", "ner", tmp_path, train=data, min_span_score=0.5)


def test_an_attribute_appears_only_on_the_labels_that_have_it(model):
    spans = geistmed.Predictor(model.out)(ROWS[0]["text"]).entities
    assert {span.label: span.attributes for span in spans} == {"Befund": NEGATED, "Ort": {}}


def test_validation_chooses_the_least_score_with_the_best_f1(start, data, tmp_path):
    out = toy.train(start("bert"), "spans", tmp_path, train=data, dev=data, epochs=8, lr=5e-3).out
    config = json.loads((out / "config.json").read_text())

    def f1(threshold):
        (out / "config.json").write_text(json.dumps(config | {"tuned_span_score": threshold}))
        return geistmed.evaluate(geistmed.EvaluateSettings(out, data)).metrics["f1"]

    by_threshold = {threshold: f1(threshold) for threshold in THRESHOLDS}
    assert by_threshold[config["tuned_span_score"]] >= max(by_threshold.values()) - 0.01
    assert len(set(by_threshold.values())) > 1


def test_further_tuning_on_few_letters_loses_no_attribute(model, tmp_path):
    data = tiny.write_jsonl(tmp_path / "few.jsonl", [ROWS[1]])
    tuned = toy.train(model.out, "spans", tmp_path, train=data, validate=False, lr=1e-6).out
    assert geistmed.Predictor(tuned)(ROWS[0]["text"]).entities[0].attributes == NEGATED
