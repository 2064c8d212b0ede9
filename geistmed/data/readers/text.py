"""Plain text: a document for each file, each line, or each block between blank lines."""

import re
from collections.abc import Iterator
from itertools import chain

from geistmed.data.document import Document
from geistmed.data.formats import Annotation, Format, ReadSettings
from geistmed.data.streams import File, head, open_text

SUFFIXES = (".txt", ".text", ".md", "")
MAX_PIECE = 1_000_000  # the characters of a document that geistmed cuts from a corpus


def read_whole(file: File) -> str:
    """Return a file's text with its line ends and byte-order mark, which offsets may count."""
    with open_text(file, newline="", keep_bom=True) as stream:
        return stream.read()


def _numbered_lines(file: File, limit: int = -1) -> Iterator[tuple[int, str]]:
    """Yield lines with their numbers. One past the limit comes in parts that end at a space."""
    number, rest = 1, ""
    with open_text(file) as stream:
        while line := rest + (chunk := stream.readline(limit)):
            rest = ""
            is_cut = len(chunk) == limit and not chunk.endswith("\n")
            if is_cut and (end := line.rfind(" ") + 1):
                line, rest = line[:end], line[end:]
            yield number, line
            number += line.endswith("\n")


def _pieces(file: File, are_lines: bool, limit: int = -1) -> Iterator[Document]:
    """Yield each block between blank lines, or each line, in parts of about `limit` characters."""
    block: list[str] = []
    size = first_line = 0
    for number, line in chain(_numbered_lines(file, limit), [(0, "\n")]):
        if block and (are_lines or line.isspace() or 0 < limit < size + len(line)):
            text = "".join(block).removesuffix("\n")
            yield Document("", text, origin=f"{file}, line {first_line}")
            block, size = [], 0
        if not line.isspace():
            first_line = first_line if block else number
            block.append(line)
            size += len(line)


def _split(file: File, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Document]:
    """Split a corpus into blocks if its top has blank lines, and otherwise into lines."""
    has_blocks = re.search(r"\n\s*\n", re.sub(r"\r\n?", "\n", head(file).strip()))
    return _pieces(file, are_lines=not has_blocks, limit=MAX_PIECE)


TEXT = Format(
    read=lambda file, *_: [Document("", read_whole(file))], suffixes=SUFFIXES, one_document=True
)
LINES = Format(read=lambda file, *_: _pieces(file, are_lines=True), suffixes=SUFFIXES)
BLOCKS = Format(read=lambda file, *_: _pieces(file, are_lines=False), suffixes=SUFFIXES)
SPLIT = Format(read=_split)  # what TEXT becomes in a corpus
