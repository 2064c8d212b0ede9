"""The command, its files, and reading them back after corrections."""

import csv

import openpyxl
import pytest

import geistmed
from geistmed import GeistmedError, read_documents
from geistmed.data.view import Page
from tests import tiny

LETTERS = {
    "007/a": "=1+1 [Gicht](DIAGNOSIS), kein [Fieber](DIAGNOSIS negative).\n[ASS](DRUG) [100](DOSE)",
    "007/b": "Keine [Gicht](DIAGNOSIS negative). Husten. Viel Husten.",
    "8/a": "[Hb](MEASUREMENT) [9,5 g/dl](VALUE)",
}
VARIABLES = {"gout": "Gicht", "ass": "ASS", "hb": "Hb"}


@pytest.fixture
def letters(stand_in, tmp_path):
    for name, marked in LETTERS.items():
        (file := tmp_path / "letters" / f"{name}.txt").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(stand_in.learn(marked), "utf-8")
    return tmp_path / "letters"


@pytest.fixture
def study(stand_in, letters, tmp_path):
    out = tmp_path / "study.xlsx"
    return stand_in.extract(letters, out, variables=VARIABLES, group_column="folder").out


def csv_rows(file):
    with open(file, encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def correct(study, sheet, row, **cells):
    book = openpyxl.load_workbook(study)
    header = [cell.value for cell in book[sheet][1]]
    for name, value in cells.items():
        book[sheet].cell(row, header.index(name) + 1).value = value
    book.save(study)


def spans(document):
    return [(span.start, span.end, span.label, span.attributes) for span in document.entities]


def test_the_command_gives_the_spans_of_a_real_model(cli, model, tmp_path):
    texts = ["ASS 5 mg bei Schwindel, keine Fraktur 3", "", "ASS 5 mg"]
    data = tiny.write_jsonl(tmp_path / "a.jsonl", [{"text": t, "Station": "03"} for t in texts])
    result = cli("extract", data, "--out", tmp_path / "out", "--model", model, "--json").json
    assert result["documents"] == 3
    assert "patients" not in result["rows"]
    rows = csv_rows(tmp_path / "out" / "mentions.csv")
    wanted = [span for text in texts for span in geistmed.Predictor(model)(text).entities]
    assert wanted
    assert [(row["text"], row["label"]) for row in rows] == [(s.text, s.label) for s in wanted]
    assert {row["Station"] for row in rows} == {"03"}
    assert cli("evaluate", model, tmp_path / "out", "--json").json["metrics"]["f1"] == 1


def test_a_workbook_keeps_text_as_text_and_numbers_as_numbers(study):
    book = openpyxl.load_workbook(study)
    assert list(book["patients"].values) == [
        ("document", "patient", "gout", "ass", "hb"),
        ("007/a | 007/b", "007", "present", "current", None),
        ("8/a", "8", None, None, 9.5),
    ]
    assert book["medication"]["E2"].value == "100"
    assert not any(cell.data_type == "f" for sheet in book for row in sheet for cell in row)


def test_repeated_ids_and_the_tables_own_names_stay_apart(stand_in):
    data = [{"id": "a", "text": stand_in.learn("[Gicht](DIAGNOSIS)"), "status": "privat"}] * 2
    table = stand_in.extract(data).tables["diagnoses"][["document", "status", "meta.status"]]
    assert table.to_numpy().tolist() == [["a", "present", "privat"], ["a (2)", "present", "privat"]]


def test_bad_input_is_refused_before_the_model_reads(stand_in, letters, study, bert, tmp_path):
    stand_in.read.clear()
    for message, data, settings in [
        ("study.xlsx exists", letters, {"out": study}),
        ("cannot hold several tables", letters, {"out": tmp_path / "study.csv"}),
        ("lies in no patient's folder", letters / "007", {"group_column": "folder"}),
        ("nothing in the column 'Fall'", letters, {"group_column": "Fall"}),
        ("no such file", letters, {"variables": tmp_path / "absent.csv"}),
    ]:
        with pytest.raises(GeistmedError, match=message):
            stand_in.extract(data, **settings)
    assert not stand_in.read


def test_overwriting_spares_the_file_of_variables_and_leaves_no_old_table(
    stand_in, letters, tmp_path
):
    out = stand_in.extract(letters, tmp_path / "out", group_column="folder").out
    with pytest.raises(GeistmedError, match="not empty"):
        stand_in.extract(letters, out)
    stand_in.extract(letters, out, overwrite=True)
    assert not (out / "patients.csv").exists()
    (out / "variables.csv").write_text("variable,match\na,Gicht\n")
    with pytest.raises(GeistmedError, match="would replace"):
        stand_in.extract(letters, out, variables=out / "variables.csv", overwrite=True)


def test_no_two_letters_share_an_id(stand_in):
    letters = [{"id": name, "text": stand_in.learn("gut")} for name in ("a", "a (2)", "a", "a (3)")]
    ids = stand_in.extract(letters).tables["letters"]["document"]
    assert list(ids) == ["a", "a (2)", "a (3)", "a (3) (2)"]


def test_a_bad_letter_can_be_skipped(stand_in, letters):
    (letters / "8" / "b.docx").write_text("broken")
    result = stand_in.extract(letters, skip_bad=True)
    assert result.documents == 3
    assert "b.docx" in result.skipped[0]


def test_a_resumed_run_reads_the_rest_and_equals_an_unbroken_one(
    stand_in, letters, study, monkeypatch
):
    monkeypatch.setattr("geistmed.inference.resuming.SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr("geistmed.clinical.workers.PARCEL_CHARACTERS", 1)
    out, settings = study.with_name("b.xlsx"), {"variables": VARIABLES, "group_column": "folder"}
    del stand_in.known["Hb 9,5 g/dl"]
    with pytest.raises(KeyError):
        stand_in.extract(letters, out, **settings)
    assert not out.exists()
    assert "Gicht" not in next(out.parent.glob(".b.xlsx*unfinished")).read_text()
    stand_in.learn(LETTERS["8/a"])
    stand_in.read.clear()
    stand_in.extract(letters, out, resume=True, **settings)
    assert stand_in.read == ["8/a"]
    assert out.read_bytes() == study.read_bytes()


@pytest.mark.parametrize("name", ["study.xlsx", "study", "study/mentions.csv"])
def test_the_mentions_read_back_as_they_were_found(stand_in, tmp_path, monkeypatch, name):
    monkeypatch.setattr("geistmed.data.workbooks.MAX_ROWS", 100)
    shipped = geistmed.example_letters("findings")
    gold = [letter for letter in shipped if Page(letter.text).text == letter.text][::20]
    gold.append(
        stand_in.known[stand_in.learn("Wort " * 9000 + "[Gicht](DIAGNOSIS family negative)")]
    )
    stand_in.known |= {letter.text: letter for letter in gold}
    stand_in.extract(gold, tmp_path / name.partition("/")[0])
    gold = [letter for letter in gold if letter.entities]
    for old, new in zip(gold, read_documents(tmp_path / name, task="relations"), strict=True):
        assert (new.text, spans(new)) == (old.text, spans(old))
        assert sorted(new.relations) == sorted(old.relations)


def test_corrections_need_no_offsets(study):
    correct(study, "mentions", 3, status="Present")
    correct(study, "mentions", 6, text="Keine Gicht")
    added = {"text": "Husten", "label": "DIAGNOSIS", "status": "past", "evidence": "Viel Husten."}
    correct(study, "mentions", 20, document="007/b", **added)
    first, second, _ = read_documents(study, task="relations")
    assert first.entities[1].attributes == {"status": "present"}
    assert [(span.start, span.end) for span in second.entities] == [(0, 11), (26, 32)]
    assert first.meta == {"patient": "007"}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"text": "Gift"}, "is not in the letter"),
        ({"status": "current"}, "status of a DIAGNOSIS must be"),
        ({"document": "9"}, "has no document"),
        ({"belongs_to": 9}, "belongs to the span 9"),
        ({"text": "Husten", "start": None, "end": None}, "in the letter 2 times"),
    ],
)
def test_a_faulty_correction_is_named_by_its_row(study, cells, message):
    correct(study, "mentions", 6, **cells)
    with pytest.raises(GeistmedError, match=f"sheet 'mentions', row 6: .*{message}"):
        list(read_documents(study, task="relations"))


def test_the_variables_are_labels(study):
    correct(study, "variables", 4, gout=1)
    labels = [letter.labels for letter in read_documents(study, task="multilabel")]
    assert labels == [("gout", "ass"), (), ("gout",)]
    correct(study, "variables", 4, gout="presnt")
    with pytest.raises(GeistmedError, match="row 4: column 'gout'"):
        list(read_documents(study, task="multilabel"))


def test_a_classifier_learns_from_the_variables(stand_in, bert, cli, tmp_path):
    texts = [stand_in.learn(f"{word} Fraktur {n}") for n in range(8) for word in ("Keine", "Eine")]
    stand_in.extract([{"text": t} for t in texts], tmp_path / "s", variables={"x": "Fraktur"})
    arguments = ("--task", "multilabel", "--train", tmp_path / "s", "--epochs", 1)
    outcome = cli("finetune", bert, *arguments, "--out", tmp_path / "classifier")
    assert outcome.code == 0, outcome.stderr
    assert list(geistmed.Predictor(tmp_path / "classifier")("Eine Fraktur").scores) == ["x"]


def test_two_processes_write_the_tables_and_warnings_of_one(
    model, terminology, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("geistmed.clinical.workers.PARCEL_CHARACTERS", 100)
    texts = [f"ASS 5 mg bei Schwindel, keine Fraktur {n}.\n" * (1 + n % 7) for n in range(14)]
    written = []
    for workers in (1, 2):
        caplog.clear()
        settings = {"terminology": terminology, "variables": {"ass": "B01A"}}
        out = tmp_path / f"{workers}.xlsx"
        result = geistmed.extract(
            geistmed.ExtractSettings(texts, out, model=model, workers=workers, **settings)
        )
        written.append((out.read_bytes(), list(caplog.messages)))
    assert written[0] == written[1]
    assert result.rows["medication"] > 0
    with pytest.raises(geistmed.GeistmedError, match="whole letters"):
        geistmed.extract(geistmed.ExtractSettings(texts, model=model, truncate=True))
