"""What is written reads back whole, or the user is told what does not."""

import csv
import json
import re
import tempfile
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import cassis
import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from geistmed.claims import claiming
from geistmed.data.document import Candidate, Document, Entity, Relation
from geistmed.data.formats import WriteSettings
from geistmed.data.layout.cells import escape_formulas, unescape_formulas
from geistmed.data.spans import entity_of
from geistmed.data.writing import Output
from geistmed.errors import GeistmedError
from tests.data.samples import read, save

PLACES = {"jsonl": "a.jsonl", "csv": "a.csv", "tsv": "a.tsv", "excel": "a.xlsx"}
PLACES |= {"label-studio": "a.json", "brat": "a", "cas": "a"}
WORDS = ["Öz", "😀", "U\u0308bel", '"ja"', "'s", "=1+1", "-", "_x000D_", "007", "a,b", "\\n", "<p>"]
GAPS = [" ", "\r\n", "\n", "\u00a0", "\t", ";", " \f", "\u2028"]
NAMES = st.sampled_from(["Übel", "0", "1", "null", "A,B", "=X", "[x]", "a|b", "I10.9 G"])
ATTRIBUTES = st.sampled_from(["zeit", "type", "label", "code", "1. Grad", "x_type", "-ä"])


@claiming()
def write(documents, out, form=None, **settings):
    Output(out, WriteSettings(out_format=form, **settings), []).write(documents)
    return out


@st.composite
def documents(draw, field):
    text, words = draw(st.sampled_from(["", "\ufeff", " ", "\n"])), []
    for word in draw(st.lists(st.sampled_from(WORDS), min_size=3, max_size=6)):
        words.append((len(text), len(text) + len(word)))
        text += word + draw(st.sampled_from(GAPS))
    shapes = [[words[0]], [(words[0][0], words[1][1])], [words[0], words[2]], [words[-1]]]
    attributes = st.one_of(
        st.dictionaries(ATTRIBUTES, NAMES, max_size=2), st.just({"verneint": True})
    )
    codes = st.none() | NAMES
    spans = st.builds(entity_of, st.sampled_from(shapes), NAMES, attributes=attributes, code=codes)
    labels = {
        "entities": st.lists(spans, max_size=3, unique_by=lambda span: (span.end, span.label)),
        "label": NAMES,
        "labels": st.lists(NAMES, max_size=3, unique=True).map(tuple),
    }
    meta = draw(st.dictionaries(st.sampled_from(["Fall", "text", "label", "meta"]), NAMES))
    document = Document("", text, meta=meta, **{field: draw(labels[field])})
    if not document.entities:
        return document
    indices = st.integers(0, len(document.entities) - 1)
    relations = st.lists(st.builds(Relation, NAMES, indices, indices), max_size=3, unique=True)
    return replace(document, relations=draw(relations))


@pytest.mark.parametrize(
    ("form", "task", "field"),
    [(form, "ner", "entities") for form in PLACES]
    + [
        (form, *one)
        for form in list(PLACES)[:-2]
        for one in (("classify", "label"), ("multilabel", "labels"))
    ],
)
@given(st.data())
def test_what_a_format_holds_comes_back(tmp_path_factory, form, task, field, data):
    drawn = data.draw(st.lists(documents(field), min_size=1, max_size=3))
    given = [replace(one, id=f"d{number}#1/Öz") for number, one in enumerate(drawn)]
    out = write(given, tmp_path_factory.mktemp("out") / PLACES[form], form)
    if form in ("brat", "cas"):
        given = [replace(one, meta={}) for one in given]
    if form in ("cas", "label-studio") and task == "ner":
        given = [
            replace(x, entities=tuple(replace(y, fragments=()) for y in x.entities)) for x in given
        ]

    def plain(document):
        document = document.edit_entities(sort=True)
        return replace(document, relations=sorted(document.relations)).to_dict()

    for wanted in (task, None):
        assert list(map(plain, read(out, wanted))) == list(map(plain, given))


@pytest.mark.parametrize("form", PLACES)
def test_the_clinical_letters_come_back_whole(cli, shared_data, tmp_path, form):
    source, out = shared_data / "grascco/test.jsonl", tmp_path / PLACES[form]
    assert cli("inspect", source, "--task", "ner", "--out", out, "--out-format", form).code == 0
    assert {x.id: x for x in read(out, "ner")} == {x.id: x for x in read(source, "ner")}


@given(st.text("='+-@;\n\" a(1"))
@example("\n=====\nArztbrief")
@example(";+" + "a" * 97 + ";=(")
def test_escaping_formulas_can_be_undone(cell):
    assert unescape_formulas(escape_formulas(cell)) == cell


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    given = [Document("@a", "=1+1;=A1\n- Liste", label="+cmd|x", meta={"=x": "-5"})]
    with write(given, tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as stream:
        assert list(csv.reader(stream)) == [
            ["id", "text", "label", "'=x"],
            ["'@a", "'=1+1;'=A1\n- Liste", "'+cmd|x", "-5"],
        ]
    sheet = openpyxl.load_workbook(write(given, tmp_path / "a.xlsx")).active
    assert {cell.data_type for row in sheet for cell in row} == {"s"}
    assert sheet["B2"].value == given[0].text


@pytest.mark.parametrize("form", ["brat", "cas"])
def test_no_id_leads_out_of_the_folder_or_onto_another_file(tmp_path, form, caplog):
    ids = [
        "../../x",
        str(tmp_path / "x"),
        "a",
        "a",
        "a.txt/b",
        "..",
        "",
        "README",
        "ü" * 300,
        "a\\b",
    ]
    out = write(
        [Document(x, f"Text {n}") for n, x in enumerate(ids)], tmp_path / "in" / "out", form
    )
    assert list(tmp_path.glob("*")) + list(tmp_path.glob("in/*")) == [out.parent, out]
    assert sorted(one.text for one in read(out)) == [f"Text {n}" for n in range(len(ids))]
    assert "their files have other names" in caplog.text
    assert {document.id for document in read(out)} >= set(ids) - {"", "ü" * 300}
    with pytest.raises(GeistmedError, match="is not empty"):
        write([], out, form)


def test_what_a_format_cannot_hold_is_said(tmp_path, caplog):
    span = entity_of([(0, 1), (2, 3)], "Mein Fund", score=0.5)
    given = [Document("a", "a-b", entities=(span,), label="X", meta={"Fall": 1})]
    write(given, tmp_path / "cas", "cas")
    assert "fragments (1 document), label (1 document), meta (1 document), scores" in caplog.text


def test_brat_gets_only_names_that_it_takes_and_shows_the_real_ones(tmp_path):
    entity = Entity(0, 4, "Übel.1", attributes={"Größe": "a, b"}, code="R11", code_system="ICD")
    given = Document("a", "Übel", entities=(entity,), relations=(Relation("hat Maß", 0, 0),))
    out = write([given], tmp_path / "a", "brat")
    for line in (out / "annotation.conf").read_text("utf-8").splitlines():
        assert re.fullmatch(r"[a-zA-Z0-9_-]+|\[\w+\]|<OVERLAP>", line.split("\t")[0])
    assert "_x00DC_bel_x002E_1 | Übel.1\n" in (out / "visual.conf").read_text("utf-8")
    assert "N1\tReference T1 ICD:R11\tÜbel\n" in (out / "a.ann").read_text("utf-8")
    assert read(out)[0].to_dict() == given.to_dict()


def test_a_text_too_long_for_a_cell_of_excel_continues_in_the_next(tmp_path, caplog):
    text = "😀\r\n =_x000D_ Befund " * 5000
    entities = tuple(Entity(start, start + 1, "A") for start in range(0, 20_000, 20))
    given = [Document("a", "kurz", entities=()), Document("b", text, entities=entities)]
    assert read(write(given, tmp_path / "a.xlsx"), "ner") == given
    assert "longer values of 'entities' continue" in caplog.text


def test_a_workbook_has_no_date_and_leaves_no_named_scratch_file(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    seen, add_member = [], zipfile.ZipFile.open

    def watching(*args, **kwargs):
        seen.append(list(scratch.iterdir()))
        return add_member(*args, **kwargs)

    monkeypatch.setattr(zipfile.ZipFile, "open", watching)
    out = write([Document("a", "Frau Öz")], tmp_path / "a.xlsx")
    assert seen
    assert not any(seen)
    with zipfile.ZipFile(out) as archive:
        assert {member.date_time[0] for member in archive.infolist()} == {1980}
    assert openpyxl.load_workbook(out).properties.modified.year == 1980


RAMIPRIL = Candidate("C09AA05", "Ramipril", 1.0)
LETTER = Document(
    "brief",
    "Ramipril 5 mg 1-0-0, später 10 mg. Kein Husten.",
    entities=(
        Entity(0, 8, "DRUG", 0.9, code="C09AA05", candidates=(RAMIPRIL,)),
        Entity(9, 13, "DOSE"),
        Entity(14, 19, "FREQUENCY"),
        Entity(28, 33, "DOSE"),
        Entity(40, 46, "DIAGNOSIS", attributes={"negated": True, "dose": "x"}),
    ),
    relations=(Relation("dose", 0, 3), Relation("dose", 0, 1), Relation("frequency", 0, 2)),
    meta={"patient": "007", "start": "2024"},
)


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_a_table_can_have_a_row_for_each_entity(tmp_path, name, caplog):
    out = write([Document("leer", "Gut.", entities=()), LETTER], tmp_path / name, rows="entities")
    if name == "a.csv":
        header, *rows = csv.reader(out.read_text("utf-8-sig").splitlines())
    else:
        header, *rows = openpyxl.load_workbook(out).active.values
        assert rows[0][5:8] == (0, 8, 0.9)
    assert ",".join(header) == (
        "id,patient,meta.start,text,label,start,end,score,negated,dose,code,code_name,"
        "relation.dose,frequency"
    )
    lines = [",".join("" if cell is None else str(cell) for cell in row) for row in rows]
    assert len(lines) == 5
    assert lines[0] == "brief,007,2024,Ramipril,DRUG,0,8,0.9,,,C09AA05,Ramipril,5 mg | 10 mg,1-0-0"
    assert lines[4] == "brief,007,2024,Husten,DIAGNOSIS,40,46,,true,x,,,,"
    assert "1 document has no entities" in caplog.text


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("a.jsonl", {"rows": "entities"}, "writes a table"),
        ("a.csv", {"rows": "spans"}, "takes documents or entities"),
        ("a.csv", {"rows": "entities"}, "document's label, and no entities"),
        ("a", {"out_format": "cas", "cas_layer": "PHI"}, "LAYER.FEATURE"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_document(
    tmp_path, name, settings, message
):
    with claiming(), pytest.raises(GeistmedError, match=message):
        Output(tmp_path / name, WriteSettings(**settings), []).require("label")


def test_inception_gets_the_layers_that_attributes_and_relations_need(tmp_path, caplog):
    caplog.set_level("INFO", "geistmed")
    out = write([Document("leer", "Gut.", entities=()), LETTER], tmp_path / "a", "cas")
    assert "Span with the features value (String), negated (Boolean), dose (String)" in caplog.text
    assert (out / "TypeSystem.xml").read_bytes().startswith(b"<?xml")  # how INCEpTION tells one
    types = cassis.load_typesystem(out / "TypeSystem.xml")
    cas = cassis.load_cas_from_json(out.joinpath("brief.json").read_text("utf-8"), types)
    arrows = cas.select("webanno.custom.SpanRelation")
    assert [arrow.get_covered_text() for arrow in arrows] == ["5 mg", "1-0-0", "10 mg"]
    assert {arrow.Governor.code for arrow in arrows} == {"C09AA05"}


def test_label_studios_interface_offers_all_that_the_predictions_use(tmp_path):
    classified = Document("b", "Gut.", label="<a>", scores={"<a>": 0.6, "b": 0.4})
    tasks = json.loads(
        write([LETTER, classified], tmp_path / "a.json", "label-studio").read_bytes()
    )
    view = ElementTree.parse(tmp_path / "a.interface.xml").getroot()
    offered = {
        (tag.get("name"), tag.tag.lower()): [choice.get("value") for choice in tag] for tag in view
    }
    assert offered[None, "relations"] == ["dose", "frequency"]
    assert offered["class", "choices"] == ["<a>", "b"]
    for result in (result for task in tasks for result in task["predictions"][0]["result"]):
        if result["type"] != "relation":
            used = result["value"].get(result["type"], ())
            assert set(used) <= set(offered[result["from_name"], result["type"]])


def test_doccanos_relations_refer_to_ids(tmp_path):
    spans = [
        {"id": 71, "label": "DOSE", "start_offset": 9, "end_offset": 13},
        {"id": 0, "label": "DRUG", "start_offset": 0, "end_offset": 8},
    ]
    relations = [{"id": 5, "from_id": 0, "to_id": 71, "type": "dose"}]
    line = json.dumps({"text": LETTER.text, "entities": spans, "relations": relations})
    [document] = read(save(tmp_path / "a.jsonl", line), "ner")
    assert (document.relations, document.meta) == ((Relation("dose", 1, 0),), {})


@pytest.mark.parametrize("ends", [{"head": 0, "tail": 1}, {"head": -1, "tail": 0}, {"tail": 0}])
def test_a_relation_to_no_entity_is_an_error_only_for_a_task(tmp_path, ends):
    record = {"text": "Husten", "entities": [[0, 6, "A"]], "relations": [{"label": "r", **ends}]}
    file = save(tmp_path / "a.jsonl", json.dumps(record))
    with pytest.raises(GeistmedError, match=r"line 1: .*relation.*indices"):
        read(file, "ner")
    assert read(file)[0].relations == ()
    save(file, json.dumps(record | {"relations": "Tochter"}))
    assert read(file, "ner")[0].meta == {"relations": "Tochter"}


def test_the_tools_get_the_shapes_that_they_import(tmp_path):
    given = [Document("a", "😀 Öz", entities=(Entity(2, 4, "NAME", 0.5),))]
    stored = json.loads(
        (write(given, tmp_path / "a", "cas", cas_layer="PHI.kind") / "a.json").read_bytes()
    )
    [span] = [x for x in stored["%FEATURE_STRUCTURES"] if x["%TYPE"] == "webanno.custom.PHI"]
    assert (span["begin"], span["end"], span["kind"]) == (3, 5, "NAME")  # in UTF-16 units
    assert cassis.load_cas_from_json(json.dumps(stored)).sofa_string == "😀 Öz"
    [task] = json.loads(write(given, tmp_path / "a.json", "label-studio").read_bytes())
    [result] = task["predictions"][0]["result"]
    assert result["value"] == {"start": 2, "end": 4, "text": "Öz", "labels": ["NAME"]}
    assert (result["score"], task["predictions"][0]["score"]) == (0.5, 0.5)
