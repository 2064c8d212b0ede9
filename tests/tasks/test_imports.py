"""What a ready model needs for one letter loads no library that is slow to import."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special

from geistmed.tasks.task import sigmoid, softmax


def test_taggers_linking_and_recipes_load_no_slow_library():
    code = """
import sys
import geistmed.tasks.ner, geistmed.tasks.spans, geistmed.tasks.relations
import geistmed.clinical.linking.link, geistmed.clinical.ready_models.build
print(*{"scipy", "sklearn", "faker", "torch", "transformers"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


@pytest.mark.filterwarnings("error")
def test_our_probabilities_are_scipys():
    logits = np.random.default_rng(0).normal(size=(40, 5)) * np.logspace(-2, 3, 40)[:, None]
    np.testing.assert_allclose(sigmoid(logits), special.expit(logits), rtol=1e-12, atol=1e-300)
    for axis in (0, 1):
        np.testing.assert_allclose(softmax(logits, axis), special.softmax(logits, axis))
