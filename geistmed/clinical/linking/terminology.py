"""Reads the files of a terminology, whose content tells their format, into one list of entries."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from geistmed.clinical.linking.claml import read_claml
from geistmed.clinical.linking.codes import ATC_SUBSTANCE, ICD, Entry, category_of, entry_of
from geistmed.clinical.linking.tables import TerminologyFile, read_table
from geistmed.data.archives import is_archive
from geistmed.data.readers import excel
from geistmed.data.streams import head, open_text, suffix_of
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

# BfArM's files have no header, and are known by the start of their lines.
_METADATA_LINE = re.compile(r"\d;[TN];[XS];")
_ALPHABET_LINE = re.compile(r"[0-6]\|I?\d+\|[^|]*\|[^|]*\|")
_STRENGTH_OR_FORM = re.compile(r"(?: \d|, ).*")


def _bfarm_rows(file: Path, separator: str, pattern: re.Pattern[str]) -> Iterator[list[str]]:
    """Yields the fields of each line. BfArM does not quote them."""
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
    """Reads `..._syst_kodes.txt` of ICD-10 or OPS: field 7 is the code, and field 9 its title."""
    for fields in _bfarm_rows(file, ";", _METADATA_LINE):
        if len(fields) < 9:
            raise GeistmedError(f"{file} has {len(fields)} fields, and the title is the ninth.")
        yield fields[6] + re.sub("[^*!]", "", fields[5]), fields[8]  # field 6 has the marks


def _alphabet(file: Path) -> Iterator[tuple[str, str]]:
    """Reads Alpha-ID or an alphabetical index. The text comes last, after up to four codes."""
    left_out = 0
    for kind, _, *fields, text in _bfarm_rows(file, "|", _ALPHABET_LINE):
        codes = [field for field in fields if re.match(r"[A-Z]\d\d|\d-\d", field)]
        if kind == "0" or not codes:  # in Alpha-ID no longer valid, and in an index a reference
            left_out += 1
        else:
            yield " ".join(codes), re.sub(r"\s*(?:\(s\.a\. .*\)|- s\.a\. .*)$", "", text)
    if left_out:
        log.info("%s: %d lines are no longer valid or have no code.", file, left_out)


def _pairs(source: TerminologyFile) -> Iterable[tuple[str, str]]:
    file = source.path
    if suffix_of(file) in (".xls", ".ods", ".pdf", ".docx"):
        raise GeistmedError(f"{file} is not read. Save its codes and names as .xlsx or .csv.")
    if is_archive(file):
        raise GeistmedError(f"{file} is an archive. Unpack it, and give the file with the codes.")
    start = "" if suffix_of(file) in excel.EXCEL.suffixes else head(file).lstrip()
    if start.startswith("<") and "<ClaML" in start:
        return read_claml(file)
    if start.startswith(("<", "{", "[")):
        raise GeistmedError(f"{file} is no ClaML and no table. Save its codes and names as CSV.")
    if _METADATA_LINE.match(start):
        return _metadata(file)
    return _alphabet(file) if _ALPHABET_LINE.match(start) else read_table(source)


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
    """Gives a term of another year its category, if the catalogue lacks its ICD code.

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
    """Returns the entries of all files, in which a code's first name is its title.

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
