"""What the form of a code says in ICD-10, OPS and ATC, and the entries of a terminology."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from geistmed.data.document import Candidate

ICD = re.compile(r"[A-Z]\d\d(?:\.\d+)?")
OPS = re.compile(r"\d-\d\d[\da-z](?:\.[\da-z]{1,2})?")
ATC_SUBSTANCE = re.compile(r"[A-Z]\d\d[A-Z]{2}\d\d")
CLASSIFIED = re.compile(rf"({ICD.pattern}|{OPS.pattern})(?!-\w)")  # ATC starts as ICD does

# ATC lists a substance once for each use. These groups are for local use, solutions and rare uses.
ATC_SIDE_USE = re.compile(
    rf"(?={ATC_SUBSTANCE.pattern}$)"
    r"(A01|A06AG|A07[AE]|B02BC|B05|C01EB|C05|D|G01|G02CC|M02|N02CX|N07B|R0[12]|R03(AA|BA|C)|S|V)"
)
# A dash says that subcodes follow, and OPS's arrow that a side does. The rest mark a code's role.
_MARKED = re.compile(rf"({ICD.pattern}|{OPS.pattern})\.?-*(?!(?<=-)\w) ?([*!+†#↔]*)[ ,;]*")


class Entry(NamedTuple):
    """One name of a code.

    Attributes:
        rank: Among entries that are equally near, the lowest wins.
        second_code: What this name needs beside `code`, such as an asterisk code.
        mark: The `*` or `!` of `second_code`. If there is none, that of `code`.
    """

    code: str
    name: str
    rank: int = 0
    second_code: str = ""
    mark: str = ""


def entry_of(cell: str, name: str, rank: int = 0) -> Entry:
    """Takes the marks off a code as it is published, and takes a pair such as `E11+ G63*` apart."""
    if _MARKED.sub("", cell):
        return Entry(cell, name, rank)
    codes = [
        (code, marks[:1] if ICD.fullmatch(code) and marks[:1] in "*!" else "")
        for code, marks in _MARKED.findall(cell)
    ]
    (code, mark), *others = sorted(codes, key=lambda marked: bool(marked[1]))
    second_code, mark = others[0] if others and not mark else ("", mark)
    return Entry(code, name, rank, second_code, mark)


def category_of(code: str) -> str:
    """Returns the category of an ICD-10 or OPS code. Any other code is its own category."""
    return code.partition(".")[0] if ICD.fullmatch(code) or OPS.fullmatch(code) else code


@dataclass(frozen=True)
class Match:
    """A text's code and candidates. It is ambiguous if unrelated codes are equally near."""

    code: str | None
    candidates: tuple[Candidate, ...]
    second_code: str | None = None
    is_ambiguous: bool = False
