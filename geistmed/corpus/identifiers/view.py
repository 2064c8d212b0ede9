"""A text as the patterns see it, so that how it was typed or wrapped hides nothing."""

import html
import re
import unicodedata
from bisect import bisect_right

from geistmed.data.words import INVISIBLE

WORD = re.compile(r"[^\W\d_]+")

_ALIKE = str.maketrans("\u2010\u2011\u2012\u2013\u2014\u2212\u2019\u00b4`", "------'''")
_BLANK = rf"(?:\s|&nbsp;|[{INVISIBLE}])"
_UNUSUAL = re.compile(
    rf"(?P<hidden>\u00ad\s*\n\s*|[{INVISIBLE}]+)|(?P<blank>(?! [^\s&{INVISIBLE}]){_BLANK}+)"
    r"|&#?\w{2,8};|.[\u0300-\u036f]+|[\ufb00-\ufb06]"
)


class View:
    """One space for any run of white space, composed letters, and one kind of hyphen."""

    def __init__(self, original: str) -> None:
        pieces, done, length = [], 0, 0
        self._changes = [(0, 0, 0, 0)]  # each one's start and end here, and in the original
        for found in _UNUSUAL.finditer(original):
            new = unicodedata.normalize("NFKC", html.unescape(found[0]))
            new = {"hidden": "", "blank": " "}.get(found.lastgroup or "", new)
            length += found.start() - done
            self._changes.append((length, length + len(new), *found.span()))
            pieces += [original[done : found.start()], new]
            done, length = found.end(), length + len(new)
        self.text = "".join([*pieces, original[done:]]).translate(_ALIKE)

    def _source(self, place: int) -> tuple[int, int]:
        index = bisect_right(self._changes, place, key=lambda change: change[0]) - 1
        _, end, first, last = self._changes[index]
        return (first, last) if place < end else (last + place - end, last + place - end + 1)

    def original(self, start: int, end: int) -> tuple[int, int]:
        return self._source(start)[0], self._source(end - 1)[1]


def spelling_key(word: str) -> str:
    """The same for Müller, MUELLER and Muller, and for Straße and Str."""
    letters = unicodedata.normalize("NFKD", word.casefold())
    letters = "".join(letter for letter in letters if letter.isalnum())
    return re.sub("(?<=[aou])e", "", letters).replace("strasse", "str")
