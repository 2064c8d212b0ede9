"""The user's lists, as editors and spreadsheets save them: `--known`, `--always` and `--never`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from functools import cache, lru_cache
from itertools import product
from pathlib import Path

from geistmed.clinical.deidentification.dates import MONTHS, WrittenDate
from geistmed.clinical.deidentification.findings import LABELS, plain
from geistmed.clinical.deidentification.patterns import SALUTATION, TITLE
from geistmed.clinical.deidentification.words import (
    Identifiers,
    Phrases,
    name_key,
    name_words,
    phrase_key,
)
from geistmed.data.formats import ReadSettings
from geistmed.data.groups import cells_by_group, group_name
from geistmed.data.locations import Data, describe, source_files
from geistmed.data.names import first_names
from geistmed.data.readers import delimited, excel
from geistmed.data.streams import head, suffix_of
from geistmed.data.view import WORD, View, spelling_key
from geistmed.data.words import STOP_WORDS
from geistmed.errors import GeistmedError, listed
from geistmed.outputs import PathLike

# The words of the columns' headings, as `spelling_key` spells them.
_PERSON = (
    r"pat(ient(in|en)?)?|person|angehorige[rn]?|betreur(in)?|betreuung|bevollmachtigte[rn]?"
    r"|(notfall)?kontakt|(ehe|lebens|ansprech)?partner(in)?|ehe(frau|mann|gatte)|mutter|vater"
    r"|eltern|kind(er|es)?|sohn|tochter|(haus|fach|ober|chef|stations)?(arzt(es)?|arztin)"
    r"|(ein|zu|uber)weiser|behandler|mitarbeiter|relative|contact|guardian|spouse|mother|father"
    r"|doctor|physician|nextofkin"
)
_BESIDES = (
    rf"{_PERSON}|de[rs]|und|von|of|and|privat|dienstlich|gesetzl(iche[rn]?)?|behandelnder?"
    r"|geburts|birth|wohn|heimat|home|work"
)
_KINDS = {
    "NAME_TITLE": "tite?le?",
    "EMAIL": "e?mail(ad+resse?)?",
    "URL": "url|website|homepage",
    "PHONE": "(tel(efon|efax)?|(tele)?phone|fax|handy|mobil(e|funk)?|festnetz|ruf(?=n))+"
    "(nummer|nr|number)?",
    "STREET": "(str|street|ad+resse?|anschrift|hausnummer|hausnr)(hausnummer|hausnr|nr)?",
    "ZIP": "plz|postleitzahl|(zip|postal|post)code|zip",
    "CITY": "(plz)?(ort|stadt|gemeinde|city|town|place)",
    "COUNTRY": "land|country",
    "HOSPITAL": "hospital|spital|klinik(um)?|krankenhaus|praxis",
    "ORGANIZATION": "organi[sz]ation|arbeitgeber|firma|employer|(kranken)?(kasse|versicherung)"
    "|kostentrager|insurance|(pflege)?heim|schule",
    "PROFESSION": "profession|beruf|occupation",
    "DATE": r"\w*(datum|date)|dob|geb(oren)?(am|dat)?|geburt(stag|sjahr)?|birthday|todestag"
    "|aufnahme|entlassung",
    "ID": r"\w*(nummer|nr|number)|iban|mrn|ssn|kennzeichen",
    "NAME": "((vor|nach|zu|familien|madchen|ruf|first|last|sur|given|family|full|middle|maiden)?"
    f"namen?)+|{_PERSON}",
}
# "Fall-ID", "FallID" and "case_id" are ids, and "Opioid" is none.
_ID = re.compile(r"(?i:(\b|_|^p|pat|fall|patient(en)?)id)$|[a-z]I[Dd]$")

# A letter that the file's encoding lacks, and UTF-8 that was read as Windows-1252.
_GARBLED = re.compile(r"\w*(?:[?\ufffd]\w|Ã[\xa0-\xbf\u0178\u0153\u2013\u201e])\w*")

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

# The lists of `--always` and `--never`.
_TEXT_SUFFIXES = ("", ".txt", ".lst", ".list", *delimited.OWN_SUFFIXES)
_SEPARATORS = "\t;|,"
_HEADING = re.compile(
    r"(?i)(vor|nach)?namen?|titel|anrede|eintrag|entry|wort|begriff|label|art|typ|kategorie"
    r"|abteilung|funktion|sep="
)
# What a list of staff has beside a name, and what identifies nobody.
_DEPARTMENT = re.compile(
    r"(?i)(medizin|logie|chirurgie|iatrie|heilkunde|p(ä|ae)die|therapie|sthesie|[aä]e?rzt(in)?|pflege"
    r"|ambulanz|aufnahme|abteilung|sekretariat|leitung|sozialdienst|\b(HNO|Innere|Labor))\b"
)
# "Haus Maria" and "Maria-Hilf-Klinik" have a first name, and are no people.
_PLACE = re.compile(
    r"(?i)^(haus|bad|sankt|st)\b|\d|station|klinik|krankenhaus|spital|praxis|zentrum|apotheke"
    r"|(pflege|alten|senioren)heim|stra(ß|ss)e\b|schule\b"
)


@lru_cache(maxsize=1024)
def label_of_heading(heading: str) -> str | None:
    """Return the label of a column's values. A heading can state it, as "NAME: Nachbar" does.

    All of a heading must be understood. "Geburtsgewicht" is no date, and "drug_name" no person.
    """
    if (stated := heading.partition(":")[0].strip()) in LABELS:
        return stated
    letters = spelling_key(re.sub(r"\d", "", heading))
    if _ID.search(heading.strip()):
        return "ID"
    for label, kind in _KINDS.items():
        if re.fullmatch(rf"({_BESIDES})*({kind})({_BESIDES})*", letters):
            return label
    return None


def patient_key(patient: str) -> str:
    """Spell a patient's id in one way, whichever digits the corpus and the table have."""
    return group_name(plain(patient))


def _refuse_garbled(value: str, where: str) -> None:
    """Raise an error if saving has destroyed a letter of a value, which then is never found."""
    if garbled := _GARBLED.search(value):
        raise GeistmedError(
            f"{where}: '{garbled[0]}' has lost a letter. Correct it, and save the file as UTF-8."
        )


def read_known(data: Data, group_column: str) -> dict[str, list[Value]]:
    """Return each patient's values. A cell that could falsify the texts is refused."""
    values: dict[str, list[Value]] = defaultdict(list)
    unclear = set[str]()
    for origin, patient, cells in cells_by_group(data, group_column):
        of_patient = values[patient_key(patient)]
        for heading, cell in cells:
            cell = View(re.sub(r"\s*\n\s*", ", ", plain(cell).strip())).text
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
    """Return what finds a patient's id and values, in all the ways that they are written."""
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
        _refuse_garbled(cell, where)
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
    """Take apart a cell such as "Udo und Lea Pohl, Tel. 0171 2345678"."""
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
    """Return each day that a cell can mean, as "day month year", or None if it is no date.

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


def read_always(source: PathLike | None) -> Identifiers:
    """Read the values that always go. A row has one entry, and may have its label."""
    identifiers = Identifiers("always")
    for where, cells in _rows(source):
        if cells[1:] and cells[0] in LABELS:
            cells.append(cells.pop(0))
        label = cells[-1].upper() if cells[1:] and cells[-1].upper() in LABELS else None
        first, *others = cells[:-1] if label else cells
        if label and label != "NAME":
            identifiers.phrases.add(" ".join([first, *others]), label)
            continue
        cells = [first, *(cell for cell in others if not _DEPARTMENT.search(cell))]
        if len(cells) > 1 and not _are_people(cells):
            raise GeistmedError(
                f"{where}: '{first}' and '{cells[1]}' may be one entry or two. Give each entry a "
                "line, on which only a label such as NAME, CITY or HOSPITAL follows it."
            )
        identifiers.phrases.add(entry := " ".join(cells), "NAME")
        if label or len(cells) > 1 or (others and not _PLACE.search(entry)) or _is_a_person(entry):
            identifiers.add_name(entry.title() if entry.islower() else entry)
        elif len(words := entry.split()) == 2 and not _PLACE.search(entry):  # a rare first name?
            identifiers.phrases.add(" ".join(reversed(words)), "NAME")
    return identifiers


def read_never(source: PathLike | None) -> Phrases:
    """Read the words and phrases that are to stay, one in each row."""
    phrases = Phrases("never")
    for _, cells in _rows(source):
        phrases.add(" ".join(cells), "KEEP")
    return phrases


@cache
def _first_name_keys() -> frozenset[str]:
    return frozenset(map(name_key, first_names()))


def _is_a_person(entry: str) -> bool:
    if TITLE.match(entry.title()) or SALUTATION.match(entry.title()):
        return True
    has_initial = re.search(r"^[^\W\d]\. | [^\W\d]\.$", entry)
    has_first_name = not _first_name_keys().isdisjoint(map(name_key, name_words(entry)))
    return bool(has_initial or has_first_name) and not _PLACE.search(entry)


def _are_people(cells: list[str]) -> bool:
    """Say whether cells are the parts of one name, as in "Berg, Ida", or each a whole name."""
    # In "Tannau;Ort" the second cell is meant as a label, and in "Ida;Land" as a surname.
    if re.search(r"\d", "".join(cells)) or label_of_heading(cells[-1]) not in (None, "NAME"):
        return False
    names = [cell for cell in cells if not TITLE.fullmatch(cell) and not SALUTATION.fullmatch(cell)]
    if all(len(name.split()) == 1 or len(name_words(name)) <= 1 for name in names):
        return len(names) <= 2
    return all(map(_is_a_person, names)) or (
        len(names) == 2 and any(map(_are_first_names, names)) and not _PLACE.search(names[0])
    )


def _are_first_names(cell: str) -> bool:
    return _first_name_keys().issuperset(map(name_key, name_words(cell)))


def _rows(source: PathLike | None) -> Iterator[tuple[str, list[str]]]:
    """Yield the place and the filled cells of each row that is no header."""
    for file in source_files(source) if source else ():
        is_empty = True
        for number, row in _table(file):
            # People mix the separators, and a spreadsheet keeps "Berg, Ida" in one cell.
            parts = (part for cell in row for part in re.split(f"[{_SEPARATORS}]", plain(cell)))
            cells = [View(part).text.strip(' "') for part in parts if re.search(r"[^\W_]", part)]
            headings = list(filter(_HEADING.fullmatch, cells))
            if cells and 2 * len(headings) <= len(cells):
                _refuse_garbled(" ".join(cells), where := f"{file}, line {number}")
                is_empty = False
                yield where, cells
        if is_empty:
            raise GeistmedError(f"{file} has no entries. Write one on each line, or leave it out.")


def _table(file: Path) -> Iterator[tuple[int, list[str]]]:
    if suffix_of(file) in excel.EXCEL.suffixes:
        return enumerate(excel.read_sheet(file)[1], 1)
    if suffix_of(file) not in _TEXT_SUFFIXES:
        raise GeistmedError(
            f"{file} is no list. Save it as .txt, .csv or .xlsx, with one entry on each line."
        )
    # A list's rows differ in length, so their shape does not tell the separator.
    separator = next(filter(head(file).__contains__, _SEPARATORS), ",")
    return delimited.read_rows(file, ReadSettings(delimiter=separator))
