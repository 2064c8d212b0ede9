"""Dates, numbers and places, by their form in a `View`.

Every repeat has a bound, so the time is linear in any text.
"""

import re
from collections.abc import Iterator

from geistmed.corpus.identifiers.people import CAPITAL, is_name_word
from geistmed.corpus.identifiers.values import UNIT, is_value
from geistmed.data.document import Entity
from geistmed.data.names import cities

_FIRST = r"(?<!\d)(?<!\d[.,])"  # not the tail of another number
_LAST = rf"(?!\d|[.,]\d| ?(?:{UNIT}))"  # nor the head of one, nor a measurement

_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH = r"(?:0?[1-9]|1[0-2])"
_YEAR = r"(?:19|20)\d\d"
_LONG_MONTH = (
    r"(?i:januar|j(?:ä|ae)nner|februar|feber|m(?:ä|ae)rz|april|mai|juni|juli|august|september"
    r"|oktober|november|dezember)\b"
)
_SHORT_MONTH = r"(?i:jan|jän|febr?|mär|mrz|apr|jun|jul|aug|sept?|okt|nov|dez)\b\.?"
_NAMED_MONTH = rf"(?:{_LONG_MONTH}|{_SHORT_MONTH})"
_THEN_YEAR = rf"(?:[ ./-]{{0,3}}{_YEAR}|[ /-]?'?\d\d){_LAST}"
_WHOLE_DATE = "|".join(
    (
        rf"{_DAY}(?: ?[./-] ?| ){_DAY}(?: ?[./-] ?| ){_YEAR}(?!\d| ?(?:[mµ]?g|ml|I\.?E)\b)",
        rf"{_DAY}\. ?{_MONTH}\.\d{{2,4}}(?!\d)",
        rf"{_DAY}/{_MONTH}/\d\d{_LAST}",
        rf"{_YEAR}[-./]{_MONTH}[-./]{_DAY}(?!\d)",
        rf"{_DAY}[.-]? ?{_NAMED_MONTH}(?:{_THEN_YEAR})?",
        rf"\b{_NAMED_MONTH}{_THEN_YEAR}",
        rf"\b{_LONG_MONTH}",
        rf"{_DAY}\. ?{_MONTH}\.(?!\d)",
        rf"{_MONTH} ?[./-] ?{_YEAR}{_LAST}",
    )
)
_BARE_DATE = rf"(?<!/){_MONTH}/\d\d(?!/){_LAST}|(?!\d\d00){_YEAR}(?:/\d\d)?{_LAST}"
_UNTIL = r" ?(?:[-/+]|bis(?: zum)?|und|u\.) ?"
_TIME_WORD = r"(?i:\b(?:seit|jahre?s?|ab|bis|vor|anfang|mitte|ende|ED|OP)|ektomie|tion|itis|tur)"
_BORN = r"(?i:\*|geb\.?|geboren|geburtsdatum|geb\.-?dat\w*\.?)[ :]{0,3}(?:am[ :]{1,3})?"

_PHONE_START = r"(?:\+ ?|0|\((?=[0+]\d{1,5}\))[0+])"
_PHONE_DIGITS = r"(?:[ ()/-]{0,3}\d)"
_CODE = r"(?!\d[.,]\d\d?\b)(?:[A-Z]{1,4}[ /-]?)?\d\w{0,30}(?:[./-]\w{1,30}){0,6}"

_NAME = rf"{CAPITAL}[^\W\d_]{{1,30}}(?:-[^\W\d_]{{2,30}}){{0,3}}\b"
_CITY = rf"(?:(?:Bad|St\.|Sankt|Neu|Alt) )?(?P<name>{_NAME})(?: (?:am|an der|im|ob der) {_NAME})?"
_HOUSE = r"\d{1,4}(?: ?[a-hA-H]\b(?!-))?(?:[/-]\d{1,3})?(?!\d|\.\d)"
_ZIP = r"(?:(?:A|CH)-\d{4}|(?:D-)?\d{5})"
_ROAD = r"(?i:stra(?:ß|ss)e|str\b\.?|gasse|allee|chaussee)"
_PATH = r"(?i:weg|platz|pfad|damm|ufer|steig|kamp|markt|graben|promenade)"
_STREET = (
    rf"(?:{CAPITAL}\w{{2,30}}er |{CAPITAL}[\w-]{{1,40}})"
    rf"(?:{_ROAD}(?:\.? ?{_HOUSE}|(?<=e)\b)|{_PATH} {_HOUSE}{_LAST})"
    rf"|(?:(?:Am|Im|Zum|Zur|An der|Auf de[mr]|In der) )?{_NAME} {_HOUSE}(?=,? {_ZIP} {_NAME})"
)
_HOSPITAL = (
    r"(?i:klinikums?|krankenhaus(?:es)?|spitals?|uniklinik|universitätsklinik|reha.?zentrum)"
)

# The label; the pattern, of which a group `it` is replaced if there is one; and whether what it
# matches may as well be a clinical value. A group `name` must be no ordinary noun.
_PATTERNS = [
    (label, re.compile(pattern), is_doubtful)
    for label, pattern, is_doubtful in (
        ("EMAIL", r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}", False),
        ("DATE", rf"{_FIRST}(?:{_WHOLE_DATE})", False),
        ("DATE", rf"{_FIRST}(?:{_BARE_DATE})", True),
        ("DATE", rf"{_TIME_WORD}\W{{1,3}}(?P<it>{_YEAR}){_LAST}", False),
        ("DATE", rf"{_BORN}(?P<it>\d\d?[ ./-]?\d\d?[ ./-]?\d{{2,4}})(?!\d)", False),
        # "vom 2. bis 7.10.2024"
        ("DATE", rf"{_FIRST}{_DAY}(?:\.{_MONTH})?\.?(?={_UNTIL}(?:{_WHOLE_DATE}))", False),
        ("DATE", rf"\b(?i:am|vom|seit|bis|zum|ab) (?P<it>{_DAY}\.{_MONTH}){_LAST}", False),
        ("ID", r"\b(?i:[a-z]{2})\d\d(?:[ .-]?\d{4}){3,7}(?:[ .-]?\d{1,3})?\b", False),  # an IBAN
        ("ID", r"\b[A-Z]{2}\d\d[ .-]?[A-Z]{4}(?:[ .-]?\d{4}){2,6}(?:[ .-]?\d{1,3})?\b", False),
        ("PHONE", rf"{_FIRST}(?<!/){_PHONE_START}\d{_PHONE_DIGITS}{{6,16}}(?!\d|[.,]\d)", True),
        (
            "PHONE",
            rf"{_FIRST}(?:\+\d\d[. ]?|0)\d{{2,5}}[./ ]\d{{2,8}}(?:[.-]\d{{2,8}}){{1,4}}",
            False,
        ),
        ("PHONE", rf"{_FIRST}0\d{{2,5}}\.\d{{5,9}}", False),
        (
            "PHONE",
            r"\b(?i:tel|telefon|telefax|fax|fon|handy|mobil|durchwahl|dw|piepser|funk)"
            rf"(?i:\.?-?(?:nr|nummer))?[.: ]{{1,4}}"
            rf"(?P<it>[+(]{{0,2}}\d(?:\.?{_PHONE_DIGITS}){{2,16}})",
            False,
        ),
        (
            "ID",
            r"(?:(?i:nr|nummer|fallzahl|aktenzeichen)|\b(?:ID|PID|PIZ|FN|SV|SVNR|KVNR|Az|Fall))"
            rf"[.:# ]{{1,5}}(?P<it>{_CODE}(?: \d{{3,8}}\b(?![.,]\d)){{0,3}})",
            False,
        ),
        ("ID", rf"\b(?:[A-Z]{{1,3}}-?)?{_FIRST}\d{{6,40}}(?<!000)(?:[/-]\d{{1,12}})?{_LAST}", True),
        (
            "ID",
            rf"\b(?:Station|Zimmer|Zi)\b[.: ]{{1,3}}"
            rf"(?P<it>[A-Z]{{0,4}}-?\d{{1,4}}[A-Za-z]?)\b{_LAST}",
            False,
        ),
        ("AGE", rf"{_FIRST}(?:9\d|1[01]\d)(?=[ -]?(?i:j(?:ä|ae)hr|j\.|jahre alt))", False),
        ("NAME_TITLE", r"\b(?:MD,? )?(?:PhD|Ph\.D\.|MBA|MSc|M\.Sc\.)(?!\w)", False),
        ("STREET", rf"\b(?:{_STREET})", False),
        ("ZIP", rf"(?<![\w.,/-])(?P<it>{_ZIP})(?<!000) (?!{UNIT}){_CITY}", True),
        ("ZIP", rf"(?:\b(?:{_STREET}),?|wohnhaft(?: in)?:?) (?P<it>\d{{4,5}}) {_CITY}", False),
        ("CITY", rf"\b(?:wohnhaft|wohnt|lebt|geboren) in (?P<it>{_CITY})", False),
        ("CITY", rf"\bwohnhaft(?: in)?:? (?:{_STREET}), (?P<it>{_CITY})", False),
        ("CITY", rf"\b(?P<it>{_CITY}), (?:den|am) ?(?:{_WHOLE_DATE})", False),
        (
            "HOSPITAL",
            rf"\b(?:Städt\w{{0,6}}\.? )?(?={CAPITAL})[\w-]{{0,40}}{_HOSPITAL}"
            rf" (?:de[rs] (?:[a-zäöü]{{4,20}}en )?)?{_CITY}",
            False,
        ),
        (
            "HOSPITAL",
            rf"\b(?:St\. ?-?)?(?:{CAPITAL}\w{{2,20}}-){{2,3}}(?:Klinik\b|{_HOSPITAL})",
            False,
        ),
    )
]
_PLACE = re.compile(rf"\b(?:in|aus) (?={_CITY})|\b(?=(?P<dated>{_NAME}), \d)")
# It would pass for a phone number, or for the end of one.
_NUMERIC_DATE = re.compile(
    rf"(?<![\d./]){_DAY}([./-]) ?{_MONTH}\1 ?(?:{_YEAR}|\d\d)(?!\d|\1\d)"
    rf"|(?<![\d./]){_MONTH}[./]{_YEAR}(?!\d)"
)
_CITY_AFTER = re.compile(rf" ({_CITY})")


def find_patterns(text: str) -> Iterator[Entity]:
    """They may overlap."""
    undated = _NUMERIC_DATE.sub(lambda date: "#" * len(date[0]), text)
    for label, pattern, is_doubtful in _PATTERNS:
        for match in pattern.finditer(undated if label == "PHONE" else text):
            groups = match.groupdict()
            start, end = match.span("it" if "it" in groups else 0)
            if is_doubtful and is_value(text, start, end):
                continue
            if groups.get("name") and not is_name_word(groups["name"]):
                continue
            yield Entity(start, end, label)
            if label == "ZIP" and (city := _CITY_AFTER.match(text, end)):
                yield Entity(*city.span(1), "CITY")
    for match in _PLACE.finditer(text):
        if match[group := "name" if match["name"] else "dated"] in cities():
            yield Entity(*match.span(group), "CITY")
