"""Finding the values that a user has listed, in any spelling."""

import re
from collections.abc import Iterator
from itertools import chain

from geistmed.clinical.deidentification.findings import Finding
from geistmed.clinical.deidentification.names import Names, name_key, name_words, ordinary_words
from geistmed.clinical.deidentification.patterns import is_measurement
from geistmed.data.view import View

SHORTEST_SPLIT_NUMBER = 6  # "RR 120/80" is not the postcode 12080
_TOKEN = re.compile(r"\d+|[^\W\d_]+")


def phrase_key(value: str) -> str:
    """Returns a value's letters and digits, in one spelling."""
    return "".join(map(name_key, _TOKEN.findall(View(value).text)))


class Phrases:
    """Values that are found as whole tokens, in any spelling and whatever stands between them."""

    def __init__(self, found_by: str) -> None:
        self._found_by = found_by
        self._labels: dict[str, str] = {}  # by the value's key
        self._longest = 0

    def add(self, value: str, label: str) -> None:
        if key := phrase_key(value):
            self._labels.setdefault(key, label)
            self._longest = max(self._longest, len(key))

    def find(self, view: View) -> Iterator[Finding]:
        """Yields each occurrence, in a time that does not grow with the number of values."""
        tokens = list(_TOKEN.finditer(view.text)) if self._labels else []
        keys = [name_key(token[0]) for token in tokens]
        for first, token in enumerate(tokens):
            phrase = ""
            for last in range(first, min(first + self._longest, len(tokens))):
                phrase += keys[last]
                # A spreadsheet takes the leading zeros off a listed number.
                key = phrase if last > first or phrase in self._labels else phrase.lstrip("0")
                if len(key) > self._longest:
                    break
                if (label := self._labels.get(key)) and _fits(key, label, last - first + 1):
                    span = token.start(), tokens[last].end()
                    if self._found_by == "never" or not _means_something_else(view.text, *span):
                        yield Finding(*span, label, self._found_by)


def _fits(phrase: str, label: str, tokens: int) -> bool:
    """Says whether a value may be written in so many tokens. 3450 is not the date 3.4.50."""
    is_long = len(phrase) >= SHORTEST_SPLIT_NUMBER
    if label == "DATE":
        return tokens == 3 or (tokens == 1 and is_long)
    return tokens == 1 or is_long or not phrase.isdigit()


def _means_something_else(text: str, start: int, end: int) -> bool:
    """The town of Weil is not in "weil", nor the case number 1000 in "1000 mg"."""
    return text[start:end] in ordinary_words() or is_measurement(text, start, end)


class Identifiers:
    """Names and other values that the user has listed, for one patient or for all."""

    def __init__(self, found_by: str) -> None:
        self._names, self.phrases = Names(found_by, are_certain=True), Phrases(found_by)

    def add_name(self, name: str) -> None:
        """Adds a person, whose words also go where they stand alone."""
        for word in name_words(name):
            self._names.add(word)

    def find(self, view: View) -> Iterator[Finding]:
        return chain(self.phrases.find(view), self._names.find(view))
