"""What to replace in one text, from a model's entities, the patterns and what is known."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from geistmed.corpus.identifiers.patterns import find_patterns
from geistmed.corpus.identifiers.people import PARTICLES, TITLE, find_people, is_name_word
from geistmed.corpus.identifiers.view import WORD, View, spelling_key
from geistmed.data.document import Entity

# What a label stands for, whoever has named it. The first that matches counts.
_KINDS = {
    "title": "TIT(LE|EL)",
    "email": "MAIL",
    "date": "DAT(E|UM)|GEBURT|^DOB$",
    "phone": "PHON|FAX|^TEL",
    "zip": "ZIP|PLZ|POST",
    "street": "STREET|STRA(SS|ß)E|AD+RESS",
    "other": "HOSP|KLINIK|ORG|COUNTRY|USER|^AGE|ALTER",
    "city": "CITY|STADT|ORT$|^LOC(ATION)?$",
    "id": "(^|[_ -])ID$|^ID|NUMMER|NUMBER|NR$|IBAN",
    "name": "NAME|^PER(SON)?$|PATIENT|DOCTOR|ARZT",
}
_ENDINGS = ("", "s", "es", "ens", "sche", "schen", "scher", "sches")
_SHORTEST_NAME = 2


@dataclass(frozen=True)
class Finding:
    start: int
    end: int
    label: str
    found_by: str  # "input", "model", "known", "pattern" or "repeat"


def kind_of(label: str) -> str:
    return next((x for x, sign in _KINDS.items() if re.search(sign, label, re.IGNORECASE)), "other")


def by_patterns(view: View) -> list[Finding]:
    """The longest first."""
    found = sorted(
        [*find_patterns(view.text), *find_people(view.text)], key=lambda x: x.start - x.end
    )
    return placed(view, found, "pattern")


def placed(view: View, entities: Iterable[Entity], found_by: str) -> list[Finding]:
    return [Finding(*view.original(x.start, x.end), x.label, found_by) for x in entities]


def name_words(name: str) -> list[str]:
    words = WORD.findall(TITLE.sub(" ", View(name).text))
    return [x for x in words if len(x) >= _SHORTEST_NAME and x.lower() not in PARTICLES]


class Names:
    """The names in one patient's documents. Found once, each goes wherever else it stands."""

    def __init__(self) -> None:
        self.labels: dict[str, str] = {}  # by the word's spelling key

    def learn(self, text: str, found: Iterable[Finding]) -> None:
        for one in found:
            if kind_of(one.label) == "name":
                for word in name_words(text[one.start : one.end]):
                    if word[0].isupper() and is_name_word(word) and (word[2:] or word.istitle()):
                        self.labels.setdefault(spelling_key(word), one.label)

    def stem(self, word: str) -> tuple[str, str] | None:
        """The key of the name that a word is a form of, and its ending."""
        stems = (
            (spelling_key(word[: len(word) - len(x)]), x)
            for x in _ENDINGS
            if word.lower().endswith(x)
        )
        return next((one for one in stems if one[0] in self.labels), None)

    def repeats(self, view: View, any_case: bool = False) -> Iterator[Entity]:
        for word in WORD.finditer(view.text) if self.labels else ():
            if (any_case or word[0][0].isupper()) and (stem := self.stem(word[0])):
                yield Entity(*word.span(), self.labels[stem[0]])


def merge(text: str, found: Sequence[Finding], leave: Collection[str] = ()) -> list[Finding]:
    """Spans in order that do not overlap. The earliest in `found` names what is joined.

    The words of a name are joined too, where only white space or a hyphen parts them.
    """
    merged: list[tuple[int, Finding]] = []
    for rank, one in sorted(enumerate(found), key=lambda entry: entry[1].start):
        if one.label in leave:
            continue
        if merged:
            last_rank, last = merged[-1]
            goes_on = (
                one.label == last.label and kind_of(one.label) == "name" and one.found_by != "input"
            )
            if one.start < last.end or (goes_on and View(text[last.end : one.start]).text in " -"):
                named = last if last_rank < rank else one
                whole = replace(named, start=last.start, end=max(last.end, one.end))
                merged[-1] = min(rank, last_rank), whole
                continue
        merged.append((rank, one))
    return [one for _, one in merged]
