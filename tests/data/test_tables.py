import csv
import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from geistmed.errors import GeistmedError
from tests.data.samples import ENCODINGS, LINE_ENDS, ROWS, pairs, read, save, spans, table

HEADERS = [None, ("text", "label"), (" TEXT", "Label "), ("Befund", "Fachrichtung")]
TITLES = [[], [["Export Mai 2024"]], [["Export, Station 3", ""], ["", ""]], [["sep=;"], []]]


@st.composite
def sheets(draw):
    header = draw(st.sampled_from(HEADERS))
    rows = [list(row) for row in ([header] if header else []) + ROWS]
    if draw(st.booleans()):
        rows = [row[::-1] for row in rows]
    for _ in range(draw(st.integers(0, 3))):
        rows.insert(draw(st.integers(0, len(rows))), draw(st.sampled_from([[], ["", ""], [" "]])))
    return draw(st.sampled_from(TITLES)) + rows


@settings(max_examples=400)
@given(
    sheets(),
    st.sampled_from(",;\t|"),
    st.sampled_from(ENCODINGS),
    st.sampled_from(LINE_ENDS),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_every_way_to_save_a_table_reads_the_same(
    tmp_path_factory, rows, separator, encoding, line_end, quoting
):
    text = table(rows, separator, line_end, quoting=quoting)
    file = save(tmp_path_factory.getbasetemp() / "a.csv", text, encoding)
    assert pairs(file) == ROWS
    assert [(document.id, document.text) for document in read(file)] == [
        (str(number), text) for number, (text, _) in enumerate(ROWS, 1)
    ]


def workbook(file, rows, **other_sheets):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for name, own in other_sheets.items():
        book.create_sheet(name, 0).append(own)
    book.save(file)
    return file


@given(sheets())
def test_every_way_to_lay_out_a_workbook_reads_the_same(tmp_path_factory, rows):
    file = workbook(tmp_path_factory.getbasetemp() / "a.xlsx", rows)
    if rows[:2] == [["Export Mai 2024"], list(ROWS[0])]:  # nothing sets it apart from the texts
        with pytest.raises(GeistmedError, match=r"row 1: .* is a title, or a text without a label"):
            pairs(file)
    else:
        assert pairs(file) == ROWS


@settings(max_examples=200)
@given(
    st.lists(st.text("ab ü,;\t|\"'\n\r\0", max_size=12), min_size=1, max_size=6),
    st.sampled_from(",;"),
)
def test_any_text_under_a_header_comes_back(tmp_path_factory, texts, separator):
    rows = [(f"Ein langer Befund {text} zum Schluss", "A") for text in texts]
    text = table([("text", "label"), *rows], separator)
    if text.count("\0") < 3:
        assert pairs(save(tmp_path_factory.getbasetemp() / "a.csv", text)) == rows


def test_workbook_numbers_read_as_typed_and_other_sheets_are_named(tmp_path, caplog):
    rows = [("id", "text", "label"), (7, "Erste_x000D_\nZeile", 1), (8, "Noch ein Text", 2.0)]
    first, second = read(workbook(tmp_path / "a.xlsx", rows, Info=["Stand"]), "classify")
    assert (first.id, first.text, first.label, second.label) == ("7", "Erste\r\nZeile", "1", "2")
    assert "not 'Info'" in caplog.text


@pytest.mark.parametrize("word", ["null", "NA", "None", "007", "nan", "1.0"])
def test_words_that_look_missing_stay_strings(tmp_path, word):
    rows = [("text", "label"), (word, word), ROWS[0]]
    assert pairs(save(tmp_path / "a.csv", table(rows))) == rows[1:]
    assert pairs(workbook(tmp_path / "a.xlsx", rows)) == rows[1:]


@pytest.mark.parametrize("tweet", ['"Offen und nie zu', '"Zitat" sagte er', '"Nur ein Zitat"'])
@pytest.mark.parametrize("name", ["a.tsv", "a.txt"])
def test_a_tweet_that_starts_with_a_quote_is_one_row(tmp_path, tweet, name):
    rows = [(tweet, "A"), ("Hier steht noch etwas", "B"), ('und hier endet es"', "A")]
    assert pairs(save(tmp_path / name, "".join(f"{a}\t{b}\n" for a, b in rows))) == rows


@pytest.mark.parametrize("late", ['Er sagte "ja" dazu', "Erst dies\nund dann das"])
def test_quotes_that_begin_far_down_a_tsv_file(tmp_path, late):
    rows = [(f"Der Befund Nummer {number}", "A") for number in range(1500)] + [(late, "B")]
    assert pairs(save(tmp_path / "a.tsv", table(rows, "\t"))) == rows


def test_single_quotes_as_in_10kgnad(tmp_path):
    rows = [("Ein Text; mit Semikolon", "Sport"), ('"Gut", sagt er, geht\'s so', "Web")]
    text = table([row[::-1] for row in rows], ";", quotechar="'")
    assert text.startswith("Sport;'Ein Text; mit Semikolon'\n")
    assert pairs(save(tmp_path / "a.csv", text)) == rows
    assert pairs(save(tmp_path / "b.csv", text.splitlines()[0])) == rows[:1]


def test_a_space_after_each_separator(tmp_path):
    text = 'id, text, label\na, "Erst dies, dann das", X\nb, Kein Befund, Y\n'
    assert pairs(save(tmp_path / "a.csv", text)) == [
        ("Erst dies, dann das", "X"),
        ("Kein Befund", "Y"),
    ]


@pytest.mark.parametrize("header", ["", "text\n", "Befund\n"])
def test_one_column_is_not_split_at_its_commas(tmp_path, header):
    texts = ["Kein Fieber heute, aber viel Husten", "Die Wunde heilt, wie es scheint"]
    texts += ["Sie nimmt 0,4 mg am Tag"]
    assert [
        document.text for document in read(save(tmp_path / "a.csv", header + "\n".join(texts)))
    ] == texts


def test_coarse_labels_by_default_and_columns_by_number_or_name(tmp_path):
    rows = [
        (f"n{n}", text, fine, fine[0])
        for n, ((text, _), fine) in enumerate(zip(ROWS, ["A1", "A2", "B1"] * 2, strict=True))
    ]
    file = save(tmp_path / "a.tsv", table(rows, "\t"))
    assert [(document.id, document.label) for document in read(file, "classify")] == [
        (r[0], r[3]) for r in rows
    ]
    assert pairs(file, label_column="3") == [row[1:3] for row in rows]
    file = save(tmp_path / "b.csv", table([("Nr", "Brief", "Fein", "Grob"), *rows]))
    assert pairs(file, text_column="BRIEF", label_column="fein") == [row[1:3] for row in rows]
    with pytest.raises(GeistmedError, match="'Fein', 'Grob' could each hold the labels"):
        read(file, "classify")


def test_pairs_of_texts_with_and_without_a_task(tmp_path):
    rows = [(text, f"Es gilt die Aussage {n}.", "neutral") for n, (text, _) in enumerate(ROWS)]
    for header in ([], [("Premise", "Hypothesis", "label")]):
        file = save(tmp_path / "a.tsv", table(header + rows, "\t"))
        assert [
            (document.text, document.text_pair, document.label) for document in read(file, "nli")
        ] == rows
        assert [(document.text, document.text_pair) for document in read(file)] == [
            row[:2] for row in rows
        ]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        (["labels"], [["I10|E11"], [""], ["E11"]]),
        (["ICD"], [["I10, E11"], [""], ["E11"]]),
        (["labels"], [["['I10', 'E11']"], ["[]"], ['["E11"]']]),
        (["I10", "E11"], [["1", "x"], ["0", ""], ["0", "1"]]),
    ],
)
def test_several_labels(tmp_path, header, cells):
    rows = [["text", *header]] + [[row[0], *own] for row, own in zip(ROWS, cells, strict=False)]
    found = read(save(tmp_path / "a.csv", table(rows, ";")), "multilabel")
    assert [document.labels for document in found] == [("I10", "E11"), (), ("E11",)]


def test_spans_in_a_cell(tmp_path):
    rows = [("text", "entities"), ("Mit (Aspirin), oral", '[[5, 12, "DRUG"]]'), ("Ohne alles", "")]
    found = read(save(tmp_path / "a.csv", table(rows)), "ner")
    assert list(map(spans, found)) == [[("Aspirin", "DRUG")], []]


def test_a_cell_past_the_csv_modules_limit(tmp_path):
    rows = [("Ein Satz, noch einer.\n" * 60_000, "A"), ROWS[0]]
    assert pairs(save(tmp_path / "a.csv", table([("text", "label"), *rows]))) == rows


def test_skipped_rows_and_labels_that_look_alike_are_reported(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    rows = [["Mein Export"], ["Befund", "Fach"], *ROWS, ["Noch ein Text dazu", "chirurgie"]]
    read(save(tmp_path / "a.csv", table(rows)), "classify")
    assert 'line 1: "Mein Export" is a title' in caplog.text
    assert 'line 2: "Befund | Fach" is the header' in caplog.text
    assert "'Chirurgie' and 'chirurgie'" in caplog.text


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,label\n1,A\n2,B\n", {}, "no column holds texts. The columns are: id, label"),
        ("text\nKein Befund\n", {}, "no column holds the label"),
        ("text,label\nKein Befund,A\n", {"text_column": "brief"}, "no column 'brief'"),
        ("text,label\nKein Befund,A\n", {"label_column": "3"}, "no column '3'"),
        ("text,Text,label\nKein Befund,Doch einer,A\n", {}, "two columns are called"),
        ("text,label\nKein Befund,A\nErst dies, dann das,B\n", {}, "line 3: there are 3 cells"),
        ("text,label\nKein Befund,A\nOhne Etikett,\n", {}, "line 3: the document has no label"),
        ('text,label\n"Eins, zwei",A\n"Drei, vier",A\n"Offen,B\n', {}, "line 4: a quoted cell"),
    ],
)
def test_faults_are_named(tmp_path, text, options, message):
    with pytest.raises(GeistmedError, match=message):
        read(save(tmp_path / "a.csv", text), "classify", **options)


@pytest.mark.parametrize("spelled", [str, int])
def test_a_column_may_be_given_by_its_number(tmp_path, spelled):
    file = save(tmp_path / "a.csv", "Husten\tA\tB\nFieber\tC\tD\n")
    found = pairs(file, header=False, text_column=spelled(1), label_column=spelled(3))
    assert found == [("Husten", "B"), ("Fieber", "D")]


def test_the_user_settles_the_separator_and_the_header(tmp_path):
    file = save(tmp_path / "a.csv", "Brief~Fach\nHusten, Fieber~A\n")
    assert pairs(file, delimiter="~", header=True, label_column="2", text_column="1") == [
        ("Husten, Fieber", "A")
    ]
    file = save(tmp_path / "b.csv", "text,label\nKein Befund heute,label\n")
    assert pairs(file, header=False)[0] == ("text", "label")
    assert read(file, delimiter="none", header=False)[0].text == "text,label"
    with pytest.raises(GeistmedError, match="one character"):
        read(file, delimiter=";;")


def test_a_row_that_may_be_the_header_is_asked_about(tmp_path):
    rows = [("Kein Fieber seit gestern", "A"), ("Die Wunde heilt gut", "B")] * 2
    file = save(tmp_path / "a.csv", table([("Freitext des Befunds", "Art"), *rows]))
    with pytest.raises(GeistmedError, match="may be the header, or a document"):
        read(file)
    assert pairs(file, header=True) == pairs(file, header=False)[1:] == rows
    titled = save(tmp_path / "b.csv", "Export,\n" + file.read_text("utf-8"))
    assert pairs(titled, header=True) == rows


def test_the_row_above_a_single_letter_is_asked_about(tmp_path):
    file = save(tmp_path / "a.csv", table([("Befund", "Fach"), ROWS[0]]))
    with pytest.raises(GeistmedError, match="may be the header, or a document"):
        read(file)
    assert pairs(file, header=True) == pairs(file, text_column="Befund") == ROWS[:1]


def test_a_label_with_a_usual_name_makes_no_header(tmp_path):
    rows = [(text, ("Text", "Bild")[number % 2]) for number, (text, _) in enumerate(ROWS)]
    assert pairs(save(tmp_path / "a.csv", table(rows))) == rows
    rows = [(ROWS[1][0], "Bild"), (ROWS[0][0], "Bild"), ("Die Wunde heilt gut", "Text")]
    assert pairs(save(tmp_path / "a.tsv", table(rows, "\t"))) == rows


def test_a_short_first_text_beside_an_id_is_no_header(tmp_path):
    rows = [(f"F{number}", text) for number, (text, _) in enumerate([("Kein Befund", ""), *ROWS])]
    found = read(save(tmp_path / "a.csv", table(rows)))
    assert [(document.id, document.text) for document in found] == rows


def test_excels_note_of_the_separator_is_no_document(tmp_path):
    assert pairs(save(tmp_path / "a.csv", "sep=;\n" + table(ROWS, ";"))) == ROWS


def test_a_first_column_of_distinct_codes_is_no_label_unless_it_is_named(tmp_path):
    rows = [(f"F{number}", text) for number, (text, _) in enumerate(ROWS)]
    file = save(tmp_path / "a.csv", table([("Fall", "Befund"), *rows]))
    with pytest.raises(GeistmedError, match="label_column"):
        read(file, "classify")
    assert pairs(file, label_column="Fall") == [row[::-1] for row in rows]


def test_other_columns_travel_as_meta(tmp_path):
    rows = [("Fall", "Patient", "Befund", "Kategorie", "Notiz"), ("F1", "007", *ROWS[0], "")]
    file = save(
        tmp_path / "a.csv", table([*rows, ("F2", "008", *ROWS[1], ""), ("F3", "9", *ROWS[2], "x")])
    )
    assert read(file, "classify")[0].meta == {"Fall": "F1", "Patient": "007"}
    assert read(file)[0].meta == {"Fall": "F1", "Patient": "007", "Kategorie": ROWS[0][1]}


def test_a_header_without_rows_holds_no_documents(tmp_path):
    assert read(save(tmp_path / "a.csv", "id,text,entities,patient\n"), "spans") == []


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("header", [[], [("Brief", "Fach")]])
def test_letters_with_more_lines_and_commas_than_their_table(tmp_path, separator, header):
    letter = "Herr Öz, geb. 1950\nHb\t12,1\tg/dl\nKein Fieber, kein Husten; 0,4 mg\n" * 30
    rows = [(f"{text}\n{letter}", label) for text, label in ROWS]
    file = save(tmp_path / "a.csv", table(header + rows, separator))
    assert pairs(file) == rows
    assert [document.text for document in read(file)] == [text for text, _ in rows]


def test_a_first_cell_that_hides_the_separator_is_asked_about(tmp_path):
    rows = [("A", "Kein Befund\n" * 20_000), ("B", "Alles gut, so weit")]
    file = save(tmp_path / "a.csv", table(rows, ";"))
    with pytest.raises(GeistmedError, match="the separator is not clear"):
        read(file)
    assert read(file, delimiter=";", text_column="2")[0].text == rows[0][1]
