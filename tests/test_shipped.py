"""The weights that come with the package, on model-written passages that they never learned."""

import shutil

import pytest

import geistmed
from tests import tiny

pytestmark = pytest.mark.shipped


@pytest.fixture(scope="module")
def anonymizer():
    return geistmed.Anonymizer()


@pytest.mark.parametrize(
    ("text", "go", "stay"),
    [
        ("Frau Berg kam am 3.4.2024.", "Berg 2024", "Frau kam"),
        (
            "HERR WIEDEMEYER AUS OSNABRÜCK KLAGT ÜBER SCHWINDEL.",
            "WIEDEMEYER OSNABRÜCK",
            "SCHWINDEL",
        ),
        (
            "Zimmer\tName\tDiagnose\n12\tBrandl\tErysipel\n14\tKaya\tGicht",
            "Brandl Kaya",
            "Erysipel",
        ),
        ("Rückruf beiFrauLindqvist erbeten.", "Lindqvist", "Rückruf erbeten"),
        (
            "Während der Nacht regelrechter Verlauf. Torasemid 10 mg 1-0-0, Kalium 3.9 mmol/l.",
            "",
            "Während regelrechter Torasemid 10 1-0-0 3.9",
        ),
        ("Befundet von Dr. Milz. Die Milz ist nicht vergrößert.", "Dr.~Milz", "Die~Milz"),
    ],
)
def test_identifiers_go_and_medicine_stays(anonymizer, text, go, stay):
    result = anonymizer(text).replace(" ", "~")
    assert [word for word in go.split() if word in result] == []
    assert [word for word in stay.split() if word not in result] == []


@pytest.mark.xfail(strict=True, reason="the weights take these for parts of an identifier")
@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("HERR WIEDEMEYER AUS OSNABRÜCK KLAGT ÜBER SCHWINDEL.", "KLAGT"),
        ("Zimmer\tName\tDiagnose\n12\tBrandl\tErysipel\n14\tKaya\tGicht", "Gicht"),
    ],
)
def test_a_word_beside_an_identifier_stays(anonymizer, text, word):
    assert word in anonymizer(text)


def test_a_letter_gives_its_tables():
    letter = (
        "Diagnosen:\nVorhofflimmern\nGonarthrose rechts\nZ.n. Lungenembolie\n\n"
        "Kein Perikarderguss. Die Aorta ist normal weit. Kreatinin 1,4 mg/dl. "
        "Ibuprofen haben wir abgesetzt.\n\nMedikation bei Entlassung:\nApixaban 5 mg 1-0-1"
    )
    tables = geistmed.extract(geistmed.ExtractSettings([letter])).tables
    assert tables["diagnoses"][["text", "status"]].to_numpy().tolist() == [
        ["Vorhofflimmern", "present"],
        ["Gonarthrose rechts", "present"],
        ["Lungenembolie", "past"],
        ["Perikarderguss", "absent"],
    ]
    assert tables["medication"][["text", "status", "dose", "frequency"]].to_numpy().tolist() == [
        ["Ibuprofen", "stopped", "", ""],
        ["Apixaban", "current", "5 mg", "1-0-1"],
    ]
    assert tables["measurements"][["text", "number"]].to_numpy().tolist() == [["Kreatinin", 1.4]]


@pytest.mark.parametrize("name", ["deid", "findings"])
def test_the_shipped_graph_gives_what_torch_gives_and_needs_none(name, tmp_path):
    texts = [
        letter.text[:size] for letter in geistmed.example_letters(name)[:1] for size in (90, 1500)
    ]
    copy = shutil.copytree(geistmed.ready_model(name), tmp_path / "copy")  # which torch runs
    expected = geistmed.Predictor(copy, device="cpu", precision="fp32")(texts)
    assert expected[1].entities
    assert geistmed.Predictor(name)(texts) == expected
    tiny.run_without(
        f"import geistmed; geistmed.Predictor({name!r})('Knie')", "torch", "transformers"
    )
