"""The words that fertility counts: those of `BertPreTokenizer`, whatever the tokenizer."""

import sys

import numpy as np
from tokenizers.pre_tokenizers import BertPreTokenizer

# A character's kind is the number of words that it makes of two letters around it.
UNSEEN, LETTER, SPACE, PUNCTUATION = range(4)

_kinds = np.zeros(sys.maxunicode + 1, dtype=np.uint8)


def word_spans(text: str) -> tuple[np.ndarray, np.ndarray]:
    """Where the words start and end.

    Running `BertPreTokenizer` over the text would take as long as encoding it, so it is asked
    just once about each character.
    """
    codes = np.frombuffer(f" {text} ".encode("utf-32-le"), dtype=np.uint32)
    kinds = _kinds.take(codes)
    if not kinds.all():
        split = BertPreTokenizer().pre_tokenize_str
        for code in np.unique(codes[kinds == UNSEEN]):
            _kinds[code] = len(split(f"a{chr(code)}a"))
        kinds = _kinds.take(codes)
    before, after = kinds[:-1], kinds[1:]
    edge = (before != LETTER) | (after != LETTER)
    return np.flatnonzero(edge & (after != SPACE)), np.flatnonzero(edge & (before != SPACE))
