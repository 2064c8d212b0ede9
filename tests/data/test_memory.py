"""Data in memory reads as the same data in a file does."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

from geistmed.data.corpora import read_texts
from geistmed.data.document import Document, Entity
from geistmed.data.formats import ReadSettings
from geistmed.data.groups import cells_by_group
from geistmed.data.locations import Data, as_sources, describe, input_paths, source_name
from geistmed.data.reading import as_documents
from geistmed.errors import GeistmedError
from geistmed.inference.evaluation.inspect import InspectSettings, inspect
from tests.data.samples import ROWS, read, save

TEXTS = [text for text, _ in ROWS]
RECORDS = [
    {
        "Befund": text,
        "Fach": label,
        "codes": ["I10", label],
        "entities": [{"start": 0, "end": 2, "label": "X"}] * (number % 2),
        "patient": number or None,
    }
    for number, (text, label) in enumerate(ROWS)
]
CONTAINERS = {
    "list": list,
    "generator": lambda rows: (row for row in rows),
    "frame": pd.DataFrame,
    "nullable frame": lambda rows: pd.DataFrame(rows).convert_dtypes(),
    "frame of arrays": lambda rows: datasets.Dataset.from_list(rows).to_pandas(),
    "list of a frame": lambda rows: [pd.DataFrame(rows)],
    "dataset": datasets.Dataset.from_list,
    "numpy dataset": lambda rows: datasets.Dataset.from_list(rows).with_format("numpy"),
    "streamed dataset": lambda rows: datasets.Dataset.from_list(rows).to_iterable_dataset(),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_rows_read_as_their_file_does(tmp_path, container):
    file = save(tmp_path / "a.jsonl", "\n".join(map(json.dumps, RECORDS)))
    for task, column in [
        (None, None),
        ("classify", "Fach"),
        ("multilabel", "codes"),
        ("ner", None),
    ]:
        options = {"text_column": "befund", "label_column": column}
        expected = [document.to_dict() for document in read(file, task, **options)]
        documents = read(CONTAINERS[container](RECORDS), task, **options)
        assert [json.loads(document.to_json()) for document in documents] == expected


def test_class_numbers_an_index_and_missing_values():
    dataset = datasets.Dataset.from_dict({"text": TEXTS[:2], "label": ["b", "a"]})
    assert [row.label for row in read(dataset.class_encode_column("label"), "classify")] == [
        "b",
        "a",
    ]
    columns = {"id": ["x", "y"], "text": ["Gut", np.nan], "day": [pd.NaT, pd.Timestamp(2024, 3, 1)]}
    documents = read(pd.DataFrame(columns).set_index("id"))
    assert documents == [Document("x", "Gut"), Document("y", "")]
    assert [document.meta for document in documents] == [{}, {"day": "2024-03-01 00:00:00"}]


def test_strings_dicts_and_documents_mix_in_order():
    span = Entity(0, 2, "X")
    rows = [
        "eins",
        {"text": "zwei", "entities": [span]},
        Document("c", "drei"),
        Document("", "vier"),
    ]
    assert read(rows) == [
        Document("1", "eins"),
        Document("2", "zwei", entities=(span,)),
        Document("c", "drei"),
        Document("4", "vier"),
    ]


@pytest.mark.parametrize("container", [list, tuple, iter, pd.Series, np.array])
def test_strings_are_texts_if_one_is_a_sentence(container):
    texts = ["o.B.", "", "letters", "Kein Fieber."]
    assert [document.text for document in read(container(texts))] == texts


@pytest.mark.parametrize(
    "path",
    [
        "trian.jsonl",
        "train.jsonl.",
        "train.jsonl\n",
        "Briefe 2024",
        "Meine Briefe/..",
        "Meine Briefe/202?",
        "Meine Briefe.csv.",
        "Briefe von Dr. Meier/*.txt",
        "Briefe der Station 3 aus dem Jahr 2024 mit Labels.xlsx",
        r"D:\Studien 2024\Innere Medizin\Station 3\Briefe von Dr. Meier\neu und alt",
    ],
)
def test_a_mistyped_path_is_never_a_text(path):
    for data in (path, [path], [path, "other.txt"]):
        with pytest.raises(GeistmedError, match="no such file"):
            read(data)


@pytest.mark.parametrize(
    "text", ["Hat der Patient Fieber?", "Kein Fieber!", "Hb 12 g/dl.", "Befund\nsiehe a.pdf"]
)
def test_a_sentence_or_several_lines_are_a_text(text):
    assert read(text) == read([text]) == [Document("1", text)]


@pytest.mark.parametrize(
    "fragment",
    [
        "Frau Moos kam mit Fieber und Husten",
        "Frau Moos, RR 120/80",
        "hf: 80/min bei Frau Moos",
        "hf:80/min@Ruhe bei Frau Moos",
        "~5 kg hat Frau Moos verloren",
        "Befund von Frau Moos, siehe a.pdf.",
    ],
)
def test_a_text_that_is_taken_for_a_path_is_neither_shown_nor_sent(monkeypatch, fragment):
    monkeypatch.setattr(datasets, "load_dataset", None)
    for function in (read, input_paths):
        with pytest.raises(GeistmedError, match=r"^A string of \d+ words") as error:
            function(fragment)
        assert "Moos" not in str(error.value) + describe(fragment)


@pytest.mark.parametrize("name", ["Meine Briefe", "Briefe von Dr."])
def test_a_path_object_is_never_a_text(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GeistmedError, match=rf"^{name}: no such file or folder\.$"):
        inspect(InspectSettings(Path(name)))
    save(tmp_path / name / "a.txt", "Gut")
    assert read([Path(name)]) == [Document("a", "Gut")]


def test_one_string_and_a_list_of_one_are_the_same(tmp_path):
    first, second = (save(tmp_path / name, '{"text": "Gut"}') for name in ("a.jsonl", "b.jsonl"))
    for data in (first, str(first), TEXTS[0]):
        assert read(data) == read([data])
        assert source_name(data) == source_name([data])
    assert [document.id for document in read([first, second])] == ["a.jsonl:1", "b.jsonl:1"]
    assert input_paths([first, pd.DataFrame(RECORDS)], TEXTS, None) == [first]
    for path in (str(first), "trian.jsonl"):
        with pytest.raises(GeistmedError, match="either paths or texts"):
            read([path, TEXTS[0]])


def test_no_text_becomes_a_name_and_a_generator_is_read_again():
    settings = InspectSettings(text for text in TEXTS)
    assert inspect(settings).documents == inspect(settings).documents == len(TEXTS)
    assert list(read_texts(settings.data, settings)) == TEXTS
    assert as_sources(as_sources(settings.data)) == [settings.data]
    assert "Patientin" not in repr(settings)
    for data in (TEXTS, TEXTS[0], RECORDS, pd.DataFrame(RECORDS)):
        assert source_name(data) == describe(data) == "data in memory"


def test_an_optional_field_can_be_tested_for_truth():
    @dataclass(frozen=True)
    class Settings(ReadSettings):
        dev: Data | None = None

    assert Settings(pd.DataFrame(RECORDS)).dev
    assert Settings().dev is None


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([{"text": "a", "label": "A"}, {"text": "b", "label": None}], "row 2: .*has no label"),
        (pd.DataFrame(RECORDS), "row 1: there is no column 'text'.*Befund"),
        (TEXTS, "row 1: .*has no label"),
        ([("Gut so.", "A")], "row 1: a list is no document"),
        ({"text": TEXTS}, "type dict"),
        (datasets.DatasetDict(), "one split"),
        (7, "type int"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "two columns"),
    ],
)
def test_faults_name_their_row(data, message):
    with pytest.raises(GeistmedError, match=message):
        read(data, "classify")


def test_a_stream_is_lazy_and_takes_every_string_for_a_text():
    endless = (f"{number}.txt" for number in itertools.count())
    assert next(as_documents(endless)) == Document("1", "0.txt")
    frame = pd.DataFrame({"text": TEXTS})
    assert [document.text for document in as_documents(frame)] == TEXTS


def test_a_table_of_patients_whose_ids_became_floats(tmp_path):
    frame = pd.DataFrame({"patient": [1001.0, 7.0], "name": ["Öz", np.nan]})
    frame.to_csv(tmp_path / "known.csv", index=False)
    for known in (frame, tmp_path / "known.csv"):
        rows = [row[1:] for row in cells_by_group(known, "Patient")]
        assert rows == [("1001", [("name", "Öz")]), ("7", [])]
