"""A task from outside, with a field, targets, a loss and scores that geistmed knows nothing of."""

import re
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import geistmed
from geistmed import plugins
from geistmed.tasks.task import Task
from tests.finetuning import toy

DAYS = {"Knie": 2, "Lunge": 5, "Wunde": -3}


class Days(Task):
    """Regression, which neither of the built-in losses can learn."""

    name, field, metric = "days", "label", "right"
    auto_class, problem_type = "AutoModelForSequenceClassification", "regression"

    def labels_of(self, document):
        return ["days"]

    def targets(self, encoded, class_ids):
        return [np.array([encoded.document.label], np.float32)] * len(encoded.windows)

    def loss(self, logits, labels):
        return (logits - labels).square().sum()

    def decode(self, encoded, logits, config):
        return replace(encoded.document, label=str(round(float(np.mean(logits)))))

    def score(self, gold, predicted, final=False):
        right = [one.label == other.label for one, other in zip(gold, predicted, strict=True)]
        return {"right": float(np.mean(right))}


TASK = Days()


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(entries):
        (info := tmp_path / "site" / "own-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: own\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(entries)
        points = metadata.Distribution.at(info).entry_points
        monkeypatch.setattr(plugins, "entry_points", points.select)
        plugins.find.cache_clear()

    yield install
    plugins.find.cache_clear()
    plugins.load_all.cache_clear()


def test_a_plugins_task_trains_with_its_own_loss(install, tmp_path):
    install(f"[geistmed.tasks]\ndays = {__name__}:TASK")
    rows = [
        f"{word} {sign} {n};{days}"
        for n, word in enumerate(toy.FILLER)
        for sign, days in DAYS.items()
    ]
    (data := tmp_path / "days.csv").write_text("\n".join(["text;Tage", *rows]))
    settings = {"train": data, "dev": data, "epochs": 30, "batch_size": 8, "label_column": "Tage"}
    out = toy.train(toy.source(tmp_path / "source"), "days", tmp_path, **settings).out
    predict = geistmed.Predictor(out)
    assert {sign: int(predict(f"Die {sign} 0").label) for sign in DAYS} == DAYS


def test_a_plugin_keeps_a_name_that_became_ours_later(install, bert, tmp_path):
    install(
        "[geistmed.architectures]\nfarsight = geistmed.modeling.longformer:GeistmedLongformerConfig"
    )
    out = geistmed.convert(geistmed.ConvertSettings(bert, tmp_path / "out", "farsight")).out
    assert "geistmed-longformer" in (out / "config.json").read_text()


def test_neither_the_readers_nor_the_loop_know_a_tasks_name():
    names = re.compile(
        r'(task [!=]= |task in \(|--task )"?(' + "|".join(plugins.BUILT_IN["tasks"]) + ")"
    )
    root = Path(geistmed.__file__).parent
    files = [*root.glob("data/**/*.py"), *root.glob("training/*.py"), *root.glob("finetuning/*.py")]
    assert [file.name for file in files if names.search(file.read_text("utf-8"))] == []
