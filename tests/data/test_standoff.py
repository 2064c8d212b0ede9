"""brat and UIMA CAS, whose spans lie apart from their text."""

import cassis
import pytest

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


def test_brat_fragments_join_only_across_white_space(tmp_path, caplog):
    save(tmp_path / "a.txt", TEXT)
    save(tmp_path / "a.ann", "T1\tA 14 21;22 27\tAspirin forte\nT2\tB 0 4;8 13\tFrau nimmt\n")
    found = spans(read(tmp_path, "ner")[0])
    assert found == [("Frau", "B"), ("nimmt", "B"), ("Aspirin\nforte", "A")]
    assert "part by part" in caplog.text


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
