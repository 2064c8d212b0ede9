"""The texts here are model-written."""

import csv
import json
import re
import unicodedata
from types import SimpleNamespace

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import geistmed
from geistmed.corpus.anonymize import AnonymizeSettings, anonymize
from geistmed.corpus.identifiers.findings import Finding, merge
from geistmed.data.document import Document, Entity
from tests import tiny


def redacted(text, *entities):
    anonymizer = geistmed.Anonymizer()
    if entities:
        anonymizer._predictor = SimpleNamespace(
            stream=lambda _: iter([Document("", text, None, entities)])
        )
    return anonymizer(text)


def read_rows(file):
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]


@pytest.fixture(scope="module")
def ner(tmp_path_factory):
    """A model whose weights are set so that it marks 'Köln', and nothing else."""
    labels = {0: "O", 1: "B-CITY", 2: "I-CITY"}
    auto = "AutoModelForTokenClassification"
    folder = tiny.save_source(tmp_path_factory.mktemp("ner"), auto_class=auto, id2label=labels)
    model = getattr(transformers, auto).from_pretrained(folder)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_(name.endswith("LayerNorm.weight"))
        model.get_input_embeddings().weight[tiny.tokenizer().get_vocab()["Köln"], 0] = 1
        model.classifier.weight[1, 0], model.classifier.bias[0] = 5, 5
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("label", "values"),
    [
        ("DATE", "3.4.2024|03.04.24|3. 4. 2024|19.3.|2024-04-03|03/04/2024|4/24|04/2024|1998"),
        ("DATE", "3. März 2024|3.Mrz.24|Jänner 2020|Okt. '19|Oktober\n2012|Juni|2019/20"),
        ("PHONE", "030 1234567|+49 (0)30 123-456|(0221) 47 80 12|0171/2345678|+43(0)1 40400-0"),
        ("EMAIL", "a.berg@klinik.example|jürgen+x@uni-köln.example"),
        ("PHONE", "0221.478.0123|0221\u2011478\u20110123"),
        ("DATE", "03-04-1950|3 4 1950|3.April.1950"),
        ("ID", "DE02-1203-0000-0000-2020-51|de02.1203.0000.0000.2020.51"),
        ("ID", "4711081599|A123456789|K-2024001|DE02 1203 0000 0000 2020 51"),
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_patterns(label, values, form):
    for value in unicodedata.normalize(form, values).split("|"):
        assert redacted(f"siehe ({value}), dann") == f"siehe ([{label}]), dann"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("vom 2. bis zum 7.10.2024.", "vom [DATE] bis zum [DATE]."),
        ("am 5.11 operiert", "am [DATE] operiert"),
        ("geb.12.03.1950", "geb.[DATE]"),
        ("Tel.: 4711, Fall-Nr. 23/17", "Tel.: [PHONE], Fall-Nr. [ID]"),
        ("Herr Prof. Dr. med. K. von Berg kam.", "Herr [NAME_TITLE] [NAME] kam."),
        ("Frau Öztürk-Şahin und Frau M. kamen.", "Frau [NAME] und Frau [NAME] kamen."),
        ("Patientin Anna Berg, geb. am 3.4.1950", "Patientin [NAME], geb. am [DATE]"),
        ("Frau Anna Lena van der Moos-Öz kam.", "Frau [NAME] kam."),
        ("Name: Öz, Jale. Fall-Nr. 7. Öz schläft.", "Name: [NAME]. Fall-Nr. [ID]. [NAME] schläft."),
        ("HERR MÖSS, also Moess, kam.", "HERR [NAME], also [NAME], kam."),
        ("Herr Tann\u00adhof hat Tannhofs Akte.", "Herr [NAME] hat [NAME] Akte."),
        ("dass Herr Moos Schmerzen in der Hand hat", "dass Herr [NAME] Schmerzen in der Hand hat"),
        ("Mit Herrn Moos zur Reha", "Mit Herrn [NAME] zur Reha"),
        ("Mit Grüßen\n\nK. Öz\nOberärztin", "Mit Grüßen\n\n[NAME]\nOberärztin"),
        ("Lindenweg 3a, 50667 Köln", "[STREET], [ZIP] [CITY]"),
        ("wohnhaft Lindenweg 3, Obertann, kam", "wohnhaft [STREET], [CITY], kam"),
        ("in Leipzig, aus Zürich, in Ruhe", "in [CITY], aus [CITY], in Ruhe"),
        ("Seit 2000 und ED 3/15", "Seit [DATE] und ED [DATE]"),
        ("Herr Berg, Bergs Knie, BERG, Bergtour", "Herr [NAME], [NAME] Knie, [NAME], Bergtour"),
    ],
)
def test_patterns_in_context(text, wanted):
    assert redacted(text) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "RR 120/80 mmHg, Hb 12.5 g/dl, Kreatinin 1,02 mg/dl, um 10.30 Uhr",
        "Metformin 2000 mg 1-0-1, Ramipril 5/25 mg, bis 2.5 mg, Thrombozyten 250000/µl",
        "Clexane 2000 s.c., Einfuhr 1950, Leukozyten 12300 Thrombozyten 187400, Gewicht 2010 Gramm",
        "NRS 7/10, MMST 12/30, Visus rechts 6/12, ypN2a (4/21), Ramipril 5/25, Insulin 10-08-12",
        "M. Crohn, V. cava, seine Frau Ängste, um 08.00 12.00 18.00 Uhr, PD unter Therapie",
        "Sehr geehrte Frau Kollegin, sehr geehrter Herr Kollege, Z.n. Hüft-TEP (M16.1), pT2 N0",
    ],
)
def test_clinical_figures_stay(text):
    assert redacted(text) == text


def test_a_models_name_is_replaced_again_but_a_title_is_not():
    text = "Oberarzt Anna Berg. Anna und der Oberarzt."
    entities = Entity(0, 8, "NAME_TITLE"), Entity(9, 18, "PER")
    assert redacted(text, *entities) == "[NAME_TITLE] [PER]. [PER] und der Oberarzt."


def test_overlaps_are_replaced_whole_under_the_models_label():
    assert redacted("am 12.03.2024 in", Entity(6, 16, "X")) == "am [X]"


@given(st.text("ab 1.\n", min_size=1, max_size=30), st.data())
def test_whatever_the_model_marks_is_covered(text, data):
    places = st.integers(0, len(text))
    spans = data.draw(st.lists(st.lists(places, min_size=2, max_size=2, unique=True).map(sorted)))
    found = merge(text, [Finding(x, y, ["NAME", "B"][x % 2], "model") for x, y in spans])
    covered = [place for one in found for place in range(one.start, one.end)]
    assert covered == sorted(set(covered))
    assert set(covered) >= {place for start, end in spans for place in range(start, end)}


def test_no_field_carries_the_original(ner, tmp_path, caplog):
    row = {
        "id": "Berg_Anna",
        "text": "Frau Berg wohnt in Köln.",
        "text_pair": "Köln, 3.4.2024",
        "entities": [{"start": 5, "end": 9, "label": "NAME"}],
        "label": "Berg",
    }
    file = tiny.write_jsonl(tmp_path / "in.jsonl", [row, {"text": "Lunge"}, {"text": "Köln"}])
    result = anonymize(AnonymizeSettings([file], tmp_path / "out.jsonl", ner))
    assert read_rows(result.out) == [
        {"id": "1", "text": "Frau [NAME] wohnt in [CITY].", "text_pair": "[CITY], [DATE]"},
        {"id": "2", "text": "Lunge"},
        {"id": "3", "text": "[CITY]"},
    ]
    assert (result.documents, result.replaced) == (3, {"CITY": 3, "NAME": 1, "DATE": 1})
    assert "--keep-labels" in caplog.text


def test_the_model_reads_past_its_length_and_past_special_tokens(ner, tmp_path):
    filler = "Lunge [SEP] " * 3 * tiny.SOURCE_LENGTH
    texts = [{"text": filler + unicodedata.normalize("NFD", "Köln.")}] * 30
    file = tiny.write_jsonl(tmp_path / "in.jsonl", texts)
    out = anonymize(AnonymizeSettings([file], tmp_path / "out.jsonl", ner)).out
    assert [row["text"] for row in read_rows(out)] == [f"{filler}[CITY]."] * 30


def test_what_the_user_asks_to_keep(cli, ner, tmp_path):
    row = {"id": "a", "text": "Köln, 3.4.2024, Herr Berg", "label": "x"}
    file, out = tiny.write_jsonl(tmp_path / "in.jsonl", [row]), tmp_path / "out.jsonl"
    options = ("--leave", "CITY", "--leave", "DATE", "--keep-ids", "--keep-labels")
    outcome = cli("corpus", "anonymize", file, "--out", out, "--model", ner, *options)
    assert read_rows(out) == [row | {"text": "Köln, 3.4.2024, Herr [NAME]"}]
    assert "guarantees nothing" in outcome.stdout


def test_the_review_list_locates_each_finding_and_holds_no_formula(cli, tmp_path):
    text = '\t=1+1;@A1;"=2\r\n+49 30 1234567 -3 Öl'
    file = tiny.write_jsonl(tmp_path / "in.jsonl", [{"id": "=cmd", "text": text}])
    review = tmp_path / "review.csv"
    outcome = cli("corpus", "anonymize", file, "--out", tmp_path / "out.jsonl", "--review", review)
    assert "Without --model" in outcome.stderr
    lines = review.read_text("utf-8-sig").splitlines()
    [row] = csv.DictReader(lines)
    assert f"'{text[int(row['start']) : int(row['end'])]}" == row["text"]
    assert (row["id"], row["original_id"], row["found_by"]) == ("1", "'=cmd", "pattern")
    for delimiter in ",;\t":
        cells = [cell for line in csv.reader(lines, delimiter=delimiter) for cell in line]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_a_model_that_finds_no_entities_is_refused(tmp_path):
    model = tiny.save_source(tmp_path / "model", auto_class="AutoModelForSequenceClassification")
    file = tiny.write_jsonl(tmp_path / "in.jsonl", [{"text": "Köln"}])
    with pytest.raises(geistmed.GeistmedError, match="finds no entities"):
        anonymize(AnonymizeSettings([file], tmp_path / "out.jsonl", model))


def test_the_help_says_that_it_guarantees_nothing(cli):
    assert "guarantees nothing" in cli("corpus", "anonymize", "--help").stdout


LETTER = (
    "Herrn Prof. Dr. Karl Heinz von Öz, Lindenweg 3, 50667 Köln. Eva Tannhof, geb. 3. 4. 1950, kam "
    "am 7. Mai 2024 mit GCS 3/15. Tannhofs Sohn: 0221 478 0123, IBAN DE02 1203 0000 0000 2020 51"
)


@given(st.data())
def test_the_kind_of_white_space_changes_nothing(data):
    blanks = st.sampled_from(["\n", "\r\n", "\t", "\u00a0", "\u2009", "\u202f", "  ", " \n", " "])
    typed = re.sub(" ", lambda _: data.draw(blanks), LETTER)
    assert " ".join(redacted(typed).split()) == (
        "Herrn [NAME_TITLE] [NAME], [STREET], [ZIP] [CITY]. [NAME], geb. [DATE], kam am [DATE] mit "
        "GCS 3/15. [NAME] Sohn: [PHONE], IBAN [ID]"
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.html", "<p>Frau M&ouml;ss</p>"),
        ("a.txt", "MSH|^~\\&|KIS\rOBX|Frau M&ouml;ss"),
        ("a.jsonl", '{"text": "<text>Frau M&ouml;ss</text>"}'),
    ],
)
def test_markup_is_refused_unless_the_user_insists(cli, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    command = ("corpus", "anonymize", tmp_path / name, "--out", out := tmp_path / "out.jsonl")
    assert (cli(*command).code, out.exists()) == (1, False)
    assert cli(*command, "--format", "text").code == 0
    assert "Frau [NAME]" in read_rows(out)[0]["text"]


def test_a_letter_stays_whole_however_it_is_named_and_no_log_names_it(cli, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in ("Moos.txt", "Öz.txt", "Moos.tif"):
        (folder / name).write_text("Frau\nMoos kam.\n\nMoos ging.", "utf-8")
    letters, out = sorted(folder.glob("*.txt")), tmp_path / "out.jsonl"
    for sources, count in (([folder], 2), (letters, 2), (letters[:1], 1)):
        outcome = cli("corpus", "anonymize", *sources, "--out", out)
        assert [row["text"] for row in read_rows(out)] == [
            "Frau\n[NAME] kam.\n\n[NAME] ging."
        ] * count
        assert "Moos" not in outcome.stdout + outcome.stderr


def test_gold_tells_what_stayed_and_reviewed_spans_are_all_that_goes(cli, tmp_path):
    text = "Herr Moos ist Imker, 3.4.2024"
    gold = tiny.write_jsonl(
        tmp_path / "gold.jsonl", [{"text": text, "label": [[5, 9, "N"], [10, 19, "B"]]}]
    )
    out, found = tmp_path / "out.jsonl", tmp_path / "found.jsonl"
    command = ("corpus", "anonymize", gold, "--out", out, "--gold", gold, "--json")
    leaks = cli(*command, "--found", found).json["gold"]
    assert (leaks["spans_stayed"], leaks["share_stayed"]) == (1, 8 / 12)
    assert (leaks["by_kind"]["N"]["share_stayed"], leaks["by_document"]["1"]["spans"]) == (0, 2)
    assert leaks["share_other_replaced"] == 8 / 13
    assert [x["text"] for x in read_rows(found)[0]["entities"]] == ["Moos", "3.4.2024"]
    assert cli(*command, "--use-spans").json["gold"]["spans_stayed"] == 0
    assert read_rows(out)[0]["text"] == "Herr [N] [B], 3.4.2024"
    tiny.write_jsonl(found, [{"text": text, "label": [[5, 99, "N"]]}])
    assert (
        "outside the text" in cli("corpus", "anonymize", found, "--out", out, "--use-spans").stderr
    )
