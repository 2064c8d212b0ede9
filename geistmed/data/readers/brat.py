"""brat's stand-off format: `letter.txt`, with its annotations in `letter.ann`."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, product
from pathlib import Path
from typing import NamedTuple

from geistmed.data.annotations import Inventory, Link, relations_of
from geistmed.data.document import Document, Entity
from geistmed.data.formats import (
    Annotation,
    Format,
    ReadSettings,
    Writer,
    WriteSettings,
    leave_out,
    wanted_field,
)
from geistmed.data.readers.text import read_whole
from geistmed.data.spans import attribute_value, entity_of, label_name, shown
from geistmed.data.spelling import FILE_NAME, Spelling, with_files
from geistmed.data.streams import BOM, AnyPath, File, open_text, parent_of, suffix_of
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

TYPE_NAME = Spelling(r"[^a-zA-Z0-9_-]|\A-")  # of a span, an attribute or a relation
ATTRIBUTE_VALUE = Spelling(r"[^\w.+-]")
CODE = Spelling(r"\s")
CODE_SYSTEM = Spelling(r"[\s:]")
UNKNOWN_CODE_SYSTEM = "Code"  # a normalization must name its resource

_OFFSETS = r"\d{1,12} \d{1,12}"
_SPAN = re.compile(rf"(T\w*)\s+(\S+)\s+({_OFFSETS}(?:;{_OFFSETS})*)(?:\s(.*))?")
_ATTRIBUTE = re.compile(r"[AM]\w*\s+(?P<name>\S+)\s+(?P<span>\S+)(?:\s+(?P<value>.+))?")
_CODE = re.compile(r"N\w*\s+\S+\s+(?P<span>\S+)\s+(?P<system>\S+?):(?P<code>\S+)(?:\s.*)?")
_RELATION = re.compile(r"R\w*\s+(\S+)\s+([^\s:]+):(\S+)\s+[^\s:]+:(\S+)(?:\s.*)?")
# The other lines that brat writes, by their first character.
_NOT_KEPT = {
    "E": "events",
    "#": "notes",
    "*": "equivalences",
    "N": "normalizations without RESOURCE:CODE",
    "R": "relations that do not link two spans",
}
_LINE = re.compile(r"[^\r\n]+")


class _Span(NamedTuple):
    """A span as the file gives it, before its offsets are fitted to the text."""

    line: int
    id: str
    label: str
    fragments: list[tuple[int, int]]
    quoted: str


def _type_name(spelled: str) -> str:
    return label_name(TYPE_NAME.unescape(spelled))


def _spans(lines: Sequence[str], file: File) -> Iterator[_Span]:
    for number, line in enumerate(lines, 1):
        if match := _SPAN.fullmatch(line.strip()):
            pairs = (map(int, pair.split()) for pair in match[3].split(";"))
            if fragments := [(start, end) for start, end in pairs if start != end]:
                yield _Span(number, match[1], _type_name(match[2]), fragments, match[4] or "")
            else:
                log.warning("%s, line %d: the span is empty, and is left out.", file, number)


def _countings(text: str) -> Iterator[Sequence[int]]:
    """Yield, for each way in which the offsets may have been counted, where each lies in the text.

    An editor or git may have changed the line ends or the byte-order mark since the annotation.
    """
    yield range(len(text) + 1)
    for mark_length, line_end_length in product((0, 1), (1, 2)):
        positions = [0] * mark_length
        for unit in re.finditer(r"\r\n|.", text, re.DOTALL):
            if unit.start() or unit[0] != BOM:
                is_line_end = unit[0] in ("\r\n", "\n", "\r")
                positions += [unit.start()] * (line_end_length if is_line_end else 1)
        yield [*positions, len(text)]


def _fits(span: _Span, text: str, positions: Sequence[int]) -> bool:
    if not all(start < end < len(positions) for start, end in span.fragments):
        return False
    covered = " ".join(text[positions[start] : positions[end]] for start, end in span.fragments)
    quoted_words = span.quoted.replace(BOM, "").split()
    return not span.quoted or covered.replace(BOM, "").split() == quoted_words


def _entities(spans: list[_Span], text: str, file: File) -> list[Entity]:
    """Place the spans by the first counting under which each covers the text that it quotes."""
    fewest_misfits = spans
    for positions in _countings(text):
        if not (misfits := [span for span in spans if not _fits(span, text, positions)]):
            return [_entity(span, text, positions) for span in spans]
        fewest_misfits = min(fewest_misfits, misfits, key=len)
    misfit = fewest_misfits[0]
    raise GeistmedError(
        f"{file}, line {misfit.line}: the offsets do not cover {shown(misfit.quoted)}. "
        "Use the text as it was when it was annotated."
    )


def _entity(span: _Span, text: str, positions: Sequence[int]) -> Entity:
    parts: list[tuple[int, int]] = []
    for start, end in sorted((positions[first], positions[last]) for first, last in span.fragments):
        if parts and not text[parts[-1][1] : start].strip():  # brat splits at every line break
            start, previous_end = parts.pop()
            end = max(previous_end, end)
        parts.append((start, end))
    return entity_of(parts, span.label)


def _annotated(document: Document, file: File) -> Document:
    with open_text(file) as stream:
        lines = list(stream)
    spans = list(_spans(lines, file))  # first, since any line may refer to a later one
    entities, links = _entities(spans, document.text, file), []
    index_of = {span.id: index for index, span in enumerate(spans)}
    for number, raw_line in enumerate(lines, 1):
        if not (line := raw_line.strip()) or _SPAN.fullmatch(line):
            continue
        if match := _ATTRIBUTE.fullmatch(line):
            if (index := index_of.get(match["span"])) is None:
                leave_out("attributes of events", file)
                continue
            value = attribute_value(ATTRIBUTE_VALUE.unescape(match["value"] or "true"))
            entities[index].attributes[_type_name(match["name"])] = value
        elif match := _CODE.fullmatch(line):
            if (index := index_of.get(match["span"])) is None or entities[index].code:
                leave_out("second codes of a span, and codes of events", file)
                continue
            code, system = CODE.unescape(match["code"]), CODE_SYSTEM.unescape(match["system"])
            known_system = None if system == UNKNOWN_CODE_SYSTEM else system
            entities[index] = replace(entities[index], code=code, code_system=known_system)
        elif match := _RELATION.fullmatch(line):
            label, first_role, first, second = match.groups()
            head, tail = (second, first) if first_role == "Arg2" else (first, second)
            links.append(Link(_type_name(label), head, tail))
        elif line[0] in _NOT_KEPT and ("\t" in raw_line or re.match(r"(\W|.\d)\w*\s", line)):
            leave_out(_NOT_KEPT[line[0]], file)
        else:
            raise GeistmedError(
                f"{file}, line {number}: {shown(line)} is no annotation such as "
                "`T1<tab>DATE 4 9<tab>3 Mai`. Repair or remove the line."
            )
    relations = relations_of(links, [span.id for span in spans], file)
    return replace(document, entities=tuple(entities), relations=relations).edit_entities(sort=True)


def _sibling(file: File, suffix: str) -> AnyPath:
    in_capitals = parent_of(file) / (file.stem + suffix.upper())
    return in_capitals if in_capitals.is_file() else parent_of(file) / (file.stem + suffix)


def _read(file: File, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Document]:
    text_file, ann_file = _sibling(file, ".txt"), _sibling(file, ".ann")
    needs_spans = wanted_field(annotation) == "entities"
    for needed in (text_file, ann_file) if needs_spans else (text_file,):
        if not needed.is_file():
            raise GeistmedError(f"{file} needs {needed.name} beside it.")
    # A document without an id is named after its path, which is right unless that is escaped.
    unescaped = FILE_NAME.unescape(file.stem)
    text = read_whole(file if file.name == text_file.name else text_file)
    document = Document("" if unescaped == file.stem else unescaped, text)
    if ann_file.is_file():
        try:
            document = _annotated(document, ann_file)
        except GeistmedError:
            if needs_spans:
                raise
            leave_out("files of faulty annotations", ann_file)
    yield document


def _ann_lines(document: Document) -> Iterator[str]:
    text, attribute_numbers, code_numbers = document.text, count(1), count(1)
    for number, entity in enumerate(document.entities or (), 1):
        # One line of the file must quote the span's text, so it is split at its line breaks.
        pieces = [line.span() for part in entity.parts for line in _LINE.finditer(text, *part)]
        pieces = pieces or [(entity.start, entity.start)]
        offsets = ";".join(f"{start} {end}" for start, end in pieces)
        quoted = " ".join(text[start:end] for start, end in pieces)
        yield f"T{number}\t{TYPE_NAME.escape(entity.label)} {offsets}\t{quoted}"
        for name, value in entity.attributes.items():
            if value is not False:  # brat says false by leaving the attribute out
                spelled = f" {ATTRIBUTE_VALUE.escape(value)}" if isinstance(value, str) else ""
                yield f"A{next(attribute_numbers)}\t{TYPE_NAME.escape(name)} T{number}{spelled}"
        if entity.code:
            system = CODE_SYSTEM.escape(entity.code_system or UNKNOWN_CODE_SYSTEM)
            name = " ".join((entity.code_name or entity.text).split())
            reference = f"T{number} {system}:{CODE.escape(entity.code)}"
            yield f"N{next(code_numbers)}\tReference {reference}\t{name}"
    for number, relation in enumerate(document.relations, 1):
        label = TYPE_NAME.escape(relation.label)
        yield f"R{number}\t{label} Arg1:T{relation.head + 1} Arg2:T{relation.tail + 1}"


def _annotation_conf(used: Inventory) -> Iterator[str]:
    yield from ("[entities]", *sorted(map(TYPE_NAME.escape, used.spans)), "[relations]")
    for label in sorted(map(TYPE_NAME.escape, used.relations)):
        yield f"{label}\tArg1:<ENTITY>, Arg2:<ENTITY>"
    yield "<OVERLAP>\tArg1:<ENTITY>, Arg2:<ENTITY>, <OVL-TYPE>:<ANY>"
    yield from ("[events]", "[attributes]")
    for name in sorted(used.attributes, key=TYPE_NAME.escape):
        strings = (value for value in used.attributes[name] if isinstance(value, str))
        values = "|".join(sorted(map(ATTRIBUTE_VALUE.escape, strings)))
        yield f"{TYPE_NAME.escape(name)}\tArg:<ENTITY>" + (values and f", Value:{values}")


def _visual_conf(used: Inventory) -> Iterator[str]:
    """Have brat show each type under its real name, and not its escaped one."""
    yield "[labels]"
    for name in sorted({*used.spans, *used.relations, *used.attributes}, key=TYPE_NAME.escape):
        yield f"{TYPE_NAME.escape(name)} | " + re.sub(r"[\s|]+", " ", name)
    yield "[drawing]"
    yield "SPAN_DEFAULT\tfgColor:black, bgColor:lightgreen, borderColor:darken"
    yield "ARC_DEFAULT\tcolor:black, arrowHead:triangle-5"


def _write(documents: Iterable[Document], folder: Path, settings: WriteSettings) -> None:
    def save(file: Path, lines: Iterable[str]) -> None:
        file.write_bytes("".join(f"{line}\n" for line in lines).encode())

    used = Inventory()
    for document, file in with_files(map(used.note, documents), folder, ".txt", subfolders=True):
        file.write_bytes(document.text.encode())
        save(file.with_suffix(".ann"), _ann_lines(document))
    save(folder / "annotation.conf", _annotation_conf(used))
    save(folder / "visual.conf", _visual_conf(used))


_HOLDS = frozenset({"entities", "fragments", "attributes", "code", "code_system", "relations"})
BRAT = Format(
    read=_read,
    suffixes=(".txt", ".ann"),
    recognises=lambda file, *_: _sibling(file, ".ann").is_file() or suffix_of(file) == ".ann",
    one_document=True,
    writer=Writer(write=_write, folder=True, holds=_HOLDS),
)
