"""Moving all dates of a text by the same number of days, where that says nothing false."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, timedelta

from geistmed.clinical.deidentification.dates import Numbers, WrittenDate, field_number
from geistmed.data.view import View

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


def shift_dates(text: str, spans: Sequence[Span], days: int) -> list[str | None]:
    """Returns each span's text with its dates so many days later, or None where that is unsafe."""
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
    """Goes backwards, since "vom 2. bis 7.10.2024" leaves to its end what its start lacks."""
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
    """A year of two digits may be of the last century if it is a birth's, or far in the future."""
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
    """Shifts the start of a range or list. It is written out if it leaves the month of its end."""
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
