"""brat's stand-off format: `letter.txt`, with its spans in `letter.ann`."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from geistmed.data.document import Document, Entity
from geistmed.data.formats import Format, ReadSettings, field_of
from geistmed.data.readers.text import read_whole
from geistmed.data.spans import shown
from geistmed.data.streams import BOM, open_text
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

_SPAN = re.compile(r"T\w*\s+(\S+)\s+(\d{1,12} \d{1,12}(?:;\d{1,12} \d{1,12})*)(?:\s(.*))?")
_OTHER_LINES = tuple("REAMN#*")  # relations, events, attributes, normalisations and notes


@dataclass(frozen=True)
class Annotation:
    line: int
    label: str
    fragments: list[tuple[int, int]]
    covered: str


def _annotations(file: Path) -> Iterator[Annotation]:
    with open_text(file) as stream:
        for number, line in enumerate(stream, 1):
            if match := _SPAN.fullmatch(line.strip()):
                pairs = (pair.split() for pair in match[2].split(";"))
                fragments = [(int(start), int(end)) for start, end in pairs]
                yield Annotation(number, match[1], fragments, match[3] or "")
            elif line.strip() and not (line.startswith(_OTHER_LINES) and "\t" in line):
                raise GeistmedError(
                    f"{file}, line {number}: {shown(line.strip())} is no annotation such as "
                    "`T1<tab>DATE 4 9<tab>3 Mai`. Repair or remove the line."
                )


def _countings(text: str) -> Iterator[Sequence[int]]:
    """For each way to count a text, where each offset lies in it.

    An editor or git may have changed the line ends or the byte-order mark since the annotation.
    """
    yield range(len(text) + 1)
    for mark, line_end in product((0, 1), (1, 2)):
        places = [0] * mark
        for unit in re.finditer(r"\r\n|.", text, re.DOTALL):
            if unit.start() or unit[0] != BOM:
                places += [unit.start()] * (line_end if unit[0] in ("\r\n", "\n", "\r") else 1)
        yield [*places, len(text)]


def _fits(one: Annotation, text: str, places: Sequence[int]) -> bool:
    if not all(start < end < len(places) for start, end in one.fragments):
        return False
    covered = " ".join(text[places[start] : places[end]] for start, end in one.fragments)
    return (
        not one.covered or covered.replace(BOM, "").split() == one.covered.replace(BOM, "").split()
    )


def _entities(file: Path, text: str) -> tuple[Entity, ...]:
    annotations = list(_annotations(file))
    fewest = annotations
    for places in _countings(text):
        if not (misfits := [one for one in annotations if not _fits(one, text, places)]):
            break
        fewest = min(fewest, misfits, key=len)
    else:
        raise GeistmedError(
            f"{file}, line {fewest[0].line}: the offsets do not cover {shown(fewest[0].covered)}. "
            "Use the text as it was when it was annotated."
        )
    entities: list[Entity] = []
    for one in annotations:
        for index, (first, last) in enumerate(one.fragments):
            start, end = places[first], places[last]
            # brat splits a span at every line break.
            if index and entities[-1].end <= start and not text[entities[-1].end : start].strip():
                start = entities.pop().start
            entities.append(Entity(start, end, one.label))
    if extra := len(entities) - len(annotations):
        log.warning("%s: spans with gaps are read part by part, which adds %d.", file, extra)
    return tuple(sorted(entities))


def _sibling(file: Path, suffix: str) -> Path:
    capitals = file.with_suffix(suffix.upper())
    return capitals if capitals.is_file() else file.with_suffix(suffix)


def _read(file: Path, settings: ReadSettings, task: str | None) -> Iterator[Document]:
    text_file, spans_file = _sibling(file, ".txt"), _sibling(file, ".ann")
    for needed in (text_file, spans_file) if field_of(task) == "entities" else (text_file,):
        if not needed.is_file():
            raise GeistmedError(f"{file} needs {needed.name} beside it.")
    text = read_whole(text_file)
    try:
        entities = _entities(spans_file, text) if spans_file.is_file() else None
    except GeistmedError:
        if field_of(task) == "entities":
            raise
        entities = None
    yield Document("", text, entities=entities)


BRAT = Format(
    read=_read,
    suffixes=(".txt", ".ann"),
    recognises=lambda file, *_: _sibling(file, ".ann").is_file() or file.suffix.lower() == ".ann",
    one_document=True,
)
