"""The one way in for data: from any source, in any format, to documents."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from geistmed import plugins
from geistmed.data.archives import is_archive, open_archive
from geistmed.data.checks import checked
from geistmed.data.detection import data_files, detect_format, named_format
from geistmed.data.document import Document
from geistmed.data.formats import Annotation, Format, Read, ReadSettings
from geistmed.data.locations import (
    Data,
    InMemory,
    NamedFiles,
    Source,
    as_sources,
    describe,
    files_below,
    hub_dataset_id,
    hub_source,
    source_files,
    source_name,
    source_root,
)
from geistmed.data.readers import text
from geistmed.data.readers.arrow import read_hub
from geistmed.data.readers.inception import read_projects
from geistmed.data.readers.memory import read_memory
from geistmed.data.streams import is_larger, unpacked
from geistmed.errors import GeistmedError, count_of

__all__ = [
    "ReadSettings",
    "as_documents",
    "hub_dataset_id",
    "read_corpus",
    "read_documents",
    "read_numbered",
    "source_files",
    "source_name",
]

log = logging.getLogger(__name__)

# The sizes past which a text file is not one document: in a corpus, and anywhere.
MAX_LETTER_BYTES = 1_000_000
MAX_DOCUMENT_BYTES = 100_000_000
MAX_NESTING = 3  # a zip of projects' zips, each of which holds a zip for each annotator

Skip = Callable[[GeistmedError], None]


def read_documents(
    source: Data,
    settings: ReadSettings | None = None,
    task: str | Annotation | None = None,
    skip: Skip | None = None,
) -> Iterator[Document]:
    """Stream the documents of some data, as every command reads them.

    Args:
        source: The path of a file, a folder or a zip, a glob, `hf:owner/name`, or a list of
            these. Or data in memory: strings, dicts or Documents, a DataFrame, or a
            `datasets.Dataset`. Strings are paths unless at least one of them is prose.
        settings: The format, the columns and the like, where they cannot be recognised.
        task: The name of a task, such as "ner", whose labels every document must have. Without
            it, whatever labels there are are read, and faulty ones cause no error.
        skip: A function that is handed the error for each record or file that cannot be read,
            after which the reading goes on. Without it, the first error is raised.

    Example:
        >>> rows = [{"text": "Kein Fieber.", "label": "normal", "patient": 17}]
        >>> [document] = read_documents(rows, task="classify")
        >>> document.id, document.label, document.meta
        ('1', 'normal', {'patient': 17})
    """
    return _Reader(settings or ReadSettings(), _as_annotation(task)).read(source, skip)


def read_corpus(
    source: Data, settings: ReadSettings | None = None, alone: bool = True, skip: Skip | None = None
) -> Iterator[Document]:
    """Stream documents without labels, and split a large text file into blocks or lines.

    If the source is `alone` in its corpus and is one text file, that is split whatever its size.
    """
    reader = _Reader(settings or ReadSettings(), None, is_corpus=True, splits_any_text=alone)
    return reader.read(source, skip)


def as_documents(rows: Iterable[Any], settings: ReadSettings | None = None) -> Iterator[Document]:
    """Turn data in memory into documents as they are taken. Every string is a text.

    Strings and Documents are taken one at a time. Of dicts, up to 1,000 are looked at first.
    """
    if isinstance(rows, str | Document):
        rows = [rows]
    reader = _Reader(settings or ReadSettings(), None)
    return _readable(reader.read_source(InMemory(rows)), None)


def read_numbered(
    data: Data, settings: ReadSettings, task: str | Annotation | None
) -> Iterator[tuple[Source, Document, bool]]:
    """Yield each document with its source, and whether its id is a number that we gave it."""
    numbered: set[tuple[str, str]] = set()
    reader = _Reader(settings, _as_annotation(task), numbered=numbered)
    for source in (sources := as_sources(data)):
        documents = _readable(reader.read_source(source, _id_prefix(source, sources)), None)
        for document in checked(documents, str(source), reader.annotation):
            yield source, document, (document.id, document.origin) in numbered


def _as_annotation(task: str | Annotation | None) -> Annotation | None:
    if not isinstance(task, str):
        return task
    if task not in plugins.find("tasks"):
        return Annotation(name=task)
    loaded = plugins.load("tasks", task)
    return Annotation(loaded.field, loaded.needs_pair, task)


def _id_prefix(source: Source, sources: Sequence[Source]) -> str:
    """Among several sources, a document's number follows its source's name, as in a folder."""
    return f"{source_name(source)}:" if len(sources) > 1 else ""


@dataclass(frozen=True)
class _Reader:
    """Walks sources, folders and zips, and hands each file to its format."""

    settings: ReadSettings
    annotation: Annotation | None
    is_corpus: bool = False
    splits_any_text: bool = False
    nesting: int = 0
    numbered: set[tuple[str, str]] | None = None  # collects each generated id with its origin

    @property
    def chosen_format(self) -> Format | None:
        return named_format(self.settings.format) if self.settings.format else None

    def read(self, data: Data, skip: Skip | None = None) -> Iterator[Document]:
        sources = as_sources(data)
        reader = replace(self, splits_any_text=False) if len(sources) > 1 else self
        streams = [reader.read_source(source, _id_prefix(source, sources)) for source in sources]
        documents = _readable(chain.from_iterable(streams), skip)
        return checked(documents, describe(sources), self.annotation)

    def read_source(self, source: Source, prefix: str = "") -> Iterator[Read]:
        """This is no generator, so that a wrong path or format fails at the call."""
        _ = self.chosen_format
        if isinstance(source, InMemory):
            rows = read_memory(source.rows, self.settings, self.annotation)
            return self._complete(rows, str(source), prefix)
        among_others = replace(self, splits_any_text=False)
        if isinstance(source, NamedFiles):
            return among_others._named_files(source.files)
        if hub := hub_source(source):
            return self._complete(
                read_hub(hub, self.settings, self.annotation), str(source), prefix
            )
        files, root = source_files(source), source_root(source)
        if root.is_file():
            return self._file(root, _stems(files, root.parent)[0], prefix)
        return among_others._folder(files, root, os.fspath(source))

    def _named_files(self, files: Sequence[Path]) -> Iterator[Read]:
        absolute = [Path(os.path.abspath(file)) for file in files]
        root = Path(os.path.commonpath([file.parent for file in absolute]))
        for file, path, stem in zip(files, absolute, _stems(absolute, root), strict=True):
            yield from self._file(file, stem, f"{_relative(path, root)}:" if files[1:] else "")

    def _folder(self, files: Sequence[Path], root: Path, name: str) -> Iterator[Read]:
        def read_file(file: Path, document: str) -> Iterator[Read]:
            return self._file(file, document, f"{document}:")

        projects, files = read_projects(files, root, self.settings, self.annotation, read_file)
        if projects is not None:
            if files:
                unread = count_of(
                    len(files), "file beside the project is", "files beside the project are"
                )
                log.warning("%s: %s not read.", name, unread)
            yield from projects
            return
        files = data_files(files, self.chosen_format, name, self.annotation) if files else []
        for file, stem in zip(files, _stems(files, root), strict=True):
            yield from self._file(file, stem, f"{_relative(file, root)}:")

    def _file(self, file: Path, stem: str, prefix: str) -> Iterator[Read]:
        """Read one file. `stem` names a file that is one document, and `prefix` leads numbers."""
        try:
            if is_archive(file):
                yield from self._archive(file, f"{stem}/" if prefix else "")
                return
            file_format = self.chosen_format or detect_format(file, self.settings, self.annotation)
            if file_format is text.TEXT and not self.chosen_format and self._holds_many(file):
                file_format = text.SPLIT
            records = file_format.read(file, self.settings, self.annotation)
            name = stem if file_format.one_document else ""
            yield from self._complete(records, str(file), prefix, name)
        except GeistmedError as error:
            yield error
        except OSError as error:
            if not error.filename:
                raise
            yield GeistmedError(f"{error.filename}: {error.strerror}.")

    def _archive(self, file: Path, id_prefix: str) -> Iterator[Read]:
        if self.nesting >= MAX_NESTING:
            raise GeistmedError(f"{file} lies in too many archives. Unpack them.")
        inner = replace(self, splits_any_text=False, nesting=self.nesting + 1)
        with open_archive(file) as folder:
            if not (files := sorted(files_below(folder))):
                raise GeistmedError(f"{file} is empty: it holds no files.")
            # A zip of one folder is read as that folder.
            tops = {member.relative_to(folder).parts[0] for member in files}
            root = folder / tops.pop() if len(tops) == 1 and files[0].parent != folder else folder
            for record in inner._folder(files, root, str(file)):
                if isinstance(record, Document) and id_prefix:
                    if self.numbered and (record.id, record.origin) in self.numbered:
                        self.numbered.add((id_prefix + record.id, record.origin))
                    record = replace(record, id=id_prefix + record.id)
                yield record

    def _holds_many(self, file: Path) -> bool:
        if self.is_corpus:
            return self.splits_any_text or is_larger(file, MAX_LETTER_BYTES)
        if is_large := is_larger(file, MAX_DOCUMENT_BYTES):
            log.warning("%s is too large for one document, so its blocks or lines are read.", file)
        return is_large

    def _complete(
        self, records: Iterable[Read], origin: str, prefix: str, name: str = ""
    ) -> Iterator[Read]:
        """Give each document an id and an origin, where its reader gave none.

        A record that cannot be read keeps its number, so that skipping it changes no other id.
        """
        for number, record in enumerate(records, 1):
            if isinstance(record, Document) and not (record.id and record.origin):
                is_numbered = not (record.id or name)
                new_id = record.id or name or f"{prefix}{number}"
                record = replace(record, id=new_id, origin=record.origin or origin)
                if is_numbered and self.numbered is not None:
                    self.numbered.add((record.id, record.origin))
            yield record


def _readable(records: Iterable[Read], skip: Skip | None) -> Iterator[Document]:
    for record in records:
        if isinstance(record, Document):
            yield record
        elif skip is None:
            raise record
        else:
            skip(record)


def _relative(file: Path, root: Path) -> str:
    # A name from an old archive need not be UTF-8, and an id must be writable.
    return os.fsencode(file.relative_to(root).as_posix()).decode(errors="backslashreplace")


def _stems(files: Sequence[Path], root: Path) -> list[str]:
    """Return `2024/Weil` for `2024/Weil.txt`, unless another file would get the same name."""
    stems = [_relative(unpacked(file).with_suffix(""), root) for file in files]
    counts = Counter(stems)
    return [
        stem if counts[stem] == 1 else _relative(file, root)
        for file, stem in zip(files, stems, strict=True)
    ]
