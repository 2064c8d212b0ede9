"""A folder that brat opens as a collection."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from geistmed.data.document import Document, Entity
from geistmed.data.formats import Writer, WriteSettings
from geistmed.data.writers.file_names import placed

log = logging.getLogger(__name__)

_LINE = re.compile(r"[^\r\n]+")


def _pieces(entity: Entity, text: str) -> list[tuple[int, int]]:
    """A line of the file quotes a span's text, so brat splits it at every line break."""
    found = [
        line.span() for start, end in entity.parts for line in _LINE.finditer(text, start, end)
    ]
    return found or [(entity.start, entity.start)]


class _Collection:
    def __init__(self) -> None:
        self.labels: set[str] = set()
        self.values: dict[str, set[str]] = {}  # by attribute
        self.renamed: set[str] = set()

    def name(self, given: str) -> str:
        name = re.sub(r"\s", "_", given)
        self.renamed |= {given} - {name}
        return name

    def lines(self, document: Document) -> Iterator[str]:
        count = 0
        for number, entity in enumerate(document.entities or (), 1):
            self.labels.add(label := self.name(entity.label))
            pieces = _pieces(entity, document.text)
            offsets = ";".join(f"{start} {end}" for start, end in pieces)
            quoted = " ".join(document.text[start:end] for start, end in pieces)
            yield f"T{number}\t{label} {offsets}\t{quoted}\n"
            for key, value in entity.attributes.items():
                values = self.values.setdefault(name := self.name(key), set())
                words = [self.name(value)] if isinstance(value, str) else []
                values.update(words)
                if value is not False:  # which brat says by leaving the attribute out
                    count += 1
                    yield f"A{count}\t{' '.join([name, f'T{number}', *words])}\n"

    def settings(self) -> str:
        attributes = (
            f"{name}\tArg:<ENTITY>" + (f", Value:{'|'.join(sorted(values))}" if values else "")
            for name, values in sorted(self.values.items())
        )
        overlap = "<OVERLAP>\tArg1:<ENTITY>, Arg2:<ENTITY>, <OVL-TYPE>:<ANY>"
        lines = ["[entities]", *sorted(self.labels), "[relations]", overlap, "[events]"]
        return "\n".join([*lines, "[attributes]", *attributes, ""])


def _write(documents: Iterable[Document], folder: Path, settings: WriteSettings) -> None:
    collection = _Collection()
    for document, file in placed(documents, folder, ".txt"):
        file.write_bytes(document.text.encode())
        file.with_suffix(".ann").write_bytes("".join(collection.lines(document)).encode())
    (folder / "annotation.conf").write_bytes(collection.settings().encode())
    if collection.renamed:
        names = ", ".join(sorted(collection.renamed)[:5])
        log.warning("brat's names cannot hold a space, so these have an underscore: %s.", names)


WRITER = Writer(write=_write, folder=True, holds=frozenset({"entities", "fragments", "attributes"}))
