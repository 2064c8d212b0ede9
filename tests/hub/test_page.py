"""A new tagger's tokenizer shows line breaks, tabs, ticks and capitals."""

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

import geistmed
from geistmed.data.words import word_spans
from geistmed.hub.page import sees_the_page, show_the_page
from geistmed.tasks.encoding import find_words
from tests import tiny
from tests.finetuning import toy

every_kind = pytest.mark.parametrize("kind", tiny.KINDS)


def page_tokenizer(kind):
    backend = tiny.tokenizer(kind).backend_tokenizer
    show_the_page(backend)
    return Tokenizer.from_str(backend.to_str())


@every_kind
def test_what_differs_on_the_page_differs_in_the_tokens(kind):
    backend = page_tokenizer(kind)
    gaps = [" ", "\n", "\t", "\n\n", " ☒ ", " ☐ ", " Ø ", " ½ ", " \U000130c0 "]
    assert len({tuple(backend.encode(f"Knie{gap}Lunge").ids) for gap in gaps}) == len(gaps)


@every_kind
def test_a_word_in_capitals_gets_the_pieces_of_its_usual_spelling_and_a_sign(kind):
    backend = page_tokenizer(kind)
    assert backend.encode("ÜBELKEIT, TEP").ids == backend.encode("Übelkeit^, TEP").ids


@every_kind
def test_ordinary_text_reads_as_it_did_and_the_rules_are_added_once(kind):
    plain, backend = tiny.tokenizer(kind).backend_tokenizer, page_tokenizer(kind)
    assert (sees_the_page(plain), sees_the_page(backend)) == (False, True)
    assert backend.encode(tiny.text(20)).ids == plain.encode(tiny.text(20)).ids
    before = backend.to_str()
    show_the_page(backend)
    assert backend.to_str() == before


PARTS = [
    "LUNGE",
    "Knie",
    "U\u0308BELKEIT",
    "TEP",
    "5",
    ",",
    "☒",
    " ",
    " ",
    "\n",
    "\r\n",
    "\t",
    "    ",
]


@every_kind
@given(st.lists(st.sampled_from(PARTS), max_size=12).map("".join))
def test_the_words_keep_their_offsets_in_the_users_text(kind, text):
    encoding = page_tokenizer(kind).encode(text, add_special_tokens=False)
    words = find_words(text, encoding.offsets)
    assert [(word.start, word.end) for word in words] == word_spans(text)


@pytest.mark.parametrize(("task", "sees"), [("ner", True), ("classify", False)])
def test_from_pretrained_gives_a_new_tagger_the_same_view(task, sees, bert, tmp_path):
    out = toy.train(bert, task, tmp_path).out
    stock = transformers.AutoTokenizer.from_pretrained(out)
    assert (stock("Knie\nLunge").input_ids != stock("Knie Lunge").input_ids) == sees
    assert geistmed.Predictor(out).sees_the_page == sees
