import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn

from geistmed.data.document import Document, Entity
from geistmed.tasks import scores
from geistmed.tasks.classify import CLASSIFY
from geistmed.tasks.multilabel import MULTILABEL
from geistmed.tasks.ner import NER

SEEDS = st.integers(0, 10**6)
RATES = ("precision", "recall", "f1")


def classified(seed, count, names="abcd"):
    rng = random.Random(seed)
    gold = [Document("", "", label=rng.choice(names)) for _ in range(count)]
    # Few different scores, so that there are ties.
    rows = [{x: rng.randint(0, 4) / 8 + 0.2 * (x == one.label) for x in names} for one in gold]
    return gold, [Document("", "", label=max(row, key=row.get), scores=row) for row in rows]


def assert_rates(metrics, true, guessed, labels, names, prefix=""):
    options = {"labels": labels, "zero_division": 0}
    for average, lead in (("micro", ""), ("macro", "macro_")):
        wanted = sklearn.precision_recall_fscore_support(true, guessed, average=average, **options)
        assert [metrics[prefix + lead + rate] for rate in RATES] == pytest.approx(wanted[:3])
    each = sklearn.precision_recall_fscore_support(true, guessed, **options)
    for rate, values in zip(RATES, each, strict=False):
        assert [metrics["per_label"][x][prefix + rate] for x in names] == pytest.approx(values)


def assert_auroc(metrics, has, predicted):
    areas = {
        label: sklearn.roc_auc_score(column, [one.scores[label] for one in predicted])
        for label, column in has.items()
        if len(set(column)) == 2
    }
    own = {label: x["auroc"] for label, x in metrics["per_label"].items() if "auroc" in x}
    assert own == pytest.approx(areas)
    assert metrics.get("auroc") == (pytest.approx(np.mean([*areas.values()])) if areas else None)


@given(SEEDS, st.integers(1, 30))
def test_classes_score_as_in_scikit_learn(seed, count):
    gold, predicted = classified(seed, count)
    metrics = CLASSIFY.score(gold, predicted)
    true, guessed = [one.label for one in gold], [one.label for one in predicted]
    names = sorted({*true, *guessed})
    assert_rates(metrics, true, guessed, names, names)
    assert metrics["accuracy"] == pytest.approx(sklearn.accuracy_score(true, guessed))
    assert [metrics["per_label"][x]["support"] for x in names] == [true.count(x) for x in names]
    assert_auroc(metrics, {x: [label == x for label in true] for x in "abcd"}, predicted)


@given(SEEDS, st.integers(4, 30))
def test_several_labels_score_as_in_scikit_learn(seed, count):
    rng, names = np.random.default_rng(seed), np.array(list("abcd"))
    true = rng.random((count, 4)) < [0.5, 0.3, 0.1, 0.02]
    values = (rng.random((count, 4)) * 0.6 + 0.3 * true).round(1)
    true[0, 0] = True
    gold = [Document("", "", labels=tuple(names[row])) for row in true]
    predicted = [
        Document("", "", labels=tuple(names[row > 0.5]), scores=dict(zip(names, row, strict=True)))
        for row in values
    ]
    metrics = MULTILABEL.score(gold, predicted)
    used = np.flatnonzero((true | (values > 0.5)).any(0))
    assert_rates(metrics, true, values > 0.5, used, names[used])
    assert metrics["accuracy"] == pytest.approx(sklearn.accuracy_score(true, values > 0.5))
    assert_auroc(metrics, dict(zip(names, true.T, strict=True)), predicted)


def tagged(tags):
    spans = seqeval.sequence_labeling.get_entities(tags)
    entities = tuple(Entity(3 * first, 3 * last + 2, label) for label, first, last in spans)
    return Document("", " ".join(["ab"] * len(tags)), entities=entities)


@pytest.mark.filterwarnings("ignore")
@given(SEEDS)
def test_entities_score_as_in_seqeval_and_their_words_as_in_scikit_learn(seed):
    rng, tags = random.Random(seed), ["O", "O", "B-X", "I-X", "B-Y", "I-Y"]
    true = [["B-X", *rng.choices(tags, k=rng.randint(0, 9))] for _ in range(rng.randint(1, 6))]
    guessed = [[x if rng.random() < 0.7 else rng.choice(tags) for x in row] for row in true]
    metrics = NER.score([*map(tagged, true)], [*map(tagged, guessed)])

    report = seqeval.classification_report(true, guessed, output_dict=True)
    for rate, theirs in zip(RATES, ("precision", "recall", "f1-score"), strict=True):
        assert metrics[rate] == pytest.approx(report["micro avg"][theirs])
        assert metrics[f"macro_{rate}"] == pytest.approx(report["macro avg"][theirs])
        for label, own in metrics["per_label"].items():
            assert own[rate] == pytest.approx(report[label][theirs])
            assert own["support"] == report[label]["support"]

    words = [[tag[-1] for row in side for tag in row] for side in (true, guessed)]
    names = list(metrics["per_label"])
    assert_rates(metrics, *words, names, names, "token_")
    assert metrics["accuracy"] == pytest.approx(sklearn.accuracy_score(*words))


def test_nested_spans_all_count_as_gold():
    outer, inner = Entity(0, 11, "ORG"), Entity(7, 11, "LOC")
    gold, predicted = (
        [Document("", "Klinik Köln", entities=x)] for x in ((outer, inner), (outer,))
    )
    metrics = NER.score(gold, predicted)
    assert (metrics["precision"], metrics["recall"]) == (1, 0.5)
    assert metrics["token_recall"] == pytest.approx(2 / 3)


def test_intervals_are_those_of_rescoring_each_resample(monkeypatch):
    monkeypatch.setattr(scores, "RESAMPLES", 40)
    monkeypatch.setattr(scores, "MAX_WEIGHTS", 30 * 15)  # in three parts
    gold, predicted = classified(1, 30, "ab")
    true, guessed = (np.array([one.label for one in side]) for side in (gold, predicted))
    drawn = [np.repeat(range(30), w.astype(int)) for part in scores.resample(30) for w in part.T]
    assert [len(sample) for sample in drawn] == [30] * 40

    def interval(measure):
        return pytest.approx(np.percentile([measure(sample) for sample in drawn], [2.5, 97.5]))

    def auroc(sample):
        columns = ((true[sample] == x, [predicted[i].scores[x] for i in sample]) for x in "ab")
        return np.mean([sklearn.roc_auc_score(*column) for column in columns])

    metrics = CLASSIFY.score(gold, predicted, final=True)
    assert metrics["intervals"]["auroc"] == interval(auroc)

    def macro(sample):
        return sklearn.f1_score(true[sample], guessed[sample], average="macro")

    shift = macro(slice(None)) - np.median([macro(sample) for sample in drawn])
    assert metrics["intervals"]["macro_f1"] == interval(lambda s: macro(s) + shift)
    assert metrics["per_label"]["a"]["intervals"]["f1"] == interval(
        lambda s: sklearn.f1_score(true[s], guessed[s], pos_label="a")
    )
    assert "intervals" not in CLASSIFY.score(gold, predicted)


def test_the_interval_of_accuracy_has_the_width_that_theory_gives():
    gold, predicted = classified(2, 2000)
    metrics = CLASSIFY.score(gold, predicted, final=True)
    accuracy = metrics["accuracy"]
    half = 1.96 * (accuracy * (1 - accuracy) / 2000) ** 0.5
    wanted = [accuracy - half, accuracy + half]
    assert metrics["intervals"]["accuracy"] == pytest.approx(wanted, abs=half / 5)
    assert metrics == CLASSIFY.score(gold, predicted, final=True)


def test_a_label_without_a_positive_is_named_and_left_out_of_the_auroc(caplog):
    gold = [Document("", "", labels=labels) for labels in (("a",), ())]
    predicted = [Document("", "", labels=("b",), scores={"a": x, "b": 0.9}) for x in (0.4, 0.1)]
    metrics = MULTILABEL.score(gold, predicted, final=True)
    assert metrics["auroc"] == 1
    assert "auroc" not in metrics["per_label"]["b"]
    assert "macro AUROC: b." in caplog.text
    json.dumps(metrics, allow_nan=False)


@pytest.mark.parametrize("task", [NER, MULTILABEL])
@pytest.mark.parametrize("count", [1, 3])
def test_nothing_to_find_gives_zeros(task, count):
    empty = [Document("", "", entities=(), labels=())] * count
    metrics = task.score(empty, empty, final=True)
    assert (metrics["f1"], metrics["macro_f1"], metrics["per_label"]) == (0, 0, {})
    json.dumps(metrics, allow_nan=False)
