"""brat and UIMA CAS, whose spans lie apart from their text."""

import cassis
import pytest

from geistmed.data.document import Entity
from geistmed.errors import GeistmedError
from tests.data.samples import ENCODINGS, read, save, spans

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
    assert "1 spans have no label" in caplog.text


def test_cas_with_several_features_needs_a_choice(tmp_path):
    export(tmp_path, ".json", ("art", "notiz"))
    with pytest.raises(GeistmedError, match=r"--label-column: PHI\.art, PHI\.notiz"):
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


@pytest.mark.parametrize("name", ["a.xmi", "a.xml"])
def test_xmi_in_xml_1_1_keeps_its_control_characters(tmp_path, name):
    text = export(tmp_path, ".xmi")
    xml = (tmp_path / "a.xmi").read_text("utf-8").replace("version='1.0'", "version='1.1'")
    save(tmp_path / name, xml.replace("forte.", "forte&#12;&#x1;&#65;"))
    [document] = read(tmp_path / name, "ner")
    assert (document.text, spans(document)) == (text[:-1] + "\f\x01A", SPANS)
