from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geistmed.data.document import Document
from geistmed.tasks.classify import CLASSIFY
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.multilabel import MIN_EXAMPLES, MULTILABEL, best_threshold

ENCODED = Encoded(Document("1", ""), 0, [], [])
WINDOWS = [np.array([3.0, -1.0]), np.array([-4.0, -0.5]), np.array([-5.0, -1.5])]


def config():
    return SimpleNamespace(id2label={0: "a", 1: "b"})


def test_one_label_comes_from_the_mean_of_the_windows():
    document = CLASSIFY.decode(ENCODED, WINDOWS, config())
    assert document.label == "b"
    assert document.scores == pytest.approx({"a": 0.268941, "b": 0.731059})


def test_one_window_is_enough_for_one_of_several_labels():
    document = MULTILABEL.decode(ENCODED, WINDOWS, config())
    assert document.labels == ("a",)
    assert document.scores == pytest.approx({"a": 0.952574, "b": 0.377541})


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 9)), max_size=20))
def test_no_threshold_has_a_higher_f1(cases):
    positive, scores = (np.array(side) for side in zip((True, 5), *cases, strict=True))

    def f1(threshold):
        return (
            2
            * (positive & (scores >= threshold)).sum()
            / (positive.sum() + sum(scores >= threshold))
        )

    assert f1(best_threshold(positive, scores)) == max(map(f1, range(11)))


def test_only_a_frequent_label_gets_a_threshold_of_its_own():
    rare = {"b": 0.002, "c": 0.001}
    gold = [("a", "b"), *[("a",)] * MIN_EXAMPLES, *[()] * MIN_EXAMPLES]
    scores = [{"a": 0.3} | rare, *({"a": 0.3 if x else 0.1, "b": 0, "c": 0} for x in gold[1:])]
    own = SimpleNamespace(id2label=dict(enumerate("abc")))
    assert MULTILABEL.calibrate(
        [Document("", "", labels=labels) for labels in gold],
        [Document("", "", scores=row) for row in scores],
        own,
    )
    # On its one example, b would do best at 0.001.
    assert own.label_thresholds == pytest.approx({"a": 0.2, "b": 0.2, "c": 0.2})
    logits = np.log(np.array([[0.25, 0.1, 0.1]]) / [0.75, 0.9, 0.9])
    assert MULTILABEL.decode(ENCODED, logits, own).labels == ("a",)


def test_validation_data_without_labels_tunes_nothing():
    own, predicted = config(), [Document("", "", scores={"a": 0.1, "b": 0.2})]
    assert not MULTILABEL.calibrate([Document("", "", labels=())], predicted, own)
    assert not hasattr(own, "label_thresholds")
