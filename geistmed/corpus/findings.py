"""What to replace in one text, from a model's entities and the patterns."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from geistmed.corpus.patterns import find_patterns
from geistmed.data.document import Entity

_WORD = re.compile(r"(?:[^\W\d_]|[\u0300-\u036f\u00ad])+")
_PERSON = re.compile(r"NAME|^PER(SON)?$|PATIENT|DOCTOR", re.IGNORECASE)
_SHORTEST_NAME = 3


@dataclass(frozen=True)
class Finding:
    start: int
    end: int
    label: str
    found_by: str  # "model", "pattern" or "repeat"


def find(text: str, entities: Iterable[Entity], leave: Collection[str] = ()) -> list[Finding]:
    """Spans in order, which do not overlap. Labels in `leave` are not replaced."""
    sources = {"model": entities, "pattern": find_patterns(text)}
    found = [
        Finding(entity.start, entity.end, entity.label, source)
        for source, own in sources.items()
        for entity in own
        if entity.label not in leave
    ]
    return _merge(text, [*found, *_repeats(text, found)])


def _key(word: str) -> str:
    return unicodedata.normalize("NFC", word).replace("\u00ad", "").casefold()


def _repeats(text: str, found: Sequence[Finding]) -> Iterator[Finding]:
    """A name that was found once is replaced wherever it stands, in capitals or a genitive too."""
    names: dict[str, str] = {}
    for one in found:
        if _PERSON.search(one.label) and "TITLE" not in one.label.upper():
            words = _WORD.findall(text, one.start, one.end)
            words = [word for word in words if len(word) >= _SHORTEST_NAME and word[0].isupper()]
            # After "Herrn Berg", a pattern cannot tell a second name from a noun.
            for word in words if one.found_by == "model" else words[:1]:
                names.setdefault(_key(word), one.label)
    for match in _WORD.finditer(text) if names else ():
        if match[0][0].isupper():
            key = _key(match[0])
            if label := names.get(key) or names.get(key.removesuffix("s")):
                yield Finding(*match.span(), label, "repeat")


def _merge(text: str, found: Sequence[Finding]) -> list[Finding]:
    """Join what overlaps or is alike and a space apart. The earliest in `found` names the whole."""
    merged: list[tuple[int, Finding]] = []
    for rank, one in sorted(enumerate(found), key=lambda entry: entry[1].start):
        if merged:
            last_rank, last = merged[-1]
            goes_on = one.label == last.label and one.start - last.end <= 1
            if one.start < last.end or (goes_on and not text[last.end : one.start].strip(" ")):
                named = last if last_rank < rank else one
                whole = replace(named, start=last.start, end=max(last.end, one.end))
                merged[-1] = min(rank, last_rank), whole
                continue
        merged.append((rank, one))
    return [one for _, one in merged]


def redact(text: str, found: Sequence[Finding]) -> str:
    parts, place = [], 0
    for one in found:
        parts += [text[place : one.start], f"[{one.label}]"]
        place = one.end
    return "".join([*parts, text[place:]])
