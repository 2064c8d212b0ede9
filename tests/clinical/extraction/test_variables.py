"""The file of variables, and their values for letters and patients."""

import pytest

from geistmed import GeistmedError
from geistmed.clinical.extraction.variables import term_pattern


@pytest.mark.parametrize(
    ("term", "found", "others"),
    [
        ("Pleuraerguss", "Pleuraergüsse,PLEURAERGUSS,Pleuraerguß,Pleuraerguesse", "Pleura"),
        ("Fraktur", "Radiusfrakturen,Frakturspalt,LWK-Fraktur", "Fraktion"),
        ("Infiltrat", "Infiltrate,Infiltraten,Infiltrats", "Infiltration,infiltrativ"),
        ("Zysten", "Nierenzyste,Cyste", "Zystitis"),
        ("arterielle Hypertonie", "arterieller\nHypertonie", "pulmonale Hypertonie"),
        ("ASS", "ASS-Gabe,ass", "Wasser,Assistent"),
        ("Hepatitis B", "Hepatitis-B-Infektion", "Hepatitis C,Hepatitis bei"),
        ("Lp(a)", "Lp(a)", "Lpa"),
    ],
)
def test_a_term_is_found_inflected_and_in_compounds(term, found, others):
    assert all(map(term_pattern(term).search, found.split(",")))
    assert not any(map(term_pattern(term).search, others.split(",")))


@pytest.mark.parametrize(
    ("letter", "wanted"),
    [
        ("Das Bild ist gut.", ""),
        ("[Rippenfraktur](DIAGNOSIS past), keine [Fraktur](DIAGNOSIS negative)", "past"),
        ("[Fraktur](DIAGNOSIS hypothetical)?", ""),
        ("Kein Erguss. Frakturspalt im Radius.", "present"),
        ("Kein Erguss, Frakturspalt im Radius.", "present"),
        ("Kein Erguss, Frakturspalt oder Ödem.", "absent"),
        ("Kein Erguss oder Ödem, aber eine Fraktur.", "present"),
        ("Eine Fraktur ist nicht auszuschließen.", "suspected"),
        ("Eine Fraktur zeigt sich nicht.", "absent"),
        ("Erhöhtes Frakturrisiko.", ""),
        ("Z.n. Fraktur.", "past"),
    ],
)
def test_a_term_has_a_status_with_or_without_a_span(stand_in, letter, wanted):
    assert stand_in.rows(letter, "variables", "x", variables={"x": "Fraktur"}) == [(wanted,)]


def test_a_code_covers_its_subcodes_and_a_range_its_codes(stand_in, terminology):
    letter = "[Pneumonie](DIAGNOSIS), [Varizellen](DIAGNOSIS past), [Xarelto](DRUG stopped)"
    variables = {"a": "J18", "b": ["J18.9"], "c": "j12-J18", "d": "B01AF", "e": "I10 - 25"}
    rows = stand_in.rows(
        letter, "variables", "a b c d e", variables=variables, terminology=terminology
    )
    assert rows == [("present", "present", "present", "stopped", "")]


def test_a_variable_is_of_one_label_and_a_patient_has_the_last_number(stand_in, tmp_path):
    letters = [
        (
            "007",
            "[Kalium](MEASUREMENT) [3](VALUE), dann [3,5](VALUE). [Gicht](DIAGNOSIS) [ASS](DRUG)",
        ),
        ("7", "[Serum-Kalium](MEASUREMENT) [4](VALUE), [Kalium im Urin](MEASUREMENT) [50](VALUE)"),
        ("7", "[Kalium](DRUG), keine [Gicht](DIAGNOSIS negative), [ASS](DRUG stopped)"),
        ("8", "Kalium: 5,5"),
    ]
    data = [{"Fall": patient, "text": stand_in.learn(text)} for patient, text in letters]
    variables = {"k": "Kalium", "gout": "Gicht", "ass": "ASS"}
    tables = stand_in.extract(data, variables=variables, group_column="fall").tables
    assert list(tables["variables"]["k"].fillna(0)) == [3.5, 4, 0, 5.5]
    assert tables["patients"][["patient", "document", *variables]].to_numpy().tolist() == [
        ["007", "1 | 2 | 3", 4, "present", "stopped"],
        ["8", "4", 5.5, "", ""],
    ]
    (file := tmp_path / "variables.csv").write_text("Variable;Match;Label\nk;Kalium;drug\n")
    assert list(stand_in.extract(data[:3], variables=file).tables["variables"]["k"]) == [
        "",
        "",
        "current",
    ]


def test_a_cell_may_list_matches_and_an_unmatched_variable_is_named(stand_in, tmp_path, caplog):
    file = tmp_path / "variables.csv"
    file.write_text('variable,match\na,"Gicht\nZyste"\nA ,"Ileus, *Husten*"\nb,Gciht\n')
    data = [{"text": stand_in.learn(text)} for text in ("Zyste", "Kein Husten")]
    table = stand_in.extract(data, variables=file).tables["variables"]
    assert list(table["a"]) == ["present", "absent"]
    assert "No letter has these variables: b." in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,term\na,Gicht", "needs a header"),
        ("variable,match", "has no variables"),
        ("variable,match\na,Gicht\nb,", "line 3: a row needs"),
        ("variable,match\na,Gicht\nb,J18,J90", "line 3: there are more cells"),
        ("variable,match\na,J18-J12", "line 2: J18-J12 is no range"),
        ("variable,match\na,K57", "line 2: no `terminology` has"),
        ("variable,match\na,B01", "line 2: B01 is a code for DIAGNOSIS and for DRUG"),
        ("variable,match,label\na,Gicht,ill", "line 2: give 'a' one label"),
        ("variable,match\npatient,Gicht", "Rename the variable"),
    ],
)
def test_a_bad_file_is_refused_before_any_letter(stand_in, terminology, tmp_path, content, message):
    (file := tmp_path / "variables.csv").write_text(content + "\n")
    with pytest.raises(GeistmedError, match=message):
        stand_in.extract(["Kein Fieber mehr."], variables=file, terminology=terminology)
    assert not stand_in.read
