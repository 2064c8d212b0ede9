from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import normalizers

from geistmed.pretraining.tokenization import learning
from geistmed.pretraining.tokenization.learning import count_words
from geistmed.pretraining.tokenization.vocabulary import add_pieces, find_merges
from tests import tiny

BACKENDS = {kind: tiny.tokenizer(kind).backend_tokenizer for kind in ("wordpiece", "bpe")}
BACKENDS["bpe"].normalizer = normalizers.NFC()

WORDS = st.dictionaries(st.text("abc", min_size=1, max_size=8), st.integers(1, 5), max_size=12)


def slow_merges(words):
    """Count all pairs again after every merge."""
    lines = {f" {'  '.join(word)} ": count for word, count in words.items()}
    while True:
        totals = Counter()
        for line, count in lines.items():
            for pair in pairwise(line.split()):
                totals[pair] += count
        if not totals:
            return
        left, right = min(totals, key=lambda pair: (-totals[pair], pair))
        yield (left, right), left + right
        old, new = f" {left}  {right} ", f" {left}{right} "
        lines = {line.replace(old, new): count for line, count in lines.items()}


@given(WORDS)
def test_merges_equal_the_slow_way(words):
    assert list(find_merges(words.items())) == list(slow_merges(words))


@pytest.mark.parametrize("kind", BACKENDS)
@given(st.text("aÜ1 \n\t.'s-", max_size=40))
def test_counts_are_those_of_the_running_text(kind, text):
    backend = BACKENDS[kind]
    words = backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(text))
    assert count_words(backend, [(0, text)], 1, 1).words == Counter(word for word, _ in words)


def test_counts_do_not_depend_on_how_much_is_held(monkeypatch):
    whole = count_words(BACKENDS["bpe"], enumerate(tiny.SENTENCES * 20))
    monkeypatch.setattr(learning, "_CACHED_CHUNKS", 3)
    assert count_words(BACKENDS["bpe"], enumerate(tiny.SENTENCES * 20)) == whole


def test_a_word_is_the_same_with_and_without_its_space():
    texts = enumerate(["Milz", " Milz"] * 10)
    assert count_words(BACKENDS["bpe"], texts).words == {"Milz": 10, "ĠMilz": 10}


@pytest.mark.parametrize("kind", BACKENDS)
@given(st.lists(st.tuples(st.integers(0, 4), st.lists(st.sampled_from(["aa", "ab", "b"])))))
def test_a_word_is_judged_by_its_different_holders(kind, documents):
    pairs = {(holder, word) for holder, words in documents for word in words}
    wanted = {word for word, count in Counter(word for _, word in pairs).items() if count >= 3}
    texts = [(holder, " ".join(words)) for holder, words in documents]
    kept = count_words(BACKENDS[kind], texts, 3, 1).words
    assert {word.removeprefix("Ġ") for word in kept} == wanted


@pytest.mark.parametrize("kind", BACKENDS)
def test_a_word_with_a_rare_character_is_left_out(kind):
    found = count_words(BACKENDS[kind], enumerate(["aaa", "aø", "aø"]), min_word_count=1)
    assert (found.words, found.characters) == ({"aaa": 1}, ["a"])


@pytest.mark.parametrize("kind", BACKENDS)
@given(WORDS)
def test_enough_pieces_make_every_word_one(kind, words):
    old = BACKENDS[kind]
    new, replaced = add_pieces(old, words, 1000)
    assert old.get_vocab().items() <= new.get_vocab().items()
    assert sorted(replaced) == list(range(old.get_vocab_size(), new.get_vocab_size()))
    assert all(len(new.model.tokenize(word)) == 1 for word in words)
    for piece, parts in replaced.items():
        spelt = "".join(map(old.id_to_token, parts))
        assert spelt.replace("##", "") == new.id_to_token(piece).replace("##", "")
