"""Reading a date as it is written, and writing another day in the same way."""

import re
from dataclasses import dataclass
from datetime import date

from geistmed.data.view import View, spelling_key

MONTHS = (
    *("Januar", "Februar", "März", "April", "Mai", "Juni", "Juli"),
    *("August", "September", "Oktober", "November", "Dezember"),
)
_MONTH_OF = {spelling_key(name[:3]): number for number, name in enumerate(MONTHS, 1)} | {"mrz": 3}
_MONTH = re.compile(
    r"jan(uar|ner)?|feb(r|ruar|er)?|m(ar|arz|rz)|apr(il)?|mai|ju[nl]i?|aug(ust)?"
    r"|okt(ober)?|sept?|(septem|novem|dezem)ber|nov|dez"
)
_FILLERS = frozenset("am vom bis zum und den im".split())  # noqa: SIM905
_COMPACT = re.compile(r"(\d\d)(\d\d)((?:19|20)?\d\d)|((?:19|20)\d\d)(\d\d)(\d\d)")

# The fields' roles, by the shape of the whole: n a number up to 99, Y a year, M a month's name.
_ROLES = {"nnY": "dmy", "nnn": "dmy", "nMY": "dmy", "nMn": "dmy", "Ynn": "ymd", "nM": "dm"}
_ROLES |= {"nY": "my", "MY": "my", "Mn": "my", "M": "m", "Y": "y", "Yn": "yy", "YY": "yy", "n": "d"}

Numbers = dict[str, int]  # a date's day, month and year, as far as known, by "d", "m" and "y"


@dataclass
class WrittenDate:
    """A date as a text has it.

    Attributes:
        pieces: The fields, and in the even places what stands around them.
        roles: For each field "d", "m" or "y".
    """

    pieces: list[str]
    roles: str

    @classmethod
    def read(cls, text: str) -> "WrittenDate | None":
        """Returns the date that the whole text is, or None if it is not one date."""
        if compact := _COMPACT.fullmatch(text):
            fields = filter(None, compact.groups())
            pieces = [piece for field in fields for piece in ("", field)] + [""]
        else:
            pieces = re.split(r"(\d+|(?:[^\W\d_]|\u0308)+)", text)
        for place in reversed(range(1, len(pieces), 2)):
            if pieces[place].lower() in _FILLERS:
                pieces[place - 1 : place + 2] = ["".join(pieces[place - 1 : place + 2])]
        shape = "".join(map(_shape, pieces[1::2]))
        if shape == "nn":
            roles = "my" if View(pieces[2]).text.strip() == "/" else "dm"
        elif shape == "Yn" and int(pieces[3]) != (int(pieces[1]) + 1) % 100:
            roles = "ym"  # "2019/20" is two years, and "2019/03" a month.
        elif shape == "nnY" and int(pieces[3]) > 12:
            roles = "mdy"
        else:
            roles = _ROLES.get(shape, "")
        return cls(pieces, roles) if roles else None

    @property
    def fields(self) -> list[tuple[str, str]]:
        """The role and the text of each field."""
        return list(zip(self.roles, self.pieces[1::2], strict=True))

    def numbers(self) -> Numbers:
        """Returns the fields as numbers. A year of two digits is taken to be after 2000."""
        return {role: field_number(role, field) for role, field in self.fields}

    def rewritten(self, days: list[date]) -> str:
        """Returns the text with each field taken from its own one of the `days`."""
        short = [field for role, field in self.fields if role != "y"]
        is_padded = all(len(field) == 2 and field.isdigit() for field in short)
        pieces = list(self.pieces)
        pieces[1::2] = [
            _write_field(role, field, day, is_padded)
            for (role, field), day in zip(self.fields, days, strict=True)
        ]
        return "".join(pieces)


def field_number(role: str, field: str) -> int:
    """Returns the day, month or year that a field stands for."""
    if not field.isdecimal():
        return _MONTH_OF[spelling_key(field)[:3]]
    return int(field) + (2000 if role == "y" and len(field) <= 2 else 0)


def _shape(field: str) -> str:
    if field.isdecimal():
        return "n" if len(field) <= 2 else "Y" if len(field) == 4 else "?"
    return "M" if _MONTH.fullmatch(spelling_key(field)) else "?"


def _write_field(role: str, old: str, day: date, is_padded: bool) -> str:
    if role == "y":
        return str(day.year)[-len(old) :]
    if old.isdigit():
        number = day.day if role == "d" else day.month
        return str(number).zfill(2 if is_padded or old[0] == "0" else 1)
    is_whole = len(old) > 4 or old.title() in MONTHS
    return in_case_of(old, MONTHS[day.month - 1][: None if is_whole else 3])


def in_case_of(old: str, new: str) -> str:
    """Returns `new` in upper or lower case, if all of `old` is."""
    return new.upper() if old.isupper() else new.lower() if old.islower() else new
