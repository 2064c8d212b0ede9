"""What holds across one patient's documents: known values, surrogates and the key."""

import json
import re
import stat
from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import geistmed
from geistmed.corpus.identifiers.dates import shift_dates
from geistmed.corpus.identifiers.surrogates import SHIFTS
from geistmed.data.names import given_names
from tests import tiny
from tests.data.samples import save


@pytest.fixture
def run(cli, tmp_path):
    def run(rows, *options):
        records = [{"Patient": x, "text": text, "Arzt": "Öz"} for x, text in rows]
        file, out = tiny.write_jsonl(tmp_path / "in.jsonl", records), tmp_path / "out.jsonl"
        outcome = cli(
            "corpus", "anonymize", file, "--out", out, "--group-column", "patient", *options
        )
        assert outcome.code == 0, outcome.stderr
        return [json.loads(line) for line in out.read_text("utf-8").splitlines()]

    return run


def test_a_name_goes_from_all_of_that_patients_documents_and_no_others(run):
    found = run([("P1", "Leber geht."), ("P2", "Leber weich."), ("P1", "Frau Leber kam.")])
    assert [x["text"] for x in found] == ["[NAME] geht.", "Leber weich.", "Frau [NAME] kam."]
    first, second, third = (x["meta"] for x in found)
    assert first == third != second
    assert re.fullmatch("[0-9a-f]{16}", first.pop("patient"))
    assert first == {}


@pytest.mark.parametrize(
    ("typed", "label"),
    [(x, "NAME") for x in ("grünstrauß", "GRUENSTRAUSS", "Grunstrauß", "Grünstraußens", "Jale")]
    + [(x, "DATE") for x in ("03041950", "19500403", "3-4-50", "3 apr 1950")]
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
    text = "Frau Anna Moos, MOOS, Annas Tel. +49 221 4780-12, Nr. K-2024001, 03.04.2024 bis 9.4.24"
    rows, key = [("P1", text), ("P2", text), ("P1", text)], tmp_path / "keys" / "key"
    options = ("--replace", "surrogates", "--key", key)
    first, other, third = (x["text"] for x in run(rows, *options))
    assert first == third != other
    form = r"Frau (\w+) (\w+), (\w+), (\w+) Tel. \+49 \d{3} \d{4}-\d\d, Nr. [A-Z]-\d{7}, "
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
    spans = [found.span(1) for found in re.finditer(r"<(.*?)>", text)]
    return shift_dates(text, spans, days)


@given(
    st.dates(date(2005, 1, 1), date(2090, 1, 1)),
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
        ("<31.2.2024>, <Ostern>, <13.> und sonst nichts", [None, None, None]),
    ],
)
def test_a_date_keeps_its_format_or_gets_its_label(text, wanted):
    assert shifted(text, -411) == wanted


def test_the_marked_dates_of_real_letters_are_shifted(shared_data):
    letters = list(geistmed.read_documents(shared_data / "grascco/test.jsonl", task="ner"))
    made = geistmed.Anonymizer(replace="surrogates", use_spans=True).stream(letters)
    marked = sum(x.label == "DATE" for letter in letters for x in letter.entities)
    assert sum(one.text.count("[DATE]") for one in made) <= 0.05 * marked
