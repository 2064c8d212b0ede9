"""The command `corpus anonymize` and its files. The texts here are model-written."""

import csv
import json

import pandas as pd
import pytest

import geistmed
from geistmed import AnonymizeSettings, anonymize
from geistmed.clinical.deidentification.detector import Detector
from geistmed.hub import ready
from geistmed.inference import resuming
from tests import tiny
from tests.clinical.deidentification.helpers import read_rows
from tests.data.samples import save
from tests.data.test_exports import project, set_states  # noqa: F401


def test_no_field_carries_the_original(tagger, tmp_path, caplog):
    row = {
        "id": "Berg_Anna",
        "text": "Frau Berg wohnt in Köln.",
        "text_pair": "Köln, 3.4.2024",
        "entities": [{"start": 5, "end": 9, "label": "NAME"}],
        "label": "Berg",
    }
    file = tiny.write_jsonl(tmp_path / "in.jsonl", [row, {"text": "Knie"}, {"text": "Köln"}])
    result = anonymize(AnonymizeSettings([file], tmp_path / "out.jsonl", tagger))
    assert read_rows(result.out) == [
        {"id": "1", "text": "Frau [NAME] wohnt in [CITY].", "text_pair": "[CITY], [DATE]"},
        {"id": "2", "text": "Knie"},
        {"id": "3", "text": "[CITY]"},
    ]
    assert (result.documents, result.replaced) == (3, {"CITY": 3, "NAME": 1, "DATE": 1})
    assert "--keep-labels" in caplog.text


def test_what_the_user_asks_to_keep(cli, tagger, tmp_path):
    row = {"id": "a", "text": "Köln, 3.4.2024, Herr Berg", "label": "x"}
    file, out = tiny.write_jsonl(tmp_path / "in.jsonl", [row]), tmp_path / "out.jsonl"
    options = ("--leave", "CITY", "--leave", "DATE", "--keep-ids", "--keep-labels")
    outcome = cli("corpus", "anonymize", file, "--out", out, "--model", tagger, *options)
    assert read_rows(out) == [row | {"text": "Köln, 3.4.2024, Herr [NAME]"}]
    assert "guarantees nothing" in outcome.stdout


def test_the_review_list_locates_each_finding_and_holds_no_formula(cli, tmp_path):
    text = '\t=1+1;@A1;"=2\r\n+49 30 1234567 -3 Öl'
    file = tiny.write_jsonl(tmp_path / "in.jsonl", [{"id": "=cmd", "text": text}])
    review = tmp_path / "review.csv"
    options = ("--out", tmp_path / "out.jsonl", "--review", review, "--patterns-only")
    assert cli("corpus", "anonymize", file, *options).code == 0
    lines = review.read_text("utf-8-sig").splitlines()
    [row] = csv.DictReader(lines)
    assert f"'{text[int(row['start']) : int(row['end'])]}" == row["text"]
    assert (row["id"], row["original_id"], row["found_by"]) == ("1", "'=cmd", "pattern")
    for delimiter in ",;\t":
        cells = [cell for line in csv.reader(lines, delimiter=delimiter) for cell in line]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_the_help_says_that_it_guarantees_nothing(cli):
    assert "guarantees nothing" in cli("corpus", "anonymize", "--help").stdout


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.html", "<p>Frau M&ouml;ss</p>"),
        ("a.txt", "MSH|^~\\&|KIS\rOBX|Frau M&ouml;ss"),
        ("a.jsonl", '{"text": "<text>Frau M&ouml;ss</text>"}'),
    ],
)
def test_markup_is_refused_unless_the_user_insists(cli, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    command = ("corpus", "anonymize", tmp_path / name, "--out", out := tmp_path / "out.jsonl")
    assert (cli(*command).code, out.exists()) == (1, False)
    assert cli(*command, "--format", "text", "--patterns-only").code == 0
    assert "Frau [NAME]" in read_rows(out)[0]["text"]


def test_a_letter_stays_whole_however_it_is_named_and_no_log_names_it(cli, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in ("Moos.txt", "Öz.txt", "Moos.tif"):
        (folder / name).write_text("Frau\nMoos kam.\n\nMoos ging.", "utf-8")
    letters, out = sorted(folder.glob("*.txt")), tmp_path / "out.jsonl"
    for sources, count in (([folder], 2), (letters, 2), (letters[:1], 1)):
        outcome = cli("corpus", "anonymize", *sources, "--out", out, "--patterns-only")
        assert [row["text"] for row in read_rows(out)] == [
            "Frau\n[NAME] kam.\n\n[NAME] ging."
        ] * count
        assert "Moos" not in outcome.stdout + outcome.stderr


def test_gold_tells_what_stayed_and_reviewed_spans_are_all_that_goes(cli, tmp_path):
    text = "Herr Moos ist Imker, 3.4.2024"
    gold = tiny.write_jsonl(
        tmp_path / "gold.jsonl", [{"text": text, "label": [[5, 9, "N"], [10, 19, "B"]]}]
    )
    out, found = tmp_path / "out.jsonl", tmp_path / "found.jsonl"
    command = ("corpus", "anonymize", gold, "--out", out, "--gold", gold, "--json")
    leaks = cli(*command, "--found", found, "--patterns-only").json["gold"]
    assert (leaks["spans_stayed"], leaks["share_stayed"]) == (1, 8 / 12)
    assert (leaks["by_kind"]["N"]["share_stayed"], leaks["by_document"]["1"]["spans"]) == (0, 2)
    assert leaks["share_other_replaced"] == 8 / 13
    assert [span["text"] for span in read_rows(found)[0]["entities"]] == ["Moos", "3.4.2024"]
    assert cli(*command, "--use-spans").json["gold"]["spans_stayed"] == 0
    assert read_rows(out)[0]["text"] == "Herr [N] [B], 3.4.2024"
    tiny.write_jsonl(found, [{"text": text, "label": [[5, 99, "N"]]}])
    assert (
        "outside the text" in cli("corpus", "anonymize", found, "--out", out, "--use-spans").stderr
    )


def test_gold_counts_the_documents_that_keep_a_direct_identifier(tmp_path):
    marked = {
        "Moos kam": "NAME_PATIENT",
        "Imker ist er": "PROFESSION",
        "4711 ruft": "CONTACT_PHONE",
    }
    gold = [
        {"text": text, "label": [[0, text.index(" "), label]]} for text, label in marked.items()
    ]
    gold.append({"text": "Frau Anna Moos kam", "label": [[5, 18, "NAME_PATIENT"]]})
    settings = AnonymizeSettings(gold, tmp_path / "out.jsonl", gold=gold, patterns_only=True)
    assert anonymize(settings).gold.documents_with_direct_identifier == 2


def test_data_in_memory_gives_what_a_file_does(tmp_path):
    texts = ["Frau Moos kam.", "Am 3.4.2024 ging sie."]
    for data in (texts, pd.DataFrame({"text": texts}), [{"text": text} for text in texts]):
        out = anonymize(AnonymizeSettings(data, tmp_path / "out.jsonl", patterns_only=True)).out
        streamed = geistmed.Anonymizer(patterns_only=True).stream(data)
        wanted = ["Frau [NAME] kam.", "Am [DATE] ging sie."]
        assert [row["text"] for row in read_rows(out)] == [row.text for row in streamed] == wanted


def test_a_folder_gets_a_file_for_each_letter_and_columns_come_along(cli, tmp_path):
    table = (
        "patient,Fach,Arzt,text\n7,HNO,Öz,Frau Moos kam heute zu uns.\n8,Auge,Öz,Es geht ihr gut.\n"
    )
    command = ("corpus", "anonymize", save(tmp_path / "in.csv", table), "--patterns-only")
    command += ("--group-column", "patient", "--keep-column", "fach", "--out")
    assert cli(*command, f"{tmp_path}/letters/").code == 0
    letters = {file.name: file.read_text("utf-8") for file in (tmp_path / "letters").iterdir()}
    assert letters == {"1.txt": "Frau [NAME] kam heute zu uns.", "2.txt": "Es geht ihr gut."}
    rows = pd.read_csv(tmp_path / "letters-columns.csv")
    assert rows[["file", "fach"]].to_numpy().tolist() == [["1.txt", "HNO"], ["2.txt", "Auge"]]
    assert "not empty" in cli(*command, tmp_path / "letters").stderr

    out = tmp_path / "out.jsonl"
    assert cli(*command, out).code == 0
    assert [sorted(row["meta"]) for row in read_rows(out)] == [["Fach", "patient"]] * 2
    assert "no document has" in cli(*command, out, "--keep-column", "Jahr").stderr.lower()
    assert "gets a pseudonym" in cli(*command, out, "--keep-column", "Patient").stderr


def test_a_report_with_tabs_is_one_letter(cli, tmp_path):
    text = "Werte von Herrn Moos\nTest\tHöhe\tHinweis\n"
    text += "".join(f"Wert {n}\t{n}\tunverändert seit der letzten Messung {n}\n" for n in range(6))
    file, out = save(tmp_path / "werte.txt", text), tmp_path / "out.jsonl"
    assert cli("corpus", "anonymize", file, "--out", out, "--patterns-only").code == 0
    assert [row["text"].strip() for row in read_rows(out)] == [
        text.replace("Moos", "[NAME]").strip()
    ]


def test_a_bad_document_is_found_before_the_model_is_opened_or_is_skipped(
    cli, tiny_ready, tmp_path, monkeypatch
):
    monkeypatch.delattr(ready, "assembled")
    file = save(tmp_path / "in.jsonl", '{"text": "Frau Moos"}\n{"text": \n{"text": "gut"}\n')
    command = ("corpus", "anonymize", file, "--out", out := tmp_path / "out.jsonl")
    assert "line 2" in cli(*command).stderr
    assert len(cli(*command, "--skip-bad", "--patterns-only", "--json").json["skipped"]) == 1
    assert [row["text"] for row in read_rows(out)] == ["Frau [NAME]", "gut"]


def test_a_resumed_run_writes_what_an_unbroken_one_does(tmp_path, monkeypatch):
    rows = [{"patient": n % 3, "text": f"Moos kam am {n + 1}.3.2024."} for n in range(9)]
    rows[1]["text"] = "Frau Moos kam."
    options = {"patterns_only": True, "group_column": "patient", "replace": "surrogates"}
    options["key"] = tmp_path / "key"
    whole = anonymize(AnonymizeSettings(rows, tmp_path / "whole.jsonl", **options)).out

    detect, searched = Detector._by_patterns, []

    def interrupted(self, text):
        searched.append(text)
        if len(searched) == 6:
            raise KeyboardInterrupt
        return detect(self, text)

    monkeypatch.setattr(resuming, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr("geistmed.clinical.workers.PARCEL_CHARACTERS", 1)
    monkeypatch.setattr(Detector, "_by_patterns", interrupted)
    settings = AnonymizeSettings(rows, tmp_path / "out.jsonl", resume=True, **options)
    with pytest.raises(KeyboardInterrupt):
        anonymize(settings)
    assert not any(b"Moos" in file.read_bytes() for file in tmp_path.glob(".*"))
    assert anonymize(settings).out.read_bytes() == whole.read_bytes()
    assert len(searched) == len(rows) + 1
    assert not list(tmp_path.glob(".*"))


def test_an_unfinished_run_without_scores_is_resumed_or_refused(tiny_ready, tmp_path):
    def resume(patterns_only, model):
        """The journal is as the first release wrote it."""
        options = {"patterns_only": patterns_only, "use_spans": False, "model": model}
        block = {
            "documents": "636d30be61af9a1c4be62c85ef467d9adb26009e54fe8d6d6bffaf82cd7826d9",
            "seconds": 0.2,
            "results": [[[[17, 25, "DATE", "pattern", True], [5, 9, "NAME", "pattern", True]]]],
        }
        journal = tmp_path / ".out.jsonl.geistmed-unfinished"
        journal.write_text(
            f"{json.dumps({'format_version': 1, 'options': options})}\n{json.dumps(block)}\n"
        )
        rows = [{"text": "Frau Moos kam am 3.4.2024."}, {"text": "Herr Öz ging."}]
        more = {"patterns_only": patterns_only, "review": tmp_path / "review.csv"}
        return anonymize(AnonymizeSettings(rows, tmp_path / "out.jsonl", resume=True, **more))

    texts = [row["text"] for row in read_rows(resume(True, None).out)]
    assert texts == ["Frau [NAME] kam am [DATE].", "Herr [NAME] ging."]
    with pytest.raises(geistmed.GeistmedError, match=r"had another model.* delete"):
        resume(False, "the checksum of a model that the user built")
    with pytest.raises(geistmed.GeistmedError, match="An earlier geistmed"):
        resume(False, resuming.model_digest(ready.assembled("deid")))


def test_a_letter_whose_review_is_unfinished_is_counted_and_left_out(cli, project, tmp_path):  # noqa: F811
    set_states(project, "CURATION_FINISHED", eva=("IN_PROGRESS", "IN_PROGRESS"))
    outcome = cli("corpus", "anonymize", project, "--use-spans", "--out", tmp_path / "out.jsonl")
    assert "1 document is not marked as finished" in outcome.stderr
    assert ["[NAME]" in row["text"] for row in read_rows(tmp_path / "out.jsonl")] == [True]
