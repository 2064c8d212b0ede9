"""`--gold`, `--review` and `--report`. The texts here are model-written."""

import csv
import os
import stat

import lxml.html
import pytest

from geistmed import AnonymizeSettings, anonymize
from geistmed.clinical.deidentification import report
from geistmed.hub.parts import file_digest
from geistmed.inference.resuming import model_digest
from tests import tiny
from tests.clinical.deidentification.helpers import read_rows
from tests.data.samples import save


def page_of(tmp_path, corpus, **options):
    file = tmp_path / "report.html"
    anonymize(AnonymizeSettings(corpus, tmp_path / "out.jsonl", report=file, **options))
    return lxml.html.parse(file).getroot()


def texts(page, path):
    return [node.text_content() for node in page.xpath(path)]


def test_gold_lists_what_stays_and_an_unknown_label_is_a_direct_identifier(cli, tmp_path):
    rows = [
        {"text": "Akte qx-Rot ist da", "label": [[5, 11, "AKTENZEICHEN"]]},
        {"text": "Frau Moos aus Au, Imkerin", "label": [[5, 16, "PER"], [18, 25, "PROFESSION"]]},
        {"text": "Herr Öz", "label": [[5, 7, "PER"]]},
    ]
    gold, page = tiny.write_jsonl(tmp_path / "gold.jsonl", rows), tmp_path / "report.html"
    command = ("corpus", "anonymize", gold, "--out", tmp_path / "out.jsonl", "--gold", gold)
    leaks = cli(*command, "--patterns-only", "--json").json["gold"]
    assert [tuple(span.values()) for span in leaks["stayed"]] == [
        (1, 5, 11, "AKTENZEICHEN", "qx-Rot", "qx-Rot", True),
        (2, 5, 16, "PER", "Moos aus Au", "… aus Au", True),
        (2, 18, 25, "PROFESSION", "Imkerin", "Imkerin", False),
    ]
    assert leaks["documents_with_direct_identifier"] == 2
    assert "… aus Au" in cli(*command, "--patterns-only", "--report", page).stdout
    assert texts(lxml.html.parse(page), "//mark[@class='missed']") == [
        span["stayed"] for span in leaks["stayed"]
    ]


def test_the_review_has_each_score_and_replacement(tagger, tmp_path):
    options = {"review": tmp_path / "review.csv", "replace": "surrogates"}
    corpus = [{"text": "Lunge in Köln, 3.4.2024"}]
    result = anonymize(AnonymizeSettings(corpus, tmp_path / "out.jsonl", tagger, **options))
    rows = list(csv.DictReader(result.review.read_text("utf-8-sig").splitlines()))
    assert [row["score"] for row in rows] == ["0.30", "1.00", ""]
    rebuilt = "{} in {}, {}".format(*(row["replacement"] for row in rows))
    assert rebuilt == read_rows(result.out)[0]["text"]


def test_the_report_has_the_record_and_the_marked_letters(tagger, tmp_path):
    text = "Lunge in Köln\n<script>alert(1)</script> & <b>Moos</b>"
    always, key = save(tmp_path / "<i>.txt", "Moos\n"), tmp_path / "secret.key"
    options = {"model": tagger, "min_probability": 0.5, "always": always, "key": key}
    page = page_of(tmp_path, [{"id": "<u>a", "text": text}], **options)
    record = dict(zip(texts(page, "//dt"), texts(page, "//dd"), strict=True))
    assert (record["Model"], record["Model's checksum"]) == (str(tagger), model_digest(tagger))
    assert (record["Documents"], record["--min-probability"]) == ("1", "0.5")
    assert record["--always"] == f"{always}, SHA-256 {file_digest(always)[:16]}"
    assert key.read_text().split()[1] not in page.text_content()
    assert texts(page, "//tbody/tr") == ["CITY10", "NAME11"]
    assert texts(page, "//article//mark[@class='replaced']") == ["Köln", "Moos"]
    assert texts(page, "//article//mark[@class='doubt']") == ["Lunge"]
    assert texts(page, "//article//small") == ["NAME? (0.30)", "[CITY] (1.00)", "[NAME]"]
    assert "".join(page.xpath("//blockquote/text() | //blockquote/mark/text()")) == text
    assert not page.xpath("//script | //b | //i | //u | //*[@href or @src]")
    assert "shown" not in page.text_content()


@pytest.mark.parametrize("limit", [{"MOST_LETTERS": 2}, {"MOST_CHARACTERS": 20}])
def test_the_report_says_what_it_does_not_show(tmp_path, monkeypatch, limit):
    for name, value in (limit | {"MOST_OF_A_TEXT": 12}).items():
        monkeypatch.setattr(report, name, value)
    page = page_of(tmp_path, [{"text": "Frau Moos kam heute."}] * 5, patterns_only=True)
    assert len(page.xpath("//article")) == 2
    assert "Only the first 2 of 5 letters are shown." in page.text_content()
    assert "8 more characters of this letter are not shown." in page.text_content()
    assert texts(page, "//tbody/tr") == ["NAME50"]


def test_the_report_names_the_ready_model(tiny_ready, tmp_path):
    page = page_of(tmp_path, [{"text": "Frau Moos kam."}])
    assert texts(page, "//dt[.='Model']/../dd")[0].startswith("deid-")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
@pytest.mark.parametrize(
    ("option", "name"), [("--review", "a.csv"), ("--found", "a.jsonl"), ("--report", "a.html")]
)
def test_what_holds_identifiers_is_private_and_outside_the_output(cli, tmp_path, option, name):
    (file := save(tmp_path / name, "of an earlier run")).chmod(0o644)
    command = ("corpus", "anonymize", save(tmp_path / "a.txt", "Frau Moos"), "--patterns-only")
    assert cli(*command, "--out", tmp_path / "out.jsonl", option, file).code == 0
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    (folder := tmp_path / "out").mkdir()
    assert cli(*command, "--out", folder, option, folder / name).code == 1
