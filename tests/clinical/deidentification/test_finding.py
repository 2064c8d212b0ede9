"""What counts as an identifier. The texts here are model-written."""

import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import geistmed
from geistmed.clinical.deidentification.findings import LABELS, Finding, common_label, merge
from geistmed.clinical.ready_models.marks import LAYERS
from tests import tiny
from tests.data.samples import save


def by_patterns(text, **options):
    return geistmed.Anonymizer(patterns_only=True, **options)(text)


@pytest.mark.parametrize(
    ("label", "values"),
    [
        ("DATE", "3.4.2024|03.04.24|3. 4. 2024|2024-04-03|03/04/2024|04/2024|03-04-1950"),
        ("DATE", "3. März 2024|3.Mrz.24|Jänner 2020|Oktober 2012|3.April.1950"),
        ("PHONE", "+49 (0)30 123-456|+43(0)1 40400-0"),
        ("EMAIL", "a.berg@klinik.example|jürgen+x@uni-köln.example"),
        ("URL", "www.praxis-moos.example|https://klinik.example/team?id=4"),
        ("ID", "DE02-1203-0000-0000-2020-51|de02.1203.0000.0000.2020.51|756.1234.5678.97"),
        ("ID", "4711081599|A123456789|K-2024001|DE02 1203 0000 0000 2020 51|65 170839 J 003"),
    ],
)
def test_a_fixed_form_goes_though_the_model_misses_it(label, values, tiny_ready):
    anonymizer = geistmed.Anonymizer()
    anonymizer.detector._predictor = None
    for form in ("NFC", "NFD"):
        for value in unicodedata.normalize(form, values).split("|"):
            assert anonymizer(f"siehe ({value}), dann") == f"siehe ([{label}]), dann"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("vom 2. bis zum 7.10.2024.", "vom [DATE] bis zum [DATE]."),
        ("am 5.11. operiert, seit 2000, ED 3/15", "am [DATE] operiert, seit [DATE], ED [DATE]"),
        ("Tel.: 4711, Fall-Nr. 23/17, 0171/2345678", "Tel.: [PHONE], Fall-Nr. [ID], [PHONE]"),
        ("Herr Prof. Dr. med. K. von Berg kam.", "Herr [NAME_TITLE] [NAME] kam."),
        ("Frau Öztürk-Şahin und Frau M. kamen.", "Frau [NAME] und Frau [NAME] kamen."),
        ("Frau Anna Lena van der Moos-Öz kam.", "Frau [NAME] kam."),
        ("Bei Herrn Moos Hinweis auf Sepsis.", "Bei Herrn [NAME] Hinweis auf Sepsis."),
        ("HERR MÖSS, also Moess, kam.", "HERR [NAME], also [NAME], kam."),
        ("Herr Tann\u00adhof hat Tannhofs Akte.", "Herr [NAME] hat [NAME] Akte."),
        ("Frau Wiesen-\ngrund, Buchen-\r\nweg 4", "Frau [NAME], [STREET]"),
        ("Herr Moos-\nund sonst niemand", "Herr [NAME]-\nund sonst niemand"),
        ("Lindenweg 3a, 50667 Köln", "[STREET], [ZIP] [CITY]"),
        ("Herr Berg, Bergs Knie, BERG, Bergtour", "Herr [NAME], [NAME] Knie, [NAME], Bergtour"),
    ],
)
def test_without_a_model_announced_identifiers_go(text, wanted):
    assert by_patterns(text) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "RR 120/80 mmHg, Hb 12.5 g/dl, Kreatinin 1,02 mg/dl, um 10.30 Uhr, Laktat 3.2. pH 7.4.",
        "Metformin 2000 mg 1-0-1, Ramipril 5/25 mg, bis 2.5 mg, Thrombozyten 250000/µl",
        "Clexane 2000 s.c., Einfuhr 1950, Leukozyten 12300 Thrombozyten 187400, Gewicht 2010 Gramm",
        "NRS 7/10, MMST 12/30, Visus rechts 6/12, ypN2a (4/21), Humalog 12/6/10, Insulin 10-08-12",
        "M. Crohn, V. cava, seine Frau Ängste, um 08.00 12.00 18.00 Uhr, PD unter Therapie",
        "Sehr geehrte Frau Kollegin, sehr geehrter Herr Kollege, Z.n. Hüft-TEP (M16.1), pT2 N0",
    ],
)
def test_no_pattern_takes_a_clinical_figure(text):
    assert by_patterns(text) == text


@given(st.data())
def test_the_kind_of_white_space_changes_nothing(data):
    letter = (
        "Herrn Prof. Dr. Karl Heinz von Öz, Lindenweg 3, 50667 Köln. Frau Tannhof, geb. 3. 4. 1950,"
        " kam am 7. Mai 2024. Tannhofs Sohn: 0221 478 0123, IBAN DE02 1203 0000 0000 2020 51"
    )
    blanks = st.sampled_from(["\n", "\r\n", "\t", "\u00a0", "\u2009", "\u202f", "  ", " \n", " "])
    typed = re.sub(" ", lambda _: data.draw(blanks), letter)
    assert " ".join(by_patterns(typed).split()) == (
        "Herrn [NAME_TITLE] [NAME], [STREET], [ZIP] [CITY]. Frau [NAME], geb. [DATE], kam am "
        "[DATE]. [NAME] Sohn: [PHONE], IBAN [ID]"
    )


@pytest.mark.parametrize(
    ("marked", "wanted"),
    [
        ("<Anna Berg|NAME_DOCTOR> und Anna", "[NAME] und [NAME]"),
        ("<Anna|NAME_PATIENT> <Berg|NAME_DOCTOR>, <Öz,|PER> da", "[NAME], [NAME], da"),
        ("Herr <Klein|NAME_PATIENT>. Klein ist der Herd.", "Herr [NAME]. Klein ist der Herd."),
        ("<Befund|NAME_PATIENT|0.3>: Befund gut", "[NAME]: Befund gut"),
        ("in <Tannau|LOCATION_CITY>, nach Tannau", "in [CITY], nach [CITY]"),
        ("<67|AGE>, <93|AGE>, <fünf|AGE>, <neunzig|AGE>", "67, [AGE], fünf, [AGE]"),
        ("<1980|DATE> g seit <1980|DATE>", "1980 g seit [DATE]"),
        ("bei <Moos.|PER> Dann <K.|PER> da", "bei [NAME]. Dann [NAME] da"),
        ("am 12.<03.2024 in|ID|0.5>", "am [DATE]"),
        ("Patientin Monika <Moos|PER> und Frau <Öz|PER>", "Patientin [NAME] und Frau [NAME]"),
        ("<Moos|PER>-<Tann|PER|0.1> <ambulant|PER|0.1>, <Öz|PER|0.1>", "[NAME] ambulant, Öz"),
        ("Station IV, Zi. 12, Dantestraße 9", "Station [ID], Zi. [ID], [STREET]"),
        (
            "auf Station 2 x täglich, auf Station 500 ml",
            "auf Station 2 x täglich, auf Station 500 ml",
        ),
        ("<Die Milz|PER|0.8> sah <die Öz|PER|0.8>", "Die Milz sah [NAME]"),
        ("(<Vincristin|NAME_DOCTOR|0.4>)", "(Vincristin)"),
        ("Frau Hinweis auf Sepsis", "Frau Hinweis auf Sepsis"),
    ],
)
def test_what_follows_from_the_ready_models_findings(with_marks, marked, wanted):
    assert with_marks(marked) == wanted


def test_every_label_of_the_letters_is_one_of_the_common_set():
    assert {common_label(label) for label in LAYERS["deid"]} == set(LABELS)
    assert [common_label(label) for label in LABELS] == list(LABELS)
    others = ["DRUG", "DOSAGE", "POSTOP", "ORGAN", "Geburtsort", "Geburtsname"]
    assert [common_label(label) for label in others] == [*others[:4], "CITY", "NAME"]


@given(st.text("ab 1.\n", min_size=1, max_size=30), st.data())
def test_whatever_is_found_is_covered(text, data):
    places = st.integers(0, len(text))
    spans = data.draw(st.lists(st.lists(places, min_size=2, max_size=2, unique=True).map(sorted)))
    findings = [Finding(start, end, ["NAME", "ID"][start % 2], "model") for start, end in spans]
    covered = [place for span in merge(text, findings) for place in range(span.start, span.end)]
    assert covered == sorted(set(covered))
    assert set(covered) >= {place for start, end in spans for place in range(start, end)}


def test_a_word_goes_from_a_low_probability_but_gets_no_surrogate(tagger):
    text = "Knie und Lunge in Köln"
    assert geistmed.Anonymizer(tagger)(text) == "Knie und [NAME] in [CITY]"
    assert geistmed.Anonymizer(tagger, min_probability=0.5)(text) == "Knie und Lunge in [CITY]"
    with_surrogates = geistmed.Anonymizer(tagger, replace="surrogates")(text)
    assert re.fullmatch(r"Knie und \[NAME\] in (?!Köln)\w+", with_surrogates)


def test_the_model_reads_past_its_length_special_tokens_and_hyphenation(tagger):
    filler = "Knie [SEP] " * 3 * tiny.SOURCE_LENGTH
    texts = [filler + unicodedata.normalize("NFD", "Köln."), "Kö-\nln"] * 15
    results = geistmed.Anonymizer(tagger).stream(texts)
    assert [result.text for result in results] == [f"{filler}[CITY].", "[CITY]"] * 15


def test_a_model_that_finds_no_entities_is_refused(tmp_path):
    model = tiny.save_source(tmp_path / "model", auto_class="AutoModelForSequenceClassification")
    with pytest.raises(geistmed.GeistmedError, match="finds no entities"):
        geistmed.Anonymizer(model)


def test_leave_takes_whole_labels_and_refuses_unknown_ones(with_marks):
    marked = "<Dr.|NAME_TITLE> <Moos|NAME_DOCTOR> sah <Öz|NAME_PATIENT>"
    assert with_marks(marked, leave="NAME_TITLE") == "Dr. [NAME] sah [NAME]"
    assert with_marks(marked, leave=["NAME_DOCTOR"]) == "[NAME_TITLE] Moos sah [NAME]"
    assert with_marks(marked, leave=["NAME"]) == "[NAME_TITLE] Moos sah Öz"
    with pytest.raises(geistmed.GeistmedError, match="unknown label DATUM"):
        geistmed.Anonymizer(leave="DATUM")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_listed_words_always_go_or_never_do(with_marks, tmp_path, encoding):
    lines = "Dr. Jürgen Öhl\r\nStation Löwenzahn\r\n\r\nBad Tannau\tCITY\r\nGrünholz, Ida\r\n"
    always = save(tmp_path / "always.txt", lines, encoding)
    never = save(tmp_path / "never.txt", "Hämoccult\nMorbus Öhl\n", encoding)
    marked = "OEHL, grünholz, Station Löwenzahn, Station, Bad, Bad Tannau, <Moos Hämoccult|PER>"
    assert with_marks(marked, always=always, never=never) == (
        "[NAME], [NAME], [NAME], Station, Bad, [CITY], [NAME] Hämoccult"
    )


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("Dr. <Berg Marcumar|NAME_DOCTOR|0.6> pausiert", "Dr. [NAME] Marcumar pausiert"),
        ("weiter <lantus|LOCATION_CITY|0.3> abends", "weiter lantus abends"),
        ("Frau <Ida Lantus|NAME_PATIENT|0.95> kam", "Frau [NAME] kam"),
        ("Frau <Ida Foster|NAME_PATIENT|0.6> kam", "Frau [NAME] kam"),
        ("Herr <Udo Ringer|NAME_PATIENT|0.6> kam", "Herr [NAME] kam"),
        ("Frau <Berg Foster|NAME_PATIENT|0.6> kam", "Frau [NAME] kam"),
        ("Frau <Berg-Ringer|NAME_PATIENT|0.6> kam", "Frau [NAME] kam"),
        ("Frau <BERG VALETTE|NAME_PATIENT|0.6> kam", "Frau [NAME] kam"),
        ("Frau <Ida K. Lantus|NAME_PATIENT|0.6> kam", "Frau [NAME] kam"),
        ("bei <Rennie|LOCATION_CITY|0.6> zu Gast", "bei [CITY] zu Gast"),
        ("Herr <Udo Tavor|NAME_PATIENT|0.6> kam", "Herr [NAME] kam"),
        ("Herr <Vendal|NAME_PATIENT|0.6> kam", "Herr [NAME] kam"),
        ("Pat. <Sortis, Anna|NAME_DOCTOR|0.6> kam", "Pat. [NAME] kam"),
    ],
)
def test_a_drug_stays_unless_the_model_is_sure_or_it_could_be_a_name(with_marks, marked, expected):
    assert with_marks(marked) == expected
