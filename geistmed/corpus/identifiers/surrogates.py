"""Made-up values in the form of the real ones, which follow from a secret key and the patient."""

import hmac
import re
import string
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from random import Random
from typing import Any

from geistmed.corpus.identifiers.dates import shift_dates
from geistmed.corpus.identifiers.findings import Finding, Names, kind_of
from geistmed.corpus.identifiers.people import PARTICLES, TITLE
from geistmed.corpus.identifiers.view import View, spelling_key
from geistmed.data.names import cities, first_names, given_names, surnames

TITLES = ("Dr.", "Dr. med.", "PD Dr.", "Prof. Dr.", "Prof. Dr. med.")
# Whole weeks, which keeps the weekdays; and far from whole years, so that day, month and year
# each change, also where one of them stands alone.
SHIFTS = [-days for days in range(7 * 53, 7 * 53 * 4, 7) if 45 < days % 365 < 320]
TRIES = 50  # to find a value that no other stands for
_NAME_PIECE = re.compile(rf"({TITLE.pattern}|\b(?:Herrn?|Frau)\b)|([^\W\d_]+)( ?)|\d")
_PREFIX = {
    "phone": r"[^\w+]*(?:(?:\+|00) ?4[139]\W*0?|0)?",
    "zip": r"\D*",
    "id": r"(?:[A-Z]{2}(?=\d\d.{14}))?",
}


@cache
def _faker() -> Any:
    from faker import Faker

    return Faker("de_DE")


@cache
def _pool(kind: str) -> list[str]:
    pools = {
        "surname": surnames(),
        "city": cities(),
        "initial": string.ascii_uppercase,
        "title": TITLES,
    }
    return sorted(pools[kind] if kind in pools else given_names(kind))


def pseudonym(key: bytes, *parts: str) -> str:
    return hmac.new(key, "\0".join(parts).encode(), "sha256").hexdigest()


def _in_case_of(original: str, new: str) -> str:
    return new.upper() if original.isupper() else new.lower() if original.islower() else new


class Surrogates:
    """For one patient. No two originals get the same, and none gets a name of this patient's."""

    def __init__(self, key: bytes, patient: str, names: Names) -> None:
        self.key, self.patient, self.names = key, patient, names
        self.days = Random(pseudonym(key, patient, "days")).choice(SHIFTS)
        self.chosen: dict[tuple[str, str], str] = {}

    def _choose(self, kind: str, original: str, make: Callable[[Random], str] | None = None) -> str:
        if (kind, original) not in self.chosen:
            taken = set(self.chosen.values())
            for attempt in count():
                random = Random(pseudonym(self.key, self.patient, kind, original, str(attempt)))
                new = make(random) if make else random.choice(_pool(kind))
                is_free = new not in taken and spelling_key(new) not in self.names.labels
                if spelling_key(new) != original and (is_free or attempt > TRIES):
                    break
            self.chosen[kind, original] = new
        return self.chosen[kind, original]

    def _name_piece(self, found: re.Match[str]) -> str:
        kept, word, space = found.groups()
        if not word or word.lower() in PARTICLES:
            return kept or ""
        if word == "s":  # of "Berg's"
            return found[0]
        key, ending = self.names.stem(word) or (spelling_key(word), "")
        # "Bergs" may have been learned as a name itself.
        if not ending and key.endswith("s") and key[:-1] in self.names.labels:
            key, ending = key[:-1], "s"
        kind = "initial" if len(word) == 1 else _genders().get(key, "surname")
        return _in_case_of(word, self._choose(kind, key) + ending) + space

    def _characters(self, kind: str, text: str) -> str | None:
        """Other digits and letters in the same places. A country's prefix stays."""
        prefix = re.match(_PREFIX[kind], text)
        lead = prefix.end() if prefix else 0
        if not (old := re.sub(r"[\W_]", "", text[lead:])):
            return None

        def make(random: Random) -> str:
            letters = (string.digits if x.isdigit() else string.ascii_uppercase for x in old)
            return "".join(random.choice(x[not place :]) for place, x in enumerate(letters))

        new = iter(self._choose(kind, old.casefold(), make))
        return text[:lead] + re.sub(r"[^\W_]", lambda x: _in_case_of(x[0], next(new)), text[lead:])

    def _faked(self, random: Random, method: str) -> str:
        _faker().seed_instance(random.random())
        return str(getattr(_faker(), method)())

    def _one(self, kind: str, text: str) -> str | None:
        key = spelling_key(text)
        match kind:
            case "name":
                return _NAME_PIECE.sub(self._name_piece, View(text).text).strip()
            case "title":
                return self._choose(kind, key)
            case "city":
                return _in_case_of(text, self._choose(kind, key))
            case "street":
                road, number = re.split(r"(?=\d)|\Z", text, maxsplit=1)
                new = self._choose(
                    kind, spelling_key(road), lambda x: self._faked(x, "street_name")
                )
                return f"{new} {self._characters('zip', number) or ''}".strip()
            case "email":
                return self._choose(kind, key, lambda x: self._faked(x, "safe_email"))
            case "phone" | "zip" | "id":
                return self._characters(kind, text)
        return None

    def __call__(self, text: str, found: Sequence[Finding]) -> list[str | None]:
        """For each finding, what to put there. None where nothing is safe but its label."""
        kinds = [kind_of(one.label) for one in found]
        spans = [(x.start, x.end) for x, kind in zip(found, kinds, strict=True) if kind == "date"]
        dates, made = iter(shift_dates(text, spans, self.days)), []
        for one, kind in zip(found, kinds, strict=True):
            old = text[one.start : one.end]
            new = next(dates) if kind == "date" else self._one(kind, old)
            made.append(new if new and new != old else None)
        return made


@cache
def _genders() -> dict[str, str]:
    female = given_names("female")
    return {spelling_key(x): "female" if x in female else "male" for x in sorted(first_names())}
