"""The table of `--known`, with each patient's names, dates and numbers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from itertools import product

from geistmed.clinical.deidentification.dates import MONTHS, WrittenDate
from geistmed.clinical.deidentification.headings import label_of_heading
from geistmed.clinical.deidentification.names import refuse_garbled
from geistmed.clinical.deidentification.phrases import Identifiers, phrase_key
from geistmed.data.groups import cells_by_group
from geistmed.data.locations import Data, describe
from geistmed.data.view import WORD, View
from geistmed.errors import GeistmedError, listed
from geistmed.pretraining.corpus.rules import STOP_WORDS

Value = tuple[str, str]  # a label, and what is searched for

# A shorter value that is no name stands anywhere, as 160 does in "RR 160/90".
SHORTEST, SHORTEST_NUMBER = 3, 4
SERIAL_DAY_ZERO = date(1899, 12, 30)  # from which a spreadsheet counts its dates

# What people and programs write into a cell that has no value.
_NO_VALUE = re.compile(
    r"(?i)\W*(kein(e[mnrs]?)?( \w+)?|k\W+a|(?-i:kA|NA|NaT|nan|NaN)|n\W+a|(?<=#)NV|none|null"
    r"|unbekannt|nicht \w+|ohne( \w+)?|entfällt|nein|ja|[0.-]+)?\W*"
)
# Nearly every table of patients has these columns, which tell nobody apart.
_PASSED_OVER = re.compile(r"(?i)\W*(geschlecht|sex|gender|anrede|alter|age)\W*")
# What is noted beside a name. "Sohn" and "Vater" are surnames too, unless they are set off.
_NOTE = re.compile(
    r"(?i)\b(tel|telefon|handy|mobil|fax|e-?mail|geb|geboren[e]?|verh|tochter|ehe(frau|mann)"
    r"|betreuer(in)?)\b|\b(sohn|vater|mutter|bruder|schwester)(?=[):])"
)
_BESIDE_A_NAME = re.compile(r"(\S+@\S+|\d\d?\.\d\d?\.\d+|\+?\d(?:[\d ./()-]*\d)?)")
_ENGLISH_MONTHS = {"january": 1, "february": 2, "march": 3, "may": 5, "june": 6, "july": 7}
_ENGLISH_MONTHS |= {"oct": 10, "october": 10, "dec": 12, "december": 12}


def read_known(data: Data, group_column: str) -> dict[str, list[Value]]:
    """Returns each patient's values. A cell that could falsify the texts is refused."""
    values: dict[str, list[Value]] = defaultdict(list)
    unclear = set[str]()
    for origin, patient, cells in cells_by_group(data, group_column):
        of_patient = values[patient]
        for heading, cell in cells:
            cell = View(re.sub(r"\s*\n\s*", ", ", cell.strip())).text
            cell = re.sub(r"^(\d+)[.,]0+$", r"\1", cell)
            if _NO_VALUE.fullmatch(cell) or _PASSED_OVER.fullmatch(heading):
                continue
            if label := label_of_heading(heading):
                of_patient += _values(label, cell, f"{origin}, column '{heading.strip()}'")
            elif re.search(rf"[^\W\d_]{{2}}|\d{{{SHORTEST_NUMBER}}}", phrase_key(cell)):
                unclear.add(f"'{heading.strip()}'")
    if unclear:
        raise GeistmedError(
            f"{describe(data)}: these columns do not say that they hold identifiers, and their "
            f"values would go from the texts: {listed(unclear)}. Delete them, or put the kind "
            "before the heading, as in 'NAME: Nachbar', 'DATE: OP' or 'ID: Akte'."
        )
    return dict(values)


def identifiers_of(patient: str, values: Iterable[Value]) -> Identifiers:
    """Returns what finds a patient's id and values, in all the ways that they are written."""
    identifiers = Identifiers("known")
    for label, value in [*[("ID", patient)] * (len(patient) > SHORTEST), *values]:
        if label == "NAME":
            identifiers.add_name(value)
            continue
        for part_label, spelling in _spellings(label, value):
            key = phrase_key(spelling)
            if len(key) >= (SHORTEST_NUMBER if key.isdigit() else SHORTEST):
                identifiers.phrases.add(spelling, part_label)
    return identifiers


def _values(label: str, cell: str, where: str) -> Iterator[Value]:
    if label != "URL":
        refuse_garbled(cell, where)
    if re.fullmatch(r"\d[.,]?\d*[Ee]\+\d+", cell):
        raise GeistmedError(
            f"{where}: a spreadsheet has rounded the number to {cell}. Export the column as text."
        )
    if label == "NAME":
        yield from _name_and_numbers(cell)
    elif label != "DATE":
        yield label, cell
    elif (days := _days(cell)) is None:
        raise GeistmedError(f"{where}: '{cell}' is no date. Write it as 31.12.1950, or delete it.")
    else:
        yield from (("DATE", day) for day in days)


def _name_and_numbers(cell: str) -> Iterator[Value]:
    """Takes apart a cell such as "Udo und Lea Pohl, Tel. 0171 2345678"."""
    pieces = _BESIDE_A_NAME.split(cell)
    for value in pieces[1::2]:
        if "@" in value:
            yield "EMAIL", value
        elif not value.isdigit() and (days := _days(value)):
            yield from (("DATE", day) for day in days)
        else:
            yield "PHONE" if value[0] in "0+" else "ID", value
    name = " ".join(pieces[::2])
    name = bare if WORD.search(bare := _NOTE.sub(" ", name)) else name
    if not name.islower():  # Then a small word in lower case is no part of the name.
        name = WORD.sub(lambda word: "" if word[0] in STOP_WORDS else word[0], name)
    yield "NAME", name


def _days(cell: str) -> list[str] | None:
    """Returns each day that a cell can mean, as "day month year", or None if it is no date.

    4/3/50 has several readings. All are searched for, since any date is an identifier.
    """
    cell = re.sub(r"[ T,]+\d\d?:\d\d.*", "", cell)
    if re.fullmatch(r"(19|20)\d\d", cell):
        return []  # A year by itself cannot be told from a measurement.
    if serial := re.fullmatch(r"(\d{4,5})([.,]\d{3,}|[.,]\d)?", cell):
        return [f"{SERIAL_DAY_ZERO + timedelta(int(serial[1])):%d %m %Y}"]
    if re.fullmatch(r"\d{7,8}", cell):  # 19120304 fits both ways, and a leading zero may be lost.
        cell = cell.zfill(8)
        readings = [(cell[:2], cell[2:4], cell[4:]), (cell[6:], cell[4:6], cell[:4])]
    else:
        cell = WORD.sub(lambda word: _in_german(word[0]), cell)
        cell = re.sub(r"^([^\W\d]+)\W*(\d\d?)\b(?=\W+\d)", r"\2 \1", cell)  # April 3, 1950
        if not (written := WrittenDate.read(cell)):
            return None
        if sorted(written.roles) != ["d", "m", "y"]:
            return []
        numbers, year = written.numbers(), dict(written.fields)["y"]
        years = [year] if len(year) == 4 else [f"19{year}", f"20{year}"]
        readings = [(str(numbers["d"]), str(numbers["m"]), year) for year in years]
        if written.roles == "dmy" and re.fullmatch(r"\d+[/-]\d+[/-]\d+", cell):
            readings += [(month, day, year) for day, month, year in readings]
    days = [
        f"{day} {month} {year}"
        for day, month, year in readings
        if int(day) <= 31 and int(month) <= 12 and year[:2] in ("18", "19", "20")
    ]
    return days or None


def _in_german(word: str) -> str:
    number = _ENGLISH_MONTHS.get(word.lower())
    return MONTHS[number - 1] if number else word


def _spellings(label: str, value: str) -> Iterator[Value]:
    if label == "DATE":
        day, month, year = map(int, value.split())
        name = MONTHS[month - 1]
        days, months = (str(day), f"{day:02}"), (str(month), f"{month:02}", name, name[:3])
        for fields in product(days, months, (str(year), str(year)[2:])):
            yield label, " ".join(fields)
        yield label, f"{year}{month:02}{day:02}"
    elif label in ("STREET", "CITY"):
        yield from _address_parts(label, value)
    elif label == "PHONE":
        yield label, value
        national = re.sub(r"^[^\w+]*((\+|00) ?4[139])?\W*0?", "", value)
        for prefix in ("0", "49", "43", "41", "490", "430", "410", "0049", "0043", "0041"):
            yield label, f"{prefix} {national}"
    else:  # The column of an insurer may as well hold the patient's number there.
        is_number = label == "ORGANIZATION" and re.fullmatch(r"\w{0,3}[\d\W]+", value)
        yield "ID" if is_number else label, value
        yield label, re.sub(r"^0+(?=\d+$)", "", value)


def _address_parts(label: str, address: str) -> Iterator[Value]:
    for part in filter(None, re.split(r"[,;]|\b(\d{4,5})\b", address)):
        if part.isdigit():
            yield "ZIP", part
            label = "CITY"
        else:
            yield label, part
            # A street is also written without its number, and a town without its river.
            yield label, re.split(r"\d|(?<=\w) (?:am|an|im|bei|ob) |\(", part)[0]
