"""The public sets, read without options, against the counts that their makers give."""

import pytest

from geistmed.data.readers.conll import read_levels
from tests.data.samples import read


@pytest.mark.parametrize(
    ("name", "task", "documents", "labels"),
    [
        ("grascco/train.jsonl", "ner", 38, 873),
        ("grascco/test.jsonl", "ner", 12, 301),
        ("clef-icd10/train.jsonl", "multilabel", 7543, None),
        ("clef-icd10/dev.jsonl", "multilabel", 842, None),
        ("germeval2018/germeval2018.training.txt", "classify", 5009, 5009),
        ("germeval2018/germeval2018.test.txt", "classify", 3532, 3532),
        ("germeval2014/train-outer.txt", "ner", 24000, None),
        ("germeval2014/NER-de-dev.tsv", "ner", 2200, None),
        ("germeval2014/NER-de-test.tsv", "ner", 5100, None),
        ("xnli-de/test.tsv", "nli", 5010, 5010),
        ("gptnermed/sentences.jsonl", "ner", 9845, None),
    ],
)
def test_counts(cli, shared_data, name, task, documents, labels):
    result = cli("inspect", shared_data / name, "--task", task, "--json").json
    assert result["documents"] == documents
    assert labels in (None, sum(result["labels"].values()))


def test_the_letters_as_published_equal_their_json_lines(shared_data):
    letters = read(shared_data / "grascco/test.jsonl", "ner")
    assert read(shared_data / "grascco/test-cas", "ner") == letters
    plain = read(shared_data / "grascco/test-txt")
    assert [(document.id, document.text) for document in plain] == [
        (document.id, document.text) for document in letters
    ]


def test_tweets_and_pairs_equal_a_plain_split_at_tabs(shared_data):
    def rows(file):
        return [tuple(line.split("\t")) for line in file.read_text("utf-8").split("\n") if line]

    file = shared_data / "germeval2018/germeval2018.training.txt"
    readings = zip(
        read(file), read(file, "classify"), read(file, "classify", label_column="3"), strict=True
    )
    assert [(a.text, b.label, c.label) for a, b, c in readings] == rows(file)
    file = shared_data / "xnli-de/train.tsv"
    assert [
        (document.text, document.text_pair, document.label) for document in read(file, "nli")
    ] == rows(file)


def test_both_levels_of_germeval_2014_become_entities(shared_data):
    file = shared_data / "germeval2014/NER-de-dev.tsv"
    rows = [line.split("\t") for line in file.read_text("utf-8").split("\n")]
    begun = sum(tag.startswith("B-") for row in rows for tag in row[2:])
    assert sum(len(document.entities) for document in read(file, "ner")) == begun
    assert {len(levels) for _, levels in read_levels(file)} == {2}
