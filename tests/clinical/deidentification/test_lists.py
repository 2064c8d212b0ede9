"""`--known`, `--always` and `--never`, however they are saved. The texts here are model-written."""

import pandas as pd
import pytest

import geistmed
from geistmed.clinical.deidentification.findings import plain
from geistmed.clinical.deidentification.lists import label_of_heading
from tests.data.samples import save


@pytest.fixture
def with_known(tmp_path):
    def run(table, text, encoding="utf-8"):
        known = save(tmp_path / "known.csv", table, encoding)
        anonymizer = geistmed.Anonymizer(patterns_only=True, group_column="pid", known=known)
        anonymizer.detector._patterns = ()  # so that only the table finds anything
        [document] = anonymizer.stream([{"pid": "1000", "text": text}])
        return document.text

    return run


@pytest.mark.parametrize("mark", ["¹", "²³", "⁴⁾", "ᵃ", "①"])
def test_the_mark_of_a_footnote_hides_nothing(with_known, tmp_path, mark):
    text = "Blum* und *Blum, Bad Tannau*, Fall 471123*"
    wanted = "[NAME]* und *[NAME], [CITY]*, Fall [ID]*".replace("*", mark)
    table = "pid;Name;Ort;Fallnr\n1000;Blum;Bad Tannau;471123\n"
    assert with_known(table, text.replace("*", mark)) == wanted
    always = save(tmp_path / "always.txt", f"Ida Blum{mark}\nBad Tannau;CITY\n471123;ID\n", "utf-8")
    anonymizer = geistmed.Anonymizer(patterns_only=True, always=always)
    assert anonymizer(text.replace("*", mark)) == wanted
    assert anonymizer(f"{mark}Frau Berg, Hauptstraße 12{mark}").count("[") == 2
    assert plain(powers := "24 kg/m², 1,73m², 4 cm³, 5 x 10¹²/l, SpO₂, ½") == powers


def test_measures_are_not_searched_for_and_unclear_columns_are_refused(with_known):
    text = "Moos, männlich, Asthma: Metformin 1000 mg, RR 175/95, Heparin 5000 IE, Fall 5000"
    table = "pid;Name;Geschlecht;Gewicht;Größe;Fallnr\n1000;Moos;männlich;95;175;5000\n"
    assert with_known(table, text) == text.replace("Moos", "[NAME]").replace("l 5000", "l [ID]")
    with pytest.raises(geistmed.GeistmedError, match=r"known.csv.*'Diagnose', 'Geburtsgewicht'\."):
        with_known("pid;Name;Diagnose;Geburtsgewicht\n1000;Moos;Asthma;3450\n", text)
    assert with_known("pid;NAME: Nachbar\n1000;Moos\n", text).startswith("[NAME], männlich")


@pytest.mark.parametrize(
    ("label", "headings"),
    [
        ("NAME", "Name, Vorname|Geburtsname|first_name|ANGEHOERIGE|Name der Mutter|Hausärztin 2"),
        ("DATE", "Geb.-Datum|date_of_birth|OP-Datum|DOB|geboren am"),
        ("PHONE", "Tel. Angehörige|Telefon privat|Rufnummer"),
        ("ID", "Fall-ID|CaseId|patid|Versichertennummer"),
        ("CITY", "PLZ, Ort|Geburtsort"),
        (None, "Geburtsgewicht|drug_name|Opioid|Gewicht Patient|Diagnosename|"),
    ],
)
def test_all_of_a_heading_says_what_its_column_holds(label, headings):
    assert {label_of_heading(heading) for heading in headings.split("|")} == {label}


@pytest.mark.parametrize(
    ("cell", "text", "wanted"),
    [
        ("Keinert", "Keinert hat kein Fieber", "[NAME] hat kein Fieber"),
        ("Ka", "Ka kam", "[NAME] kam"),
        ("Moos, Lea *7.5.1961", "Moos, 07051961", "[NAME], [DATE]"),
        ("Jo und Lea Moos, Tel. 0160 98765", "Jo und Tel. 016098765", "[NAME] und Tel. [PHONE]"),
        ("Tim Moos (Sohn)", "Der Sohn Tim", "Der Sohn [NAME]"),
        ("Lea Sohn", "Anruf von Sohn", "Anruf von [NAME]"),
        ("Ay\u0131k Małek Sørensen", "AYIK, Malek, Soerensen", "[NAME], [NAME], [NAME]"),
        ("Ayik", "Ay\u0131k kam", "[NAME] kam"),
        ("Lea Kurz", "kurz klagt über husten", "[NAME] klagt über husten"),
        ("Lea Kurz", "Anruf: kurz, lea. Sie war kurz da", "Anruf: [NAME], [NAME]. Sie war kurz da"),
        ("Lea Kurz", "Visite bei frau kurz", "Visite bei frau [NAME]"),
    ],
)
def test_every_listed_name_goes(with_known, cell, text, wanted):
    assert with_known(f"pid;Angehörige\n1000;{cell}\n", text) == wanted


@pytest.mark.parametrize(
    "cell",
    [
        *("07.05.1961", "5/7/1961", "5/7/61", "7.5.61", "1961-05-07T00:00:00", "7051961"),
        *("22408", "22408,0", "22408.5", "May 7, 1961", "07-May-61", "5/7/1961 12:00:00 AM"),
    ],
)
def test_a_birth_date_is_read_as_programs_write_it(with_known, cell):
    table = f"pid;Geburtsdatum\n1000;{cell}\n"
    assert with_known(table, "7 Mai 1961, 07051961, 22408") == "[DATE], [DATE], 22408"


def test_leading_zeros_may_be_lost_on_either_side(with_known):
    table = "pid;PLZ;Fallnummer\n1000;1067;0048151\n"
    assert with_known(table, "01067, 48151, 0048151") == "[ZIP], [ID], [ID]"


@pytest.mark.parametrize(
    ("heading", "cell", "message"),
    [
        ("Geburtsdatum", "Ostern", "'Ostern' is no date"),
        ("Geburtsdatum", "14/14/1961", "is no date"),
        ("Fallnummer", "4,71108E+11", "has rounded the number"),
        ("Name", "Ay?k", "has lost a letter"),
        ("Name", "MÃ¶ss", "has lost a letter"),
    ],
)
def test_a_cell_that_saving_has_spoiled_is_named(with_known, heading, cell, message):
    with pytest.raises(geistmed.GeistmedError, match=f"line 2, column '{heading}': .*{message}"):
        with_known(f"pid;{heading}\n1000;{cell}\n", "Text")


LETTER = "Station Ahorn, Station, Bad Moosau, Bad, Eva und Tannhof, Innere Chirurgie, Name, Haus"
WITHOUT = "[NAME], Station, [CITY], Bad, [NAME] und [NAME], Innere Chirurgie, Name, Haus"


def with_always(file, text=LETTER):
    return geistmed.Anonymizer(patterns_only=True, always=file)(text)


@pytest.mark.parametrize(
    "person",
    [
        *("Tannhof, Eva", "Tannhof Eva", "EVA TANNHOF", "dr. eva tannhof", "Eva;Tannhof"),
        *("Dr. Eva Tannhof, Innere Medizin", "Tannhof;Eva;Chirurgie", "Dr.;Eva;Tannhof;NAME"),
        *("Eva Tannhof, Udo Moos", '"Tannhof, Eva";', "NAME;Eva Tannhof"),
    ],
)
def test_a_person_is_known_however_the_list_writes_them(tmp_path, person):
    lines = f"Station Ahorn;\nHaus Maria\nBad Moosau;city\n{person}\n"
    assert with_always(save(tmp_path / "always.txt", lines)) == WITHOUT


def test_a_list_gives_the_same_however_a_spreadsheet_saves_it(tmp_path):
    rows = [("Station Ahorn", None), ("Bad Moosau", "CITY"), ("Tannhof, Eva", None)]
    frame = pd.DataFrame(rows, columns=["Name", "Label"])
    frame.to_excel(tmp_path / "always.xlsx", index=False)
    assert with_always(tmp_path / "always.xlsx") == WITHOUT
    for separator, quoting, header in ((";", 0, False), (",", 1, True), ("\t", 0, True)):
        file = tmp_path / f"{ord(separator)}.csv"
        frame.to_csv(file, sep=separator, quoting=quoting, header=header, index=False)
        assert with_always(file) == WITHOUT


@pytest.mark.parametrize(
    "line", ["Klinikum Nord, Moosau", "Moosau;Ort", "Moosau, Tannau, Ahornau", "Moos;Eva;4711"]
)
def test_a_row_that_may_be_several_entries_is_refused(tmp_path, line):
    with pytest.raises(geistmed.GeistmedError, match=r"line 2: .* one entry or two"):
        with_always(save(tmp_path / "always.csv", f"Station Ahorn\n{line}\n"))


@pytest.mark.parametrize("option", ["always", "never"])
@pytest.mark.parametrize("content", ["", ";\r\n;\r\n", "Name;Label\n"])
def test_an_empty_list_is_refused(tmp_path, option, content):
    with pytest.raises(geistmed.GeistmedError, match="has no entries"):
        geistmed.Anonymizer(patterns_only=True, **{option: save(tmp_path / "list.csv", content)})


def test_never_is_read_as_a_table_too(tmp_path):
    pd.DataFrame({"Begriff": ["Holle"]}).to_excel(file := tmp_path / "never.xlsx", index=False)
    anonymizer = geistmed.Anonymizer(patterns_only=True, never=file)
    assert anonymizer("Frau Holle, Frau Moos") == "Frau Holle, Frau [NAME]"


def test_plain_spelling_moves_no_offset_and_keeps_the_signs_of_medicine():
    every = "".join(map(chr, range(0x110000)))
    assert len(plain(every)) == len(every)
    assert plain(medicine := "5 µg/m², ½-0-½, 10³/µl, 37 °C") == medicine


def spelled_with(zero, text):
    """Write a text's digits in another script, and for full-width ones all its other signs too."""
    signs = {ord("0") + n: ord(zero) + n for n in range(10)}
    if zero == "\uff10":
        signs = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
    return text.translate(signs)


@pytest.mark.parametrize("zero", ["\uff10", "\u0660", "\U0001d7ce"])
@pytest.mark.parametrize("side", ["table", "text"])
def test_other_forms_of_digits_hide_nothing(zero, side):
    row = {"pid": "1001", "Name": "Moos, Tel. 0160 98765", "Geburtsdatum": "03.04.1950"}
    row |= {"Fallnummer": "004711", "Telefon": "+49 30 4455"}
    words = ["Moos", "+49 160 98765", "3.4.50", "4711", "030/4455", "1001"]
    stays = " RR 120/80"
    if side == "table":
        row = {name: spelled_with(zero, cell) for name, cell in row.items()}
    else:
        words, stays = [spelled_with(zero, word) for word in words], spelled_with(zero, stays)
    letter = geistmed.Document("1", "; ".join(words) + stays, entities=(), meta={"pid": "1001"})
    [result] = geistmed.Anonymizer(use_spans=True, group_column="pid", known=[row]).stream([letter])
    assert (
        result.text
        == "[NAME]; +[PHONE]; [DATE]; [ID]; [PHONE]; [ID]".replace("+", words[1][0]) + stays
    )
    date = spelled_with(zero, "13.04.2024")
    assert geistmed.Anonymizer(patterns_only=True)(f"Datum {date}") == "Datum [DATE]"
