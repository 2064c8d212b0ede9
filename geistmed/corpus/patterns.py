"""Identifiers that can be told by their form, or by the words beside them.

In doubt they match: a lost lab value costs less than a birthday that stays. Every repeat has a
bound, so the time is linear in any text.
"""

import re

from geistmed.data.document import Entity

_GAP = r"[^\S\r\n]{0,3}"
_FIRST = r"(?<!\d)(?<!\d[.,])"  # not the tail of another number
_UNIT = (
    r"(?:[mµμunkd]?[gl]|[cmµμ]m|[mµμ]mol|mmHg|[IU]\.?E|I?U|kcal|c?Gy|[MG]Bq|ms|k?Hz|mval|Uhr)"
    r"(?![^\W\d])|%|/\s?(?:[µμunmd]?l|mm|min|h|d|Tag)\b"
)
_LAST = rf"(?!\d|[.,]\d|{_GAP}(?:{_UNIT}))"  # nor the head of one, nor a measurement

_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH = r"(?:0?[1-9]|1[0-2])"
_YEAR = r"(?:19|20)\d\d"
_ANY_YEAR = rf"(?:{_YEAR}|\d\d)"
_AE = "(?:ä|a\u0308|ae)"
_LONG_MONTH = (
    rf"(?i:januar|j{_AE}nner|februar|feber|m{_AE}rz|april|mai|juni|juli|august|september|oktober"
    r"|november|dezember)\b"
)
_SHORT_MONTH = rf"(?i:jan|j{_AE}n|febr?|m{_AE}r|mrz|apr|jun|jul|aug|sept?|okt|nov|dez)\b\.?"
_NAMED_MONTH = rf"(?:{_LONG_MONTH}|{_SHORT_MONTH})"
_THEN_YEAR = rf"(?:[\s/-]{{0,3}}{_YEAR}|[ /-]?['\u2019]?\d\d){_LAST}"
_DATES = (
    rf"{_DAY}(?:\.\s{{0,2}}| ){_DAY}(?:\.\s{{0,2}}| ){_YEAR}(?!\d)",
    rf"{_DAY}\.{_GAP}{_MONTH}\.\d{{2,4}}(?!\d)",
    rf"{_DAY}[/-]{_DAY}[/-]{_YEAR}(?!\d)",
    rf"{_DAY}/{_MONTH}/\d\d{_LAST}",
    rf"{_YEAR}[-./]{_MONTH}[-./]{_DAY}(?!\d)",
    rf"{_DAY}[.-]?\s{{0,2}}{_NAMED_MONTH}(?:{_THEN_YEAR})?",
    rf"\b{_NAMED_MONTH}{_THEN_YEAR}",
    rf"\b{_LONG_MONTH}",
    rf"{_DAY}\.{_GAP}{_MONTH}\.(?!\d)",
    rf"{_MONTH}{_GAP}[./-]{_GAP}{_YEAR}{_LAST}",
    rf"{_MONTH}/\d\d{_LAST}",
    rf"{_YEAR}(?:/\d\d)?{_LAST}",
)
_DATE = "|".join(_DATES)
_SHORT_DATE = rf"{_DAY}(?:\.{_MONTH})?"
_UNTIL = r"\s{0,3}(?:[-\u2013/+]|bis(?: zum)?|und|u\.)\s{0,3}"
_PHONE_START = r"(?:\+ ?|0|\((?=[0+]\d{1,5}\))[0+])"
_PHONE_DIGITS = r"(?:[ ()/\u2013-]{0,3}\d)"

_UPPER = "".join(letter for letter in map(chr, range(0x250)) if letter.isupper())
_LETTER = r"(?:[^\W\d_]|[\u0300-\u036f\u00ad'\u2019-])"
_TITLE = (
    r"(?:(?:Dr|Dres|Drs|Prof|Priv|Doz|Univ|Prim|Dipl|Mag|Ass|med|dent|rer|nat|habil|phil|mult"
    r"|univ|univers)\b\.?-?|(?:Professor|Doktor|Kolleg|Oberarzt|Oberärzt|Chefarzt|Chefärzt"
    r"|Patient)(?:in|en?)?\b|(?:PD|OA|OÄ|Herrn?|Frau)\b)"
)
_PARTICLE = r"(?:von|van|de|del|di|da|zur|ter|al|el)"
_NAME_WORD = rf"(?!{_TITLE})[{_UPPER}]{_LETTER}{{1,40}}(?!{_LETTER})"
_NAME_PART = rf"(?:[{_UPPER}]h?\.{_GAP}|{_PARTICLE} ){{0,3}}{_NAME_WORD}"

# Where a pattern has a group, just that is replaced.
_PATTERNS = [
    (label, re.compile(pattern))
    for label, pattern in (
        ("EMAIL", r"(?<![\w.+-])[\w.+\u0308-]{1,64}@[\w\u0308-]{1,63}(?:\.[\w-]{1,63}){1,8}"),
        ("DATE", rf"{_FIRST}(?:{_DATE})"),
        ("DATE", rf"{_FIRST}{_SHORT_DATE}\.?(?={_UNTIL}(?:{_DATE}))"),  # "vom 2. bis 7.10.2024"
        ("DATE", rf"\b(?i:am|vom|seit|bis|zum|ab) ({_DAY}\.{_MONTH}){_LAST}"),
        ("PHONE", rf"(?<![\w.,/]){_PHONE_START}\d{_PHONE_DIGITS}{{6,16}}(?!\d|[.,]\d)"),
        (
            "PHONE",
            r"\b(?i:tel|telefon|telefax|fax|fon|handy|mobil|durchwahl|dw|piepser|funk)"
            rf"(?i:\.?-?(?:nr|nummer))?[.:\s]{{1,4}}([+(]{{0,2}}\d{_PHONE_DIGITS}{{2,16}})",
        ),
        (
            "ID",
            r"(?:(?i:nr|nummer|fallzahl|aktenzeichen)|\b(?:ID|PID|PIZ|FN|SV|SVNR|KVNR|Az))"
            r"[.:#\s]{1,5}((?:[A-Z]{1,4}[ /-]?)?\d\w{0,30}(?:[./-]\w{1,30}){0,6})",
        ),
        ("ID", rf"\b(?:[A-Z]{{1,3}}-?)?{_FIRST}\d{{6,40}}(?:[/-]\d{{1,12}})?{_LAST}"),
        ("ID", r"\b[A-Z]{2}\d\d(?: ?\d{4}){3,7}(?: ?\d{1,3})?\b"),  # an IBAN
        (
            "NAME",
            rf"\b(?:Herrn?\b|Frau\b|Hrn?\.|Fr\.|Dr\.|Dres\.|Prof\.){_GAP}(?:{_TITLE}{_GAP}){{0,8}}"
            rf"({_NAME_PART}(?: {{1,2}}{_NAME_PART})?|[{_UPPER}]\.)",
        ),
        (
            "NAME",  # "Anna Berg, geb. am 3.4.1950"
            rf"(?<!{_LETTER})({_NAME_WORD},? {_NAME_PART})[\s,(]{{1,5}}"
            r"(?:\*|(?i:geb\.?|geboren)[\s:]{0,3}(?:am)?)[\s:]{0,3}\d",
        ),
    )
]


def find_patterns(text: str) -> list[Entity]:
    """Dates, phone numbers, e-mail addresses, ids, and names by a title or a birthday.

    They may overlap, and the longest come first.
    """
    found = [
        Entity(*match.span(pattern.groups), label)
        for label, pattern in _PATTERNS
        for match in pattern.finditer(text)
    ]
    return sorted(found, key=lambda entity: entity.start - entity.end)
