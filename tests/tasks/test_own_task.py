"""A task from outside, with a field, targets, a loss and scores that geistmed knows nothing of."""

import copy
import re
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import geistmed
from geistmed import plugins
from geistmed.finetuning.learner import Learner, Trained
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


class Commonest(Task):
    """A task with no network, which keeps the commonest label in a file of its own."""

    name, field, metric, auto_class = "commonest", "label", "right", None
    learner = f"{__name__}:Counting"
    score = Days.score

    def __init__(self, label=""):
        self.label = label

    def labels_of(self, document):
        return [document.label]

    def decode(self, encoded, logits, config):
        return replace(encoded.document, label=self.label)

    def save(self, folder):
        (folder / "commonest.txt").write_text(self.label)

    def opened(self, folder):
        return Commonest((folder / "commonest.txt").read_text())


class Counting(Learner):
    def fit(self, run):
        [(label, _)] = self.data["train"].label_counts(self.task).most_common(1)
        return Trained(Commonest(label), copy.deepcopy(self.config))


COMMONEST = Commonest()


def test_a_plugin_with_no_network_goes_through_folds_predict_and_push(install, tmp_path):
    install(f"[geistmed.tasks]\ncommonest = {__name__}:COMMONEST")
    rows = [{"text": f"Text {n}", "label": "rare" if n % 4 == 0 else "usual"} for n in range(24)]
    result = geistmed.baseline(
        geistmed.BaselineSettings("commonest", rows, tmp_path / "m", folds=3)
    )
    assert result.folds["right"]["values"] == [0.75] * 3
    assert geistmed.Predictor(result.out)("Etwas").label == "usual"
    pushed = geistmed.push(geistmed.PushSettings(result.out, "ada/commonest", dry_run=True))
    assert "commonest.txt" in pushed.files


def test_no_code_outside_the_tasks_and_their_learners_compares_a_tasks_name():
    names = "|".join(plugins.BUILT_IN["tasks"])
    compared = re.compile(rf"""(task|task\.name) ([!=]= |(not )?in [(\[{{])["']({names})["']""")
    root = Path(geistmed.__file__).parent
    files = [*root.rglob("*.py"), *root.rglob("*.jinja")]
    code = {file: re.sub("`.*?`", "", file.read_text("utf-8")) for file in files}
    assert [name for name in code if compared.search(code[name])] == []
