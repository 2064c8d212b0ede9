import random
from itertools import groupby, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from geistmed.data.checks import MAX_CHARACTERS
from geistmed.data.document import Document
from geistmed.data.words import is_word_character, trim, word_spans
from geistmed.errors import GeistmedError
from geistmed.tasks.encoding import Cuts, DocumentEncoder, find_words, split_tokens
from tests import tiny


@given(st.integers(0, 300), st.sets(st.integers(0, 300)), st.integers(4, 60))
def test_windows_cover_every_token_and_overlap(count, starts, room):
    runs = split_tokens(count, sorted(starts), room)
    assert (runs[0].start, runs[-1].stop) == (0, count)
    assert max(map(len, runs)) <= room
    assert all(a.start < b.start < a.stop for a, b in pairwise(runs))


@pytest.mark.parametrize("kind", tiny.KINDS)
@pytest.mark.parametrize("pair", [None, tiny.SENTENCES[1]])
def test_a_short_document_is_what_the_stock_tokenizer_gives(kind, pair):
    tokenizer = tiny.tokenizer(kind)
    [window] = DocumentEncoder(tokenizer, 128)(Document("1", tiny.SENTENCES[0], pair)).windows
    stock = tokenizer(tiny.SENTENCES[0], pair)
    assert window.input_ids == stock["input_ids"]
    assert window.token_type_ids == stock.get("token_type_ids", window.token_type_ids)


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_a_literal_special_token_is_text(kind):
    tokenizer = tiny.tokenizer(kind)
    text = " ".join(tokenizer.all_special_tokens).replace(tokenizer.unk_token, "")
    [window] = DocumentEncoder(tokenizer, 128)(Document("1", text)).windows
    assert not set(window.input_ids[1:-1]) & set(tokenizer.all_special_ids)


def test_every_window_of_a_long_premise_has_the_whole_hypothesis():
    tokenizer = tiny.tokenizer()
    encoded = DocumentEncoder(tokenizer, 32)(Document("1", tiny.text(12), "Die Wunde heilt"))
    hypothesis = tokenizer("Die Wunde heilt")["input_ids"][1:]
    assert len(encoded.windows) > 3
    for window in encoded.windows:
        assert len(window.input_ids) <= 32
        assert window.input_ids[-len(hypothesis) :] == hypothesis


def test_truncation_counts_what_it_cuts():
    encode = DocumentEncoder(tiny.tokenizer(), 12, truncate=True)
    long, short = encode(Document("1", "und " * 25)), encode(Document("2", "und " * 5))
    assert [len(window.input_ids) for window in long.windows] == [12]
    assert Cuts("test", [long, short]).describe() == (
        "Truncation cut 15 of 30 tokens (50.0%) from 1 of 2 test documents."
    )


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (Document("a", "x" * (MAX_CHARACTERS + 1)), "a: the document has 5,000,001 characters"),
        (Document("a", "und " * 500, "und " * 500), "pairs of windows, and the limit is 1,000"),
        (Document("a", "K\udcf6ln"), "character 2 is broken Unicode"),
    ],
    ids=["size", "pairs", "surrogate"],
)
def test_documents_past_a_limit_are_refused(document, message):
    with pytest.raises(GeistmedError, match=message):
        DocumentEncoder(tiny.tokenizer(), 16)(document)


@given(st.text("aä7. \n\u0308\u00ad\0😀", max_size=12), st.data())
def test_words_are_those_of_taking_one_token_after_another(text, data):
    edges = st.lists(st.integers(0, len(text)), min_size=2, max_size=2).map(sorted)
    offsets, words = sorted(data.draw(st.lists(edges, max_size=12))), []
    for index, span in enumerate(offsets):
        start, end = trim(text, *span)
        if start == end:
            continue
        first, last, tokens = words[-1] if words else (0, 0, None)
        if words and (start < last or all(map(is_word_character, text[last - 1 : start + 1]))):
            words[-1] = first, max(end, last), range(tokens.start, index + 1)
        else:
            words.append((start, end, range(index, index + 1)))
    assert find_words(text, offsets) == words


@pytest.mark.parametrize("seed", range(5))
def test_scored_words_are_runs_of_word_characters_or_single_signs(seed):
    text = "".join(random.Random(seed).choices("aiä7_.² \n\xa0\u0308\u00ad\u200b", k=400))
    wanted, start = [], 0
    for is_word, run in groupby(text, is_word_character):
        end = start + len(list(run))
        spans = [(start, end)] if is_word else pairwise(range(start, end + 1))
        wanted += [trim(text, *span) if is_word else span for span in spans]
        start = end
    assert word_spans(text) == [span for span in wanted if text[slice(*span)].strip()]
