"""Swapped mentions, passages that are cut anew, and a head that meets a new label."""

import json
import math
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import geistmed
from geistmed import Document, Entity, FinetuneSettings, plugins
from geistmed.finetuning.learners import rows
from geistmed.finetuning.learners.rows import MentionSwapper
from geistmed.finetuning.runner import Runner
from geistmed.tasks.encoding import DocumentEncoder
from tests import tiny
from tests.finetuning import toy

WORDS = ["a", "bb", "Ümit", "dddd", "e f"]
NER = plugins.load("tasks", "ner")


@st.composite
def documents(draw):
    words = draw(st.lists(st.sampled_from(WORDS), min_size=1, max_size=12))
    starts = np.cumsum([0, *(len(word) + 1 for word in words)]).tolist()
    places = st.integers(0, len(words) - 1)
    marks = st.tuples(places, places, st.sampled_from("AB"), st.booleans())
    entities = {
        Entity(starts[min(a, b)], starts[max(a, b) + 1] - 1, label, attributes={"no": negated})
        for a, b, label, negated in draw(st.lists(marks, max_size=4))
    }
    return Document("", " ".join(words), entities=tuple(sorted(entities)))


def unmarked(document):
    marked = {at for entity in document.entities for at in range(entity.start, entity.end)}
    return [letter for at, letter in enumerate(document.text) if at not in marked]


@given(st.lists(documents(), min_size=1, max_size=4), st.integers(0, 99))
def test_swapping_changes_only_mentions_and_only_for_their_own_kind(letters, seed):
    known = {(e.label, e.attributes["no"], e.text) for x in letters for e in x.entities}
    swapped = MentionSwapper(letters, 1.0)(letters, np.random.default_rng(seed))
    for before, after in zip(letters, swapped, strict=True):
        assert unmarked(before) == unmarked(after)
        kinds = [[(e.label, e.attributes) for e in x.entities] for x in (before, after)]
        assert kinds[0] == kinds[1]
        assert {(e.label, e.attributes["no"], e.text) for e in after.entities} <= known


def test_a_name_is_swapped_alike_throughout_its_letter_in_half_of_the_epochs():
    def letter(name):
        spans = (Entity(0, len(name), "N"), Entity(len(name) + 5, 2 * len(name) + 5, "N"))
        return Document("", f"{name} und {name}", entities=spans)

    letters = [letter(f"N{number}") for number in range(200)]
    swapped = MentionSwapper(letters, rows.swap_share(letters))(letters, np.random.default_rng(0))
    assert all(x.entities[0].text == x.entities[1].text for x in swapped)
    assert 80 < sum(x.text != y.text for x, y in zip(letters, swapped, strict=True)) < 120
    assert rows.swap_share(letters * 15) == pytest.approx(0.25)
    assert rows.swap_share(letters * 25) == 0


@given(st.integers(0, 40), st.floats(0, 1, exclude_max=True))
def test_passages_hold_every_token_once(sentences, phase):
    encoder = DocumentEncoder(tiny.tokenizer(), 256)
    encoded = encoder.passages(Document("", tiny.text(sentences)), 24, phase)
    assert [at for x in encoded.windows for at in x.tokens] == list(range(encoded.length))
    assert max(len(window.input_ids) for window in encoded.windows) <= 24


def learner_for(model, tmp_path, **fields):
    train = toy.write(tmp_path, "ner", "train", 20, length=60)
    return Runner(FinetuneSettings(model, "ner", train, tmp_path / "out", **fields), NER).learner


def tokens_of(batches):
    return [[tuple(window.input_ids) for window, _ in batch] for batch in batches]


def test_each_epoch_has_other_rows_and_a_long_model_meets_whole_letters_later(
    start, tmp_path, monkeypatch
):
    monkeypatch.setattr(rows, "PASSAGE_TOKENS", 16)
    learner = learner_for(start(), tmp_path, epochs=5)
    chosen = learner.hyperparameters
    epochs = [tokens_of(learner.rows.batches(chosen, epoch)) for epoch in range(5)]
    assert list(map(len, epochs)) == learner.rows.steps_by_epoch(chosen)
    assert epochs[1] == tokens_of(learner.rows.batches(chosen, 1))
    first, second, *_ = ({row for batch in epoch for row in batch} for epoch in epochs)
    assert len(first & second) < len(first) / 4

    whole = [[batch for batch in epoch if max(map(len, batch)) > 16] for epoch in epochs]
    quarter = math.ceil(len(epochs[0]) / 4)
    assert list(map(len, whole)) == [0, 0, quarter, quarter, quarter]
    assert min(len(row) for epoch in whole for batch in epoch for row in batch) > 60
    assert max(map(len, epochs)) <= len(epochs[0]) + 1


def test_one_flag_turns_it_off_and_validation_data_is_never_changed(start, tmp_path):
    plain = learner_for(start(), tmp_path, augment=False)
    epochs = (tokens_of(plain.rows.batches(plain.hyperparameters, epoch)) for epoch in (0, 1))
    assert Counter(sum(next(epochs), [])) == Counter(sum(next(epochs), []))  # noqa: RUF017
    varied = []
    learner = learner_for(start(), tmp_path, vary=lambda x, _: varied.extend(x) or x)
    assert learner.encoded["validation"] == plain.encoded["validation"]
    assert {x.text for x in varied} == {x.text for x in learner.data["train"].documents}


@pytest.mark.parametrize(("augment", "kept"), [(True, 9), (False, 1)])
def test_with_augmentation_only_late_epochs_compete(start, tmp_path, monkeypatch, augment, kept):
    curve = iter([0.99, *[0.5] * 9])  # from the first epoch that is validated
    score = type(NER).score

    def scripted(task, gold, predicted, final=False):
        return score(task, gold, predicted, final) | ({} if final else {"f1": next(curve)})

    monkeypatch.setattr(type(NER), "score", scripted)
    data = toy.data(tmp_path, "ner", train=12)
    result = toy.train(start(), "ner", tmp_path, augment=augment, epochs=10, **data)
    assert toy.last_step(result.out)["settings"]["best_epoch"] == kept


def test_a_run_that_was_stored_without_augmentation_resumes_without_it(
    start, tmp_path, monkeypatch
):
    given = {**toy.data(tmp_path, "ner"), "epochs": 2, "save_every": 2}
    whole = toy.train(start(), "ner", tmp_path, "whole", augment=False, **given)
    with monkeypatch.context() as patch:
        patch.setattr(Runner, "save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            toy.train(start(), "ner", tmp_path, augment=False, **given)
    for marker in (tmp_path / "out").glob("checkpoint-*/geistmed-checkpoint.json"):
        stored = json.loads(marker.read_text())
        del stored["identity"]["augment"]
        marker.write_text(json.dumps(stored))
    resumed = toy.train(start(), "ner", tmp_path, resume=True, **given)
    torch.testing.assert_close(toy.weights(resumed.out), toy.weights(whole.out), atol=0, rtol=0)


def test_a_head_that_meets_a_new_label_keeps_what_it_knew(learned, tmp_path):
    old = learned("ner").out
    rows = [{"text": "Die Knie ist", "entities": [[4, 8, "007"], [9, 12, "VERB"]]}]
    settings = FinetuneSettings(old, "ner", rows, tmp_path, layers=1)
    network = Runner(settings, NER).learner.start(0).eval()
    before = transformers.AutoModelForTokenClassification.from_pretrained(old)
    assert set(network.config.label2id) == {*before.config.label2id, "B-VERB", "I-VERB"}
    ids, columns = torch.arange(5, 20)[None], list(before.config.label2id)
    kept = network(ids).logits[..., [network.config.label2id[name] for name in columns]]
    wanted = before(ids).logits[..., [before.config.label2id[name] for name in columns]]
    torch.testing.assert_close(kept, wanted)


def test_a_low_probability_marks_more_words_and_scores_say_how_sure(learned):
    out, text = learned("ner").out, "Die Knie ist gut"
    [sure] = geistmed.Predictor(out, min_probability=0.5)(text).entities
    assert (sure.text, sure.score > 0.9) == ("Knie", True)
    marked = geistmed.Predictor(out, min_probability=1e-9)(text).entities
    assert " ".join(entity.text for entity in marked) == text
    with pytest.raises(geistmed.GeistmedError, match="`min_probability` needs a model of the task"):
        geistmed.Predictor(learned("classify").out, min_probability=0.5)
