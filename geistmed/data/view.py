"""A text as models and patterns see it, so that its typing and wrapping hide nothing."""

import html
import re
import unicodedata
from bisect import bisect_right
from typing import NamedTuple

from geistmed.data.words import INVISIBLE

WORD = re.compile(r"[^\W\d_]+")
COLUMN_GAP = "   "  # so many spaces within a line stand for a tab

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
# What scanners and typewriters make of words: "S c h m i d t", "beiHerrnBerg", "1x2g".
_SPACED = r"(?<!\w)[A-ZÄÖÜ](?:(?: [a-zäöüß]){2,40}|(?: [A-ZÄÖÜ]){4,40})(?!\w)"
_GLUED = r"(?<=[a-zäöüß]{3})(?=[A-ZÄÖÜ][a-zäöü]{2})|(?<=[a-zäöüß]{4})(?=\d)|(?<=\d[x\xd7])(?=\d)"
_UNUSUAL_ON_A_PAGE = re.compile(rf"(?P<glued>{_GLUED})|(?P<spaced>{_SPACED})|{_UNUSUAL.pattern}")


class _Change(NamedTuple):
    start: int
    end: int
    original_start: int
    original_end: int


class View:
    """A text with single spaces, composed letters, undivided words and one kind of hyphen."""

    _unusual = _UNUSUAL

    def __init__(self, original: str) -> None:
        pieces, position, length = [], 0, 0
        self._changes = [_Change(0, 0, 0, 0)]
        for match in self._unusual.finditer(original):
            new = self._plain(match)
            length += match.start() - position
            self._changes.append(_Change(length, length + len(new), *match.span()))
            pieces += [original[position : match.start()], new]
            position, length = match.end(), length + len(new)
        self.text = "".join([*pieces, original[position:]]).translate(_PLAIN_SIGNS)

    def _plain(self, match: re.Match[str]) -> str:
        composed = unicodedata.normalize("NFKC", html.unescape(match[0]))
        return {"hidden": "", "blank": " "}.get(match.lastgroup or "", composed)

    def original_span(self, start: int, end: int) -> tuple[int, int]:
        """Return the offsets in the original text of a span of the view."""
        return self._source(start)[0], self._source(end - 1)[1]

    def _source(self, offset: int) -> tuple[int, int]:
        index = bisect_right(self._changes, offset, key=lambda change: change.start) - 1
        change = self._changes[index]
        if offset < change.end:
            return change.original_start, change.original_end
        start = change.original_end + offset - change.end
        return start, start + 1


class Page(View):
    """The view for a model that sees the page. `Page(text).text` is what the model reads.

    It keeps line breaks, empty lines and tabs, parts glued words, and joins spaced letters.
    """

    _unusual = _UNUSUAL_ON_A_PAGE

    def _plain(self, match: re.Match[str]) -> str:
        found = match[0]
        if match.lastgroup == "glued":
            return " "
        if match.lastgroup == "spaced":
            return found.replace(" ", "")
        if match.lastgroup != "blank":
            return super()._plain(match)
        if line_breaks := len(f"{found} ".splitlines()) - 1:
            return "\n" * min(line_breaks, 2)
        return "\t" if "\t" in found or COLUMN_GAP in found else " "


def spelling_key(word: str) -> str:
    """Return the same key for Müller, MUELLER and Muller, and for Straße and Str."""
    letters = unicodedata.normalize("NFKD", word.casefold())
    letters = "".join(letter for letter in letters if letter.isalnum())
    return re.sub("(?<=[aou])e", "", letters).replace("strasse", "str")
