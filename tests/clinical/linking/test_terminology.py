"""Terminologies as users have them. The files are model-written, in BfArM's layouts."""

import pytest
from openpyxl import Workbook

from geistmed.clinical.linking.terminology import TerminologyFile, read_terminology
from geistmed.errors import GeistmedError
from tests.data.samples import save, table

PAIRS = [("I10.90", "Hypertonie, essentiell"), ("K35.8", "Appendizitis"), ("R11", "Übelkeit")]


def pairs(file, *columns):
    entries = read_terminology([TerminologyFile(file, *columns)])
    return [(entry.code, entry.name) for entry in entries]


TABLES = {
    "plain": table([("code", "name"), *PAIRS]),
    "no header": table(PAIRS, "\t"),
    "name first": table([pair[::-1] for pair in PAIRS], ";"),
    "own header": table([("Ziffer", "Klartextliches"), *PAIRS], "|"),
    "title": "Katalog 2025\n\n"
    + table([("Nr", "ICD-Kode", "Bezeichnung")], ";")
    + table([(number, *pair) for number, pair in enumerate(PAIRS)], ";", "\r\n"),
    "gaps": "ATC-Code\t\tATC-Bedeutung\t\tDDD-Info\n\t\t\t\t\n"
    + "".join(f"{code}  \t\t{name}\t\t2 g O\n\t\t\t\t\n" for code, name in PAIRS),
    "groups": table(
        [
            ("Gruppencode", "Gruppentitel", "Code", "Titel"),
            *(("A00-Z99", "Alles", *p) for p in PAIRS),
        ]
    ),
    "other codes": table(
        [
            ("Packungscode", "ICD-Code\nCode CIM", "Bezeichnung der Krankheit"),
            *(("7", *p) for p in PAIRS),
        ]
    ),
    "marks": table(
        [(code + mark, name) for (code, name), mark in zip(PAIRS, ("+", "*", ".-"), strict=True)],
        ";",
    ),
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_a_table_gives_its_codes_and_names(tmp_path, text, encoding):
    assert pairs(save(tmp_path / "codes.txt", text, encoding)) == PAIRS


def test_a_workbook_may_have_columns_of_synonyms(tmp_path):
    book = Workbook()
    for row in [("Schlüssel", "Titel", "Synonym 1"), ("007", "Übelkeit", "Nausea"), (8, "Fieber")]:
        book.active.append(row)
    book.save(tmp_path / "codes.xlsx")
    assert pairs(tmp_path / "codes.xlsx") == [
        ("007", "Übelkeit"),
        ("007", "Nausea"),
        ("8", "Fieber"),
    ]


def test_unclear_columns_are_asked_for_and_can_be_named(tmp_path):
    rows = [(f"A0{number}", *pair) for number, pair in enumerate(PAIRS)]
    usual = save(tmp_path / "a.csv", table([("Alter Code", "Neuer Code", "Name"), *rows], ";"))
    with pytest.raises(GeistmedError, match=r"'Alter Code' or 'Neuer Code'.*a.csv:code=COLUMN"):
        pairs(usual)
    own = save(tmp_path / "b.csv", "Liste\n" + table([("Alt", "Neu", "Wort"), *rows], ";"))
    bare = save(tmp_path / "c.csv", table(rows, ";"))
    for file, *columns in [
        (usual, "neuer code"),
        (usual, "2"),
        (own, "Neu", "Wort"),
        (own, "Neu"),
        (own, "2", "3"),
        (bare, "2"),
        (bare, "2", "3"),
    ]:
        assert pairs(file, *columns) == PAIRS
    with pytest.raises(GeistmedError, match=r"no column 'Kode'\. The columns are: Alt, Neu, Wort"):
        pairs(own, "Kode")


@pytest.mark.parametrize(
    ("cell", "code", "second_code"),
    [
        ("5-790.0\N{LEFT RIGHT ARROW}", "5-790.0", ""),
        ("5-820.0 #", "5-820.0", ""),
        ("8-98f.-", "8-98f", ""),
        ("E10.40† G63.2*", "E10.40", "G63.2"),
        ("G63.2* E10.40+", "E10.40", "G63.2"),
        ("N39.0 B96.2!", "N39.0", "B96.2"),
        ("M05-M14", "M05-M14", ""),
        ("8140/3", "8140/3", ""),
    ],
)
def test_a_code_loses_its_marks_and_a_pair_is_taken_apart(tmp_path, cell, code, second_code):
    file = save(tmp_path / "a.csv", f"code;name\n{cell};Etwas\n")
    (entry,) = read_terminology([TerminologyFile(file)])
    assert (entry.code, entry.second_code) == (code, second_code)


def test_terms_of_another_year_get_only_codes_of_the_catalogue(tmp_path):
    catalogue = [(f"I{number}.{digit}", "Titel") for number in range(30, 50) for digit in "01"]
    terms = [
        *((code, "Begriff") for code, _ in catalogue[:30]),
        ("I48.19", "Alt"),
        ("I84.9", "Weg"),
    ]
    files = [save(tmp_path / f"{len(rows)}.csv", table(rows)) for rows in (terms, catalogue)]
    entries = read_terminology([TerminologyFile(file) for file in files])
    assert entries[0].name == "Titel"
    assert {(e.code, e.name) for e in entries if e.name in ("Alt", "Weg")} == {("I48", "Alt")}


def test_a_code_at_the_end_of_a_broken_cell_is_found(tmp_path):
    text = "code\tname\tDosis\nA10BA01\tPhenformin\t0,1 g;\nje Tag A10BA02\tMetformin\t2 g\n"
    assert pairs(save(tmp_path / "a.tsv", text))[1] == ("A10BA02", "Metformin")


def test_rows_that_cannot_be_used_are_counted(tmp_path, caplog):
    assert (
        pairs(save(tmp_path / "a.csv", "code;name\nR11;Übelkeit\n;Fieber\nund mehr;2 g\n"))
        == PAIRS[2:]
    )
    assert "2 rows have no code or no name, and are not used. The first is line 3" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "holds no codes"),
        ("a.csv", "code,name\n", "holds no codes"),
        ("a.csv", "A01;X11;Typhus\nA02;X12;Ruhr\n", "which column holds the codes"),
        ("a.csv", "code,name\nA01,Typhus\nA02,Ruhr, akut\nA03,Pest\n", "line 3: there are 3 cells"),
        ("a.txt", "3;N;X;01;A00;A00.-;A00;A00;Cholera\n4;T;X;01;A0", "line 2: .* not a whole line"),
        ("a.xml", "<ClaML><Class>", "no valid XML"),
        ("a.xml", "<CodeSystem></CodeSystem>", "is no ClaML"),
        ("a.zip", "PK", "Unpack it"),
    ],
)
def test_a_file_that_is_not_clear_is_refused(tmp_path, name, text, message):
    with pytest.raises(GeistmedError, match=message):
        pairs(save(tmp_path / name, text))


def test_the_semicolon_files_of_icd_and_ops(tmp_path):
    icd = "3;N;X;18;R10;R11.-;R11;R11;Übelkeit;Übelkeit;;;P;P;1-094;9;9\r\n"
    icd += '4;T;X;06;G30;G30.9*;G30.9;G309;"Alzheimer";Demenz;Alzheimer;;P;P;1-060;9;9\r\n'
    assert pairs(save(tmp_path / "a.txt", icd)) == [("R11", "Übelkeit"), ("G30.9", '"Alzheimer"')]
    ops = "5;T;X;5;5-42;5-47;5-470.0;N;Appendektomie: Offen;Appendektomie;Offen;;N;N;J\n"
    assert pairs(save(tmp_path / "b.txt", ops)) == [("5-470.0", "Appendektomie: Offen")]


def test_alpha_id_and_the_alphabet_give_icd_codes(tmp_path):
    alpha_id = (
        "1|I1|R11|||||Nausea\n0|I2|R11|||||Alter Begriff\n"
        "1|I3|G30.9+|F00.9*|||1020|Alzheimer-Demenz\n1|I4|||U80.00!|||MRSA\n"
    )
    expected = [("R11", "Nausea"), ("G30.9", "Alzheimer-Demenz"), ("U80.00", "MRSA")]
    assert pairs(save(tmp_path / "a.txt", alpha_id)) == expected
    alphabet = "0|5|1|||||Brechreiz - s. Nausea\n1|1|1|R11||||Nausea (s.a. Übelkeit)\n"
    assert pairs(save(tmp_path / "b.txt", alphabet)) == expected[:1]


def rubric(label, kind="preferred"):
    return f'<Rubric kind="{kind}"><Label xml:lang="de">{label}</Label></Rubric>'


def test_claml_gives_titles_inclusions_and_the_codes_of_modifiers(tmp_path):
    listed = '<Fragment type="list">Ulkus:</Fragment><Fragment type="list">akut</Fragment>'
    claml = f"""<?xml version="1.0" encoding="UTF-8"?>
    <!DOCTYPE ClaML SYSTEM "ClaML.dtd">
    <ClaML version="2.0.0">
      <ModifierClass modifier="four" code=".0">{rubric("Mit Koma")}</ModifierClass>
      <ModifierClass modifier="four" code=".9">{rubric("Ohne Folgen")}</ModifierClass>
      <ModifierClass modifier="five" code="0">
        <Meta name="excludeOnPrecedingModifier" value="four .0"/>{rubric("Stabil")}
      </ModifierClass>
      <ModifierClass modifier="five" code="1">{rubric("Entgleist")}</ModifierClass>
      <Class code="IV" kind="chapter">{rubric("Stoffwechsel")}</Class>
      <Class code="E11" kind="category">
        <ModifiedBy code="four"/><ModifiedBy code="five"/>{rubric("Diabetes")}
        {rubric("Schwangerschaft<Reference>O24</Reference>", "exclusion")}
      </Class>
      <Class code="K25" kind="category"><SubClass code="K25.0"/><SubClass code="K25.1"/>
        <ModifiedBy code="five" all="false"><ValidModifierClass code="1"/></ModifiedBy>
        {rubric("Ulcus")}
      </Class>
      <Class code="K25.0" kind="category"><SuperClass code="K25"/>{rubric("Akut")}
        {rubric("Ulcus: Akut", "preferredLong")}
        {rubric(listed + "<Reference>K92</Reference>", "inclusion")}
      </Class>
      <Class code="K25.1" kind="category">
        <SuperClass code="K25"/><ExcludeModifier code="five"/>{rubric("Altes Ulcus")}
      </Class>
      <Class code="5-470" kind="category"><SubClass code="5-470.0"/>{rubric("Resektion")}</Class>
      <Class code="5-470.0" kind="category"><SuperClass code="5-470"/>{rubric("Offen")}</Class>
    </ClaML>"""
    assert pairs(save(tmp_path / "a.xml", claml)) == [
        ("E11", "Diabetes"),
        ("E11.0", "Diabetes: Mit Koma"),
        ("E11.01", "Diabetes: Mit Koma: Entgleist"),
        ("E11.9", "Diabetes: Ohne Folgen"),
        ("E11.90", "Diabetes: Ohne Folgen: Stabil"),
        ("E11.91", "Diabetes: Ohne Folgen: Entgleist"),
        ("K25", "Ulcus"),
        ("K25.0", "Ulcus: Akut"),
        ("K25.0", "Ulkus: akut"),
        ("K25.01", "Ulcus: Akut: Entgleist"),
        ("K25.1", "Altes Ulcus"),
        ("5-470", "Resektion"),
        ("5-470.0", "Resektion: Offen"),
    ]
