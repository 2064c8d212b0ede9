"""What holds across one patient's documents: known values, surrogates and the key."""

import re
import shutil
import stat
from datetime import date, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import geistmed
from geistmed.clinical.deidentification.dates import shift_dates
from geistmed.clinical.deidentification.surrogates import SHIFTS
from geistmed.data.names import given_names, surnames
from tests import tiny
from tests.clinical.deidentification.helpers import read_rows
from tests.data.samples import save

STORED = Path(__file__).parents[2] / "stored" / "1" / "surrogates"


@pytest.fixture
def run(cli, tmp_path):
    def run(rows, *options):
        records = [{"Patient": name, "text": text, "Arzt": "Öz"} for name, text in rows]
        file, out = tiny.write_jsonl(tmp_path / "in.jsonl", records), tmp_path / "out.jsonl"
        options = ("--patterns-only", "--group-column", "patient", *options)
        outcome = cli("corpus", "anonymize", file, "--out", out, *options)
        assert outcome.code == 0, outcome.stderr
        return read_rows(out)

    return run


def test_a_name_goes_from_all_of_that_patients_documents_and_no_others(run):
    found = run([("P1", "Leber geht."), ("P2", "Leber weich."), ("P1", "Frau Leber kam.")])
    assert [row["text"] for row in found] == ["[NAME] geht.", "Leber weich.", "Frau [NAME] kam."]
    first, second, third = (row["meta"] for row in found)
    assert first == third != second
    assert re.fullmatch("[0-9a-f]{16}", first.pop("patient"))
    assert first == {}


@pytest.mark.parametrize(
    ("typed", "label"),
    [
        (typed, "NAME")
        for typed in ("grünstrauß", "GRUENSTRAUSS", "Grunstrauß", "Grünstraußens", "Jale")
    ]
    + [(typed, "DATE") for typed in ("03041950", "19500403", "3-4-50", "3 apr 1950")]
    + [("ALTE HOFSTRASSE 5", "STREET"), ("alte Hofstr", "STREET"), ("Kleinhausen", "CITY")]
    + [("ab 12-34", "ID"), ("221 4780", None), ("0221/47 80", "PHONE"), ("3450", None)],
)
def test_known_values_are_found_in_any_spelling(run, tmp_path, typed, label):
    table = "Stand Mai\nPatient;Name;Geburtsdatum;Adresse;Telefon;Versicherung\n"
    table += "7;Grünstrauß, Jale;1950-04-03;Alte Hofstr. 5, 50667 Kleinhausen;+49 221 4780;AB1234\n"
    known = save(tmp_path / "known.csv", table, "cp1252")
    [found] = run([("007", f"siehe ({typed}) dort")], "--known", known)
    assert found["text"] == f"siehe ({f'[{label}]' if label else typed}) dort"


def test_surrogates_keep_the_form_and_hold_for_a_patient_and_a_key(run, tmp_path):
    text = "Frau Anna Moos, MOOS, Frau Annas Tel. +49 221 4780-12, Nr. K-2024001, "
    text += "03.04.2024 bis 9.4.24"
    rows, key = [("P1", text), ("P2", text), ("P1", text)], tmp_path / "keys" / "key"
    options = ("--replace", "surrogates", "--key", key)
    first, other, third = (row["text"] for row in run(rows, *options))
    assert first == third != other
    form = r"Frau (\w+) (\w+), (\w+), Frau (\w+) Tel. \+49 \d{3} \d{4}-\d\d, Nr. [A-Z]-\d{7}, "
    found = re.fullmatch(form + r"(\d\d\.\d\d\.\d{4}) bis (\d+\.\d+\.\d\d)", first)
    assert found[1] in given_names("female") - {"Anna"}
    assert (found[3], found[4]) == (found[2].upper(), found[1] + "s")
    days = datetime.strptime(found[6], "%d.%m.%y") - datetime.strptime(found[5], "%d.%m.%Y")
    assert days == timedelta(6)
    assert not re.search("Moos|4780|2024001|03.04.2024", first)
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert run(rows, *options)[0]["text"] == first != run(rows, *options[:2])[0]["text"]
    assert key.read_text().split()[1][:12] not in (tmp_path / "out.jsonl").read_text()


def shifted(text, days):
    marks = enumerate(re.finditer(r"<(.*?)>", text))
    spans = [(mark.start() - 2 * number, mark.end() - 2 * number - 2) for number, mark in marks]
    return shift_dates(re.sub("[<>]", "", text), spans, days)


@given(
    st.dates(date(2005, 1, 1), date(2025, 1, 1)),
    st.sampled_from(SHIFTS),
    st.sampled_from(["%d.%m.%Y", "%d.%m.%y", "%Y-%m-%d", "%d/%m/%Y", "%d. %m. %Y", "%Y%m%d"]),
)
def test_a_date_moves_as_the_calendar_says(day, days, form):
    assert shifted(f"<{day:{form}}>", days) == [f"{day + timedelta(days):{form}}"]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (
            "<3. März 2024>, <Okt. '19>, <4/24>, <1998>",
            ["17. Januar 2023", "Aug. '18", "3/23", "1997"],
        ),
        ("vom <2.> bis <7.10.2024>", ["18.", "23.8.2023"]),
        ("<27.2.> und dann, viel später, <1.3.2024>", ["12.1.", "15.1.2023"]),
        ("<02>-<04/2021>", ["01", "02/2020"]),
        ("<2019/20>, <2019/03>", ["2018/19", "2018/01"]),
        ("<2. März - 5. April 2024>", ["16. Januar - 19. Februar 2023"]),
        ("<01>-<02/2021>", ["12/2019", "01/2020"]),
        ("<10.-20.02.2024>", ["26.12.2022-05.01.2023"]),
        ("<28.12.>-<03.01.2024>", ["12.11.", "18.11.2022"]),
        ("<28.>-<03.04.2024>", [None, "17.02.2023"]),
        ("geb. <3.4.1931>, *<3.4.31>, geb. am <3.4.24>, <3.4.61>", [None, None, None, "17.2.60"]),
        ("<31.2.2024>, <Ostern>, <13.> und sonst nichts", [None, None, None]),
    ],
)
def test_a_date_keeps_its_format_or_gets_its_label(text, wanted):
    assert shifted(text, -411) == wanted


def test_the_marked_dates_of_real_letters_are_shifted(shared_data):
    letters = list(geistmed.read_documents(shared_data / "grascco/train.jsonl", task="ner"))
    made = geistmed.Anonymizer(replace="surrogates", use_spans=True).stream(letters)
    marked = sum(span.label == "DATE" for letter in letters for span in letter.entities)
    assert sum(letter.text.count("[DATE]") for letter in made) <= 0.05 * marked


@given(
    st.dates(date(2005, 1, 1), date(2025, 1, 1)).map(lambda day: day.replace(day=1 + day.day % 9)),
    st.integers(1, 19),
    st.sampled_from(SHIFTS),
    st.sampled_from(
        ["<{:%d.}>-<{:%d.%m.%Y}>", "<{:%d.}-{:%d.%m.%Y}>", "<{:%d.%m.} bis {:%d.%m.%Y}>"]
    ),
)
def test_a_range_keeps_its_length_and_runs_forwards(start, length, days, form):
    written = "-".join(shifted(form.format(start, start + timedelta(length)), days))
    first, last = (re.findall(r"\d+", side) for side in re.split("-|bis", written))
    first += last[len(first) :]  # as a reader completes it
    new_start, new_end = (date(*map(int, reversed(fields))) for fields in (first, last))
    assert (new_start - start, new_end - new_start) == (timedelta(days), timedelta(length))


def test_no_shifted_year_gives_away_an_age_of_ninety():
    anonymizer = geistmed.Anonymizer(patterns_only=True, replace="surrogates")
    text = anonymizer("geboren am 17.08.1930, 93-jährig, Entlassung 2.2.2024")
    assert re.fullmatch(r"geboren am \[DATE\], \[AGE\]-jährig, Entlassung \d+\.\d+\.202\d", text)


def test_a_doubtful_date_gets_its_label_and_no_other_number(with_marks):
    assert with_marks("Laktat <3.2.|DATE|0.6>", replace="surrogates") == "Laktat [DATE]"


@pytest.mark.parametrize(
    ("name", "repeat", "wanted"),
    [
        ("Milz", "Milz", "Milz"),
        ("Leber", "LEBER", "LEBER"),
        ("Milz", "<Milz|NAME_PATIENT|0.05>", "[NAME]"),
        ("Tannhof", "Tannhof", "[NAME]"),
        ("Tannhof", "<Lunge|NAME_PATIENT|0.05>", "Lunge"),
    ],
)
def test_a_repeat_gets_no_surrogate_and_an_organ_stays_unless_it_is_doubted(
    with_marks, name, repeat, wanted
):
    text = with_marks(f"Konsil <{name}|NAME_DOCTOR>: {repeat} gut", replace="surrogates")
    assert re.fullmatch(rf"Konsil (?!{name})\w+: {re.escape(wanted)} gut", text)


def test_cells_without_a_value_and_small_words_are_no_names_but_short_names_are(run, tmp_path):
    table = "Patient,Name,Handy,Geburtsort,Betreuer\n12.0,La,keine,Weil am Rhein,unbekannt\n"
    table += "13.0,von Klein,-,,nicht bestellt\n"
    texts = "La hat am Abend keine Not, Grund unbekannt. Weil am Rhein", "Von klein auf. KLEIN"
    found = run(zip(("12", "13"), texts, strict=True), "--known", save(tmp_path / "k.csv", table))
    assert [row["text"] for row in found] == [
        "[NAME] hat am Abend keine Not, Grund unbekannt. [CITY]",
        "Von klein auf. [NAME]",
    ]


def test_a_table_that_knows_no_patient_is_refused(cli, tmp_path):
    corpus = save(tmp_path / "in.csv", "patient,text\n7,Anruf von Moos wegen der Schmerzen.\n")
    known = save(tmp_path / "known.csv", "patient,name\nP7,Moos\n")
    options = ("--out", tmp_path / "out.jsonl", "--group-column", "patient", "--known", known)
    outcome = cli("corpus", "anonymize", corpus, "--patterns-only", *options)
    assert "No patient of the corpus" in outcome.stderr


def test_added_letters_change_no_surrogate(run, tmp_path):
    names, options = sorted(surnames()), ("--replace", "surrogates", "--key", tmp_path / "key")
    letter, other = (
        ("P1", ", ".join(f"Frau {name}" for name in names[half::2])) for half in (0, 1)
    )
    assert run([letter], *options)[0]["text"] == run([other, letter], *options)[1]["text"]


@pytest.mark.parametrize(
    ("key", "column", "expected"),
    [
        ("made", "patient", "made"),
        ("passphrase", "patient", "passphrase"),
        ("made", None, "ungrouped"),
    ],
)
def test_a_stored_key_gives_its_old_pseudonyms_dates_and_numbers(tmp_path, key, column, expected):
    options = {"key": STORED / f"{key}.key", "group_column": column, "replace": "surrogates"}
    settings = geistmed.AnonymizeSettings(
        STORED / "letters.jsonl", tmp_path / "out.jsonl", use_spans=True, **options
    )
    new, old = read_rows(geistmed.anonymize(settings).out), read_rows(STORED / f"{expected}.jsonl")
    for row in (*new, *old):  # The names come from Faker's lists, which differ by its version.
        row["text"] = re.sub(r"(Frau|Herr)( [A-ZÄÖÜ]\w+)+", "", row["text"])
    assert new == old


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_that_an_editor_saved_again_is_the_same_key(run, tmp_path, encoding):
    key = Path(shutil.copy(STORED / "made.key", tmp_path))
    key.write_bytes(key.read_text().replace("\n", "\r\n").encode(encoding))
    [row] = run([("1001", "Text")], "--key", key)
    assert row["meta"] == read_rows(STORED / "made.jsonl")[0]["meta"]


def test_a_key_that_is_cut_anywhere_or_newer_is_refused(tmp_path):
    whole, key = (STORED / "made.key").read_text().strip(), tmp_path / "key"
    damaged = {whole[:length]: "cut short|empty" for length in range(len(whole))}
    for content, message in (damaged | {whole.replace("-1 ", "-2 "): "newer"}).items():
        key.write_text(content)
        with pytest.raises(geistmed.GeistmedError, match=message):
            geistmed.Anonymizer(patterns_only=True, key=key)


def test_a_key_that_cannot_be_written_whole_leaves_no_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(geistmed.GeistmedError, match="could not be written"):
        geistmed.Anonymizer(patterns_only=True, key=tmp_path / "key")
    assert not list(tmp_path.iterdir())
