"""A text as a model that sees the page reads it. The texts here are model-written."""

import html
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from geistmed.data.view import Page, View

GAPS = [" ", "  ", "    ", "\t", "\n", "\r\n", "\n \n\n", "\u00a0", "&nbsp;", " \u200b ", ", "]
# Each word as it is typed, and as it is read.
WORDS = {
    "Moos": "Moos",
    "Mo\u0308ss": "Möss",
    "M&ouml;ss": "Möss",
    "Tann\u00adhof": "Tannhof",
    "Wiesen-\ngrund": "Wiesengrund",
    "S c h m i d t": "Schmidt",
    "Be\ufb01nden": "Befinden",
    "beiHerrnBerg": "bei Herrn Berg",
    "Zimmer12": "Zimmer 12",
}


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        *WORDS.items(),
        ("a \r\n b\n\n\n\nc", "a\nb\n\nc"),
        ("Hb\t12    g  dl", "Hb\t12\tg dl"),
        ("1x2g", "1x 2g"),
    ],
)
def test_a_page_keeps_its_lines_and_columns_and_mends_its_words(typed, read):
    assert Page(typed).text == read


@given(st.lists(st.tuples(st.sampled_from(GAPS), st.sampled_from(list(WORDS)))))
def test_each_word_leads_back_to_where_it_was_typed(pairs):
    text = "".join(gap + word for gap, word in pairs)
    page, typed_end, read_end = Page(text), 0, 0
    for gap, word in pairs:
        typed_end += len(gap + word)
        start = page.text.index(WORDS[word], read_end)
        read_end = start + len(WORDS[word])
        assert page.original_span(start, read_end) == (typed_end - len(word), typed_end)


@pytest.mark.parametrize("view_of", [View, Page])
@given(st.lists(st.sampled_from([*GAPS, *WORDS, *"aSx1-&;\u0308"]), max_size=20).map("".join))
def test_every_letter_and_digit_comes_from_its_place_and_in_order(view_of, text):
    view = view_of(text)
    places = [match.start() for match in re.finditer(r"\w", view.text)]
    spans = [view.original_span(place, place + 1) for place in places]
    assert spans == sorted(spans)
    for place, (start, end) in zip(places, spans, strict=True):
        assert view.text[place] in unicodedata.normalize("NFKC", html.unescape(text[start:end]))
