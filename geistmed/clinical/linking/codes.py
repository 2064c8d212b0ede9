"""The forms of codes in ICD-10, OPS and ATC, as terminologies list and letters print them."""

import re
from bisect import bisect_left
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from geistmed.data.document import Candidate, Entity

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

# A code that the letter prints, as in `Gicht (M10.9)`.
_ONE_CODE = rf"(?:{ICD.pattern}|{OPS.pattern})(?:\.?-(?!\w))?[*!+†↔]?"
_PRINTED = re.compile(
    r"(?P<system>\b(?:ICD(?:[ -]?10)?(?:-GM)?|OPS)(?:-Code)?:? *)?(?<![\w/.-])"
    rf"(?P<codes>(?:{_ONE_CODE}(?<=[+†]) ?)?{_ONE_CODE})"
    r"(?: ?[GVAZ]?[LRB]?(?![\w-]))?(?![\w/]|[.,-]\w)"  # certainty and side, as in `M17.1 GR`
)
_OPENS_ITEM = re.compile(r"(?:^[\W\d]*|[,;] *|(?:osen?|ren?): *)$")
_PUNCTUATION = re.compile(r"[^\w\n;]*")
_VERTEBRAE = ("T10", "T11", "T12")  # which are also injuries of the limbs
_REACH = 60  # characters between a span and a code of its own category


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
    """Take the marks off a code as it is published, and take a pair such as `E11+ G63*` apart."""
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
    """Return the category of an ICD-10 or OPS code. Any other code is its own category."""
    return code.partition(".")[0] if ICD.fullmatch(code) or OPS.fullmatch(code) else code


@dataclass(frozen=True)
class Match:
    """A text's code and candidates. It is ambiguous if unrelated codes are equally near."""

    code: str | None
    candidates: tuple[Candidate, ...]
    second_code: str | None = None
    is_ambiguous: bool = False


def printed_codes(
    text: str,
    spans: Sequence[Entity],
    known: Container[str],
    fits: Callable[[Entity, str], bool],
) -> Iterator[tuple[Entity, Entry]]:
    """Yield spans with their printed codes.

    In `Pneumonie bei COPD (J18.9)`, the nearest span is not the one meant. So a code goes to a span
    of its line that it `fits`, and only otherwise to the span that it touches. `B12` may be a
    vitamin, so a code without a dot or `ICD` must fit.
    """
    spans = sorted(spans)
    starts = [span.start for span in spans]
    for match in _PRINTED.finditer(text):
        entry = entry_of(match["codes"], "")
        if entry.code not in known or (entry.mark and not entry.second_code):
            continue
        if entry.code in _VERTEBRAE and not match["system"]:
            continue
        start, end = match.span()
        earliest = max(start - 3 * _REACH, 0)
        leads = bool(_OPENS_ITEM.search(text[earliest:start].rpartition("\n")[2]))
        around = spans[bisect_left(starts, earliest) : bisect_left(starts, end + _REACH)]
        # Each span within reach, with what lies between it and the code. The likelier side first.
        before = [
            (text[span.end : start], span)
            for span in around
            if span.start < start <= span.end + _REACH
        ]
        after = [(text[end : span.start], span) for span in around if span.start >= start]
        sides = (after, before) if leads else (before,)
        near = [
            (gap, span)
            for side in sides
            for gap, span in sorted(side, key=lambda pair: len(pair[0]))
            if "\n" not in gap and not _PRINTED.search(gap)
        ]
        owners = [span for _, span in near if fits(span, entry.code)]
        if match["system"] or "." in entry.code:
            owners += [span for gap, span in near if _PUNCTUATION.fullmatch(gap)]
        if owners:
            yield owners[0], entry
