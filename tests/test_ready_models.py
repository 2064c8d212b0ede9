"""The shipped letters, their slots, and the models that are built from them."""

import json
import re
import tomllib
from pathlib import Path
from random import Random

import pytest

import geistmed
from geistmed.clinical.ready_models import build
from geistmed.clinical.ready_models.findings import vary_findings
from geistmed.clinical.ready_models.identifiers import Slots, refill
from geistmed.clinical.ready_models.marks import LAYERS, parse_letter
from geistmed.clinical.ready_models.pools import pools
from geistmed.clinical.ready_models.word_lists import list_names
from geistmed.data.document import Document, Entity, Relation
from tests import tiny
from tests.clinical.deidentification.helpers import shorten_builds


@pytest.fixture
def short_build(monkeypatch, tmp_path):
    """A cache of its own, few letters and steps, and a tiny encoder under the usual name."""
    shorten_builds(monkeypatch)
    monkeypatch.setenv("GEISTMED_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tiny.save_source(tmp_path / build.SOURCE, num_hidden_layers=1)


def test_each_layer_has_its_own_entities_relations_and_attributes():
    marked = (
        "[Ida](NAME_PATIENT): [ASS](DRUG) [1-0-0](FREQUENCY), [2 g](DOSE next) [Cefazolin](DRUG) "
        "[Stand 2]. Mutter ohne [Gicht](DIAGNOSIS negative family)"
    )
    identifiers, findings = (parse_letter("a", marked, layer) for layer in LAYERS)
    assert identifiers.text == "Ida: ASS 1-0-0, 2 g Cefazolin [Stand 2]. Mutter ohne Gicht"
    assert [span.text for span in identifiers.entities] == ["Ida"]
    assert [span.text for span in findings.entities] == [
        "ASS",
        "1-0-0",
        "2 g",
        "Cefazolin",
        "Gicht",
    ]
    assert findings.relations == (Relation("frequency", 0, 1), Relation("dose", 3, 2))
    assert findings.entities[4].attributes == {
        "status": "family",
        "factuality": "negative",
        "family": True,
    }


def test_a_dose_can_belong_to_several_drugs_and_a_value_to_its_measurement():
    marked = (
        "[Früh](FREQUENCY +1 +2): [ASS](DRUG stopped admission) und [Tavor](DRUG) je "
        "[1 g](DOSE -2 -1), [Hb](MEASUREMENT) [9](VALUE)"
    )
    letter = parse_letter("a", marked, "findings")
    assert [(link.head, link.tail) for link in letter.relations] == [
        (1, 0),
        (2, 0),
        (1, 3),
        (2, 3),
        (4, 5),
    ]
    assert letter.entities[1].attributes == {"status": "stopped", "medication_list": "admission"}
    with pytest.raises(ValueError, match="unknown mark"):
        parse_letter("a", "[ASS](DRUG family)", "findings")


@pytest.mark.parametrize("layer", LAYERS)
def test_the_letters_are_many_and_have_every_label_and_no_broken_mark(layer, cli, tmp_path):
    letters = geistmed.example_letters(layer)
    assert len({letter.text for letter in letters}) == len(letters) >= 200
    assert {span.label for letter in letters for span in letter.entities} == set(LAYERS[layer])
    assert not [letter.id for letter in letters if re.search(r"\]\(|\([A-Z]+_[A-Z]", letter.text)]
    assert cli("letters", "--layer", layer, "--out", tmp_path / "letters.jsonl").code == 0
    assert list(geistmed.read_documents(tmp_path / "letters.jsonl", task="ner")) == letters


def test_every_placeholder_names_a_pool():
    entries = [entry for pool in pools().values() for entry in pool]
    with_blanks = {
        name for name, pool in pools().items() for e in pool if e != (e.strip(" ") or " ")
    }
    assert with_blanks == {"colon", "a", "of_a"}  # the words that may be left out
    assert set(re.findall(r"\{(\w+)\}", " ".join(entries))) <= pools().keys()


def test_no_two_pools_share_a_name():
    tomls = [
        tomllib.loads(file.read_text("utf-8"))
        for file in Path(build.__file__).parent.glob("*.toml")
    ]
    names = [*list_names(), *(name for pools in tomls for name in pools)]
    assert len(names) == len(set(names))


def test_filling_keeps_the_marks_changes_the_names_and_follows_the_seed():
    letters = geistmed.example_letters()[::3]
    filled = refill(letters, Random(0))
    assert filled[:9] == refill(letters[:9], Random(0)) != refill(letters[:9], Random(1))
    for old, new in zip(letters, filled, strict=True):
        labels = iter(span.label for span in new.entities)
        assert all(span.label in labels for span in old.entities)  # in order, among added names
        assert all(span.text and span.text == span.text.strip() for span in new.entities)
    old_names, new_names = (
        {(doc.id, span.text) for doc in side for span in doc.entities if "PATIENT" in span.label}
        for side in (letters, filled)
    )
    assert len(old_names & new_names) < 0.02 * len(old_names)


@pytest.mark.parametrize("seed", range(20))
def test_a_name_is_filled_alike_throughout_a_letter(seed):
    slots = Slots(Random(seed))
    full, short = (slots.fill("NAME_PATIENT", name) for name in ("Moosbach, Ida", "moosbach"))
    assert short.islower()
    assert short.casefold() in full.casefold() or short.upper() in full


def test_build_learns_the_users_letters_too_and_the_card_credits_ours(short_build, cli, tmp_path):
    tiny.write_jsonl(tmp_path / "own.jsonl", [{"text": "Kind in Köln", "label": [[8, 12, "ORT"]]}])
    result = cli("build", "deid", "--out", "model", "--train", "own.jsonl", "--json").json
    assert result["letters"] == 3 + 1  # One of the four shipped letters is held out.
    assert "B-ORT" in (tmp_path / "model" / "config.json").read_text("utf-8")
    assert "model-written" in (tmp_path / "model" / "README.md").read_text("utf-8").replace(
        "\\", ""
    )
    assert "no ready model 'x'" in cli("build", "x", "--out", "other").stderr


KINDS_OF_LINKS = [
    ("dose", "DRUG", "DOSE"),
    ("frequency", "DRUG", "FREQUENCY"),
    ("value", "MEASUREMENT", "VALUE"),
]


def links(letter):
    spans = letter.entities
    return [
        (link.label, spans[link.head].label, spans[link.tail].label) for link in letter.relations
    ]


def test_varied_findings_keep_every_dose_with_a_drug_and_follow_the_seed():
    letters = geistmed.example_letters("findings")[::3]
    varied = vary_findings(letters, Random(0))
    assert varied == vary_findings(letters, Random(0)) != vary_findings(letters, Random(1))
    for old, new in zip(letters, varied, strict=True):
        assert not re.search(r"\]\(|\{\w+\}", new.text)
        assert all(span.text and span.text == span.text.strip() for span in new.entities)
        assert len(new.relations) >= len(old.relations)
        assert set(links(new)) <= set(KINDS_OF_LINKS)
        tails = [tail for _, _, tail in KINDS_OF_LINKS]
        parts = {n for n, span in enumerate(new.entities) if span.label in tails}
        assert {link.tail for link in new.relations} == parts


@pytest.mark.parametrize("seed", range(5))
def test_a_users_span_with_a_gap_keeps_its_words_among_the_added_passages(seed):
    span = Entity(0, 14, "ORT", fragments=((0, 4), (9, 14)))
    [varied] = vary_findings([Document("a", "Knie und links", entities=(span,))], Random(seed))
    [moved] = [span for span in varied.entities if span.label == "ORT"]
    assert [varied.text[start:end] for start, end in moved.parts] == ["Knie", "links"]


def test_the_findings_model_relates_spans_and_its_card_asks_for_a_check(short_build, cli, tmp_path):
    assert cli("build", "findings", "--out", "model").code == 0
    text = "Ramipril 5 mg"
    given = Document("a", text, entities=(Entity(0, 8, "DRUG"), Entity(9, 13, "DOSE")))
    [related] = geistmed.Predictor("model", keep_spans=True).stream([given])
    assert links(related) == [("dose", "DRUG", "DOSE")]
    card = (tmp_path / "model" / "README.md").read_text("utf-8").replace("\\", "")
    assert "model-written" in card
    assert "Check the model on your own letters" in card
    assert related.entities[0].attributes["status"]
    assert related.entities[1].attributes == {}


def test_the_demo_trains_nothing(tiny_ready, cli, monkeypatch):
    monkeypatch.setattr(build, "build", None)
    outcome = cli("demo")
    assert outcome.code == 0, outcome.stderr
    assert "Eisenmann" in outcome.stdout
    assert not any("Waltraud Eisenmann" in letter.text for letter in geistmed.example_letters())


def test_for_another_encoder_the_first_use_builds_the_model(short_build, caplog):
    folder = geistmed.ready_model("deid", short_build)
    assert "is now built" in caplog.text
    assert json.loads((folder / "config.json").read_bytes())["model_type"] == "convbert"
    caplog.clear()
    assert geistmed.ready_model("deid", short_build) == folder
    assert not caplog.text


def test_with_layers_build_trains_the_encoder_itself(short_build, cli, tmp_path):
    assert cli("build", "deid", "--out", "model", "--layers", 1).code == 0
    assert json.loads((tmp_path / "model" / "config.json").read_bytes())["model_type"] == "bert"
    assert geistmed.Anonymizer("model").detector.rules.knows_clinical_text
