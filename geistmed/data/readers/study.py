"""The tables that `extract` wrote and people have corrected, as labelled documents.

The table `letters` has the texts. `mentions` gives them their spans, and `variables` their labels.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from geistmed.data.document import Document, Entity, Relation
from geistmed.data.formats import Annotation, Format, Read, ReadSettings, wanted_field
from geistmed.data.layout.columns import META
from geistmed.data.layout.records import FLAGS
from geistmed.data.readers import delimited, excel
from geistmed.data.spans import attribute_value, entity_of, shown
from geistmed.data.streams import AnyPath, File, head, parent_of, suffix_of
from geistmed.data.words import cuts_a_word
from geistmed.errors import GeistmedError, count_of, listed

log = logging.getLogger(__name__)

STATUSES = {  # of each label, the strongest first
    "DIAGNOSIS": ("present", "past", "suspected", "absent", "family", "hypothetical"),
    "DRUG": ("current", "stopped", "given", "allergy", "not_taken"),
}
FACTUALITIES = {"absent": "negative", "suspected": "speculated"}
OTHER_ATTRIBUTE = "attribute."  # before the name of an attribute that only a user's model has
_APPLIES = FLAGS | {
    status: status in ("present", "past", "suspected", "current")
    for status in ("", *STATUSES["DIAGNOSIS"], *STATUSES["DRUG"])
}
_NEEDED = {"letters": ["text"], "mentions": ["text", "label"], "variables": []}  # columns

Row = defaultdict[str, str]  # the cells by their column, and under "" the row's place in its file


def is_study(folder: AnyPath) -> bool:
    """Say whether a folder holds a study's tables, all of which are read through `letters.csv`."""
    has_both = (folder / "letters.csv").is_file() and (folder / "mentions.csv").is_file()
    return has_both and "document" in head(folder / "letters.csv")[:12]


def _recognises(file: File, settings: ReadSettings, annotation: Annotation | None) -> bool:
    if suffix_of(file) == ".csv":
        return file.name.startswith(tuple(_NEEDED)) and is_study(parent_of(file))
    sheets = excel.sheet_names(file)
    return "mentions" in sheets and ("letters" in sheets or "diagnoses" in sheets)


def _table(file: File, name: str) -> list[Row]:
    parts: dict[str, Iterable[tuple[int, list[str]]]] = {}
    if suffix_of(file) != ".csv":
        with excel.open_workbook(file) as book:
            for title in filter(re.compile(rf"{name}( \d+)?").fullmatch, book.sheetnames):
                rows = list(excel.rows_of(book[title]))
                parts[f"{file}, sheet '{title}', row"] = excel.whole_rows(rows)
    elif (path := parent_of(file) / f"{name}.csv").is_file() or file.name.startswith(name):
        table_file = file if file.name.startswith(name) else path
        settings = ReadSettings(text_column="document")
        parts[f"{table_file}, line"] = delimited.read_rows(table_file, settings)
    if not parts:
        raise GeistmedError(f"{file}: the table '{name}' is missing. Put it back.")
    table: list[Row] = []
    for where, numbered in parts.items():
        filled = ((number, row) for number, row in numbered if any(map(str.strip, row)))
        number, header = next(filled, (1, []))
        if missing := {"document", *_NEEDED[name]} - set(header):
            raise GeistmedError(f"{where} {number}: the header lacks {listed(missing)}. Add it.")
        for number, row in filled:
            cells = dict(zip(header, row, strict=False))
            table.append(defaultdict(str, cells | {"": f"{where} {number}"}))
    return table


def _parts(row: Row, letter: str) -> list[tuple[int, int]]:
    """Find a span. Its text decides, since people correct that and leave the offsets alone."""
    words = row["text"].split()
    edges = list(map(int, re.findall(r"\d+", row["fragments"] or f"{row['start']} {row['end']}")))
    parts = list(zip(edges[::2], edges[1::2], strict=False))
    if words and " ".join(letter[start:end] for start, end in parts).split() == words:
        return parts
    found = [match.span() for match in re.finditer(r"\s+".join(map(re.escape, words)), letter)]
    found = [span for span in found if not cuts_a_word(letter, *span)] or found
    if not (words and found):
        raise GeistmedError(
            f"{row['']}: {shown(row['text'])} is not in the letter. Copy its words."
        )
    if edges:
        return [min(found, key=lambda span: abs(span[0] - edges[0]))]
    if (first := letter.find(sentence := row["evidence"].strip())) >= 0 and sentence:
        found = [span for span in found if first <= span[0] < first + len(sentence)] or found
    if len(found) > 1:
        raise GeistmedError(
            f"{row['']}: {shown(row['text'])} is in the letter {len(found)} times. Copy its "
            "sentence into `evidence`, or give its `start` roughly."
        )
    return found


def _entity(row: Row, letter: str) -> Entity:
    """Read a span. `factuality` and `family` follow the status, so correcting that is enough."""
    label, status = row["label"].strip().upper(), row["status"].strip().lower()
    if not label:
        raise GeistmedError(f"{row['']}: the span has no label. Give it one, or delete the row.")
    cells = {
        name.removeprefix(OTHER_ATTRIBUTE): cell
        for name, cell in row.items()
        if name.startswith(OTHER_ATTRIBUTE) or (name, label) == ("medication_list", "DRUG")
    }
    if label in STATUSES:
        if status not in STATUSES[label]:
            choices = ", ".join(STATUSES[label])
            raise GeistmedError(f"{row['']}: the status of a {label} must be one of {choices}.")
        cells |= {"status": status, "factuality": FACTUALITIES.get(status, "")}
    if (label, status) == ("DIAGNOSIS", "family"):
        cells |= {"family": "true", "factuality": row["factuality"]}
    attributes = {name: attribute_value(cell) for name, cell in cells.items() if cell.strip()}
    code = row["code"].strip() or None
    return entity_of(_parts(row, letter), label, attributes=attributes, code=code)


def _with_spans(letter: Document, rows: Sequence[Row]) -> Document:
    rows = [row for row in rows if row["text"].strip() or row["label"].strip()]
    entities = tuple(_entity(row, letter.text) for row in rows)
    numbers = [row["span"].strip() for row in rows]
    uses, heads, relations = Counter(numbers), dict(zip(numbers, count())), []
    for tail, row in enumerate(rows):
        for number in re.findall(r"\w+", row["belongs_to"]):
            if uses[number] != 1:
                raise GeistmedError(
                    f"{row['']}: it belongs to the span {number}, but {uses[number]} rows of its "
                    "letter have that number. Correct `belongs_to` or `span`."
                )
            relations.append(Relation(entities[tail].label.lower(), heads[number], tail))
    labelled = replace(letter, entities=entities, relations=tuple(relations))
    return labelled.edit_entities(sort=True, merge=True)


def _label_columns(rows: Sequence[Row], letter: Row, file: File) -> list[str]:
    names = [name for name in rows[0] if name not in letter]
    cells = {name: {row[name].strip() for row in rows} - {"0", "1"} for name in names}
    measured = [n for n in names if any(re.fullmatch(r"-?[\d.,]+", cell) for cell in cells[n])]
    if measured:
        log.info("%s: these variables are numbers, and no labels: %s.", file, listed(measured))
    if len(measured) == len(names):
        raise GeistmedError(f"{file} has no variable with a status. Extract it with --variables.")
    return [name for name in names if name not in measured]


def _with_labels(letter: Document, row: Row, names: Sequence[str]) -> Document:
    for name in names:
        if row[name].strip().lower() not in _APPLIES:
            raise GeistmedError(
                f"{row['']}: column '{name}' holds {shown(row[name])}. Write a status, 1 or 0."
            )
    return replace(letter, labels=tuple(n for n in names if _APPLIES[row[n].strip().lower()]))


def _letter(row: Row) -> Document:
    others = (name for name in row if name not in ("", "document", "text") and row[name])
    meta = {name.removeprefix(META): row[name] for name in others}
    return Document(row["document"], row["text"], origin=row[""], meta=meta)


def _read(file: File, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Read]:
    letters = {row["document"]: row for row in _table(file, "letters")}
    if (field := wanted_field(annotation)) not in ("entities", "labels"):
        yield from map(_letter, letters.values())
        return
    table = _table(file, "mentions" if field == "entities" else "variables")
    rows_of: dict[str, list[Row]] = defaultdict(list)
    for row in table:
        if row["document"] not in letters:
            raise GeistmedError(
                f"{row['']}: the table 'letters' has no document {shown(row['document'])}. "
                "Correct the id, or delete the row."
            )
        rows_of[row["document"]].append(row)
    if field == "entities":
        yield from (_with_spans(_letter(letters[name]), rows) for name, rows in rows_of.items())
    elif table:
        names = _label_columns(table, letters[table[0]["document"]], file)
        for name, (row, *_) in rows_of.items():
            yield _with_labels(_letter(letters[name]), row, names)
    if unread := len(letters) - len(rows_of):
        letters_are = count_of(unread, "letter is", "letters are")
        log.info("%s: %s left out, for lack of a row with labels.", file, letters_are)


STUDY = Format(read=_read, suffixes=(".xlsx", ".csv"), recognises=_recognises)
