"""The steps for datatrove, against the commands. The texts here are model-written."""

import csv
import json
import pickle

import pytest

import geistmed
from geistmed import GeistmedError
from tests import tiny
from tests.clinical.deidentification.helpers import read_rows
from tests.clinical.extraction.conftest import model, terminology  # noqa: F401

pytest.importorskip("datatrove")

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from geistmed.clinical.datatrove import AnonymizeStep, ExtractStep


def in_two_tasks(step, rows, folder):
    """Return the output's rows, and the two files that the tasks read."""
    (raw := folder / "raw").mkdir()
    half = len(rows) // 2
    files = [tiny.write_jsonl(raw / "a.jsonl", rows[:half])]
    files.append(tiny.write_jsonl(raw / "b.jsonl", rows[half:]))
    pipeline = [JsonlReader(str(raw)), step, JsonlWriter(str(folder / "out"), compression=None)]
    LocalPipelineExecutor(pipeline, tasks=2, logging_dir=str(folder / "logs")).run()
    return [row for file in sorted((folder / "out").iterdir()) for row in read_rows(file)], files


def test_two_tasks_de_identify_as_the_command_does_and_nothing_else_names_anybody(tmp_path):
    rows = [
        {
            "id": f"Moos-{n}",
            "text": f"Frau Moos kam am {n + 1}.3.2024 mit Öhlke.",
            "patient": f"P-471{n % 3}",
            "Fach": "HNO",
            "Arzt": "Öhlke",
        }
        for n in range(8)
    ]
    known = tiny.write_jsonl(tmp_path / "known.jsonl", [{"patient": "P-4711", "Name": "Öhlke"}])
    options = {"patterns_only": True, "replace": "surrogates", "group_column": "patient"}
    options |= {"key": tmp_path / "key", "known": known, "keep_column": "fach"}
    step = AnonymizeStep(**options)
    written, files = in_two_tasks(step, rows, tmp_path)
    out = geistmed.anonymize(geistmed.AnonymizeSettings(files, tmp_path / "o.jsonl", **options)).out
    assert [(row["text"], row["metadata"]) for row in written] == [
        (row["text"], row["meta"]) for row in read_rows(out)
    ]
    assert [row["id"] for row in written] == [f"{task}-{n}" for task in "01" for n in "1234"]
    assert len({row["metadata"]["patient"] for row in written}) == 3
    logs = [file.read_bytes() for file in (tmp_path / "logs").rglob("*") if file.is_file()]
    everything = b"".join([json.dumps(written).encode(), pickle.dumps(step), *logs])
    secret = (tmp_path / "key").read_bytes().split()[-1]
    assert not [word for word in (b"Moos", b"P-471", secret) if word in everything]


def test_no_task_works_with_a_key_of_its_own(tmp_path):
    for options in ({"replace": "surrogates"}, {"group_column": "patient"}):
        with pytest.raises(GeistmedError, match="Without `key`"):
            AnonymizeStep(patterns_only=True, **options)
    step = AnonymizeStep(patterns_only=True, replace="surrogates", key=(key := tmp_path / "key"))
    for change in (lambda: key.write_text("another secret on this machine"), key.unlink):
        change()
        with pytest.raises(GeistmedError, match="does not find the key"):
            list(step([Document("Frau Moos", "1")]))
    assert not key.exists()
    with pytest.raises(GeistmedError, match="as a file"):
        AnonymizeStep(patterns_only=True, group_column="p", key=key, known=[{"p": 1, "Name": "Öz"}])


def test_markup_is_refused_counted_or_insisted_on():
    documents = [Document("<p>Frau M&ouml;ss</p>", "Möss"), Document("gut", "2")]
    with pytest.raises(GeistmedError, match=r"^Document 1 of this task is XML or HTML"):
        list(AnonymizeStep(patterns_only=True)(documents))
    step = AnonymizeStep(patterns_only=True, skip_bad=True, keep_ids=True)
    assert [document.id for document in step(documents)] == ["2"]
    assert step.stats["dropped"].total == 1
    assert "[NAME]" in next(AnonymizeStep(patterns_only=True, format="text")(documents)).text


def test_two_tasks_give_the_rows_of_extract(model, terminology, tmp_path):  # noqa: F811
    rows = [
        {"id": f"letter {n}", "text": f"ASS 5 mg bei Schwindel, keine Fraktur {n}"}
        for n in range(6)
    ]
    options = {"model": model, "terminology": terminology, "variables": {"ass": "B01A"}}
    step = ExtractStep(**options)
    assert len(pickle.dumps(step)) < 3000
    written, files = in_two_tasks(step, rows, tmp_path)
    out = geistmed.extract(geistmed.ExtractSettings(files, tmp_path / "study", **options)).out
    for name in ("diagnoses", "medication", "mentions", "variables"):
        found = []
        for letter in written:
            table = letter["metadata"]["tables"][name]
            for row in [table] if name == "variables" else table:
                cells = {column: str(cell) for column, cell in row.items() if cell is not None}
                found.append(cells | {"document": letter["id"]})
        lines = (out / f"{name}.csv").read_text("utf-8-sig").splitlines()
        assert found == [{k: v for k, v in row.items() if v} for row in csv.DictReader(lines)] != []
    documents = [Document("ASS " * 300_000, "too long"), Document("ASS", "2")]
    assert [letter.id for letter in ExtractStep(model=model, skip_bad=True)(documents)] == ["2"]
    with pytest.raises(GeistmedError, match=r"what dizzy is of.*`label`"):
        ExtractStep(model=model, variables={"dizzy": "Schwindel"})
    with pytest.raises(GeistmedError, match="and no out"):
        ExtractStep(model=model, out="study.xlsx")
