"""Reading the files of a terminology, whose content tells their format, into its entries."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from geistmed.clinical.linking.codes import (
    ATC_SUBSTANCE,
    CLASSIFIED,
    ICD,
    Entry,
    category_of,
    entry_of,
)
from geistmed.data.formats import ReadSettings
from geistmed.data.layout.columns import MAX_TITLE_ROWS, find_column, fold
from geistmed.data.readers import delimited, excel
from geistmed.data.readers.delimited import SEPARATORS, find_table
from geistmed.data.streams import head, is_archive, open_bytes, open_text, suffix_of
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

Row = tuple[int, list[str]]  # with its line's number

_CODE_HEADER = re.compile(
    r"(.*_)?(\w*[ck]odes?|schl(ü|ue)ssel(nummer)?|icd_?(10)?(_gm)?|atc|ops)(_?\d+)?"
)
_ID_HEADER = re.compile(r"(.*_)?(id|cui|sctid|pzn|nr\.?|nummer)")
_NAME_HEADER = re.compile(
    r"(.*_)?(\w*(name|titel|title|bezeichnung|bedeutung|beschreibung|description|begriff|text)n?"
    r"|term|label|display|diagnose|wirkstoff|präparat|synonyme?s?)(_?(\d+|de)|_de[rs]_\w+)?"
)
_GROUP_HEADER = re.compile("gruppe|group|kapitel|chapter|block|parent|dreisteller")
_CODE = re.compile(r"(?=.*\d)[\w.:/-]{1,20} ?[*!+†#↔]*")

# BfArM's files have no header, and are known by the start of their lines.
_METADATA_LINE = re.compile(r"\d;[TN];[XS];")
_ALPHABET_LINE = re.compile(r"[0-6]\|I?\d+\|[^|]*\|[^|]*\|")
_STRENGTH_OR_FORM = re.compile(r"(?: \d|, ).*")


class TerminologyFile(NamedTuple):
    """A file, with the columns that the user has named by their header or their number from 1."""

    path: Path
    code_column: str | None = None
    name_column: str | None = None


# Tables, whose columns of codes and of names must be found


def _unclear(file: Path, question: str) -> GeistmedError:
    return GeistmedError(
        f"{file}: it is not clear which column holds the {question}. Name the columns, or give "
        f"their numbers: --terminology LABEL={file.name}:code=COLUMN:name=COLUMN"
    )


def _headed(header: list[str], pattern: re.Pattern[str]) -> list[int]:
    """Return the columns with such a header. Those of a code's group count only if alone."""
    columns = [column for column, cell in enumerate(header) if pattern.fullmatch(fold(cell))]
    return [at for at in columns if not _GROUP_HEADER.search(fold(header[at]))] or columns


def _chosen(header: list[str], given: str) -> list[int]:
    if given.isdecimal():
        return [int(given) - 1] if 0 < int(given) <= len(header) else []
    return [column for column, cell in enumerate(header) if fold(cell) == fold(given)][:1]


def _holds_classification(rows: Sequence[Row], column: int) -> bool:
    cells = [row[column] for _, row in rows if row[column:] and row[column]]
    return 2 * sum(bool(CLASSIFIED.match(cell)) for cell in cells) > len(cells)


def _by_header(source: TerminologyFile, rows: list[Row]) -> tuple[int, list[int], list[Row]] | None:
    """Return the column of the codes, those of the names, and the rows from the header on."""
    file, code, name = source
    for index, (_, row) in enumerate(rows[:MAX_TITLE_ROWS]):
        header = [cell.partition("\n")[0] for cell in row]  # a translation may follow
        usual = _headed(header, _CODE_HEADER) or _headed(header, _ID_HEADER)
        codes = _chosen(header, code) if code else usual
        names = _chosen(header, name) if name else _headed(header, _NAME_HEADER)
        names = [column for column in names if column not in codes]
        if not (codes and names) or f"{code}{name}".isdecimal():
            continue
        classified = [column for column in codes if _holds_classification(rows[index:], column)]
        if len(classified or codes) > 1:
            options = " or ".join(f"'{header[column]}'" for column in classified or codes)
            raise _unclear(file, f"codes, {options}")
        return (classified or codes)[0], names, rows[index:]
    return None


def _by_content(source: TerminologyFile, rows: list[Row]) -> tuple[int, list[int], list[Row]]:
    """Find the one column that looks like codes, and the one that looks like names."""
    code_counts, name_counts = Counter[int](), Counter[int]()
    for _, row in rows:
        for column, cell in enumerate(row):
            if _CODE.fullmatch(cell) and not re.search("[a-zäöü]{4}", cell):
                code_counts[column] += 1
            elif re.search(r"[^\W\d]{3}", cell):
                name_counts[column] += 1
    widest = max((row for _, row in rows[:MAX_TITLE_ROWS]), key=lambda row: sum(map(bool, row)))
    header = [cell.partition("\n")[0] for cell in widest]
    codes, names = (
        [find_column(given, header, str(source.path))]
        if given
        else [column for column, filled in counts.items() if filled > 0.6 * max(counts.values())]
        for given, counts in ((source.code_column, code_counts), (source.name_column, name_counts))
    )
    if len(codes) != 1 or len(names) != 1 or codes == names:
        raise _unclear(source.path, "codes and which the names")
    # A title, or a header in words of the user's own, ends where the first code stands.
    body = dropwhile(lambda row: not any(map(_CODE.fullmatch, row[1][codes[0] :][:1])), rows)
    width = Counter(len(row) for _, row in rows).most_common(1)[0][0]
    return codes[0], names, [(0, [""] * max(width, codes[0] + 1, names[0] + 1)), *body]


def _rows(file: Path) -> list[Row]:
    rows: Iterable[Row]
    if suffix_of(file) in excel.EXCEL.suffixes:
        rows = enumerate(excel.read_sheet(file)[1], 1)
    else:
        # Without a separator, a table of two short columns could be taken for prose.
        table = find_table(head(file), SEPARATORS, "code")
        settings = ReadSettings(delimiter=table.dialect.separator if table else None)
        rows = delimited.read_rows(file, settings)
    stripped = ((number, [cell.strip() for cell in row]) for number, row in rows)
    return [(number, row) for number, row in stripped if any(row)]


def _table_pairs(source: TerminologyFile) -> Iterator[tuple[str, str]]:
    """Yield each row's code with each of its names."""
    file = source.path
    if not (rows := _rows(file)):
        return
    code_column, name_columns, rows = _by_header(source, rows) or _by_content(source, rows)
    header, incomplete = rows[0][1], []
    for number, row in (row for row in rows if row[1] != header):
        if any(row[len(header) :]):
            raise GeistmedError(
                f"{file}, line {number}: there are {len(row)} cells, where the table has "
                f'{len(header)}. Put "quotes" around a name that holds the separator.'
            )
        row += [""] * (len(header) - len(row))
        code, *names = (" ".join(row[column].split()) for column in (code_column, *name_columns))
        # After a line break in a cell without quotes, prose stands where the code should. In the
        # German ATC list, the next row's code may end it.
        code = re.sub(rf".*[a-z].* ({ATC_SUBSTANCE.pattern})$", r"\1", code)
        is_prose = " " in code and re.search("[a-zäöü]{4}", code)
        if code and any(names) and not is_prose:
            yield from ((code, name) for name in names if name)
        else:
            incomplete.append(number)
    if incomplete:
        message = "%s: %d rows have no code or no name, and are not used. The first is line %d."
        log.warning(message, file, len(incomplete), incomplete[0])


# BfArM's text files


def _bfarm_rows(file: Path, separator: str, pattern: re.Pattern[str]) -> Iterator[list[str]]:
    """Yield the fields of each line. BfArM does not quote them."""
    with open_text(file) as stream:
        lines = [(number, line.strip()) for number, line in enumerate(stream, 1) if line.strip()]
    usual = Counter(line.count(separator) for _, line in lines).most_common(1)[0][0]
    for number, line in lines:
        if not pattern.match(line) or line.count(separator) < usual:
            raise GeistmedError(
                f"{file}, line {number}: this is not a whole line. Download the file again."
            )
        yield line.split(separator, usual)


def _metadata(file: Path) -> Iterator[tuple[str, str]]:
    """Read `..._syst_kodes.txt` of ICD-10 or OPS: field 7 is the code, and field 9 its title."""
    for fields in _bfarm_rows(file, ";", _METADATA_LINE):
        if len(fields) < 9:
            raise GeistmedError(f"{file} has {len(fields)} fields, and the title is the ninth.")
        yield fields[6] + re.sub("[^*!]", "", fields[5]), fields[8]  # field 6 has the marks


def _alphabet(file: Path) -> Iterator[tuple[str, str]]:
    """Read Alpha-ID or an alphabetical index. The text comes last, after up to four codes."""
    left_out = 0
    for kind, _, *fields, text in _bfarm_rows(file, "|", _ALPHABET_LINE):
        codes = [field for field in fields if re.match(r"[A-Z]\d\d|\d-\d", field)]
        if kind == "0" or not codes:  # in Alpha-ID no longer valid, and in an index a reference
            left_out += 1
        else:
            yield " ".join(codes), re.sub(r"\s*(?:\(s\.a\. .*\)|- s\.a\. .*)$", "", text)
    if left_out:
        log.info("%s: %d lines are no longer valid or have no code.", file, left_out)


# ClaML (ISO 13120), the XML in which BfArM publishes ICD-10-GM and OPS


def _text(element: Element) -> str:
    """Return a label's text without the codes that it refers to."""
    parts = [element.text or ""]
    for child in element:
        inner = "" if child.tag == "Reference" else _text(child)
        parts += [inner if child.tag == "Term" else f" {inner} ", child.tail or ""]
    return "".join(parts)


def _labels(element: Element, kind: str) -> list[str]:
    labels = element.findall(f"Rubric[@kind='{kind}']/Label")
    return [text for label in labels if (text := " ".join(_text(label).replace("()", "").split()))]


class _Classification:
    """The classes and modifiers of a ClaML file."""

    def __init__(self, root: Element) -> None:
        self.classes = {element.get("code", ""): element for element in root.findall("Class")}
        self.endings: dict[str, list[Element]] = defaultdict(list)  # by their modifier
        for ending in root.findall("ModifierClass"):
            self.endings[ending.get("modifier", "")].append(ending)

    def lineage(self, element: Element | None) -> list[Element]:
        """Return a class, followed by those above it."""
        classes: list[Element] = []
        while element is not None and element not in classes:
            classes.append(element)
            parent = element.find("SuperClass")
            element = None if parent is None else self.classes.get(parent.get("code", ""))
        return classes

    def modifiers(self, element: Element) -> list[Element]:
        """Return the `ModifiedBy` elements that hold for a class, which it also inherits."""
        modifiers: dict[str | None, Element] = {}
        for ancestor in reversed(self.lineage(element)):
            modifiers |= {use.get("code"): use for use in ancestor.findall("ModifiedBy")}
            for exclusion in ancestor.findall("ExcludeModifier"):
                modifiers.pop(exclusion.get("code"), None)
        return list(modifiers.values())

    def subcodes(
        self, code: str, title: str, modifiers: list[Element], preceding: str = ""
    ) -> Iterator[tuple[str, str]]:
        """Yield the codes that modifiers form, such as E11.9 and E11.90 from E11."""
        if not modifiers:
            return
        modifier = modifiers[0].get("code", "")
        valid = {ending.get("code") for ending in modifiers[0].findall("ValidModifierClass")}
        for ending in self.endings[modifier]:
            digits = ending.get("code", "")
            exclusions = ending.findall("Meta[@name='excludeOnPrecedingModifier']")
            is_excluded = any(meta.get("value") == preceding for meta in exclusions)
            if is_excluded or (valid and digits not in valid):
                continue
            # A fifth digit directly after a category fills the fourth place with 0: M45.00.
            needs_filler = "." not in code + digits and code[0].isalpha()
            subcode = code + ".0" * needs_filler + digits
            subtitle = ": ".join([title, *_labels(ending, "preferred")[:1]])
            yield subcode, subtitle
            yield from self.subcodes(subcode, subtitle, modifiers[1:], f"{modifier} {digits}")

    def title(self, element: Element) -> str:
        """Return a class's title. In OPS, that of a subcode only continues its parent's."""
        if long_titles := _labels(element, "preferredLong"):
            return long_titles[0]
        is_procedure = element.get("code", "")[:1].isdecimal()
        parents = [above for above in self.lineage(element)[1:2] if "." in element.get("code", "")]
        titles = [self.title(parent) for parent in parents if is_procedure]
        return ": ".join([*titles, *_labels(element, "preferred")[:1]])


def _claml_pairs(file: Path) -> Iterator[tuple[str, str]]:
    """Yield each category's code with its title and its inclusion terms."""
    try:
        with open_bytes(file) as stream:
            classification = _Classification(ElementTree.parse(stream).getroot())
    except ElementTree.ParseError as error:
        raise GeistmedError(f"{file} is no valid XML ({error}). Download it again.") from None
    for code, element in classification.classes.items():
        if element.get("kind") in ("chapter", "block") or not (
            title := classification.title(element)
        ):
            continue
        pairs = [(code, name) for name in (title, *_labels(element, "inclusion"))]
        if element.find("SubClass") is None:
            pairs += classification.subcodes(code, title, classification.modifiers(element))
        mark = {"aster": "*", "optional": "!"}.get(element.get("usage", ""), "")
        yield from ((plain_code + mark, name) for plain_code, name in pairs)


# All files of a terminology


def _pairs(source: TerminologyFile) -> Iterable[tuple[str, str]]:
    file = source.path
    if suffix_of(file) in (".xls", ".ods", ".pdf", ".docx"):
        raise GeistmedError(f"{file} is not read. Save its codes and names as .xlsx or .csv.")
    if is_archive(file):
        raise GeistmedError(f"{file} is an archive. Unpack it, and give the file with the codes.")
    start = "" if suffix_of(file) in excel.EXCEL.suffixes else head(file).lstrip()
    if start.startswith("<") and "<ClaML" in start:
        return _claml_pairs(file)
    if start.startswith(("<", "{", "[")):
        raise GeistmedError(f"{file} is no ClaML and no table. Save its codes and names as CSV.")
    if _METADATA_LINE.match(start):
        return _metadata(file)
    return _alphabet(file) if _ALPHABET_LINE.match(start) else _table_pairs(source)


def _with_brands(entries: list[Entry], catalogue: list[Entry]) -> list[Entry]:
    """In a list of products, adds the names that letters use: `Eliquis` for `Eliquis 5 mg, ...`."""
    products = [entry for entry in entries if ATC_SUBSTANCE.fullmatch(entry.code)]
    if 4 * sum(bool(re.search(r"\d ?[mμµ]g", entry.name)) for entry in products) <= len(entries):
        return entries
    brands = [entry._replace(name=_STRENGTH_OR_FORM.sub("", entry.name)) for entry in products]
    # A word that is no substance, as in `Toujeo SoloStar`, is a brand if it has only one code.
    substances = {word for entry in catalogue for word in re.findall(r"\w+", entry.name.lower())}
    by_word: dict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in brands:
        for word in re.findall(r"\w{4,}", entry.name):
            if word.lower() not in substances:
                by_word[word.lower()][entry.code] = entry._replace(name=word)
    alone = [next(iter(codes.values())) for codes in by_word.values() if len(codes) == 1]
    return list(dict.fromkeys([*brands, *alone, *entries]))


def _updated(entries: list[Entry], valid: set[str], file: Path) -> list[Entry]:
    """Give a term of another year its category, if the catalogue lacks its ICD code.

    Nothing finer is safe: `I48.19` was any atrial fibrillation, and `I48.1` is a persistent one.
    """
    codes = {entry.code for entry in entries}
    outdated = codes - valid
    if not outdated or 10 * len(outdated) > len(codes) or not all(map(ICD.fullmatch, outdated)):
        return entries  # then they are codes of the user's own
    message = "%s: the catalogue lacks %d codes, such as %s. Their categories stand in for them."
    log.info(message, file, len(outdated), min(outdated))
    updated = []
    for entry in entries:
        if entry.second_code and entry.second_code not in valid:
            entry = entry._replace(second_code="", mark="")
        if entry.code in valid:
            updated.append(entry)
        elif category_of(entry.code) in valid and (entry.second_code or not entry.mark):
            updated.append(entry._replace(code=category_of(entry.code)))
    return updated


def read_terminology(sources: Sequence[TerminologyFile]) -> list[Entry]:
    """Return the entries of all files, in which a code's first name is its title.

    The file with the most codes is the catalogue, and gives the titles. The others add names.
    """
    files = []
    for rank, source in enumerate(sources):
        files.append([entry_of(*pair, rank) for pair in dict.fromkeys(_pairs(source))])
        if not files[-1]:
            raise GeistmedError(
                f"{source.path} holds no codes. Give a table with a code and a name in each row."
            )
    catalogue = max(files, key=lambda entries: len({entry.code for entry in entries}))
    valid = {entry.code for entry in catalogue}
    valid |= set(map(category_of, valid))
    merged = _with_brands(catalogue, [])
    for source, entries in zip(sources, files, strict=True):
        if entries is not catalogue:
            merged = merged + _with_brands(_updated(entries, valid, source.path), catalogue)
    return merged
