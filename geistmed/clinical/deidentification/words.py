"""Finding given words in a text, in any spelling: names, listed phrases and drugs."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from importlib import import_module
from itertools import chain
from pkgutil import iter_modules

from geistmed.clinical.deidentification.findings import Finding, common_label, in_original
from geistmed.clinical.deidentification.patterns import PARTICLES, SALUTATION, TITLE, is_measurement
from geistmed.clinical.ready_models.word_lists import word_list
from geistmed.data.names import first_names
from geistmed.data.view import WORD, View, spelling_key
from geistmed.data.words import STOP_WORDS

_ENDINGS = ("", "s", "es", "ens", "sche", "schen", "scher", "sches")
_SHORTEST_INFLECTED = 3  # letters of a name that takes an ending; "Les" is no form of "Le"
_UNACCENTED = str.maketrans("\u0131łøđðæœ", "iloddao")  # letters that Unicode does not take apart
_CASE_CONTEXT = 80  # characters to each side, within which German has a capitalized word

SHORTEST_SPLIT_NUMBER = 6  # "RR 120/80" is not the postcode 12080
_TOKEN = re.compile(r"\d+|[^\W\d_]+")

SHORTEST_DRUG = 6  # letters; a shorter name, such as "Tavor", is more often a person's too


@lru_cache(maxsize=2**16)
def name_key(word: str) -> str:
    """Return a word's spelling key, with Turkish, Polish and Nordic letters as Germans type them.

    Stored keys for surrogates depend on `spelling_key` as it is.
    """
    return spelling_key(word if word.isascii() else word.lower().translate(_UNACCENTED))


@cache
def ordinary_words() -> frozenset[str]:
    """Return frequent German words that are written in lower case, such as "kurz" and "weil"."""
    from faker.providers.lorem.de_DE import Provider

    return STOP_WORDS | {word for word in Provider.word_list if word.islower()}


@cache
def _common_nouns() -> frozenset[str]:
    lists = ("body_part", "noun", "disease", "complaint", "material")
    return frozenset(entry.casefold() for name in lists for entry in word_list(name))


def is_common_noun(word: str) -> bool:
    """Say whether a word is also an organ, a disease or another noun of clinical text."""
    word = word.casefold()
    return any(word.removesuffix(ending) in _common_nouns() for ending in ("", "s", "es", "ens"))


def name_words(name: str) -> list[str]:
    """Return the words of a name, without salutation, titles, initials and particles."""
    bare = SALUTATION.sub(" ", TITLE.sub(" ", View(name).text))
    words = [word for word in WORD.findall(bare) if len(word) > 1]
    # "Le" and "Van" are names where they have a capital. "Von" and "Der" never are.
    return [word for word in words if not _is_particle(word)] or words


def _is_particle(word: str) -> bool:
    return word.lower() in PARTICLES and (word.islower() or word.lower() in STOP_WORDS)


class Names:
    """Single words that are names, which are found in any spelling and with German endings.

    Args:
        found_by: What the findings say of their origin.
        are_certain: Whether the user has given the names. They are then also found in lower case,
            and where they could be an ordinary word that begins a sentence.
    """

    def __init__(self, found_by: str, are_certain: bool = False) -> None:
        self._found_by, self._are_certain = found_by, are_certain
        self._labels: dict[str, str] = {}  # by the word's spelling key

    def add(self, word: str, label: str = "NAME") -> None:
        self._labels.setdefault(name_key(word), label)

    def update(self, other: "Names") -> None:
        for key, label in other._labels.items():
            self._labels.setdefault(key, label)

    def find(self, view: View) -> Iterator[Finding]:
        """Yield each word of the view that is one of the names, or an inflected form of one."""
        for word in WORD.finditer(view.text) if self._labels else ():
            if word[0][0].islower() and not self._are_certain:
                continue
            if not (stem := self._stem(word[0])):
                continue
            is_ordinary = word[0].lower() in ordinary_words()
            if not is_ordinary or (self._are_certain and self._may_be_a_name(view.text, word)):
                is_sure = stem == name_key(word[0]) and not is_ordinary
                yield Finding(*word.span(), self._labels[stem], self._found_by, is_sure)

    def _may_be_a_name(self, text: str, word: re.Match[str]) -> bool:
        """Lower case makes "klein" a word, unless a name surrounds it or nothing has a capital."""
        before = WORD.findall(text[max(word.start() - _CASE_CONTEXT, 0) : word.start()])
        after = WORD.findall(text[word.end() : word.end() + _CASE_CONTEXT])
        return (
            not word[0].islower()
            or not any(map(str.istitle, before + after))
            or any(other.lower() in ("herr", "herrn", "frau") for other in before[-1:])
            or any(name_key(other) in self._labels for other in before[-1:] + after[:1])
        )

    def _stem(self, word: str) -> str | None:
        for ending in filter(word.lower().endswith, _ENDINGS):
            stem = name_key(word[: len(word) - len(ending)])
            if stem in self._labels and (not ending or len(stem) >= _SHORTEST_INFLECTED):
                return stem
        return None


def phrase_key(value: str) -> str:
    """Return a value's letters and digits, in one spelling."""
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
        """Yield each occurrence, in a time that does not grow with the number of values."""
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
    """Say whether a value may be written in so many tokens. 3450 is not the date 3.4.50."""
    is_long = len(phrase) >= SHORTEST_SPLIT_NUMBER
    if label == "DATE":
        return tokens == 3 or (tokens == 1 and is_long)
    return tokens == 1 or is_long or not phrase.isdigit()


def _means_something_else(text: str, start: int, end: int) -> bool:
    # The town of Weil is not in "weil", nor the case number 1000 in "1000 mg".
    return text[start:end] in ordinary_words() or is_measurement(text, start, end)


class Identifiers:
    """Names and other values that the user has listed, for one patient or for all."""

    def __init__(self, found_by: str) -> None:
        self._names, self.phrases = Names(found_by, are_certain=True), Phrases(found_by)

    def add_name(self, name: str) -> None:
        """Add a person, whose words also go where they stand alone."""
        for word in name_words(name):
            self._names.add(word)

    def find(self, view: View) -> Iterator[Finding]:
        return chain(self.phrases.find(view), self._names.find(view))


def drugs_among(text: str, view: View, findings: Sequence[Finding]) -> Iterator[Finding]:
    """Yield the drugs that lie in the findings, and that cannot be a person's name there."""
    for drug in in_original(view, common_drugs().find(view)) if findings else ():
        around = [one for one in findings if one.start < drug.end and drug.start < one.end]
        names = (one for one in around if common_label(one.label) == "NAME")
        spelled = text[drug.start : drug.end].casefold()
        if spelled not in _substances() and any(
            _lacks_a_surname(text[name.start : drug.start]) for name in names
        ):
            continue
        if around and spelled not in _drugs_that_are_names():
            yield drug


def _lacks_a_surname(name: str) -> bool:
    """After nothing but first names and initials, the next word is the person's name."""
    words = name.replace(".", " ").replace("-", " ").title().split()
    return all(len(word) == 1 or word in first_names() for word in words)


@cache
def _substances() -> frozenset[str]:
    # A brand can sound like anybody, but the names of substances are made up by rule.
    return frozenset(name.casefold() for name in word_list("substance"))


def _drug_names() -> set[str]:
    names = (*word_list("substance"), *word_list("brand_name"))
    return {name.casefold() for name in names if len(phrase_key(name)) >= SHORTEST_DRUG}


@cache
def common_drugs() -> Phrases:
    """Return the names of the drugs that geistmed knows, as phrases that are to stay."""
    phrases = Phrases("never")
    for name in _drug_names():
        phrases.add(name, "KEEP")
    return phrases


@cache
def _drugs_that_are_names() -> frozenset[str]:
    """Look through the names of all of Faker's countries, which few runs ever need to load."""
    from faker.providers import person

    drugs, names = _drug_names(), {"ringer"}  # a surname that Faker lacks
    for country in iter_modules(person.__path__):
        provider = import_module(f"{person.__name__}.{country.name}").Provider
        for kind, listed in vars(provider).items():
            if "names" in kind and isinstance(listed, tuple | list | dict):
                names |= drugs.intersection(str(name).casefold() for name in listed)
    return frozenset(names)
