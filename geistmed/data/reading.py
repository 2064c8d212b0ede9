"""The one way in for data."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from geistmed.data.checks import checked
from geistmed.data.detection import data_files, detect_format, named_format
from geistmed.data.document import Document
from geistmed.data.formats import ReadSettings
from geistmed.data.locations import (
    hub_dataset_id,
    hub_source,
    source_files,
    source_name,
    source_root,
)
from geistmed.data.readers import text
from geistmed.data.streams import is_larger, unpacked
from geistmed.outputs import PathLike

__all__ = [
    "ReadSettings",
    "hub_dataset_id",
    "read_corpus",
    "read_documents",
    "source_files",
    "source_name",
]

log = logging.getLogger(__name__)

# The bytes past which a text file is not one document: in a corpus's folder, and anywhere.
MAX_LETTER = 1_000_000
MAX_WHOLE = 100_000_000


def read_documents(
    source: PathLike, settings: ReadSettings | None = None, task: str | None = None
) -> Iterator[Document]:
    """Stream the documents of a file, a folder, a glob, or `hf:owner/name`.

    With a task, each must carry that task's labels. Without one, labels cause no error.
    """
    return _read(source, settings or ReadSettings(), task, is_corpus=False)


def read_corpus(source: PathLike, settings: ReadSettings | None = None) -> Iterator[Document]:
    """As `read_documents` without a task, but a lone or large text file is many documents."""
    return _read(source, settings or ReadSettings(), None, is_corpus=True)


def _read(
    source: PathLike, settings: ReadSettings, task: str | None, is_corpus: bool
) -> Iterator[Document]:
    """No generator itself, so that a wrong name fails at the call."""
    given = os.fspath(source)
    if hub := hub_source(source):
        from geistmed.data.readers.hub import read_hub

        return checked(_complete(read_hub(hub, settings, task), given, ""), given, task)

    files, root = source_files(source), source_root(source)
    chosen = named_format(settings.format) if settings.format else None
    if is_alone := root.is_file():
        root = root.parent
    else:
        files = _without_annotations(data_files(files, chosen, given))

    def documents() -> Iterator[Document]:
        for file, stem in zip(files, _stems(files, root), strict=True):
            form = chosen or detect_format(file, settings, task)
            if form is text.TEXT and not chosen and _is_many(file, is_corpus, is_alone):
                form = text.SPLIT
            read = form.read(file, settings, task)
            if form.one_document:
                read = (replace(one, id=one.id or stem) for one in read)
            prefix = "" if is_alone else f"{_relative(file, root)}:"
            yield from _complete(read, str(file), prefix)

    return checked(documents(), given, task)


def _without_annotations(files: Sequence[Path]) -> list[Path]:
    """brat's two files are one document, which is read through its text."""
    texts = {file.with_suffix("") for file in files if file.suffix.lower() == ".txt"}
    return [f for f in files if f.suffix.lower() != ".ann" or f.with_suffix("") not in texts]


def _is_many(file: Path, is_corpus: bool, is_alone: bool) -> bool:
    if is_corpus:
        return is_alone or is_larger(file, MAX_LETTER)
    if is_large := is_larger(file, MAX_WHOLE):
        log.warning("%s is too large for one document, so its blocks or lines are read.", file)
    return is_large


def _relative(file: Path, root: Path) -> str:
    # A name from an old archive need not be UTF-8, and an id must be writable.
    return os.fsencode(file.relative_to(root).as_posix()).decode(errors="backslashreplace")


def _stems(files: Sequence[Path], root: Path) -> list[str]:
    """`2024/Weil` for `2024/Weil.txt`, unless another file would get the same name."""
    stems = [_relative(unpacked(file).with_suffix(""), root) for file in files]
    counts = Counter(stems)
    return [s if counts[s] == 1 else _relative(f, root) for f, s in zip(files, stems, strict=True)]


def _complete(documents: Iterable[Document], where: str, prefix: str) -> Iterator[Document]:
    for number, document in enumerate(documents, 1):
        if not document.id or not document.origin:
            name, origin = document.id or f"{prefix}{number}", document.origin or where
            document = replace(document, id=name, origin=origin)
        yield document
