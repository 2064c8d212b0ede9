"""The weights that come with the package, on model-written passages that they never learned."""

import pytest

import geistmed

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
