"""The lists of `--always` and `--never`, as an editor or a spreadsheet saves them."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from geistmed.clinical.deidentification.findings import LABELS
from geistmed.clinical.deidentification.headings import label_of_heading
from geistmed.clinical.deidentification.names import (
    SALUTATION,
    TITLE,
    name_key,
    name_words,
    refuse_garbled,
)
from geistmed.clinical.deidentification.phrases import Identifiers, Phrases
from geistmed.data.formats import ReadSettings
from geistmed.data.locations import source_files
from geistmed.data.names import first_names
from geistmed.data.readers import delimited, excel
from geistmed.data.streams import head, suffix_of
from geistmed.data.view import View
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike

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


def read_always(source: PathLike | None) -> Identifiers:
    """Reads the values that always go. A row has one entry, and may have its label."""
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
    """Reads the words and phrases that are to stay, one in each row."""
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
    """Says whether cells are the parts of one name, as in "Berg, Ida", or each a whole name."""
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
    """Yields the place and the filled cells of each row that is no header."""
    for file in source_files(source) if source else ():
        is_empty = True
        for number, row in _table(file):
            # People mix the separators, and a spreadsheet keeps "Berg, Ida" in one cell.
            parts = (part for cell in row for part in re.split(f"[{_SEPARATORS}]", cell))
            cells = [View(part).text.strip(' "') for part in parts if re.search(r"[^\W_]", part)]
            headings = list(filter(_HEADING.fullmatch, cells))
            if cells and 2 * len(headings) <= len(cells):
                refuse_garbled(" ".join(cells), where := f"{file}, line {number}")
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
