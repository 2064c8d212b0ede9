"""Whole projects of annotation tools, zips, and letters as Word or PDF."""

import json
import shutil
import sys
import zipfile

import docx
import pytest
from matplotlib.figure import Figure

from geistmed.data import archives
from geistmed.data.document import Document, Entity
from geistmed.data.formats import WriteSettings
from geistmed.data.writers import cas
from geistmed.errors import GeistmedError
from tests.data.samples import read, save, spans, table

TEXT = "Herr Moos\nhustet."


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder.parent, folder.name)


def save_cas(file, *labels):
    file.parent.mkdir(parents=True, exist_ok=True)
    document = Document(file.stem, TEXT, entities=tuple(Entity(5, 9, x) for x in labels))
    cas.WRITER.write([document], file.parent, WriteSettings())
    next(file.parent.glob(f"*{file.stem}*.json")).rename(file)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "briefe"
    save(folder / "exportedproject.json", "{}")
    save(folder / "log" / "event.log", "")
    for name in "abc":
        save(folder / "source" / f"{name}.txt", TEXT)
        save_cas(folder / "annotation" / f"{name}.txt" / "INITIAL_CAS.json")
    save_cas(folder / "annotation" / "a.txt" / "eva.json", "ORT")
    save_cas(folder / "curation" / "a.txt" / "CURATION_USER.json", "NAME")
    save_cas(folder / "annotation" / "b.txt" / "eva.json", "ARZT")
    return folder


def labelled(source, task="ner", **settings):
    return {x.id: x.entities and x.entities[0].label for x in read(source, task, **settings)}


def test_a_project_gives_curated_before_annotated_and_never_the_import(project, caplog):
    for source in (project, zipped(project), project.parent):
        assert labelled(source) == {"a": "NAME", "b": "ARZT"}
    assert "1 documents are not annotated yet" in caplog.text
    assert labelled(project / "annotation") == {"a": "ORT", "b": "ARZT"}
    assert labelled(project, None) == {"a": "NAME", "b": "ARZT", "c": None}


def test_annotators_who_disagree_are_asked_about(project):
    save_cas(project / "annotation" / "b.txt" / "jan.json", "ARZT")
    assert labelled(project)["b"] == "ARZT"
    save_cas(project / "annotation" / "b.txt" / "ute.json", "NAME")
    with pytest.raises(GeistmedError, match=r"eva, jan, ute disagree.*--annotator"):
        read(project, "ner")
    assert labelled(project, annotator="max, Ute")["b"] == "NAME"
    assert labelled(project, None)["b"] is None


def test_each_annotators_file_may_be_a_zip(project):
    file = project / "annotation" / "b.txt" / "eva.json"
    with zipfile.ZipFile(file.with_suffix(".zip"), "w") as archive:
        archive.write(file, file.name)
    file.unlink()
    assert labelled(zipped(project)) == {"a": "NAME", "b": "ARZT"}


def test_a_project_without_a_secondary_format_gets_advice(project):
    shutil.rmtree(project / "curation")
    (project / "annotation").rename(project / "annotation_ser")
    with pytest.raises(GeistmedError, match="secondary format"):
        read(project, "ner")


def region(label):
    return {"start": 5, "end": 16, "text": "Moos\\nhustet", "labels": [label]}


def annotation(user, label, **more):
    results = [
        {"id": "r", "from_name": "ner", "type": "labels", "value": region(label)},
        {"id": "r", "from_name": "sicher", "value": {"start": 5, "end": 16, "choices": ["nein"]}},
    ]
    return {"completed_by": user, "result": results, **more}


def test_label_studios_json(tmp_path, caplog):
    given = [
        [annotation(1, "A"), annotation(2, "B", was_cancelled=True)],
        [annotation(1, "A"), annotation(2, "B", ground_truth=True)],
        [annotation({"id": 1, "email": "eva@klinik.example"}, "C"), annotation(2, "D")],
        [],
    ]
    guess = [annotation(None, "X")]
    tasks = [
        {"id": n, "annotations": own, "predictions": guess, "data": {"brief": TEXT, "fall": 7}}
        for n, own in enumerate(given)
    ]
    file = save(tmp_path / "a.json", json.dumps(tasks, indent=2))
    with pytest.raises(GeistmedError, match=r"record 3: .*eva@klinik.example, 2 disagree"):
        read(file, "ner")
    assert labelled(file, annotator="2") == {"0": "A", "1": "B", "2": "D"}
    assert "1 documents are not annotated yet" in caplog.text
    first = read(file)[0]
    assert (spans(first), first.meta) == ([("Moos\nhustet", "A")], {"fall": 7})
    assert first.entities[0].attributes == {"sicher": "nein"}


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_label_studios_flat_exports(tmp_path, suffix):
    rows = [
        {"id": 1, "text": TEXT, "annotator": 1, "annotation_id": 1, "ner": [region("A")]},
        {"id": 1, "text": TEXT, "annotator": 2, "annotation_id": 2, "ner": [region("B")]},
        {"id": 2, "text": "Gut.", "annotator": 1, "annotation_id": 3},
    ]
    rows[0]["fach"], rows[1]["fach"] = {"choices": ["Herz", "Lunge"]}, "Herz"
    cells = ([x.get(key, "") for key in rows[0]] for x in rows)
    cells = [[y if isinstance(y, str) else json.dumps(y) for y in x] for x in cells]
    text = json.dumps(rows) if suffix == ".json" else table([list(rows[0]), *cells])
    file = save(tmp_path / f"a{suffix}", text)
    assert labelled(file, annotator="2") == {"1": "B", "2": ()}
    found = read(file, "multilabel", annotator="1", label_column="fach")
    assert [one.labels for one in found] == [("Herz", "Lunge"), ()]


def test_a_zip_reads_as_its_folder_within_a_limit(tmp_path, monkeypatch):
    save(tmp_path / "briefe" / "2024" / "Öz.txt", TEXT)
    save(tmp_path / "briefe" / "b.jsonl", '{"text": "Gut"}')
    file = zipped(tmp_path / "briefe")
    assert read(file) == read(tmp_path / "briefe")
    assert read(file)[1].origin == f"{file}/briefe/b.jsonl, line 1"
    monkeypatch.setattr(archives, "MAX_BYTES", 10)
    with pytest.raises(GeistmedError, match="the limit is"):
        read(file)


def test_a_zips_names_stay_inside_its_scratch_folder(tmp_path, monkeypatch):
    (scratch := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../../../x.txt", TEXT)
    assert [one.text for one in read(tmp_path / "a.zip")] == [TEXT]
    assert list((tmp_path / "a").rglob("*")) == [scratch]


def test_word_files_give_their_tables_and_letterheads_too(tmp_path, monkeypatch):
    letter = docx.Document()
    letter.sections[0].header.paragraphs[0].text = "Klinik Süd"
    letter.add_paragraph("Herr\tMoos\nhustet.")
    first, second = letter.add_table(1, 2).rows[0].cells
    first.text, second.text = "Hb", "12,1"
    letter.save(tmp_path / "a.docx")
    assert read(tmp_path) == [Document("a", "Klinik Süd\n\nHerr\tMoos\nhustet.\nHb\t12,1")]
    monkeypatch.setitem(sys.modules, "docx", None)
    with pytest.raises(GeistmedError, match=r"geistmed\[letters\]"):
        read(tmp_path)
    save(tmp_path / "a.txt", TEXT)
    assert read(tmp_path) == [Document("a", TEXT)]


def test_a_pdf_needs_a_text_layer(tmp_path):
    page = Figure()
    page.figimage([[0, 1]])
    page.savefig(tmp_path / "scan.pdf")
    page.text(0.1, 0.5, "Herr Möss hustet.")
    page.savefig(tmp_path / "a.pdf")
    assert read(tmp_path / "a.pdf") == [Document("a", "Herr Möss hustet.")]
    with pytest.raises(GeistmedError, match="needs OCR"):
        read(tmp_path / "scan.pdf")
