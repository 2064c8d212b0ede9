"""Finds the span to which a code belongs that the letter prints, as in `Gicht (M10.9)`."""

import re
from bisect import bisect_left
from collections.abc import Callable, Container, Iterator, Sequence

from geistmed.clinical.linking.codes import ICD, OPS, Entry, entry_of
from geistmed.data.document import Entity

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


def printed_codes(
    text: str,
    spans: Sequence[Entity],
    known: Container[str],
    fits: Callable[[Entity, str], bool],
) -> Iterator[tuple[Entity, Entry]]:
    """Yields spans with their printed codes.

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
