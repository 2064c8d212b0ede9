"""Made-up values in the form of the real ones.

Each follows from the secret key, the patient and the real value alone. No other letter of that
patient has a say, so adding letters changes no surrogate.
"""

import re
import string
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from itertools import count
from random import Random
from typing import Any

from geistmed.clinical.deidentification.dates import in_case_of
from geistmed.clinical.deidentification.findings import Finding
from geistmed.clinical.deidentification.key import PatientHash
from geistmed.clinical.deidentification.names import PARTICLES, TITLE, name_words
from geistmed.clinical.deidentification.shifting import shift_dates
from geistmed.data.names import cities, first_names, given_names, surnames
from geistmed.data.view import View, spelling_key

TITLES = ("Dr.", "Dr. med.", "PD Dr.", "Prof. Dr.", "Prof. Dr. med.")
# Whole weeks keep the weekdays. Far from whole years, a shift changes day, month and year each,
# also where one of them stands alone. Stored keys depend on this list and its order.
SHIFTS = [-days for days in range(7 * 53, 7 * 53 * 4, 7) if 45 < days % 365 < 320]

_NAME_PIECE = re.compile(rf"({TITLE.pattern}|\b(?:Herrn?|Frau)\b)|([^\W\d_]+)( ?)|\d")
_KEPT_PREFIX = {
    "phone": r"[^\w+]*(?:(?:\+|00) ?4[139]\W*0?|0)?",
    "zip": r"\D*",
    "id": r"(?:[A-Z]{2}(?=\d\d.{14}))?",  # the country of an IBAN
}


class Surrogates:
    """Makes the surrogates of one patient."""

    def __init__(self, patient_hash: PatientHash) -> None:
        self._hash = patient_hash
        self._days = Random(self._hash("days")).choice(SHIFTS)

    def __call__(self, text: str, findings: Sequence[Finding]) -> list[str | None]:
        """Returns a surrogate for each finding, or None where only its label is safe."""
        sure = [finding for finding in findings if finding.is_sure]
        spans = [(finding.start, finding.end) for finding in sure if finding.label == "DATE"]
        dates = dict(zip(spans, shift_dates(text, spans, self._days), strict=True))
        names = {
            spelling_key(word)
            for finding in sure
            if finding.label == "NAME"
            for word in name_words(text[finding.start : finding.end])
        }
        surrogates: list[str | None] = []
        for finding in findings:
            old = text[finding.start : finding.end]
            if finding.label == "DATE" or not finding.is_sure:
                new = dates.get((finding.start, finding.end))
            else:
                new = self._value(finding.label, old, names)
            surrogates.append(new if new and new != old else None)
        return surrogates

    def _value(self, label: str, old: str, names: Collection[str]) -> str | None:
        key = spelling_key(old)
        match label:
            case "NAME":
                return _NAME_PIECE.sub(partial(self._name_piece, names), View(old).text).strip()
            case "NAME_TITLE":
                return self._choose("title", key)
            case "CITY":
                return in_case_of(old, self._choose("city", key))
            case "STREET":
                road, number = re.split(r"(?=\d)|\Z", old, maxsplit=1)
                new = self._choose("street", spelling_key(road), partial(_faked, "street_name"))
                return f"{new} {self._scrambled('zip', number) or ''}".strip()
            case "EMAIL":
                return self._choose("email", key, partial(_faked, "safe_email"))
            case "PHONE" | "ZIP" | "ID":
                return self._scrambled(label.lower(), old)
        return None

    def _choose(self, kind: str, old: str, make: Callable[[Random], str] | None = None) -> str:
        """Draws from the pool of this kind, or with `make`, until the value is not the old one."""
        for attempt in count():
            random = Random(self._hash(kind, old, str(attempt)))
            new = make(random) if make else random.choice(_pool(kind))
            if spelling_key(new) != old:
                break
        return new

    def _name_piece(self, names: Collection[str], piece: re.Match[str]) -> str:
        kept, word, space = piece.groups()
        if not word or (word.lower() in PARTICLES and spelling_key(word) not in names):
            return kept or ""
        if word == "s":  # of "Berg's"
            return piece[0]
        key, ending = spelling_key(word), ""
        if key.endswith("s") and key[:-1] in names:
            key, ending = key[:-1], "s"
        kind = "initial" if len(word) == 1 else _sexes().get(key, "surname")
        return in_case_of(word, self._choose(kind, key) + ending) + space

    def _scrambled(self, kind: str, text: str) -> str | None:
        """Puts other digits and letters in the same places. A country's prefix stays."""
        prefix = re.match(_KEPT_PREFIX[kind], text)
        start = prefix.end() if prefix else 0
        if not (old := re.sub(r"[\W_]", "", text[start:])):
            return None

        def make(random: Random) -> str:
            alphabets = [
                string.digits if sign.isdigit() else string.ascii_uppercase for sign in old
            ]
            alphabets[0] = alphabets[0][1:]  # no leading zero
            return "".join(map(random.choice, alphabets))

        signs = iter(self._choose(kind, old.casefold(), make))
        rest = re.sub(r"[^\W_]", lambda sign: in_case_of(sign[0], next(signs)), text[start:])
        return text[:start] + rest


@cache
def _faker() -> Any:
    from faker import Faker

    return Faker("de_DE")


def _faked(method: str, random: Random) -> str:
    _faker().seed_instance(random.random())
    return str(getattr(_faker(), method)())


@cache
def _pool(kind: str) -> list[str]:
    pools = {
        "surname": surnames(),
        "city": cities(),
        "initial": string.ascii_uppercase,
        "title": TITLES,
    }
    return sorted(pools[kind] if kind in pools else given_names(kind))


@cache
def _sexes() -> dict[str, str]:
    """Returns "female" or "male" for the spelling key of each common first name."""
    female = given_names("female")
    names = sorted(first_names())
    return {spelling_key(name): "female" if name in female else "male" for name in names}
