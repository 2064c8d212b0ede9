"""A stand-in for the model, which finds exactly what a letter's marks say."""

from dataclasses import replace

import pytest

import geistmed
from geistmed.clinical.ready_models.marks import parse_letter
from geistmed.inference.predict import InferenceSettings
from tests import tiny


class StandIn:
    def __init__(self, model):
        self.model, self.known, self.read = model, {}, []

    def learn(self, marked):
        """Returns the text without its marks."""
        letter = parse_letter("", marked, "findings")
        self.known[letter.text] = letter
        return letter.text

    def with_doubts(self, documents, min_span_score):
        for document in documents:
            self.read.append(document.id)
            known = self.known[document.text]
            yield replace(document, entities=known.entities, relations=known.relations), []

    def extract(self, data, out=None, **settings):
        return geistmed.extract(geistmed.ExtractSettings(data, out, model=self.model, **settings))

    def rows(self, marked, table, columns, **settings):
        tables = self.extract([{"text": self.learn(marked)}], **settings).tables
        return [tuple(row) for row in tables[table][columns.split()].to_numpy()]


@pytest.fixture(scope="session")
def model(bert, tmp_path_factory):
    """A tiny model with the labels of `findings`."""
    folder = tmp_path_factory.mktemp("findings")
    marked = (
        "[ASS](DRUG) [5 mg](DOSE) bei [Schwindel](DIAGNOSIS), keine [Fraktur](DIAGNOSIS negative)"
    )
    rows = [parse_letter(str(n), f"{marked} {n}", "findings").to_dict() for n in range(16)]
    train = tiny.write_jsonl(folder / "train.jsonl", rows)
    settings = geistmed.FinetuneSettings(bert, "relations", train, folder / "m", epochs=20, lr=5e-3)
    return geistmed.finetune(settings).out


@pytest.fixture
def stand_in(model, monkeypatch):
    stand_in = StandIn(model)
    monkeypatch.setattr(InferenceSettings, "load", lambda self, model: stand_in)
    return stand_in


@pytest.fixture(scope="session")
def terminology(tmp_path_factory):
    folder = tmp_path_factory.mktemp("terminology")
    entries = {
        "DIAGNOSIS": """I25.1;Koronare Herzkrankheit\nI25.1;KHK\nJ18.9;Pneumonie\nB01.9;Varizellen
            E11.9;Diabetes mellitus Typ 2\nI10.9;Hypertonie\nI27.2;Pulmonale Hypertonie""",
        "DRUG": "B01AF01;Rivaroxaban\nB01AF01;Xarelto\nC09AA05;Ramipril\nB01AC06;ASS",
    }
    for label, lines in entries.items():
        (folder / f"{label}.csv").write_text(f"code;name\n{lines}\n", "utf-8")
    return {label: folder / f"{label}.csv" for label in entries}
