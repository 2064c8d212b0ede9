"""`Linker`: pairs, printed codes, brands, the classifier and the cache. The names are invented."""

import json
import random
from itertools import count, product

import numpy as np
import pytest
from openpyxl import Workbook
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression

from geistmed import Document, Entity
from geistmed.clinical.linking import matching, similarity
from geistmed.clinical.linking.link import Linker
from tests.data.samples import save, table

ICD = [
    ("E10", "Diabetes mellitus, Typ 1"),
    ("E10.40+ G63.2*", "Diabetische Polyneuropathie"),
    ("G63.2", "Diabetische Polyneuropathie"),
    ("G63.4", "Polyneuropathie bei Mangelernährung"),
    ("B96.2!", "Escherichia coli als Erreger"),
    ("J18", "Pneumonie"),
    ("J18.1", "Lobärpneumonie"),
    ("J45.9", "Asthma bronchiale"),
    ("M10.0", "Idiopathische Gicht"),
    ("T12", "Fraktur der unteren Extremität"),
]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GEISTMED_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def icd(tmp_path):
    return save(tmp_path / "icd.csv", table([("code", "name"), *ICD], ";"))


def marked(text):
    """Makes a span of each `<...>`."""
    spans, plain = [], ""
    for index, part in enumerate(text.replace(">", "<").split("<")):
        spans += [Entity(len(plain), len(plain) + len(part), "X")] * (index % 2)
        plain += part
    return Document("a", plain, entities=tuple(spans))


def codes(linker, text):
    return [span.code for span in linker.link(marked(text)).entities]


def test_a_pair_has_two_fields_and_its_second_code_never_stands_alone(icd):
    linker = Linker({"X": icd})
    text = "<Diabetische Polyneuropathie> <Pneumonie> <Polyneuropathie bei Mangelernährung>"
    spans = linker.link(marked(f"{text} <Escherichia coli als Erreger>")).entities
    assert [(span.code, span.second_code, span.has_subcodes) for span in spans] == [
        ("E10.40", "G63.2", False),
        ("J18", None, True),
        (None, None, False),
        (None, None, False),
    ]
    assert spans[0].to_dict()["second_code"] == "G63.2"
    assert (linker.name("X", "J18"), linker.name("Y", "J18")) == ("Pneumonie", None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<Pneumonie> (J18.1)", ["J18.1"]),
        ("<Pneumonie (J18.1)>", ["J18.1"]),
        ("<Podagra>, ICD-10: M10.0 G.", ["M10.0"]),
        ("<Podagra>\tM10.0GL\n<Pneumonie>", ["M10.0", "J18"]),
        ("1. M10.0 <Podagra>\n2. J18.1 <Pneumonie>", ["M10.0", "J18.1"]),
        ("Diagnosen: M10.0 <Podagra>, J45.9 <Giemen>", ["M10.0", "J45.9"]),
        ("<Podagra>: M10.0, <Giemen>: J45.9", ["M10.0", "J45.9"]),
        ("<Pneumonie> bei <Asthma> (J18.1)", ["J18.1", "J45.9"]),
        ("<Pneumonie>, seit Mai (J18.1)", ["J18.1"]),
        ("<Nervenleiden> (E10.40† G63.2*)", ["E10.40"]),
        ("<Nervenleiden> (G63.2)", [None]),
        ("<Pneumonie>\nM10.0", ["J18"]),
        ("<Pneumonie>, außerdem eine Gicht (M10.0)", ["J18"]),
        ("<Pneumonie> (J18.7)", ["J18"]),
        ("<Fraktur> T12", [None]),
        ("<Podagra> J18", [None]),
        ("<Beinbruch> (ICD T12)", ["T12"]),
    ],
)
def test_a_printed_code_wins_for_its_own_span(icd, text, expected):
    linker = Linker({"X": icd})
    assert codes(linker, text) == expected
    assert linker.link(linker.link(marked(text))).to_json() == linker.link(marked(text)).to_json()


def test_a_list_of_products_gives_brands_and_the_catalogue_their_titles(tmp_path):
    book = Workbook()
    for row in [
        (None, "Zugelassene Packungen"),
        (
            "Nummer\n\nNuméro",
            "Bezeichnung des Arzneimittels\n\nDénomination",
            "Heilmittelcode",
            "ATC-Code\n\nCode ATC",
        ),
        (1, "Fluidex 2.5 mg, Filmtabletten", "Synthetika", "B01AF02"),
        (1, "Fluidex 5 mg, Filmtabletten", "Synthetika", "B01AF02"),
        (2, "Insulin Longa FlexStift, Lösung", "Biologika", "A10AE04"),
        (3, "Tensil 5 mg, Tabletten", "Synthetika", "C09AA05"),
        (4, "Tensil forte 5/25 mg, Tabletten", "Synthetika", "C09BA05"),
    ]:
        book.active.append(row)
    book.save(tmp_path / "products.xlsx")
    names = ["Apixaban", "Insulin glargin", "Insulin lispro", "Ramipril", "Ramipril und Diuretika"]
    atc = zip(["B01AF02", "A10AE04", "A10AB04", "C09AA05", "C09BA05"], names, strict=True)
    linker = Linker({"X": [tmp_path / "products.xlsx", save(tmp_path / "atc.csv", table(atc))]})
    found = codes(linker, "<Fluidex> <Longa> <Insulin> <Tensil> <Tensil forte>")
    assert found == ["B01AF02", "A10AE04", None, "C09AA05", "C09BA05"]
    assert linker.name("X", "B01AF02") == "Apixaban"


def test_the_command_takes_the_names_of_columns(cli, tmp_path):
    file = save(tmp_path / "a.csv", "Alt;Neu;Wort\nA01;M10;Gicht\nA02;J18;Pneumonie\n")
    data, out = save(tmp_path / "in.jsonl", marked("<Gicht>").to_json()), tmp_path / "out.jsonl"
    cli("link", data, "--terminology", f"X={file}:name=Wort:code=Neu", "--out", out)
    assert json.loads(out.read_text("utf-8"))["entities"][0]["code"] == "M10"


def test_documents_stream(icd):
    endless = (marked(f"<Pneumonie> <Nummer {number}>") for number in count())
    assert next(Linker({"X": icd}).link_all(endless)).entities[0].code == "J18"


def test_the_classifier_chooses_as_logistic_regression_does():
    draw = np.random.default_rng(0)
    targets = draw.integers(8, size=1200)
    chances = draw.random((8, 120)) ** 6  # each category has a few frequent features
    vectors = csr_matrix(draw.random((1200, 120)) < chances[targets], dtype=np.float32) / 4
    vectors = vectors.astype(np.float32)
    weights = similarity.fit_classifier(vectors[:1000], targets[:1000])
    ours = similarity.probabilities(vectors[1000:], **weights)
    theirs = LogisticRegression(C=100).fit(vectors[:1000], targets[:1000]).predict(vectors[1000:])
    assert np.mean(ours.argmax(axis=1) == theirs) > 0.97
    assert np.allclose(ours.sum(axis=1), 1, atol=1e-5)


@pytest.fixture
def large(tmp_path):
    """A category for each organ and condition, whose names differ in a further word."""
    organs = ["Milz", "Leber", "Niere", "Lunge", "Sehne", "Zunge", "Hüfte", "Schulter"]
    conditions = ["Zyste", "Blutung", "Nekrose", "Fistel"]
    draw, rows = random.Random(0), []
    for number, (organ, condition) in enumerate(product(organs, conditions), 10):
        name = f"{condition} der {organ}"
        rows += [(f"K{number}", name), (f"K{number}.9", f"{name}, nicht näher bezeichnet")]
        words = ("".join(draw.choices("bdfgklmnprst", k=7)).title() for _ in range(32))
        rows += [(f"K{number}.1", f"{word}-{name}") for word in words]
    return save(tmp_path / "large.csv", table([("code", "name"), *rows]))


def test_a_near_name_needs_the_classifier_and_the_fit_is_cached(large, tmp_path, monkeypatch):
    text = "<Milzzyste> <gekammerte Zyste der Milz> <Zyste> <Milz> <Zyste der Prostata>"
    first = Linker({"X": large}).link(marked(text))
    assert [span.code and span.code[:3] for span in first.entities] == [
        "K10",
        "K10",
        None,
        None,
        None,
    ]
    assert first.entities[1].code == "K10"  # the text says more than "nicht näher bezeichnet"
    assert first.entities[2].candidates
    monkeypatch.setattr(matching, "fit_matcher", None)
    assert Linker({"X": large}).link(marked(text)).to_json() == first.to_json()


def test_a_changed_file_or_a_damaged_cache_is_fitted_anew(icd, tmp_path):
    assert codes(Linker({"X": icd}), "<Podagra>") == [None]
    (stored,) = (tmp_path / "cache").rglob("*.npz")
    stored.write_bytes(stored.read_bytes()[:-300])
    assert codes(Linker({"X": icd}), "<Pneumonie>") == ["J18"]
    for number in range(10):
        save(icd, f"code;name\nM10.{number};Podagra\n")
        assert codes(Linker({"X": icd}), "<Podagra>") == [f"M10.{number}"]
    assert len(list(stored.parent.iterdir())) == 8


def test_a_cache_that_cannot_be_written_only_warns(icd, monkeypatch, caplog):
    monkeypatch.setenv("GEISTMED_CACHE", str(icd))
    assert codes(Linker({"X": icd}), "<Pneumonie>") == ["J18"]
    assert "cannot be cached" in caplog.text
