"""`link`, with small terminologies and model-written spans."""

import csv
import json
import random
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks import linking as benchmark
from geistmed import Document, Entity, GeistmedError, LinkSettings, Relation, link, read_documents
from geistmed.clinical.linking import wording
from geistmed.clinical.linking.codes import Entry
from geistmed.clinical.linking.matching import Matcher, fit_matcher
from tests.data.samples import save, table

DRUGS = [
    ("A10BD07", "Metformin und Sitagliptin"),
    ("A10BA02", "Metformin"),
    ("C09AA05", "Ramipril"),
    ("C09BA25", "Ramipril und Hydrochlorothiazid"),
    ("D07AA03", "Prednisolon"),
    ("H02AB06", "Prednisolon"),
    ("B01AC06", "Acetylsalicylsäure"),
    ("N02BA01", "Acetylsalicylsäure"),
    ("B01AA04", "Phenprocoumon"),
    ("J01CE11", "Clemizol-Penicillin"),
    ("N06AB04", "Citalopram"),
    ("C09BA05", "Ramipril und Diuretika"),
    ("C09CA08", "Olmesartan"),
    ("N04BA01", "Levodopa"),
    ("N04BA10", "Levodopa in Kombination mit Carbidopa"),
    ("R03AC03", "Terbutalin"),
    ("R03CC03", "Terbutalin"),
    ("B02BA", "Vitamin K"),
    ("J01DB01", "Cefalexin"),
]
DIAGNOSES = [
    ("C20", "Bösartige Neubildung des Rektums"),
    ("C50", "Bösartige Neubildung der Brustdrüse [Mamma]"),
    ("D01.2", "Carcinoma in situ: Rektum"),
    ("E05", "Hyperthyreose [Thyreotoxikose]"),
    ("E10", "Diabetes mellitus, Typ 1"),
    ("E11", "Diabetes mellitus, Typ 2"),
    ("I10", "Essentielle (primäre) Hypertonie"),
    ("I15", "Sekundäre Hypertonie"),
    ("I48", "Vorhofflimmern und Vorhofflattern"),
    ("I48.0", "Vorhofflimmern, paroxysmal"),
    ("J44.9", "Chronische obstruktive Lungenkrankheit, nicht näher bezeichnet"),
    ("K21.0", "Refluxkrankheit mit Ösophagitis"),
    ("K21.9", "Refluxkrankheit ohne Ösophagitis"),
    ("K25", "Ulcus ventriculi"),
    ("B15", "Hepatitis A"),
    ("K41", "Hernia femoralis"),
    ("K41.2", "Doppelseitige Hernia femoralis"),
    ("N18.3", "Chronische Nierenkrankheit, Stadium 3"),
    ("N18.5", "Chronische Nierenkrankheit, Stadium 5"),
    ("D63.8", "Anämie bei Nierenkrankheit"),
    ("8010/3", "Karzinom o.n.A."),
    ("8120/3", "Urothelkarzinom o.n.A."),
    ("S52.5", "Distale Fraktur des Radius"),
]


def matcher_of(entries):
    return Matcher(**fit_matcher(entries))


LINKER = matcher_of([Entry(*pair) for pair in DRUGS + DIAGNOSES])
CODES = {
    "Metformin": "A10BA02",
    "METFORMIN 1000 mg 1-0-1": "A10BA02",
    "Metforminhydrochlorid": "A10BA02",
    "Sitagliptin/Metformin": "A10BD07",
    "Ramipirl": "C09AA05",
    "Rami-\npril": "C09AA05",
    "Ramipril + HCT": "C09BA25",
    "Prednisolon": "H02AB06",
    "ASS 100": None,
    "Marcumar": None,
    "Penicillin": None,
    "Escitalopram": None,
    "Z.n. Rektum-Ca": "C20",
    "Mammakarzinom links, pT2 pN0 M0": "C50",
    "Thyreotoxikose": "E05",
    "Hypothyreose": None,
    "Typ-II-Diabetes": "E11",
    "T1DM": "E10",
    "art. Hypertonus": "I10",
    "paroxysmales VHF": "I48.0",
    "COPD": "J44.9",
    "Refluxkrankheit": "K21.9",
    "Refluxkrankheit mit Oesophagitis": "K21.0",
    "Refluxkrankheit mit O\u0308sophagitis": "K21.0",
    "Ulkus ventrikuli": "K25",
    "distale Radiusfraktur rechts nach Sturz": "S52.5",
    "Levodopa/Carbidopa": "N04BA10",
    "Levodopa/Entacapon": None,
    "Ramipril plus": "C09BA05",
    "Levodopa comp.": None,
    "Olmesartanmedoxomil": "C09CA08",
    "Terbutalin": "R03AC03",
    "Vitamin C": None,
    "Cefaloxin": None,
    "Hepatitis B": None,
    "Hernia femoralis bds.": "K41.2",
    "Hernia femoralis links": "K41",
    "CKD G3": "N18.3",
    "CKD G4": None,
    "Anämie bei Nierenerkrankung": "D63.8",
    "Nierenkrankheit bei Anämie": None,
    "copd": "J44.9",
    "Urothelkarzinom": "8120/3",
    "Rektum": None,
    "chronisch": None,
    "Fahrrad": None,
    "--": None,
}


@pytest.mark.parametrize(("text", "code"), CODES.items())
def test_a_text_gets_its_code_or_none(text, code):
    (match,) = LINKER.match([text], top=3)
    assert match.code == code


def test_a_match_does_not_depend_on_the_other_texts_or_the_entries_order():
    texts, entries = list(CODES), [Entry(*pair) for pair in DRUGS + DIAGNOSES]
    for seed in range(5):
        random.Random(seed).shuffle(texts)
        random.Random(seed).shuffle(entries)
        for text, match in zip(texts, matcher_of(entries).match(texts, top=3), strict=True):
            scores = [candidate.score for candidate in match.candidates]
            assert match.code == CODES[text]
            assert scores == sorted(scores, reverse=True)
            assert all(0 <= score <= 1 for score in scores)
            assert len({candidate.code for candidate in match.candidates}) == len(scores) <= 3
            assert match.code in (None, *(candidate.code for candidate in match.candidates[:1]))


def test_skipping_rules_gives_what_trying_all_of_them_does():
    words = re.findall(r"[a-z-]{3,}", " ".join(rule.pattern for rule, _ in wording._WORDING))
    draw = random.Random(0)
    for _ in range(1000):
        start = draw.randrange(len(words))
        expected = text = draw.choice(["", " "]).join(words[start : start + draw.randint(1, 3)])
        for pattern, usual in wording._WORDING:
            expected = pattern.sub(usual, expected)
        assert wording.reworded(text) == expected


def test_sides_and_doses_decide_between_entries_that_have_them():
    names = ["Gonarthrose links", "Gonarthrose rechts", "Ramipril 2,5 mg", "Ramipril 5 mg"]
    linker = matcher_of([Entry(str(number), name) for number, name in enumerate(names)])
    texts = ["rechte Gonarthrose", "Ramipril 2.5mg", "Ramipril"]
    assert [match.code for match in linker.match(texts, top=1)] == ["1", "2", None]


def letter(*words, **codes):
    entities, start = [], 0
    for word in words:
        label = "DOSE" if word[0].isdecimal() else "DRUG"
        entities.append(Entity(start, start + len(word), label, code=codes.get(word)))
        start += len(word) + 1
    return Document("a", " ".join(words), entities=tuple(entities))


@pytest.fixture
def drugs(tmp_path):
    return save(tmp_path / "atc.csv", table([("code", "name"), *DRUGS]))


def codes(file):
    return [entity.code for document in read_documents(file) for entity in document.entities]


def test_the_command_writes_codes_and_a_table_of_entities(cli, tmp_path, drugs):
    document = replace(letter("Ramipril", "5mg", "ASS", "Tee"), relations=(Relation("dose", 0, 1),))
    data = save(tmp_path / "in.jsonl", document.to_json())
    doses = save(tmp_path / "doses.csv", "code,name\nD5,5 mg\n")
    out = tmp_path / "out.jsonl"
    pairs = (f"DRUG={drugs}", f"DOSE={doses}")
    outcome = cli("link", data, "--terminology", *pairs, "--out", out, "--top", 2, "--json")
    result = json.loads(outcome.stdout)
    assert [result[key]["DRUG"] for key in ("linked", "ambiguous", "unmatched")] == [1, 1, 1]
    assert codes(out) == ["C09AA05", "D5", None, None]
    written = json.loads(out.read_text("utf-8"))
    assert written["entities"][0]["candidates"][0] == {
        "code": "C09AA05",
        "name": "Ramipril",
        "score": 1,
    }
    assert [entry["code"] for entry in written["entities"][2]["candidates"]] == [
        "B01AC06",
        "N02BA01",
    ]
    assert written["relations"] == [{"label": "dose", "head": 0, "tail": 1}]

    rows = tmp_path / "rows.tsv"
    outcome = cli("link", data, "--terminology", pairs[0], "--out", rows, "--rows", "entities")
    assert "none is sure" in outcome.stdout
    first = next(csv.DictReader(rows.read_text("utf-8-sig").splitlines(), delimiter="\t"))
    assert (first["code"], first["dose"]) == ("C09AA05", "5mg")


def test_coded_spans_keep_their_codes_and_serve_as_synonyms(tmp_path, drugs, caplog):
    coded = letter("Marcumar", "ASS", "Ramipril", Marcumar="B01AA04", ASS="B01AC06", Ramipril="X1")
    new = replace(letter("marcumar", "Acetylsalicylsäure", "Ramipril"), id="b")
    out = tmp_path / "out.jsonl"
    result = link(LinkSettings(iter([new, coded]), {"DRUG": drugs}, out))
    assert codes(out) == ["B01AA04", "B01AC06", "C09AA05", "B01AA04", "B01AC06", "X1"]
    assert (result.linked, result.kept) == ({"DRUG": 3}, {"DRUG": 3})
    assert "are no synonyms: X1" in caplog.text
    link(LinkSettings([new], f"DRUG={drugs}", out, coded=[coded]))
    assert codes(out) == ["B01AA04", "B01AC06", "C09AA05"]
    assert next(read_documents(out)).entities[0].candidates[0].name == "Phenprocoumon"


def test_an_earlier_file_wins_and_earlier_results_are_found_anew(tmp_path, drugs):
    first = link(
        LinkSettings([letter("ASS", "Prednisolon")], {"DRUG": drugs}, tmp_path / "a.jsonl")
    )
    assert codes(first.out) == [None, "H02AB06"]
    ours = save(tmp_path / "ours.csv", "code,name\nB01AC06,ASS\nD07AA03,Prednisolon\n")
    second = link(LinkSettings(first.out, {"DRUG": [ours, drugs]}, tmp_path / "b.jsonl"))
    assert codes(second.out) == ["B01AC06", "D07AA03"]


def test_mistakes_are_named_before_anything_is_written(tmp_path, drugs):
    settings = LinkSettings([letter("ASS")], {"DRUG": drugs}, tmp_path / "out.jsonl")
    for changes, message in [
        ({"terminology": str(drugs)}, "LABEL=FILE"),
        ({"terminology": "DRUG=lost.csv"}, "lost.csv: there is no such file"),
        ({"terminology": {"drug": drugs}}, "No span has the label drug. The labels are: DRUG"),
        ({"data": ["Ramipril am Morgen."]}, "entities"),
        ({"top": 0}, "`top` must be above 0"),
        ({"out": drugs}, "input"),
    ]:
        with pytest.raises(GeistmedError, match=message):
            link(replace(settings, **changes))
    assert list(tmp_path.iterdir()) == [drugs]


def test_the_command_does_not_import_torch(tmp_path, drugs):
    data = save(tmp_path / "in.jsonl", letter("Ramipril").to_json())
    program = "import sys; sys.modules['torch'] = None; from geistmed.cli import main; main()"
    arguments = ["link", data, "--terminology", f"DRUG={drugs}", "--out", tmp_path / "out.jsonl"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)
    assert codes(tmp_path / "out.jsonl") == ["C09AA05"]


def test_the_benchmark_does_not_see_the_right_codes(tmp_path, drugs, capsys):
    gold = letter("Marcumar", "Ramipril", Marcumar="B01AA04", Ramipril="C09AA05")
    data = save(tmp_path / "gold.jsonl", gold.to_json())
    benchmark.main([str(drugs), "--data", str(data), "--size", "20"])
    assert "link, its code: 1 right (50.0%)" in capsys.readouterr().out


@pytest.mark.parametrize("remark", ["a.n.k.", "o.n.A.", "anderenorts nicht klassifiziert"])
def test_what_a_classification_says_of_its_structure_is_no_part_of_a_name(remark):
    (match,) = matcher_of([Entry("G60.9", f"Trophoneurose {remark}")]).match(
        ["Trophoneurose"], top=1
    )
    assert match.code == "G60.9"


def test_an_injury_without_a_site_gets_no_code():
    entries = [
        Entry("T14", "Verletzung an einer nicht näher bezeichneten Körperregion"),
        Entry("T14.2", "Fraktur"),
        Entry("S72", "Fraktur des Femurs"),
    ]
    matches = Matcher(**fit_matcher(entries)).match(["Fraktur", "Fraktur des Femurs"], 1)
    assert [match.code for match in matches] == [None, "S72"]
