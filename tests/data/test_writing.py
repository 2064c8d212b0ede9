"""What is written reads back whole, or the user is told what does not."""

import csv
import json
from dataclasses import replace

import cassis
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geistmed.claims import claiming
from geistmed.data.document import Document, Entity
from geistmed.data.formats import WriteSettings
from geistmed.data.layout.cells import escape_formulas, unescape_formulas
from geistmed.data.spans import entity_of
from geistmed.data.writing import Output
from geistmed.errors import GeistmedError
from tests.data.samples import read

PLACES = {"jsonl": "a.jsonl", "csv": "a.csv", "tsv": "a.tsv", "excel": "a.xlsx"}
PLACES |= {"label-studio": "a.json", "brat": "a", "cas": "a"}
WORDS = ["Öz", "😀", "U\u0308bel", '"ja"', "'s", "=1+1", "-", "_x000D_", "007", "a,b", "\\n", "<p>"]
GAPS = [" ", "\r\n", "\n", "\u00a0", "\t", ";", " \f", "\u2028"]
NAMES = st.sampled_from(["Übel", "0", "1", "null", "A,B", "=X", "[x]", "a|b"])


@claiming()
def write(documents, out, form=None, **settings):
    Output(out, WriteSettings(out_format=form, **settings), []).write(documents)
    return out


@st.composite
def documents(draw, field):
    text, words = draw(st.sampled_from(["", "\ufeff", " "])), []
    for word in draw(st.lists(st.sampled_from(WORDS), min_size=3, max_size=6)):
        words.append((len(text), len(text) + len(word)))
        text += word + draw(st.sampled_from(GAPS))
    shapes = [[words[0]], [(words[0][0], words[1][1])], [words[0], words[2]], [words[-1]]]
    attributes = st.fixed_dictionaries({}, optional={"verneint": st.just(True), "zeit": NAMES})
    spans = st.builds(entity_of, st.sampled_from(shapes), NAMES, attributes=attributes)
    labels = {
        "entities": st.lists(spans, max_size=3, unique=True).map(sorted).map(tuple),
        "label": NAMES,
        "labels": st.lists(NAMES, max_size=3, unique=True).map(tuple),
    }
    meta = draw(st.dictionaries(st.sampled_from(["Fall", "text", "label", "meta"]), NAMES))
    return Document("", text, meta=meta, **{field: draw(labels[field])})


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
    given = [replace(one, id=f"d{number}") for number, one in enumerate(drawn)]
    out = write(given, tmp_path_factory.mktemp("out") / PLACES[form], form)
    if form in ("brat", "cas"):
        given = [replace(one, meta={}) for one in given]
    if form in ("cas", "label-studio") and task == "ner":
        given = [
            replace(x, entities=tuple(replace(y, fragments=()) for y in x.entities)) for x in given
        ]

    def plain(one):
        spans = one.entities and tuple(sorted(one.entities, key=repr))
        return replace(one, entities=spans).to_dict()

    for own in (task, None):
        assert list(map(plain, read(out, own))) == list(map(plain, given))


@pytest.mark.parametrize("form", PLACES)
def test_the_clinical_letters_come_back_whole(cli, shared_data, tmp_path, form):
    source, out = shared_data / "grascco/test.jsonl", tmp_path / PLACES[form]
    assert cli("inspect", source, "--task", "ner", "--out", out, "--out-format", form).code == 0
    assert {x.id: x for x in read(out, "ner")} == {x.id: x for x in read(source, "ner")}


@given(st.text("='+-@;\n\" a(1"))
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
    with pytest.raises(GeistmedError, match="is not empty"):
        write([], out, form)


def test_what_a_format_cannot_hold_is_said(tmp_path, caplog):
    span = entity_of([(0, 1), (2, 3)], "Mein Fund", score=0.5)
    given = [Document("a", "a-b", entities=(span,), label="X", meta={"Fall": 1})]
    write(given, tmp_path / "cas", "cas")
    assert "fragments (1 documents), label (1 documents), meta (1 documents), scores" in caplog.text
    write(given, tmp_path / "brat", "brat")
    assert "an underscore: Mein Fund" in caplog.text
    with pytest.raises(GeistmedError, match="Excel holds 32,767"):
        write([Document("a", "x" * 40_000)], tmp_path / "a.xlsx")
    assert not (tmp_path / "a.xlsx").exists()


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
