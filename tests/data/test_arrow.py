"""Parquet, saved datasets and the Hub's reader, on files that `datasets` itself wrote."""

import datasets
import pytest

from geistmed.data.locations import hub_dataset_id, source_files, source_name
from geistmed.errors import GeistmedError
from tests.data.samples import ROWS, pairs, read, save, spans

NAMES = sorted({label for _, label in ROWS})
CARD = """---
configs:
- config_name: klassen
  data_files:
  - {split: train, path: train.parquet}
  - {split: test, path: test.parquet}
- config_name: namen
  data_files:
  - {split: dev, path: namen.parquet}
---
"""


def classes(rows):
    features = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=NAMES)}
    columns = {"text": [text for text, _ in rows], "label": [label for _, label in rows]}
    return datasets.Dataset.from_dict(columns).cast(datasets.Features(features))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub") / "klinik" / "briefe"
    save(folder / "README.md", CARD)
    numbered = [(text, NAMES.index(label)) for text, label in ROWS]
    classes(numbered).to_parquet(folder / "train.parquet")
    classes([("Ohne Etikett", -1)]).to_parquet(folder / "test.parquet")
    classes(numbered).save_to_disk(folder.parent / "saved")
    features = {
        "tokens": datasets.List(datasets.Value("string")),
        "ner_tags": datasets.List(datasets.ClassLabel(names=["O", "B-LOC"])),
    }
    columns = {"tokens": [["In", "Köln"]], "ner_tags": [[0, 1]]}
    tagged = datasets.Dataset.from_dict(columns, datasets.Features(features))
    tagged.to_parquet(folder / "namen.parquet")
    return folder


@pytest.fixture
def hub(repository, monkeypatch, tmp_path):
    """`datasets` takes a folder of the dataset's name for its repository, and stays offline."""
    monkeypatch.chdir(repository.parents[1])
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    return "hf:klinik/briefe"


def test_class_numbers_become_names(repository):
    assert pairs(repository / "train.parquet") == pairs(repository.parent / "saved") == ROWS
    assert spans(read(repository / "namen.parquet", "ner")[0]) == [("Köln", "LOC")]


def test_an_unlabelled_test_row_gets_no_class(repository):
    assert pairs(repository / "test.parquet", None) == [("Ohne Etikett", None)]
    with pytest.raises(GeistmedError, match="row 1: the document has no label"):
        read(repository / "test.parquet", "classify")


def test_a_missing_column(repository):
    with pytest.raises(GeistmedError, match=r"no column 'brief'\. The columns are: text, label"):
        read(repository / "train.parquet", text_column="brief")


def test_hub_configs_and_splits(hub):
    assert pairs(f"{hub},config=klassen") == ROWS
    assert pairs(f"{hub},split=test,config=klassen", None) == [("Ohne Etikett", None)]
    assert spans(read(f"{hub},config=namen", "ner")[0]) == [("Köln", "LOC")]


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("", "klassen"),
        (",config=klassen,split=dev", "no split 'dev'.*train, test"),
        (",spilt=dev", "names no Hub dataset"),
        ("/../x", "names no Hub dataset"),
    ],
)
def test_hub_faults_are_named(hub, ending, message):
    with pytest.raises(GeistmedError, match=message):
        read(hub + ending)


def test_a_hub_dataset_has_an_id_and_no_files():
    source = "hf:klinik/briefe@v2,split=test"
    assert hub_dataset_id(source) == source_name(source) == "klinik/briefe"
    assert source_files(source) == []
    assert hub_dataset_id("klinik/briefe") is None
