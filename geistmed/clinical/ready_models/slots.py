"""New values for the identifiers of one letter, each fit for the place of the old one."""

import re
from functools import cache
from random import Random

from geistmed.clinical.ready_models.marks import LAYERS
from geistmed.clinical.ready_models.pools import draw, pools

PEOPLE = ("NAME_PATIENT", "NAME_DOCTOR", "NAME_RELATIVE")
# How often a value stays as its writer made it up, since the writers know shapes that no pool has.
KEEP = {"PROFESSION": 0.5, "LOCATION_HOSPITAL": 0.25, "LOCATION_ORGANIZATION": 0.3, "ID": 0.3}
KEEP |= {"NAME_TITLE": 0.4, "DATE": 0.15, "LOCATION_CITY": 0.15, "LOCATION_STREET": 0.15}
SHORT_NUMBER = 5  # characters of a room, a ward or a telephone extension

_MONTH = r"[^\W\d]{3,9}\.?"
_DATE_POOLS = {
    "year": r"\d{4}",
    "day": r"\d\d?\.?",
    "month_and_year": rf"(\d\d?/|{_MONTH} )'?(\d\d){{1,2}}|\d\d?\.\d{{4}}",
    "day_and_month": rf"\d\d?\. ?(\d\d?\.?|{_MONTH})",
    "full_date": rf"\d+[./-] ?(\d\d?[./-] ?|{_MONTH} )\d+",
    "month": _MONTH,
}
_FULL_NAMES = (
    *["{first} {last}"] * 8,
    *(
        "{initial} {last}",
        "{initial} {last}",
        "{first} {initial} {last}",
        "{first} {second} {last}",
    ),
    *("{last}, {first}", "{last} {first}", "{LAST} {first}", "{LAST}, {first}", "{first} {LAST}"),
)
_LOWER_CASE = ("NAME_USERNAME", "CONTACT_EMAIL", "CONTACT_URL")


class Slots:
    """Fills the slots of one letter. A value or a name that recurs gets the same new one."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self._values: dict[tuple[str, str], str] = {}
        self._name_parts: dict[str, str] = {}

    def fill(self, label: str, old: str) -> str:
        """Returns a new value for a slot, in the letter case of the old one."""
        if label not in LAYERS["deid"] or not re.search(r"\w", old):  # in a user's own letter
            return old
        if label in PEOPLE:
            new = self._person(old)
        else:
            key = (label, old.casefold())
            if key not in self._values:
                self._values[key] = self._value(label, old)
            new = self._values[key]
        if label in _LOWER_CASE or (old.islower() and label != "NAME_TITLE"):
            return new.lower()
        return new.upper() if old.isupper() and len(old) > SHORT_NUMBER else new

    def _value(self, label: str, old: str) -> str:
        if self.random.random() < KEEP.get(label, 0):
            return old if label == "DATE" else other_digits(old, self.random)
        if label == "LOCATION_STREET":
            street = draw("street", self.random)
            has_number = any(map(str.isdigit, old))
            return f"{street} {draw('house_number', self.random)}" if has_number else street
        if label in ("CONTACT_PHONE", "CONTACT_FAX") and old.startswith("-"):
            return "-" + draw("extension", self.random)
        pool = _pool_for(label, old)
        return draw(pool, self.random) if pool else old

    def _person(self, old: str) -> str:
        words = re.findall(r"[^\s,]+", old)
        if len(words) == 1:
            return self._single_name(old)
        is_reversed = "," in old or (words[0].isupper() and words[0].isalpha())
        first, last = (words[-1], words[0]) if is_reversed else (words[0], words[-1])
        if last.endswith("."):
            return f"{self._name_part(first, is_first=True)} {draw('initial', self.random)}"
        surname = self._name_part(last, is_first=False)
        if first.casefold() in _lower_case("particle"):
            return f"{draw('particle', self.random)} {surname}"
        if first.endswith("."):
            shape = self.random.choice(("{initial} {last}", self.random.choice(_FULL_NAMES)))
        elif is_reversed:
            shape = self.random.choice(("{last}, {first}", self.random.choice(_FULL_NAMES)))
        else:
            shape = self.random.choice(_FULL_NAMES)
        return shape.format(
            first=self._name_part(first, is_first=True),
            second=draw("first_name", self.random),
            initial=draw("initial", self.random),
            last=surname,
            LAST=surname.upper(),
        )

    def _single_name(self, old: str) -> str:
        if old.endswith("."):
            return draw("initial", self.random)
        if len(old) <= 3 and not old.istitle() and old.casefold() not in self._name_parts:
            letters = draw("surname", self.random)[: len(old)]  # a typist's or a nurse's initials
            return letters.upper()
        is_first = any(old.casefold() in _lower_case(f"german_{sex}") for sex in ("female", "male"))
        return self._name_part(old, is_first)

    def _name_part(self, old: str, is_first: bool) -> str:
        key = old.casefold()
        if key not in self._name_parts:
            sexes = [sex for sex in ("female", "male") if key in _lower_case(f"german_{sex}")]
            first_names = f"{sexes[0]}_name" if sexes else "first_name"
            self._name_parts[key] = draw(first_names if is_first else "family_name", self.random)
        return self._name_parts[key]


def _pool_for(label: str, old: str) -> str | None:
    """Returns the pool whose entries fit where `old` stands, or None if there is none."""
    match label:
        case "DATE":
            fitting = (pool for pool, shape in _DATE_POOLS.items() if re.fullmatch(shape, old))
            return next(fitting, None)
        case "AGE":
            return label if old.isdecimal() and int(old) >= 18 else None
        case "ID":
            is_short = len(old) <= SHORT_NUMBER or sum(map(str.isdigit, old)) < 3
            return "short_id" if is_short else "long_id"
        case "CONTACT_PHONE" | "CONTACT_FAX":
            return "extension" if len(old) <= SHORT_NUMBER else "CONTACT_PHONE"
        case "NAME_TITLE" if old in pools()["later_degree"]:
            return "later_degree"
    return label


@cache
def _lower_case(pool: str) -> frozenset[str]:
    return frozenset(entry.casefold() for entry in pools()[pool])


def other_digits(text: str, random: Random) -> str:
    """Returns the text with random digits in place of all but the zeros."""
    return re.sub("[1-9]", lambda _: str(random.randint(1, 9)), text)
