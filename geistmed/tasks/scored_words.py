"""The words that token-level scores count. They depend on no tokenizer, so models compare."""

import re

from geistmed.data.words import INVISIBLE, is_word_character


def word_spans(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each word, without invisible characters at its edges."""
    # No pattern can name the combining marks, so "a" stands for them and "i" for the invisible.
    in_words = filter(is_word_character, set(text))
    shape = text.translate({ord(sign): "i" if sign in INVISIBLE else "a" for sign in in_words})
    return [word.span() for word in re.finditer(r"a(?:[ai]*a)?|[^\si]", shape)]
