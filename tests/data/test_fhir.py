"""FHIR's DocumentReference, and the HTML that it may hold. The letters are model-written."""

import base64
import json

import pytest

from geistmed.data.pages.html import html_text
from geistmed.data.reading import read_documents
from geistmed.errors import GeistmedError
from tests.data.samples import read, save
from tests.data.test_letters import paragraph, word_file
from tests.data.test_pdf import line, pdf_bytes

TEXT = "Frau Möss ist fieberfrei."
PATIENT = {"resourceType": "Patient", "id": "7"}


def attachment(content=TEXT, content_type="text/plain; charset=utf-8"):
    content = content.encode() if isinstance(content, str) else content
    return {"contentType": content_type, "data": base64.b64encode(content).decode()}


def reference(name, *attachments, **fields):
    content = [{"attachment": part} for part in attachments or [attachment()]]
    return {"resourceType": "DocumentReference", "id": name, "content": content, **fields}


def bundle(*resources):
    entries = [{"fullUrl": f"urn:uuid:{part['id']}", "resource": part} for part in resources]
    return {"resourceType": "Bundle", "id": "all", "entry": entries}


def ndjson(folder, *resources):
    return save(folder / "a.ndjson", "".join(json.dumps(part) + "\n" for part in resources))


def test_one_resource_a_bundle_and_ndjson_give_the_same(tmp_path):
    letter = reference("a", subject={"reference": "Patient/7", "display": "Ida Möss"})
    for file in (
        save(tmp_path / "one.json", json.dumps(letter, indent=2)),
        save(tmp_path / "bundle.json", json.dumps(bundle(bundle(letter)), sort_keys=True)),
        ndjson(tmp_path, letter),
    ):
        (document,) = read(file)
        assert (document.id, document.text, document.meta) == ("a", TEXT, {"subject": "Patient/7"})


def test_a_patient_has_one_name_however_it_is_referred_to(tmp_path):
    contained = [PATIENT | {"identifier": [{"value": "0815"}]}]
    letters = [
        reference("a", subject={"reference": "urn:uuid:7"}),
        reference("b", subject={"reference": "Patient/7/_history/2"}),
        reference("c", subject={"identifier": {"value": "0815"}}),
        reference("d", subject={"reference": "#7"}, contained=contained),
    ]
    documents = read(ndjson(tmp_path, bundle(PATIENT, *letters)))
    assert [letter.meta["subject"] for letter in documents] == ["Patient/7"] * 2 + ["0815"] * 2


def subjects(folder, *given):
    letters = [reference(str(number), subject=subject) for number, subject in enumerate(given)]
    return [letter.meta["subject"] for letter in read(ndjson(folder, *letters))]


def test_one_value_under_two_systems_is_two_patients(tmp_path):
    given = [{"identifier": {"system": f"urn:oid:1.{n}", "value": "42"}} for n in (1, 2, 1)]
    assert subjects(tmp_path, *given) == ["urn:oid:1.1|42", "urn:oid:1.2|42", "urn:oid:1.1|42"]


def test_an_absolute_reference_is_the_relative_one_unless_two_servers_share_the_id(tmp_path):
    north, south = (f"https://{name}.example/fhir/R4/Patient/7" for name in ("nord", "sued"))
    urls = ["Patient/7", north, f"{north}/_history/3", south, f"{south}/_history/1"]
    assert subjects(tmp_path, *({"reference": url} for url in urls)) == (
        ["Patient/7"] * 3 + ["sued.example/fhir/R4/Patient/7"] * 2
    )


@pytest.mark.parametrize("server", ["", "https://nord.example/fhir/"])
def test_a_binary_is_found_with_its_version(tmp_path, server):
    def texts(*versions):
        binaries = [
            {"resourceType": "Binary", "id": "b", "meta": {"versionId": version}}
            | attachment(f"Fassung {version}")
            for version in versions
        ]
        letter = reference("a", {"url": f"{server}Binary/b/_history/2"})
        return [document.text for document in read(ndjson(tmp_path, bundle(*binaries, letter)))]

    assert texts("2") == texts("2", "3") == ["Fassung 2"]
    assert texts(None) == ["Fassung None"]
    with pytest.raises(GeistmedError, match="only the URL"):
        texts("3")


def test_attachments_are_read_by_their_type_and_charset(tmp_path):
    word = word_file(tmp_path / "a.docx", paragraph(TEXT)).read_bytes()
    office = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
    binary = {"resourceType": "Binary", "id": "b", **attachment()}
    letters = [
        reference("a", attachment(TEXT.encode("cp850"), 'Text/Plain;Charset="IBM850"')),
        reference("b", attachment(TEXT.encode("cp1252"), "text/plain")),
        reference("c", attachment(f"<p>{TEXT}</p>", "text/html")),
        reference("d", attachment(word, office)),
        reference("e", attachment(pdf_bytes(line(TEXT)), "application/pdf")),
        reference("f", {"url": "Binary/b"}),
        reference("g", {"url": "#b"}, contained=[binary]),
        reference("h", attachment(b"kaputt", "application/pdf"), attachment()),
    ]
    documents = read(ndjson(tmp_path, bundle(binary, *letters)))
    assert [document.text for document in documents] == [TEXT] * len(letters)
    parts = reference("a", attachment("Seite 1"), attachment("Seite 2"))
    assert read(ndjson(tmp_path, parts))[0].text == "Seite 1\n\nSeite 2"


def test_what_is_no_valid_letter_is_counted(tmp_path, caplog):
    file = ndjson(
        tmp_path,
        PATIENT,
        reference("a", status="entered-in-error"),
        reference("b", docStatus="entered-in-error"),
        reference("c", status="superseded"),
    )
    assert [(letter.id, letter.meta) for letter in read(file)] == [("c", {"status": "superseded"})]
    assert "DocumentReference entered in error (2), Patient (1)" in caplog.text


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (reference("b", {"url": "Binary/9"}), "DocumentReference/b has only the URL Binary/9"),
        (reference("b", attachment(), {"url": "p2", "contentType": "text/plain"}), "only the URL"),
        (reference("b", attachment("x", "image/tiff")), "content type 'image/tiff'"),
        (reference("b", attachment() | {"data": "kein base64!"}), "not base64"),
        (reference("b", attachment(b"M\xf6ss")), "character set utf-8"),
        (reference("b", attachment("<font>a" * 600, "text/html")), "tags that never close"),
        (reference("b", content=[]), "has no content"),
        (reference("b", content="Text"), "no valid FHIR"),
        ([1], "no valid FHIR"),
    ],
)
def test_a_bad_resource_is_named_and_can_be_skipped(tmp_path, bad, message):
    file = ndjson(tmp_path, reference("a"), bad, reference("c"))
    with pytest.raises(GeistmedError, match=f"line 2: .*{message}"):
        read(file)
    skipped = []
    assert [document.id for document in read_documents(file, skip=skipped.append)] == ["a", "c"]
    assert len(skipped) == 1


def test_a_faulty_entry_costs_no_other_entry_of_its_bundle(tmp_path):
    file = ndjson(tmp_path, bundle(reference("a"), reference("b", content="Text"), reference("c")))
    skipped = []
    assert [document.id for document in read_documents(file, skip=skipped.append)] == ["a", "c"]
    [error] = skipped
    assert "line 1, entry 2: this is no valid FHIR" in str(error)


def test_a_table_with_a_column_resource_type_is_no_fhir(tmp_path):
    assert read(ndjson(tmp_path, {"resourceType": "Brief", "text": TEXT}))[0].text == TEXT


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (
            "<title>x</title><h1>Befund</h1>\n<p>Lunge\n <b>frei</b>.<br>Gut",
            "Befund\nLunge frei.\nGut",
        ),
        ("10<sup>5</sup> <font face='Symbol'>m</font>g &le; 2<!-- x -->", "10⁵ µg ≤ 2"),
        ("<style>.x {display: none}</style>a<i class=x>b</i><i hidden>c</i><del>d</del>e", "ae"),
        ("<table><tr><td><p>Hb</p></td> <td></td> <td>12</td></tr><tr><td>K", "Hb\t\t12\nK"),
        ("<ol start=2><li>a<li>b</ol><ul><li>c</ul><pre>d  e\nf</pre>", "2. a\n3. b\n• c\nd  e\nf"),
        ("<input type=checkbox checked> a <select><option>b<option selected>c</select>", "☒ a c"),
        ('<?xml version="1.0" encoding="latin-1"?><html><body>Möss</body></html>', "Möss"),
        ("", ""),
    ],
)
def test_html_reads_as_a_browser_shows_it(markup, expected):
    assert html_text(markup, "a") == expected
