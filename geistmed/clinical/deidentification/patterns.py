"""Identifiers that have a fixed form, and a few that a word before them announces.

The patterns read a `View`. Every repeat has a bound, so the time is linear in any text.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from geistmed.clinical.deidentification.findings import Finding
from geistmed.data.names import first_names


class Pattern(NamedTuple):
    """A regular expression for a label. If it has a group `value`, only that is replaced."""

    label: str
    expression: str
    is_sure: bool = True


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

_UNIT = (
    r"(?:[mµμunkd]?[gl]|[cmµμ]m|[mµμ]mol|mmHg|[IU]\.? ?E|I?U|kcal|c?Gy|[MG]Bq|ms|k?Hz|mval|Uhr|Tbl"
    r"|(?:Milli|Mikro|Kilo)?(?i:gramm|liter)|Einheiten|Punkten?|Kopien|Zellen|Keime|KBE)(?![^\W\d])"
    r"|%|/ ?(?:[µμunmd]?l|mm|min|h|d|Tag)\b|[\d½]-[\d½]-[\d½](?!\d)"
)
_FIRST = r"(?<!\d)(?<!\d[.,])"  # not the tail of another number
_LAST = rf"(?!\d|[.,]\d| ?(?:{_UNIT}))"  # nor the head of one, nor a measurement

_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH = r"(?:0?[1-9]|1[0-2])"
_YEAR = r"(?:19|20)\d\d"
_MONTH_NAME = (
    r"(?i:(?:januar|j(?:ä|ae)nner|februar|feber|m(?:ä|ae)rz|april|mai|juni|juli|august|september"
    r"|oktober|november|dezember)\b|(?:jan|jän|febr?|mär|mrz|apr|jun|jul|aug|sept?|okt|nov|dez)\b\.?)"
)
_THEN_YEAR = rf"(?:[ ./-]{{0,3}}{_YEAR}|[ /-]?'?\d\d(?![.:]\d)){_LAST}"
_FULL_DATE = "|".join(
    (
        rf"{_DAY} ?\. ?{_MONTH} ?\.{_YEAR}(?!\d)",
        rf"{_DAY}\. {_MONTH}\. {_YEAR}{_LAST}",
        rf"{_DAY}[/-]{_DAY}[/-]{_YEAR}{_LAST}",
        rf"{_DAY}\.{_MONTH}\.\d\d(?!\d|\.\d)",
        rf"{_YEAR}[-./]{_MONTH}[-./]{_DAY}(?!\d)",
        rf"{_DAY}[.-] ?{_MONTH_NAME}(?:{_THEN_YEAR})?",
        rf"\b{_MONTH_NAME}[ ./-]{{0,3}}{_YEAR}{_LAST}",
    )
)
_UNTIL = r" ?(?:[-/+]|bis(?: zum)?|und|u\.) ?"
_PHONE_DIGIT = r"(?:[ ()/-]{0,3}\d)"
_STREET = r"stra(?:ß|ss)e|str\."
_HOUSE_NUMBER = rf" ?\d{{1,4}}[a-h]?\b{_LAST}"
_DOMAIN = r"[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}"

FIXED_FORMS = (
    Pattern("EMAIL", rf"(?<![\w.+-])[\w.+-]{{1,64}}@{_DOMAIN}"),
    Pattern("URL", rf"\b(?i:https?://|www\.){_DOMAIN}(?:/\S{{0,300}}[\w/])?"),
    Pattern("DATE", rf"{_FIRST}(?:{_FULL_DATE})"),
    # The start of a range, as in "vom 2. bis 7.10.2024".
    Pattern("DATE", rf"{_FIRST}{_DAY}\.(?:{_MONTH}\.?)?(?={_UNTIL}(?:{_FULL_DATE}))"),
    Pattern("DATE", rf"{_FIRST}(?<!/){_MONTH}/{_YEAR}{_LAST}", is_sure=False),
    # IBANs, with a bank's code of digits or of letters.
    Pattern("ID", r"\b(?i:[a-z]{2})\d\d(?:[ .-]?\d{4}){3,7}(?:[ .-]?\d{1,3})?\b"),
    Pattern("ID", r"\b[A-Z]{2}\d\d[ .-]?[A-Z]{4}(?:[ .-]?\d{4}){2,6}(?:[ .-]?\d{1,3})?\b"),
    # The numbers of the German health and pension insurances, and of the Swiss social one.
    Pattern("ID", r"\b(?:[A-Z]\d{9}|\d\d ?\d{6} ?[A-Z] ?\d{3}|756\.\d{4}\.\d{4}\.\d\d)\b"),
    Pattern(
        "ID",
        r"\b(?i:PKW|Kfz|Kennzeichen)\W{1,3}(?P<value>[A-ZÄÖÜ]{1,3}[- ][A-Z]{1,2}[- ]?\d{1,4})\b",
    ),
    Pattern("PHONE", rf"{_FIRST}\+ ?4[139]{_PHONE_DIGIT}{{6,16}}(?!\d|[.,]\d)"),
    Pattern(
        "PHONE",
        r"\b(?i:tel|telefon|telefax|fax|fon|handy|durchwahl)(?i:\.?-?(?:nr|nummer))?[.: ]{1,4}"
        rf"(?P<value>[+(]{{0,2}}\d(?:\.?{_PHONE_DIGIT}){{2,16}})",
    ),
    # Hardly any measurement has so many digits. A drug's PZN identifies nobody.
    Pattern(
        "ID",
        rf"(?<!PZN )(?<!PZN: )\b(?:[A-Z]{{1,3}}-?)?{_FIRST}\d{{7,40}}(?<!000){_LAST}",
        is_sure=False,
    ),
    Pattern(
        "ID",
        r"\b(?i:station|intensiv(?:station)?|zimmer|zi)[.:]{0,2} "
        rf"(?P<value>[IVX]{{1,4}}|\d{{1,4}}[A-Da-d]?)(?![\w.,:/-]?\w){_LAST}(?! [a-zäöü])",
        is_sure=False,
    ),
    Pattern("STREET", rf"\b[A-ZÄÖÜ][\w-]{{2,40}}(?i:{_STREET}){_HOUSE_NUMBER}", is_sure=False),
    Pattern("AGE", rf"{_FIRST}(?:9\d|1[01]\d)(?=[ -]?(?i:j(?:ä|ae)hr|j\.|jahre alt))"),
)

_CAPITAL = "[{}]".format("".join(filter(str.isupper, map(chr, range(0x250)))))
_NAME = rf"{_CAPITAL}[^\W\d_]{{1,30}}(?:-[^\W\d_]{{2,30}}){{0,3}}\b"
_NO_NAME = r"(?:Kolleg(?:e|in|en)|Doktor|\w{0,12}(?i:arzt|ärztin)|Patient(?:in|en)?|Herrn?|Frau)\b"

_SHORT_NUMBER = re.compile(r"\d{1,5}(?:[.,/]\d{1,3})?")
_THEN_UNIT = re.compile(rf" ?(?:{_UNIT})")
# Such a date would pass for the end of a telephone number.
_NUMERIC_DATE = re.compile(rf"(?<![\d./]){_DAY}([./-]){_MONTH}\1(?:{_YEAR}|\d\d)(?!\d|\1\d)")


@cache
def announced() -> tuple[Pattern, ...]:
    """Return a coarse net for runs without the ready model, which finds all of these better."""
    person = (
        rf"(?:(?:{_CAPITAL}\.|{'|'.join(sorted(first_names() | PARTICLES))})[ -]){{0,4}}"
        rf"(?!{_NO_NAME}|{TITLE.pattern})(?:{_NAME}|{_CAPITAL}\.)"
    )
    return (
        Pattern("NAME_TITLE", rf"(?=(?:\S{{0,12}} ?){{0,2}}(?:Dr|Prof)){TITLE.pattern}"),
        Pattern(
            "NAME",
            rf"(?<![sm]eine )(?:{SALUTATION.pattern}|(?=Dr|Prof)(?>{TITLE.pattern})|\bName:)"
            rf"(?: Kolleg(?:e|in)\b)? ?(?P<value>{person})",
        ),
        Pattern(
            "DATE",
            r"(?:\*|\b(?i:am|vom|seit|bis|zum|ab|ED|geb\.)) ?"
            rf"(?P<value>{_DAY}\.{_MONTH}\.|{_MONTH}/\d\d(?!/)|{_YEAR}){_LAST}",
        ),
        Pattern("PHONE", rf"{_FIRST}(?<!/)\(?0\d{{2,5}}[ ./)-]{_PHONE_DIGIT}{{5,12}}(?!\d|[.,]\d)"),
        Pattern("ID", r"(?:(?i:nr|nummer)|\bP?ID)[.:# ]{1,5}(?P<value>[A-Z]{0,4}-?\d[\w/-]{1,30})"),
        Pattern(
            "STREET",
            rf"\b(?:{_CAPITAL}\w{{2,30}}er |{_CAPITAL}[\w-]{{1,40}})"
            rf"(?i:{_STREET}|gasse|allee|weg|platz){_HOUSE_NUMBER}",
        ),
        Pattern("ZIP", rf"(?<=, )(?:\d{{5}}|(?:A|CH)-\d{{4}})(?<!000)(?= (?!{_UNIT}){_NAME})"),
        Pattern("CITY", rf", (?:\d{{5}}|(?:A|CH)-\d{{4}})(?<!000) (?!{_UNIT})(?P<value>{_NAME})"),
    )


def is_measurement(text: str, start: int, end: int) -> bool:
    """Say whether a span is a short number with a unit after it, such as a dose or a weight."""
    return bool(_SHORT_NUMBER.fullmatch(text, start, end) and _THEN_UNIT.match(text, end))


def find_patterns(text: str, patterns: tuple[Pattern, ...]) -> Iterator[Finding]:
    """Yield the matches of these patterns in the text of a view. They may overlap."""
    undated = _NUMERIC_DATE.sub(lambda date: "#" * len(date[0]), text)
    for label, expression, is_sure in patterns:
        for match in re.finditer(expression, undated if label == "PHONE" else text):
            span = match.span("value" if "value" in match.re.groupindex else 0)
            yield Finding(*span, label, "pattern", is_sure)
