import itertools
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from geistmed.data.document import Document, Entity
from geistmed.tasks.encoding import DocumentEncoder
from geistmed.tasks.ner import NER
from geistmed.tasks.tags import (
    GAPS,
    STEPS,
    best_path,
    count_transitions,
    split_tag,
)
from tests import tiny

CLASSES = ["O", "B-NAME", "I-NAME", "B-CITY", "I-CITY"]
TAGS = [split_tag(name) for name in CLASSES]


def marked(text, *spans):
    """Each span is a label and its text, which occurs once."""
    entities = [
        Entity(text.index(part), text.index(part) + len(part), label) for label, part in spans
    ]
    return Document("1", text, entities=tuple(entities))


def names_found(text, probabilities, training, **options):
    """Decodes the text, given each word's probabilities of O, B-NAME and I-NAME."""
    encoded = DocumentEncoder(tiny.tokenizer("wordpiece"), 64)(Document("1", text))
    [window] = encoded.windows
    logits = np.full((len(window.input_ids), len(CLASSES)), -30.0)
    for word, row in zip(encoded.words, probabilities, strict=True):
        logits[window.lead + word.tokens.start, :3] = np.log(row)
    settings = NER.prepare(["NAME"], training)[1] if training else {}
    config = SimpleNamespace(id2label=dict(enumerate(CLASSES)), num_labels=5, **settings)
    return [entity.text for entity in NER.decode(encoded, [logits], config, **options).entities]


def test_each_word_of_an_entity_counts_once_by_the_gap_behind_it():
    spans = [("NAME", "V. Jäger"), ("NAME", "Berg"), ("CITY", "Köln"), ("CITY", "Ulm")]
    counts = count_transitions([marked("Von V. Jäger\r\nBerg Köln, nach Ulm", *spans)])
    found = {(gap, step): count for gap in GAPS for step in STEPS if (count := counts[gap][step])}
    assert found == {
        ("nothing", "same_entity"): 1,
        ("space", "same_entity"): 1,
        ("line_break", "same_label"): 1,
        ("space", "other_label"): 1,
        ("nothing", "outside"): 1,
    }


BEGINS, RATHER_BEGINS, RATHER_GOES_ON = [0.01, 0.98, 0.01], [0.01, 0.7, 0.29], [0.01, 0.29, 0.7]
SIGNATURES = [marked("Eva Berg\nUte Lang", ("NAME", "Eva Berg"), ("NAME", "Ute Lang"))] * 9


def test_a_name_stays_whole_where_names_never_stood_side_by_side():
    unsure = [BEGINS, RATHER_BEGINS]
    assert names_found("Anna Jäger", unsure, SIGNATURES) == ["Anna Jäger"]
    assert names_found("Anna Jäger", unsure, training=None) == ["Anna", "Jäger"]
    sure = [BEGINS, BEGINS]
    assert names_found("Anna Jäger", sure, SIGNATURES) == ["Anna", "Jäger"]


def test_a_line_break_parts_names_if_it_did_so_in_training():
    unsure = [BEGINS, RATHER_GOES_ON]
    assert names_found("Anna\nJäger", unsure, SIGNATURES) == ["Anna", "Jäger"]
    one_line = [marked("Eva Berg", ("NAME", "Eva Berg"))] * 9
    assert names_found("Anna\nJäger", unsure, one_line) == ["Anna\nJäger"]


def test_marking_every_likely_word_goes_by_the_model_alone():
    found = names_found("Anna Jäger", [BEGINS, RATHER_BEGINS], SIGNATURES, min_probability=0.2)
    assert found == ["Anna", "Jäger"]


@given(st.integers(0, 10**6))
def test_the_path_is_the_best_one_under_the_counts(seed):
    random = np.random.default_rng(seed)
    counts = {gap: dict(zip(STEPS, random.integers(30, size=4), strict=True)) for gap in GAPS}
    values, gaps = random.normal(size=(4, 5)), random.choice(GAPS, 3)

    def total(path):
        tags = [CLASSES[index] for index in path]
        summed = -np.inf if tags[0][0] == "I" else values[range(4), path].sum()
        for gap, (tag, following) in zip(gaps, itertools.pairwise(tags), strict=True):
            is_alike = tag[2:] == following[2:]
            if following[0] == "I" and not is_alike:
                return -np.inf
            if tag != "O":
                begins = "same_label" if is_alike else "other_label"
                step = {"O": "outside", "I": "same_entity", "B": begins}[following[0]]
                summed += np.log((counts[gap][step] + 1) / (max(counts[gap].values()) + 1))
        return summed

    found = best_path(values, TAGS, counts, gaps)
    assert tuple(found) == max(itertools.product(range(5), repeat=4), key=total)
