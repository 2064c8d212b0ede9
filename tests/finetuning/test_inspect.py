from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from geistmed.data.document import Entity
from geistmed.inference.evaluation.inspect import count_overlapping
from tests import tiny
from tests.data.samples import ROWS, read, save, table

LETTERS = [
    {"text": "Uni Köln", "entities": [[0, 8, "ORG"], [4, 8, "LOC"]]},
    {"text": "Uni Köln", "entities": [[4, 8, "LOC"], [0, 8, "ORG"]]},
    {"text": "Uni Köln", "entities": [[4, 6, "LOC"]]},
    {"text": "Wort " * 600, "entities": []},
    {"text": "", "entities": []},
]


def test_counts(cli, tmp_path):
    file = tiny.write_jsonl(tmp_path / "a.jsonl", LETTERS)
    result = cli("inspect", file, "--task", "ner", "--json").json
    expected = {
        "documents": 5,
        "labels": {"LOC": 3, "ORG": 2},
        "unlabelled": 2,
        "empty": 1,
        "characters": {"min": 0, "median": 8, "p95": 3000, "max": 3000, "total": 3024},
        "tokenizer": None,
        "share_past_512": 0.2,
        "overlapping_spans": 4,
        "spans_inside_words": 1,
        "duplicates": 2,
        "conflicting_duplicates": 1,
    }
    assert {key: result[key] for key in expected} == expected
    shown = cli("inspect", file).stdout
    assert "20.0% of the documents (an estimate" in shown
    assert "Uni Köln (ORG), Köln (LOC)" in shown


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 6)), max_size=8))
def test_overlaps_equal_brute_force(places):
    spans = [Entity(start, start + length, "X") for start, length in places]
    pairs = permutations(enumerate(spans), 2)
    meeting = {index for (index, a), (_, b) in pairs if a.start < b.end and b.start < a.end}
    assert count_overlapping(spans) == len(meeting)


def test_with_a_tokenizer_the_lengths_are_exact(cli, bert, tmp_path):
    rows = [{"text": "a " * 510}, {"text": "a " * 511}, {"text": "Die", "text_pair": tiny.text(3)}]
    lengths = [len(tiny.tokenizer()(*row.values())["input_ids"]) for row in rows]
    file = tiny.write_jsonl(tmp_path / "a.jsonl", rows)
    result = cli("inspect", file, "--tokenizer", bert, "--json").json
    assert lengths[:2] == [512, 513]
    assert (result["tokens"]["total"], result["share_past_512"]) == (sum(lengths), 1 / 3)


def test_out_writes_what_was_read(cli, tmp_path):
    file, out = save(tmp_path / "a.csv", table(ROWS, ";"), "cp1252"), tmp_path / "a.jsonl"
    assert cli("inspect", file, "--task", "classify", "--out", out).code == 0
    assert read(out, "classify") == read(file, "classify")


@pytest.mark.parametrize(
    ("content", "out", "message"),
    [
        ('{"text": "a"}\n{"text', "old.jsonl", "line 2"),
        ("\n", "old.jsonl", "holds no documents"),
        ('{"text": "a"}', "data/a.jsonl", "also an input"),
        ('{"text": "a"}\n{"text', "new.csv", "line 2"),
    ],
)
def test_a_failure_changes_no_file(cli, tmp_path, content, out, message):
    save(tmp_path / "data" / "a.jsonl", content)
    save(tmp_path / "old.jsonl", "old")
    outcome = cli("inspect", tmp_path / "data", "--out", tmp_path / out)
    assert (outcome.code, message in outcome.stderr) == (1, True)
    left = {file.name: file.read_text() for file in tmp_path.rglob("*") if file.is_file()}
    assert left == {"a.jsonl": content, "old.jsonl": "old"}


def test_users_text_cannot_drive_the_terminal(cli, tmp_path):
    row = {"id": "\x1b[2J", "text": "\x1b[31m [red]a", "label": "[bold]\x1b[0m"}
    shown = cli(
        "inspect", tiny.write_jsonl(tmp_path / "a.jsonl", [row]), "--task", "classify"
    ).stdout
    assert "\x1b" not in shown
    assert "[red]a" in shown
    assert "[bold]" in shown


def test_relations_are_counted(cli, tmp_path):
    spans = [[0, 3, "DRUG"], [4, 10, "DOSE"], [11, 16, "SCHEDULE"]]
    dose, schedule = {"label": "dose", "head": 0, "tail": 1}, {"label": "at", "head": 0, "tail": 2}
    rows = [
        {"text": "ASS 100 mg 1-0-0", "entities": spans, "relations": relations}
        for relations in ([schedule, dose], [dose], [])
    ]
    command = ("inspect", tiny.write_jsonl(tmp_path / "a.jsonl", rows), "--task", "relations")
    assert list(cli(*command, "--json").json["relations"].items()) == [("dose", 2), ("at", 1)]
    assert ["dose", "2"] in map(str.split, cli(*command).stdout.splitlines())
    tiny.write_jsonl(tmp_path / "a.jsonl", rows[2:])
    assert cli(*command, "--json").json["relations"] == {}
