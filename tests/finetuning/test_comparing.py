"""Folds, patients, differences and the reasons not to believe a score."""

import json
import random
import signal
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import bootstrap
from sklearn.metrics import f1_score

import geistmed
from geistmed import Document
from geistmed.finetuning.labelled import Splitter
from geistmed.finetuning.learners.loop import FinetuneJob
from geistmed.inference.evaluation.compare import f1_interval
from geistmed.tasks.classify import CLASSIFY
from geistmed.tasks.multilabel import MULTILABEL
from geistmed.tasks.scores import Counts, packed
from tests import tiny
from tests.finetuning import toy


def rows_of(matrix):
    return [
        {"text": f"Brief {n}", "labels": [f"c{x}" for x in np.flatnonzero(row)]}
        for n, row in enumerate(matrix)
    ]


def test_differences_are_those_of_scikit_learn_and_scipy(cli, tmp_path):
    rng = np.random.default_rng(0)
    true = rng.random((150, 4)) < 0.3
    sides = [true, *(true ^ (rng.random(true.shape) < noise) for noise in (0.2, 0.05, 0.2))]
    files = [
        tiny.write_jsonl(tmp_path / f"{n}.jsonl", rows_of(x)[:: 1 - 2 * (n % 2)])
        for n, x in enumerate(sides)
    ]
    better, same = cli("compare", *files, "--task", "multilabel", "--json").json["differences"]

    def gain(drawn):
        above, below = (
            2 * (x & true)[drawn].sum() / (x[drawn].sum() + true[drawn].sum())
            for x in sides[2:0:-1]
        )
        return above - below

    f1 = [f1_score(true, side, average="micro") for side in sides]
    assert [better["f1"], same["f1"]] == pytest.approx([f1[2] - f1[1], f1[3] - f1[1]])
    interval = bootstrap((np.arange(150),), gain, method="percentile", rng=rng).confidence_interval
    assert better["interval"] == pytest.approx(list(interval), abs=0.01)
    assert (better["more_than_noise"], same["more_than_noise"]) == (True, False)
    said = cli("compare", *files, "--task", "multilabel").stdout
    assert "2.jsonl is better than" in said
    assert "cannot be told apart" in said
    assert "two or more" in cli("compare", *files[:2], "--task", "multilabel").stderr


@pytest.mark.parametrize(("documents", "noise"), [(12, 0.4), (100, 0.4), (12, 0.2), (40, 0.1)])
def test_the_interval_holds_the_true_difference_nineteen_times_in_twenty(documents, noise):
    def draw(count):
        """Gold, a system with this noise, and one with 0.4. Documents differ in difficulty."""
        true, hard = rng.random((count, 20)) < 0.4, rng.random((count, 1))
        return true, *(true ^ (rng.random(true.shape) < hard * most) for most in (noise, 0.4))

    rng, missed = np.random.default_rng(documents), 0
    true, *systems = draw(50_000)
    above, below = (f1_score(true, system, average="micro") for system in systems)
    for _ in range(400):
        sides = draw(documents)
        gold, *others = ([{(x,) for x in np.flatnonzero(row)} for row in side] for side in sides)
        low, high = f1_interval(*(Counts(gold, one) for one in others), np.arange(documents))
        missed += not low <= above - below <= high
    assert 0.025 <= missed / 400 <= 0.075


def test_the_interval_of_a_macro_average_holds_its_estimate_with_rare_labels():
    rng = random.Random(0)
    gold = [Document("", "", labels=(f"c{n % 10}", f"rare{n}")) for n in range(200)]
    found = [Document("", "", labels=(x.labels[0], f"rare{rng.randrange(200)}")) for x in gold]
    metrics = MULTILABEL.score(gold, found, True)
    for name, (low, high) in metrics["intervals"].items():
        assert low <= metrics[name] <= high
    assert metrics["intervals"]["macro_f1"][1] < 0.1


def test_thousands_of_scores_take_little_memory():
    lines = (json.dumps({f"c{x}": x / 2000 + n for x in range(2000)}) for n in range(50))
    tracemalloc.start()
    kept = packed(Document("", "", scores=json.loads(line)) for line in lines)
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert size < 20 * 50 * 2000
    assert kept[7].scores["c1000"] == 7.5


@given(
    st.lists(st.tuples(st.integers(0, 60), st.integers(0, 40)), min_size=40, max_size=60),
    st.integers(0, 9),
)
def test_no_text_and_no_patient_is_on_two_sides(pairs, seed):
    pairs += [(100 + n, 100 + n) for n in range(10)]
    documents = [Document("", str(x), label=str(x % 3), meta={"Patient": y}) for x, y in pairs]
    splitter = Splitter(documents, CLASSIFY, seed, "patient")
    folds = splitter.folds(3)
    assert (np.sum(folds, axis=0) == 1).all()
    for aside in (*folds, splitter.tenth()):
        assert aside.any()
        for column in np.array(pairs).T:
            assert not set(column[aside]) & set(column[~aside])


def test_pretraining_holds_out_whole_patients(longformer, tmp_path):
    rows = [{"text": tiny.text(2, n) + str(n), "patient": n % 30} for n in range(210)]
    corpus, given = tiny.write_jsonl(tmp_path / "corpus.jsonl", rows), {"steps": 1, "batch_size": 1}
    settings = geistmed.PretrainSettings(
        longformer, corpus, tmp_path / "out", group_column="patient", **given
    )
    assert [one.documents for one in geistmed.pretrain(settings).sources] == [203, 7]


def test_folds_are_resumed_and_reported(start, tmp_path, monkeypatch):
    files = toy.data(tmp_path, "classify", 48)
    whole = toy.train(start(), "classify", tmp_path, "whole", folds=3, **files)
    assert len(whole.folds["f1"]["values"]) == 3
    assert whole.metrics == toy.train(start(), "classify", tmp_path, "plain", **files).metrics
    assert "cross-validation" in (whole.out / "README.md").read_text()
    loss, steps = FinetuneJob.loss, []

    def stop_once(*arguments):
        steps.append(None)
        if len(steps) == 3:
            signal.raise_signal(signal.SIGTERM)
        return loss(*arguments)

    monkeypatch.setattr(FinetuneJob, "loss", stop_once)
    with pytest.raises(KeyboardInterrupt):
        toy.train(start(), "classify", tmp_path, folds=3, **files)
    resumed = toy.train(start(), "classify", tmp_path, folds=3, resume=True, **files)
    assert (resumed.folds, len(steps)) == (whole.folds, 3 * 2 + 3)
    assert not (resumed.out / "unfinished-runs").exists()
    with pytest.raises(geistmed.GeistmedError, match="`folds` must be from 2"):
        toy.train(start(), "classify", tmp_path, "few", folds=1, **files)


def test_the_result_and_the_card_say_why_a_score_proves_little(start, tmp_path, cli):
    rows = [{"text": f"Die {n}", "label": "ab"[n % 10 == 0], "patient": n // 2} for n in range(120)]
    train = tiny.write_jsonl(tmp_path / "train.jsonl", rows[:100])
    test = tiny.write_jsonl(tmp_path / "test.jsonl", rows[80:])
    result = toy.train(
        start(), "classify", tmp_path, train=train, test=test, group_column="patient"
    )
    signs = [
        "is tiny (40 documents)",
        "commonest answer",
        "texts, which flatters",
        "patients, which flatters",
    ]
    for text in (" ".join(result.warnings), (result.out / "README.md").read_text()):
        assert all(sign in text for sign in signs)
    said = cli("evaluate", result.out, train).stdout
    assert "trained on this very data" in said
    assert "tiny" not in said
