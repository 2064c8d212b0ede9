"""brat and UIMA CAS, whose spans lie apart from their text."""

import subprocess
import sys

import cassis
import pytest

from geistmed.data.document import Entity
from geistmed.data.formats import WriteSettings
from geistmed.data.writing import Output
from geistmed.errors import GeistmedError
from tests.data.samples import ENCODINGS, read, save, spans
from tests.data.test_document import links

TEXT = "Frau Öz\nnimmt Aspirin\nforte."
SPANS = [("Öz", "NAME"), ("Aspirin", "DRUG")]


def annotations(text):
    lines = [
        f"T{n}\t{label} {text.index(word)} {text.index(word) + len(word)}\t{word}\n"
        for n, (word, label) in enumerate(SPANS, 1)
    ]
    return "".join(lines) + "\nR1\tTakes Arg1:T1 Arg2:T2\n#1\tAnnotatorNotes T1\tja\n"


FORMS = [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), "\ufeff" + TEXT.replace("\n", "\r\n")]


@pytest.mark.parametrize("saved", FORMS)
@pytest.mark.parametrize("counted", FORMS)
def test_brat_spans_hold_whichever_marks_and_line_ends_they_count(tmp_path, saved, counted):
    save(tmp_path / "a.txt", saved)
    save(tmp_path / "a.ann", annotations(counted))
    save(tmp_path / "annotation.conf", "[entities]")
    for source in (tmp_path, tmp_path / "a.txt", tmp_path / "a.ann", tmp_path / "*.ann"):
        [document] = read(source, "ner")
        assert (document.id, document.text, spans(document)) == ("a", saved, SPANS)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_brat_in_other_encodings(tmp_path, encoding):
    save(tmp_path / "a.txt", TEXT, encoding)
    save(tmp_path / "a.ann", annotations(TEXT).replace("\n", "\r\n"), encoding)
    assert spans(read(tmp_path, "ner")[0]) == SPANS


def test_brat_keeps_gaps_and_attributes_and_joins_across_white_space(tmp_path, caplog):
    save(tmp_path / "a.txt", TEXT)
    lines = ["A1\tNegated T2", "T1\tA 14 21;22 27\tAspirin forte", "T2\tB 0 4;8 13\tFrau nimmt"]
    save(tmp_path / "a.ann", "\n".join([*lines, "A2\tZeit T2 früher", "T3\tC 4 4\t"]))
    [document] = read(tmp_path, "ner")
    assert document.entities == (Entity(0, 13, "B", None, ((0, 4), (8, 13))), Entity(14, 27, "A"))
    assert [x.attributes for x in document.entities] == [{"Negated": True, "Zeit": "früher"}, {}]
    assert "a.ann, line 5: the span is empty" in caplog.text


@pytest.mark.parametrize(
    ("line", "message"),
    [("T1\tA 0 4\tHerr", 'do not cover "Herr"'), ("T1\tA 0 99\tx", "do not"), ("T1 A", "is no")],
)
def test_brat_faults_are_an_error_only_for_the_task(tmp_path, line, message):
    save(tmp_path / "a.txt", TEXT)
    save(tmp_path / "a.ann", line)
    with pytest.raises(GeistmedError, match=f"a.ann, line 1: .*{message}"):
        read(tmp_path, "ner")
    assert read(tmp_path)[0].text == TEXT


def test_brat_keeps_relations_and_codes_and_counts_the_rest_in_one_warning(tmp_path, caplog):
    lines = [
        "R1\tnimmt Arg2:T2 Arg1:T7\t",
        "T2\tDRUG 14 21\tAspirin",
        "T7\tNAME 5 7\tÖz",
        "N1\tReference T2 ATC:B01AC06\t\tAcetylsalicylsäure",
        "N2\tReference T2 ATC:N02BA01\tAcetylsalicylsäure",
        "E1\tGabe:T2 Wer:T7",
        "A1\tNegated E1",
        "R2\tvor Arg1:E1 Arg2:T7",
        "#1\tAnnotatorNotes T2\tgeprüft",
    ]
    for name in "ab":
        save(tmp_path / f"{name}.txt", TEXT)
        save(tmp_path / f"{name}.ann", "\n".join(lines))
    document, _ = read(tmp_path, "spans")
    assert links(document) == [("Öz", "nimmt", "Aspirin")]
    codes = [(entity.code_system, entity.code) for entity in document.entities]
    assert codes == [(None, None), ("ATC", "B01AC06")]
    [warning] = caplog.messages
    assert warning.count("(2, the first in") == 5
    assert all(kind in warning for kind in ("notes", "events", "second codes", "relations"))


def export(folder, suffix, features=("kind",)):
    types = cassis.TypeSystem()
    layer = types.create_type("webanno.custom.PHI")
    token = types.create_type("de.tudarmstadt.ukp.dkpro.core.api.segmentation.type.Token")
    for name in features:
        types.create_feature(layer, name, "uima.cas.String")
    cas = cassis.Cas(types)
    cas.sofa_string = text = "\ufeff😀 " + TEXT  # UIMA counts the emoji twice
    cas.add(token(begin=0, end=2))
    cas.add(layer(begin=3, end=7))
    for word, label in SPANS:
        start = text.index(word)
        cas.add(layer(begin=start, end=start + len(word), **{features[0]: label}))
    if suffix == ".xmi":
        types.to_xml(folder / "TypeSystem.xml")
        cas.to_xmi(folder / "a.xmi")
    else:
        cas.to_json(folder / "a.json")
    return text


@pytest.mark.parametrize("suffix", [".json", ".xmi"])
def test_cas(tmp_path, suffix, caplog):
    text = export(tmp_path, suffix)
    [document] = read(tmp_path, "ner")
    assert (document.id, document.text, spans(document)) == ("a", text, SPANS)
    assert "spans without a label or a text (1," in caplog.text


def test_only_cas_needs_its_extra(tmp_path, monkeypatch):
    export(tmp_path, ".json")
    monkeypatch.setitem(sys.modules, "cassis", None)
    with pytest.raises(GeistmedError, match=r"\[annotation\]"):
        read(tmp_path)
    with pytest.raises(GeistmedError, match=r"\[annotation\]"):
        Output(tmp_path / "out", WriteSettings(out_format="cas"), [])
    assert read(save(tmp_path / "a.json", '[{"text": "Gut."}]'))[0].text == "Gut."


def test_reading_brat_imports_no_library_of_another_format(tmp_path):
    save(tmp_path / "a.txt", TEXT)
    save(tmp_path / "a.ann", annotations(TEXT))
    code = (
        "import sys, geistmed; [_] = geistmed.read_documents(sys.argv[1]); "
        "print(*{'cassis', 'docx', 'lxml', 'mammoth', 'openpyxl', 'pypdfium2'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", code, tmp_path]).strip()


def test_cas_with_several_features_needs_a_choice(tmp_path):
    export(tmp_path, ".json", ("art", "notiz"))
    with pytest.raises(GeistmedError, match=r"label_column`: PHI\.art, PHI\.notiz"):
        read(tmp_path, "ner")
    with pytest.raises(GeistmedError, match="no layer or feature 'x'"):
        read(tmp_path, "ner", label_column="x")
    for name in ("art", "phi.ART", "webanno.custom.PHI.art"):
        assert spans(read(tmp_path, "ner", label_column=name)[0]) == SPANS


def test_xmi_without_its_types_gives_only_the_text(tmp_path):
    text = export(tmp_path, ".xmi")
    (tmp_path / "TypeSystem.xml").unlink()
    assert read(tmp_path)[0].text == text
    with pytest.raises(GeistmedError, match=r"TypeSystem\.xml"):
        read(tmp_path, "ner")


@pytest.mark.parametrize("suffix", [".json", ".xmi"])
def test_cas_features_with_several_values_and_attributes(tmp_path, suffix):
    types = cassis.TypeSystem()
    layer = types.create_type("webanno.custom.Befund")
    for name, kind in {"kind": "StringArray", "verneint": "Boolean", "zeit": "String"}.items():
        types.create_feature(layer, name, f"uima.cas.{kind}")
    cas = cassis.Cas(types)
    cas.sofa_string = "Kein Husten"
    kinds = types.get_type("uima.cas.StringArray")(elements=["A", "B"])
    cas.add(layer(begin=5, end=11, kind=kinds, verneint=True, zeit="jetzt"))
    types.to_xml(tmp_path / "TypeSystem.xml")
    (cas.to_xmi if suffix == ".xmi" else cas.to_json)(tmp_path / f"a{suffix}")
    [document] = read(tmp_path, "ner")
    assert spans(document) == [("Husten", "A"), ("Husten", "B")]
    assert document.entities[0].attributes == {"verneint": True, "zeit": "jetzt"}


@pytest.mark.parametrize("suffix", [".json", ".xmi"])
def test_cas_relation_layers_link_features_and_identifiers(tmp_path, suffix):
    types = cassis.TypeSystem()
    span = types.create_type("webanno.custom.Fund")
    slot = types.create_type("webanno.custom.FundZeitLink", "uima.cas.TOP")
    relation = types.create_type("webanno.custom.Bezug")
    for layer, name in ((span, "art"), (span, "identifier"), (slot, "role"), (relation, "wie")):
        types.create_feature(layer, name, "uima.cas.String")
    for layer, name in ((slot, "target"), (relation, "Governor"), (relation, "Dependent")):
        types.create_feature(layer, name, span)
    types.create_feature(span, "zeit", "uima.cas.FSArray", elementType=slot)
    cas = cassis.Cas(types)
    cas.sofa_string = "abends 5 mg Ramipril"
    time, dose = span(begin=0, end=6, art="ZEIT"), span(begin=7, end=11, art="DOSIS")
    slots = types.get_type("uima.cas.FSArray")(elements=[slot(role="wann", target=time)])
    drug = span(begin=12, end=20, art="MITTEL", identifier="C09AA05", zeit=slots)
    arrow = relation(begin=7, end=11, Governor=drug, Dependent=dose, wie="dosiert")
    cas.add_all([drug, dose, time, arrow])
    types.to_xml(tmp_path / "TypeSystem.xml")
    (cas.to_xmi if suffix == ".xmi" else cas.to_json)(tmp_path / f"a{suffix}")
    [document] = read(tmp_path, "spans")
    assert sorted(links(document)) == [
        ("Ramipril", "dosiert", "5 mg"),
        ("Ramipril", "wann", "abends"),
    ]
    assert [entity.code for entity in document.entities] == [None, None, "C09AA05"]


def test_a_folder_of_xmi_files_may_end_in_xml(tmp_path):
    export(tmp_path, ".xmi")
    (tmp_path / "a.xmi").rename(tmp_path / "a.xml")
    assert [spans(document) for document in read(tmp_path, "spans")] == [SPANS]


@pytest.mark.parametrize("name", ["a.xmi", "a.xml"])
def test_xmi_in_xml_1_1_keeps_its_control_characters(tmp_path, name):
    text = export(tmp_path, ".xmi")
    xml = (tmp_path / "a.xmi").read_text("utf-8").replace("version='1.0'", "version='1.1'")
    save(tmp_path / name, xml.replace("forte.", "forte&#12;&#x1;&#65;"))
    [document] = read(tmp_path / name, "ner")
    assert (document.text, spans(document)) == (text[:-1] + "\f\x01A", SPANS)
