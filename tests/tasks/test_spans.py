"""Spans from perfect outputs, and their scores against brute force."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from geistmed import Document, Entity
from geistmed.tasks.encoding import DocumentEncoder
from geistmed.tasks.span_scores import JudgedDocument
from geistmed.tasks.spans import FIRST, LEAD, PAIRED, SPANS, STOP, unseen_edges, without_edges
from tests import tiny

WORDS = 30
TEXT = " ".join(["ist"] * WORDS)


def span(first, last, label="A", **attributes):
    return Entity(4 * first, 4 * last + 3, label, attributes=attributes)


spans = st.lists(
    st.builds(
        lambda first, more, label: span(first, min(first + more, WORDS - 1), label),
        *(st.integers(0, WORDS - 1), st.integers(0, 4), st.sampled_from("AB")),
    ),
    max_size=6,
    unique=True,
)


def document(entities):
    return Document("", TEXT, entities=tuple(sorted(entities)))


def outputs_for(one, length=64):
    classes, own = SPANS.prepare(["A", "B"], [one])
    config = SimpleNamespace(id2label=dict(enumerate(classes)), **own)
    encoded = DocumentEncoder(tiny.tokenizer(), length)(one)
    return encoded, config, SPANS.targets(encoded, {x: n for n, x in enumerate(classes)})


def by_descent(one, length=64):
    """Free outputs for each token, fitted to the loss, and then decoded."""
    encoded, config, targets = outputs_for(one, length)
    torch.manual_seed(0)
    width = max(len(window.input_ids) for window in encoded.windows)
    logits = torch.randn(len(targets), width, len(config.id2label)).mul(0.1).requires_grad_()
    optimizer, labels = torch.optim.Adam([logits], 0.4), torch.from_numpy(SPANS.collate(targets))
    for _ in range(50):
        SPANS.loss(logits, labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return SPANS.decode_for_scoring(encoded, list(logits.detach().numpy()), config)


@given(spans.filter(len))
def test_any_spans_can_be_told_by_the_outputs(entities):
    assert by_descent(document(entities)).entities == document(entities).entities


def test_gaps_and_attributes_come_back_also_across_windows():
    gapped = Entity(8, 23, "A", fragments=((8, 11), (20, 23)), attributes={"sure": "no"})
    entities = (gapped, span(5, 5, "A"), span(13, 15, "B", negated=True), span(28, 29, "B"))
    found = by_descent(document(entities), length=16)
    assert found.entities == found.gold_spans == entities
    assert [x.attributes for x in found.entities] == [
        {"sure": "no"},  # A span gets only the attributes that its label had in training.
        {},
        {"negated": True},
        {"negated": False},
    ]


def test_spans_that_neither_nest_nor_touch_need_no_starts_and_ends():
    one = document([span(0, 0), span(4, 6), span(7, 8, "B"), span(28, 29)])
    encoded, config, [table] = outputs_for(one)
    logits = np.full((WORDS + 2, len(config.id2label)), -9.0)
    for column, name in config.id2label.items():
        kind = name.partition(":")[0]
        if kind == "inside":
            logits[1:-1, column] = 18 * table[:WORDS, LEAD + column] - 9
        elif kind in ("start", "end"):
            assert 1 not in table[:, LEAD + column]
        elif kind in ("span", "pair"):
            logits[:, column] = 9
    assert SPANS.decode(encoded, [logits], config).entities == one.entities


def test_targets_grow_with_the_length_and_pair_only_what_could_be_confused():
    one = document([span(0, 1), span(2, 3), span(10, 11)])
    [table] = outputs_for(one)[2]
    pairs = {(x[FIRST], x[STOP]): x[LEAD:].max() for x in table if x[PAIRED]}
    assert pairs == {(1, 3): 1, (1, 5): 0, (3, 5): 1, (11, 13): 1}
    assert len(table) == WORDS + len(pairs)


@given(spans, spans)
def test_overlap_pairs_as_many_as_can_be(gold, found):
    touch = [
        [x.label == y.label and x.start < y.end and y.start < x.end for y in found] for x in gold
    ]
    pairs = (
        (maximum_bipartite_matching(csr_array(np.array(touch))) >= 0).sum() if gold and found else 0
    )
    metrics = SPANS.score([document(gold)], [document(found)])
    assert metrics["overlap_f1"] == pytest.approx(2 * pairs / max(len(gold) + len(found), 1))
    assert metrics["f1"] == pytest.approx(2 * len({*gold} & {*found}) / max(len(gold + found), 1))


def test_nested_spans_and_attributes_are_scored_apart():
    gold = document(
        [span(0, 3, negated=True), span(1, 1, "B"), span(8, 9, negated=True), span(9, 9, "B")]
    )
    found = document([span(0, 3, negated=True), span(2, 2, "B"), span(9, 9, "B", negated=True)])
    metrics = SPANS.score([gold], [JudgedDocument(**vars(found), gold_spans=gold.entities)], True)
    assert (metrics["nested_precision"], metrics["nested_recall"]) == (0.5, 0.5)
    own = metrics["per_attribute"]["negated"]
    assert (own["f1"], own["given_f1"], own["support"]) == (0.5, 1, 2)
    assert SPANS.score([gold], [found])["attribute_given_f1"] == pytest.approx(2 / 3)
    whole = replace(span(0, 3), fragments=((0, 3), (12, 15)))
    assert SPANS.score([document([whole])], [document([span(0, 3)])])["f1"] == 0


def test_free_text_is_no_attribute_and_what_cannot_be_produced_is_counted(caplog):
    note = span(0, 0, note="Rückruf bei Frau Öztürk erbeten", negated=True)
    cut = Entity(4, 15, "A", fragments=((4, 7), (13, 15)))
    [usable] = SPANS.usable([document([note, cut])], "data")
    assert usable.entities[0].attributes == {"negated": True}
    assert "free text, and left out: note" in caplog.text
    [warning] = SPANS.warnings([outputs_for(usable)[0]])
    assert warning.startswith("1 span has an edge inside a word (1 with gaps)")


def test_a_span_has_no_edge_that_training_never_showed():
    unseen = unseen_edges([Document("a", "bei Bedarf", entities=(Entity(0, 10, "FREQUENCY"),))])
    for text, wanted in {": bei Bedarf bei": "bei Bedarf", "und 1-0-0,": "1-0-0", ":": ":"}.items():
        span = without_edges(text, Entity(0, len(text), "FREQUENCY"), unseen)
        assert text[span.start : span.end] == wanted
