"""JSON Lines, and a JSON file that holds a list of the same records."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from geistmed.data.document import Document
from geistmed.data.formats import Annotation, Format, Read, ReadSettings, Writer, WriteSettings
from geistmed.data.layout.records import read_records
from geistmed.data.streams import BOM, File, head, open_text, suffix_of
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)


def _write(documents: Iterable[Document], stream: TextIO, settings: WriteSettings) -> None:
    for document in documents:
        stream.write(document.to_json() + "\n")


WRITER = Writer(write=_write, suffixes=(".jsonl", ".ndjson", ".json"))


_DECODER = json.JSONDecoder(strict=False)  # a raw tab in a string is unambiguous
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_json(text: str, file: File, line: int = 1) -> Any:
    """Parse JSON that starts at this line of a file. An error names the line of the fault."""
    try:
        value = _DECODER.decode(text)
        if "\\u" in text and _ESCAPED_SURROGATE.search(text):
            # Half an emoji cannot be tokenized or written. Its stand-in keeps the offsets.
            repaired, halves = _SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
            if halves:
                log.warning("%s, line %d: half a character is read as U+FFFD.", file, line)
                return json.loads(repaired)
        return value
    except json.JSONDecodeError as error:
        raise GeistmedError(
            f"{file}, line {line + error.lineno - 1}: this is not valid JSON "
            f"({error.msg.removesuffix(' at')} at column {error.colno}). Repair or remove the line."
        ) from None
    except (RecursionError, ValueError):
        raise GeistmedError(
            f"{file}, line {line}: the JSON is nested too deeply or has too long a number."
        ) from None


def _is_one_value(file: File) -> bool:
    """Say whether a file is a list or an indented object, and not a value on each line."""
    return bool(re.match(r"\s*(\[|\{[ \t]*[\r\n])", head(file)))


def read_values(file: File) -> Iterator[tuple[str, Any]]:
    """Yield each record with its place in the file. A line that is no JSON gives its error."""
    is_one_value = _is_one_value(file)
    with open_text(file) as stream:
        if is_one_value:
            value = parse_json(stream.read(), file)
            for number, record in enumerate(value if isinstance(value, list) else [value], 1):
                yield f"{file}, record {number}", record
            return
        for number, line in enumerate(stream, 1):
            if line := line.removeprefix(BOM).rstrip():  # joined files have a mark each
                try:
                    value = parse_json(line, file, number)
                except GeistmedError as error:
                    value = error
                yield f"{file}, line {number}", value


def _read(file: File, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Read]:
    return read_records(read_values(file), settings, annotation)


def _recognises(file: File, settings: ReadSettings, annotation: Annotation | None) -> bool:
    return "json" in suffix_of(file) or bool(re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', head(file)))


JSONL = Format(
    read=_read,
    suffixes=(".jsonl", ".ndjson", ".json", ".txt", ""),
    recognises=_recognises,
    writer=WRITER,
)
