"""Whole projects of annotation tools, as folders and as zips."""

import json
import shutil
import zipfile

import pytest

from geistmed.data import archives
from geistmed.data.document import Document, Entity
from geistmed.data.formats import WriteSettings
from geistmed.data.readers.cas import CAS
from geistmed.errors import GeistmedError
from tests.data.samples import read, save, spans, table
from tests.data.test_document import links

TEXT = "Herr Moos\nhustet."


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder.parent, folder.name)


def save_cas(file, *labels):
    file.parent.mkdir(parents=True, exist_ok=True)
    document = Document("new", TEXT, entities=tuple(Entity(5, 9, x) for x in labels))
    CAS.writer.write([document], file.parent, WriteSettings())
    (file.parent / "new.json").replace(file)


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
    assert "1 document is not annotated yet" in caplog.text
    assert labelled(project / "annotation") == {"a": "ORT", "b": "ARZT"}
    assert labelled(project, None) == {"a": "NAME", "b": "ARZT", "c": None}


def set_states(project, curation, **annotators):
    """Gives `a` a state of curation, and each annotator's `a` and `b` one of annotation."""
    description = {
        "source_documents": [{"name": "a.txt", "state": curation}],
        "annotation_documents": [
            {"name": name, "user": user, "state": state}
            for user, states in annotators.items()
            for name, state in zip(("a.txt", "b.txt"), states, strict=True)
        ],
    }
    save(project / "exportedproject.json", json.dumps(description))


def test_only_what_is_finished_or_curated_is_gold(project, caplog):
    set_states(project, "CURATION_FINISHED", eva=("IN_PROGRESS", "IN_PROGRESS"))
    assert labelled(zipped(project)) == {"a": "NAME"}
    assert "1 document is not marked as finished, and so left out" in caplog.text
    assert labelled(project, None) == {"a": "NAME", "b": None, "c": None}
    assert labelled(project, include_unfinished=True) == {"a": "NAME", "b": "ARZT"}

    save_cas(project / "annotation" / "b.txt" / "jan.json", "ORT")
    set_states(project, "CURATION_IN_PROGRESS", eva=("FINISHED", "IGNORE"), jan=("NEW", "FINISHED"))
    assert labelled(project) == {"a": "ORT", "b": "ORT"}
    assert labelled(project, include_unfinished=True) == {"a": "NAME", "b": "ORT"}

    set_states(project, "ANNOTATION_IN_PROGRESS", eva=("IN_PROGRESS", "IN_PROGRESS"))
    with pytest.raises(GeistmedError, match=r"none of the annotated .*include_unfinished"):
        read(project, "ner")


def test_a_state_is_found_where_macos_has_taken_a_names_umlaut_apart(tmp_path):
    save_cas(tmp_path / "annotation" / "O\u0308z.txt" / "eva.json", "NAME")
    state = {"name": "Öz.txt", "user": "eva", "state": "FINISHED"}
    save(tmp_path / "exportedproject.JSON", json.dumps({"annotation_documents": [state]}))
    assert list(labelled(tmp_path).values()) == ["NAME"]


def test_suggestions_that_were_only_imported_are_no_labels(project):
    shutil.rmtree(project / "source")
    save_cas(project / "annotation" / "c.txt" / "INITIAL_CAS.json", "VORSCHLAG")
    assert labelled(project, None)["c"] is None


def test_ids_come_back_from_a_project_that_imported_our_files(tmp_path):
    ids = ["2024/Weil", "Fall#3+4", "eva@klinik", "-1", "a.txt", "a.jsonl:3", "_x0041_"]
    CAS.writer.write([Document(name, TEXT) for name in ids], tmp_path, WriteSettings())
    for file in list(tmp_path.iterdir()):
        # INCEpTION's rule for the name of a document, in its ValidationUtils.
        assert set(file.name).isdisjoint("#%&{}$!:@+'`=<>\"/\\|?*")
        assert file.name[0] not in "-. "
        (folder := tmp_path / "project" / "curation" / file.name).mkdir(parents=True)
        file.rename(folder / "CURATION_USER.json")
    assert sorted(labelled(tmp_path / "project")) == sorted(ids)


def test_annotators_who_disagree_are_asked_about(project):
    save_cas(project / "annotation" / "b.txt" / "jan.json", "ARZT")
    assert labelled(project)["b"] == "ARZT"
    save_cas(project / "annotation" / "b.txt" / "ute.json", "NAME")
    with pytest.raises(GeistmedError, match=r"eva, jan, ute disagree.*annotator"):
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
    assert "1 document is not annotated yet" in caplog.text
    first = read(file)[0]
    assert (spans(first), first.meta) == ([("Moos\nhustet", "A")], {"fall": 7})
    assert first.entities[0].attributes == {"sicher": "nein"}


def test_label_studios_relations_follow_their_arrows(tmp_path, caplog):
    def on(region_id, tag, start, end, **value):
        return {"id": region_id, "from_name": tag, "value": {"start": start, "end": end, **value}}

    def task(*arrows):
        results = [
            *({"type": "relation", "from_id": "x", "to_id": "y", **arrow} for arrow in arrows),
            on("y", "ner", 10, 16, labels=["B"]),
            on("x", "ner", 5, 9, labels=["A"]),
            on("y", "code", 10, 16, text=["R05"]),
            on("y", "notiz", 10, 16, text=["fraglich"]),
        ]
        return {"completed_by": len(arrows), "result": results}

    arrows = {"direction": "left", "labels": ["von"]}, {"direction": "bi"}, {"labels": ["hat"]}
    tasks = [{"data": {"text": TEXT}, "annotations": [task(*arrows)]}]
    [document] = read(save(tmp_path / "a.json", json.dumps(tasks)), "ner")
    assert sorted(links(document)) == [
        ("Moos", "hat", "hustet"),
        ("Moos", "relation", "hustet"),
        ("hustet", "relation", "Moos"),
        ("hustet", "von", "Moos"),
    ]
    assert [entity.code for entity in document.entities] == ["R05", None]
    assert "notes (1," in caplog.text
    tasks[0]["annotations"].append(task())
    with pytest.raises(GeistmedError, match="disagree"):
        read(save(tmp_path / "a.json", json.dumps(tasks)), "ner")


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


def test_a_cell_of_spans_that_was_cut_off_is_not_taken_for_no_spans(tmp_path):
    row = ["1", "1", "1", TEXT, json.dumps([region("A")])[:-9]]
    header = ["id", "annotator", "annotation_id", "text", "ner"]
    file = save(tmp_path / "a.csv", table([header, row]))
    with pytest.raises(GeistmedError, match="line 2: the spans in column 'ner' are cut off"):
        read(file, "ner")
    assert read(file)[0].text == TEXT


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
