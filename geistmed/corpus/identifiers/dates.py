"""Reading a date as it is written, and writing another day in the same way."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from geistmed.corpus.identifiers.view import View, spelling_key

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

# What each field is, by the shape of the whole: n a number up to 99, Y a year, M a month's name.
_SHAPES = {"nnY": "dmy", "nnn": "dmy", "nMY": "dmy", "nMn": "dmy", "Ynn": "ymd", "nM": "dm"}
_SHAPES |= {"nY": "my", "MY": "my", "Mn": "my", "M": "m", "Y": "y", "Yn": "yy", "YY": "yy"}
_SHAPES |= {"nnnY": "ddmy", "nnnn": "ddmy", "nnMY": "ddmy", "MMY": "mmy"}


@dataclass
class Written:
    """`pieces` are the fields and, in the even places, what stands between them."""

    pieces: list[str]
    roles: str  # for each field: d, m or y

    @classmethod
    def read(cls, text: str) -> "Written | None":
        if compact := re.fullmatch(
            r"(\d\d)(\d\d)((?:19|20)?\d\d)|((?:19|20)\d\d)(\d\d)(\d\d)", text
        ):
            pieces = [x for field in filter(None, compact.groups()) for x in ("", field)] + [""]
        else:
            pieces = re.split(r"(\d+|(?:[^\W\d_]|\u0308)+)", text)
        for place in reversed(range(1, len(pieces), 2)):
            if pieces[place].lower() in _FILLERS:
                pieces[place - 1 : place + 2] = ["".join(pieces[place - 1 : place + 2])]
        shape = "".join(map(_shape, pieces[1::2]))
        between = [View(x).text.strip() for x in pieces[2::2]]
        if shape == "nn":
            roles = "dm" if between[0] != "/" else "my"
        elif shape in ("nnY", "nnn") and between[:2] == ["-", "/"]:
            roles = "mmy"
        elif shape == "nnY" and int(pieces[3]) > 12:
            roles = "mdy"
        else:
            roles = "d" if shape == "n" else _SHAPES.get(shape, "")
        return cls(pieces, roles) if roles else None

    def numbers(self) -> dict[str, int]:
        """By role. Of a range, its end."""
        return {
            role: _number(x, role) for role, x in zip(self.roles, self.pieces[1::2], strict=True)
        }

    def day(self, own: dict[str, int], near: dict[str, int]) -> date:
        """What is not written comes from a date nearby, or is the middle of the month or year."""
        month = own.get("m", near.get("m", 0) if "d" in own else 7)
        return date(own.get("y", near.get("y", 2000)), month, own.get("d", 15))

    def shifted(self, days: int, near: dict[str, int]) -> str:
        """Raises ValueError where there is no such day."""
        fields, pieces = self.pieces[1::2], list(self.pieces)
        small = [
            x for x, role in zip(fields, self.roles, strict=True) if role != "y" and x.isdigit()
        ]
        is_padded = all(len(x) == 2 for x in small) and ("M" not in map(_shape, fields))
        for place, (role, field) in enumerate(zip(self.roles, fields, strict=True)):
            own = self.numbers() | {role: _number(field, role)}
            new = self.day(own, near) + timedelta(days)
            number = {"d": new.day, "m": new.month, "y": new.year}[role]
            if not field.isdigit():
                is_whole = len(field) > 4 or field.title() in MONTHS
                name = MONTHS[number - 1][: None if is_whole else 3]
                written = (
                    name.upper() if field.isupper() else name.lower() if field.islower() else name
                )
            elif role == "y":
                written = str(number)[-len(field) :]
            else:
                written = str(number).zfill(2 if is_padded or field[0] == "0" else 1)
            pieces[2 * place + 1] = written
        return "".join(pieces)


def _shape(field: str) -> str:
    if field.isdecimal():
        return "n" if len(field) <= 2 else "Y" if len(field) == 4 else "?"
    return "M" if _MONTH.fullmatch(spelling_key(field)) else "?"


def _number(field: str, role: str) -> int:
    if not field.isdecimal():
        return _MONTH_OF[spelling_key(field)[:3]]
    return int(field) + (2000 if role == "y" and len(field) <= 2 else 0)


def shift_dates(text: str, spans: Sequence[tuple[int, int]], days: int) -> list[str | None]:
    """For each span, its date so many days later. None where it is no date that can be moved."""
    dates = [Written.read(text[start:end]) for start, end in spans]
    shifted: list[str | None] = []
    near = next((x.numbers() for x in reversed(dates) if x and "y" in x.roles), {})
    # Backwards, since "vom 2. bis 7.10.2024" leaves to the second date what the first lacks.
    for (start, end), one, (after, _) in reversed(
        list(zip(spans, dates, [*spans[1:], (len(text) + 99, 0)], strict=False))
    ):
        if one and one.roles == "d" and "d" not in near and "m" in near:
            one.roles = "m"  # "02-04/2021"
        is_range = after - end <= len(" bis zum ")
        try:
            new = (
                one.shifted(days, near if is_range else {"y": near.get("y", 2000)}) if one else None
            )
        except (ValueError, OverflowError):
            new = None
        shifted.append(None if new == text[start:end] else new)
        near = {"y": near.get("y", 2000)} | (one.numbers() if one else {})
    return shifted[::-1]
