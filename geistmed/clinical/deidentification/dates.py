"""Reading dates as they are written, and moving them all by the same number of days."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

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

Span = tuple[int, int]

# A date of so many years ago may be the birth of someone who is 90, and that age identifies.
OLDEST_YEARS = 89
LEAP_YEAR = 2000  # stands in where a text names no year

_UNTIL = r"\s*(?:[-\u2010-\u2014]|bis(?:\s+zum)?)\s*"
_RANGE_GAP = re.compile(rf"\.?{_UNTIL}")
_LIST_GAP = re.compile(r"\.?\s*(?:[/+,&]|und(?:\s+am)?|u\.|oder)\s*")
# "02.-27.03.2024" and "Mai bis Juli 2021" are two dates. "2024-03-02" and "2-3-2024" are one.
_UNDASHED = r"[^-\u2010-\u2014]{1,30}"
_RANGE = re.compile(
    rf"(?P<first>{_UNDASHED}?)(?:{_UNTIL}|(?<=\.)\s*(?:[/+]|und)\s*)(?P<last>{_UNDASHED})"
)
_BORN = re.compile(r"(?i)(?:\*|\bgeb(?:\b|oren|urts)|\bjahrgang|\bjg)[\w.:\s-]{0,20}\Z")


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
        """Return the date that the whole text is, or None if it is not one date."""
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
        """Return the fields as numbers. A year of two digits is taken to be after 2000."""
        return {role: field_number(role, field) for role, field in self.fields}

    def rewritten(self, days: list[date]) -> str:
        """Return the text with each field taken from its own one of the `days`."""
        short = [field for role, field in self.fields if role != "y"]
        is_padded = all(len(field) == 2 and field.isdigit() for field in short)
        pieces = list(self.pieces)
        pieces[1::2] = [
            _write_field(role, field, day, is_padded)
            for (role, field), day in zip(self.fields, days, strict=True)
        ]
        return "".join(pieces)


def field_number(role: str, field: str) -> int:
    """Return the day, month or year that a field stands for."""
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
    """Return `new` in upper or lower case, if all of `old` is."""
    return new.upper() if old.isupper() else new.lower() if old.islower() else new


def shift_dates(text: str, spans: Sequence[Span], days: int) -> list[str | None]:
    """Return each span's text with its dates so many days later, or None where that is unsafe."""
    ranges = [list(_split_range(text, span)) for span in spans]
    shifted = iter(_shift_each(text, [part for parts in ranges for part in parts], days))
    results: list[str | None] = []
    for (start, end), parts in zip(spans, ranges, strict=True):
        new_parts = [next(shifted) for _ in parts]
        gap = text[parts[0][1] : parts[-1][0]]
        new = gap.join(filter(None, new_parts))
        results.append(new if all(new_parts) and new != text[start:end] else None)
    return results


def _split_range(text: str, span: Span) -> Iterator[Span]:
    match = _RANGE.fullmatch(text, *span)
    yield from (match.span("first"), match.span("last")) if match else (span,)


def _shift_each(text: str, spans: Sequence[Span], days: int) -> list[str | None]:
    """Go backwards, since "vom 2. bis 7.10.2024" leaves to its end what its start lacks."""
    dates = [WrittenDate.read(text[start:end]) for start, end in spans]
    this_year = max([date.today().year, *_whole_years(dates)])
    years = [written.numbers()["y"] for written in dates if written and "y" in written.roles]
    year = years[-1] if years else LEAP_YEAR
    shifted: list[str | None] = []
    following: tuple[WrittenDate, Numbers, int] | None = None  # with its numbers and its start
    for (start, end), written in zip(reversed(spans), reversed(dates), strict=True):
        new, previous, following = None, following, None
        if written and not _shows_old_age(written, text[max(start - 30, 0) : start], this_year):
            try:
                if previous and _is_shortened(written, previous[0], text[end : previous[2]]):
                    is_range = bool(_RANGE_GAP.fullmatch(text[end : previous[2]]))
                    new, numbers = _shift_shortened(written, *previous[:2], is_range, days)
                    new = new.removesuffix(".") if text.startswith(".", end) else new
                else:
                    numbers = {"y": year} | written.numbers()
                    new = _shift(written, numbers, days)
                following, year = (written, numbers, start), numbers["y"]
            except (ValueError, OverflowError):  # There is no such day.
                pass
        shifted.append(new)
    return shifted[::-1]


def _whole_years(dates: Sequence[WrittenDate | None]) -> Iterator[int]:
    for written in filter(None, dates):
        years = (int(field) for role, field in written.fields if role == "y" and len(field) == 4)
        yield from (year for year in years if year < 2100)


def _shows_old_age(written: WrittenDate, before: str, this_year: int) -> bool:
    # A year of two digits may be of the last century if it is a birth's, or far in the future.
    for role, field in written.fields[: 1 if written.roles == "yy" else None]:
        if role == "y":
            year = field_number(role, field)
            if len(field) <= 2 and (year > this_year + 1 or _BORN.search(View(before).text)):
                year -= 100
            if this_year - year >= OLDEST_YEARS:
                return True
    return False


def _is_shortened(written: WrittenDate, following: WrittenDate, gap: str) -> bool:
    is_joined = _RANGE_GAP.fullmatch(gap) or _LIST_GAP.fullmatch(gap)
    return bool(is_joined) and "y" not in written.roles and following.roles != "y"


def _day(numbers: Numbers) -> date:
    """What is not written is the middle of the month or of the year. A day needs its month."""
    month = numbers.get("m", 0 if "d" in numbers else 7)
    return date(numbers["y"], month, numbers.get("d", 15))


def _shift(written: WrittenDate, numbers: Numbers, days: int) -> str:
    # Each field is set apart, since "2019/20" has two years.
    old_days = [_day(numbers | {role: field_number(role, field)}) for role, field in written.fields]
    return written.rewritten([day + timedelta(days) for day in old_days])


def _shift_shortened(
    written: WrittenDate, end: WrittenDate, end_numbers: Numbers, is_range: bool, days: int
) -> tuple[str, Numbers]:
    """Shift the start of a range or list. It is written out if it leaves the month of its end."""
    if written.roles == "d" and "d" not in end.roles:
        written.roles = "m"  # "02-04/2021"
    inherited = "my" if written.roles == "d" else "y"
    numbers = {role: end_numbers[role] for role in inherited} | written.numbers()
    is_in_order = (numbers["m"], numbers.get("d", 0)) <= (
        end_numbers["m"],
        end_numbers.get("d", 31),
    )
    if not is_in_order and written.roles == "d":
        raise ValueError("The month of the first day is not known.")
    if not is_in_order and is_range:
        numbers["y"] -= 1  # "28.12.-03.01.2024"
    new, new_end = _day(numbers) + timedelta(days), _day(end_numbers) + timedelta(days)
    if is_range and new > new_end:
        raise ValueError("The range would run backwards.")
    leaves_month = written.roles == "d" and new.month != new_end.month
    leaves_year = new.year != new_end.year and "y" in end.roles
    if (leaves_month or leaves_year) and ("d" in written.roles) == ("d" in end.roles):
        return end.rewritten([new] * len(end.roles)).strip(), numbers
    return _shift(written, numbers, days), numbers
