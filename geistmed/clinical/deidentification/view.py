"""A text as the model and the patterns see it, so that its typing and wrapping hide nothing."""

import html
import re
import unicodedata
from bisect import bisect_right
from typing import NamedTuple

from geistmed.data.words import INVISIBLE

WORD = re.compile(r"[^\W\d_]+")

_PLAIN_SIGNS = str.maketrans("\u2010\u2011\u2012\u2013\u2014\u2212\u2019\u00b4`", "------'''")
_BLANK = rf"(?:\s|&nbsp;|[{INVISIBLE}])"
# In "Magen-\nund Darmtrakt" the hyphen stands for a word, and does not divide one.
_HYPHENATION = (
    r"(?<=[a-zäöüß])[-\u2010][ \t]{0,9}\r?\n[ \t]{0,80}(?!(?:und|oder|bzw|sowie)\b)(?=[a-zäöü]{2})"
)
_UNUSUAL = re.compile(
    rf"(?P<hidden>{_HYPHENATION}|\u00ad\s*\n\s*|[{INVISIBLE}]+)"
    rf"|(?P<blank>(?! [^\s&{INVISIBLE}]){_BLANK}+)"
    r"|&#?\w{2,8};|.[\u0300-\u036f]+|[\ufb00-\ufb06]"
)


class _Change(NamedTuple):
    start: int
    end: int
    original_start: int
    original_end: int


class View:
    """A text with single spaces, composed letters, undivided words and one kind of hyphen."""

    def __init__(self, original: str) -> None:
        pieces, position, length = [], 0, 0
        self._changes = [_Change(0, 0, 0, 0)]
        for match in _UNUSUAL.finditer(original):
            composed = unicodedata.normalize("NFKC", html.unescape(match[0]))
            new = {"hidden": "", "blank": " "}.get(match.lastgroup or "", composed)
            length += match.start() - position
            self._changes.append(_Change(length, length + len(new), *match.span()))
            pieces += [original[position : match.start()], new]
            position, length = match.end(), length + len(new)
        self.text = "".join([*pieces, original[position:]]).translate(_PLAIN_SIGNS)

    def original_span(self, start: int, end: int) -> tuple[int, int]:
        """Returns the offsets in the original text of a span of the view."""
        return self._source(start)[0], self._source(end - 1)[1]

    def _source(self, offset: int) -> tuple[int, int]:
        index = bisect_right(self._changes, offset, key=lambda change: change.start) - 1
        change = self._changes[index]
        if offset < change.end:
            return change.original_start, change.original_end
        start = change.original_end + offset - change.end
        return start, start + 1


def spelling_key(word: str) -> str:
    """Returns the same key for Müller, MUELLER and Muller, and for Straße and Str."""
    letters = unicodedata.normalize("NFKD", word.casefold())
    letters = "".join(letter for letter in letters if letter.isalnum())
    return re.sub("(?<=[aou])e", "", letters).replace("strasse", "str")
