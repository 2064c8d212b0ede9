"""A name that is found once goes wherever else it stands in that patient's documents."""

import re
from collections.abc import Iterator
from functools import cache

from geistmed.clinical.deidentification.findings import Finding
from geistmed.clinical.ready_models.word_lists import word_list
from geistmed.data.view import WORD, View, spelling_key
from geistmed.errors import GeistmedError
from geistmed.pretraining.corpus.rules import STOP_WORDS

PARTICLES = frozenset(
    "von vom van de del della di da du dos le la zu zur zum ter ten der den al el bin ibn".split()  # noqa: SIM905
)
_DEGREE = (
    r"(?:Dres|Drs|Dra|Dr|DR|DDr|Prof|PROF|Professor(?:in)?|Priv|Doz|PD|Prim|Dipl|Mag|Univ|Ass"
    r"|OA|OÄ|DGK[SP])"
)
_DISCIPLINE = r"(?:med|MED|dent|vet|rer|nat|pol|habil|phil|mult|univ|Psych|Ing|Med|h\. ?c)"
TITLE = re.compile(rf"\b{_DEGREE}\b\.?(?:[ -]?(?:{_DEGREE}|{_DISCIPLINE})\b\.?){{0,7}}")
SALUTATION = re.compile(r"\b(?:Herrn?|HERRN?|Frau|FRAU)\b|\b(?:Hrn?|Fr)\.")

_ENDINGS = ("", "s", "es", "ens", "sche", "schen", "scher", "sches")
_SHORTEST_INFLECTED = 3  # letters of a name that takes an ending; "Les" is no form of "Le"
_UNACCENTED = str.maketrans("\u0131łøđðæœ", "iloddao")  # letters that Unicode does not take apart
_CASE_CONTEXT = 80  # characters to each side, within which German has a capitalized word
# A letter that the file's encoding lacks, and UTF-8 that was read as Windows-1252.
_GARBLED = re.compile(r"\w*(?:[?\ufffd]\w|Ã[\xa0-\xbf\u0178\u0153\u2013\u201e])\w*")


def name_key(word: str) -> str:
    """Returns a word's spelling key, with Turkish, Polish and Nordic letters as Germans type them.

    Stored keys for surrogates depend on `spelling_key` as it is.
    """
    return spelling_key(word if word.isascii() else word.lower().translate(_UNACCENTED))


def refuse_garbled(value: str, where: str) -> None:
    """Raises an error if saving has destroyed a letter of a value, which then is never found."""
    if garbled := _GARBLED.search(value):
        raise GeistmedError(
            f"{where}: '{garbled[0]}' has lost a letter. Correct it, and save the file as UTF-8."
        )


@cache
def ordinary_words() -> frozenset[str]:
    """Returns frequent German words that are written in lower case, such as "kurz" and "weil"."""
    from faker.providers.lorem.de_DE import Provider

    return STOP_WORDS | {word for word in Provider.word_list if word.islower()}


@cache
def _common_nouns() -> frozenset[str]:
    lists = ("body_part", "noun", "disease", "complaint", "material")
    return frozenset(entry.casefold() for name in lists for entry in word_list(name))


def is_common_noun(word: str) -> bool:
    """Says whether a word is also an organ, a disease or another noun of clinical text."""
    word = word.casefold()
    return any(word.removesuffix(ending) in _common_nouns() for ending in ("", "s", "es", "ens"))


def name_words(name: str) -> list[str]:
    """Returns the words of a name, without salutation, titles, initials and particles."""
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

    def find(self, view: View) -> Iterator[Finding]:
        """Yields each word of the view that is one of the names, or an inflected form of one."""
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
