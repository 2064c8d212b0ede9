"""The paired difference, against closed forms and simulation."""

import signal
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from geistmed import Document, Entity, Relation
from geistmed.finetuning.benchmarking import scoring
from geistmed.finetuning.benchmarking.scoring import ScoredRun, Scorer, paired_difference
from geistmed.finetuning.benchmarking.suite import load_suite
from geistmed.processes import holding_signals
from geistmed.tasks.classify import CLASSIFY
from geistmed.tasks.scores import resample
from geistmed.tasks.task import Task


def scorer_for(gold, **keys):
    task = {"task": "classify", "train": gold, "test": gold} | keys
    return Scorer(load_suite({"tasks": {"task": task}}, None, {})[0])


def labelled(count):
    return [
        Document(
            str(index), f"Befund {index}", label="abc"[index % 3], meta={"patient": index // 4}
        )
        for index in range(count)
    ]


def scored(scorer, is_right):
    predicted = [
        document if right else replace(document, label="b" if document.label == "a" else "a")
        for document, right in zip(scorer.gold, is_right, strict=True)
    ]
    return scorer.score(predicted, 0.0, [])


def interval_of(scorer, rights, reference_rights):
    runs = ([scored(scorer, row) for row in side] for side in (rights, reference_rights))
    return paired_difference(list(zip(*runs, strict=True)), "accuracy", scorer.unit_count)


@pytest.mark.parametrize("column", [None, "patient"])
def test_one_seed_gives_the_paired_t_test_over_documents_or_patients(column):
    keys = {"group_column": column} if column else {}
    scorer = scorer_for(labelled(80), metric="accuracy", **keys)
    # A patient's four documents are all right or all wrong.
    rights = (np.random.default_rng(0).random((2, 20)) < [[0.8], [0.5]]).repeat(4, axis=1)
    difference, interval = interval_of(scorer, rights[:1], rights[1:])
    units = rights[:, :: 4 if column else 1].astype(float)
    low, high = stats.ttest_rel(*units).confidence_interval()
    assert difference == pytest.approx((low + high) / 2)
    assert interval[1] - interval[0] == pytest.approx(high - low, rel=0.05)


def test_the_margins_over_seeds_and_over_documents_add_up_in_quadrature():
    scorer = scorer_for(labelled(60), metric="accuracy")
    chances = np.array([[0.9, 0.6, 0.8], [0.6, 0.6, 0.5]])[:, :, None]
    rights = np.random.default_rng(0).random((2, 3, 60)) < chances
    gains = rights[0].astype(float) - rights[1]  # (seeds, documents)
    intervals = [stats.ttest_1samp(gains.mean(axis), 0).confidence_interval() for axis in (0, 1)]
    width = np.hypot(*(high - low for low, high in intervals))
    difference, interval = interval_of(scorer, *rights)
    assert difference == pytest.approx(gains.mean()) == np.mean(interval)
    assert interval[1] - interval[0] == pytest.approx(width, rel=0.02)


@pytest.mark.parametrize(
    ("seed_noise", "document_noise"), [(0.03, 0.03), (0.001, 0.2), (0.02, 0.1)]
)
def test_equal_models_differ_in_at_most_one_benchmark_of_twenty(seed_noise, document_noise):
    random, documents, false_alarms = np.random.default_rng(0), 30, 0
    weights = random.multinomial(documents, [1 / documents] * documents, 200) / documents
    for _ in range(2000):
        scores = random.normal(0, seed_noise, (3, 2, 1))
        scores = scores + random.normal(0, document_noise, (1, 2, documents))
        pairs = [
            [ScoredRun({"f1": run.mean()}, weights @ run, 0.0, []) for run in pair]
            for pair in scores
        ]
        _, (low, high) = paired_difference(pairs, "f1", documents)
        false_alarms += low > 0 or high < 0
    assert 0.01 <= false_alarms / 2000 <= 0.07


def test_a_score_that_no_tally_gives_is_resampled_on_the_same_samples(monkeypatch):
    scorer, is_right = scorer_for(labelled(12), metric="accuracy"), np.arange(12) % 5 > 1
    quick = scored(scorer, is_right)
    monkeypatch.setattr(scoring, "SLOW_RESAMPLES", 20)
    monkeypatch.setattr(
        scoring,
        "tally",
        lambda gold, predicted, *_: Task.tally(CLASSIFY, gold, gold),
    )
    assert scored(scorer, is_right).resampled == quick.resampled[:20]
    with holding_signals():
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(KeyboardInterrupt):
            scored(scorer, is_right)


@pytest.mark.parametrize("task", ["spans", "relations"])
def test_spans_are_counted_once_and_each_sample_gets_the_score_of_its_documents(task, monkeypatch):
    drug, dose = Entity(0, 3, "DRUG"), Entity(4, 10, "DOSE")
    plain = Document("", "ASS 100 mg", entities=(drug, dose))
    related = replace(plain, relations=(Relation("dose", 0, 1),))
    stopped = replace(plain, entities=(replace(drug, attributes={"stopped": True}), dose))
    gold = [
        replace(d, id=str(n)) for n, d in enumerate([related, related, stopped, stopped, plain])
    ]
    predicted = [related, plain, stopped, related, replace(plain, entities=(drug,))]
    scorer, measure, calls = scorer_for(gold, task=task), scoring.measure, []
    monkeypatch.setattr(scoring, "measure", lambda *a, **k: calls.append(1) or measure(*a, **k))
    resampled = scorer.score(predicted, 0.0, []).resampled
    assert (len(calls), len(resampled)) == (1, 1000)
    for times_drawn, value in zip(next(resample(5)).T[:30], resampled, strict=False):
        drawn = np.repeat(range(5), times_drawn.astype(int))
        sample = ([side[index] for index in drawn] for side in (scorer.gold, predicted))
        assert value == pytest.approx(scorer.task.score(*sample)["overall_f1"], abs=1e-6)


def test_a_published_metric_is_the_one_that_is_resampled():
    nested = (Entity(0, 9, "ORG"), Entity(3, 9, "LOC"))
    gold = [Document(str(index), "FC Bayern", entities=nested) for index in range(2)]
    scorer = scorer_for(gold, task="ner", metric="germeval2014", columns=["outer_f1"])
    # Alone, the inner entity is on the wrong level.
    run = scorer.score([gold[0], replace(gold[1], entities=nested[1:])], 0.0, [])
    assert (scorer.name, run.scores["f1"]) == ("germeval2014_f1", pytest.approx(4 / 7))
    assert set(run.resampled) == {0, round(4 / 7, 6), 1}
