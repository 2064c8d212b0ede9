"""The one way in for data: from any source, in any format, to documents."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path, PurePath
from typing import Any

from geistmed import plugins
from geistmed.data.archives import open_archive, real_path
from geistmed.data.checks import checked
from geistmed.data.document import Document
from geistmed.data.formats import Annotation, Format, Read, ReadSettings
from geistmed.data.locations import (
    HIDDEN,
    Data,
    InMemory,
    NamedFiles,
    Source,
    as_sources,
    describe,
    hub_source,
    source_files,
    source_name,
    source_root,
)
from geistmed.data.readers import text
from geistmed.data.readers.arrow import read_hub
from geistmed.data.readers.inception import Listing, read_projects
from geistmed.data.readers.jsonl import JSONL
from geistmed.data.readers.memory import read_memory
from geistmed.data.readers.study import is_study
from geistmed.data.streams import (
    AnyPath,
    File,
    OpenFile,
    is_archive,
    is_larger,
    open_bytes,
    opened,
    parent_of,
    suffix_of,
    unpacked,
)
from geistmed.errors import GeistmedError, count_of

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
            `datasets.Dataset`. A string is a text if it has several lines, or several words and a
            final `.`, `!` or `?`, and then so are all strings in its list. Any other is a path.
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
    return _Reader(settings or ReadSettings(), None, is_corpus=True).read(source, skip, alone)


def as_documents(rows: Iterable[Any], settings: ReadSettings | None = None) -> Iterator[Document]:
    """Turn data in memory into documents as they are taken. Every string is a text.

    Strings and Documents are taken one at a time. Of dicts, up to 1,000 are looked at first.
    """
    if isinstance(rows, str | Document):
        rows = [rows]
    reader = _Reader(settings or ReadSettings(), None)
    return _readable(reader.read_source(InMemory(rows)), None)


class _Number(str):
    """An id that a document did not bring along, on its way to `read_numbered`."""


def read_numbered(
    data: Data, settings: ReadSettings, task: str | Annotation | None
) -> Iterator[tuple[Source, Document, bool]]:
    """Yield each document with its source, and whether its id is a number that we gave it."""
    reader = _Reader(settings, _as_annotation(task), number_type=_Number)
    for source in (sources := as_sources(data)):
        documents = _readable(reader.read_source(source, _id_prefix(source, sources)), None)
        for document in checked(documents, str(source), reader.annotation):
            is_numbered = isinstance(document.id, _Number)
            plain = replace(document, id=str(document.id)) if is_numbered else document
            yield source, plain, is_numbered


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
    nesting: int = 0
    number_type: type[str] = str  # of the ids that are generated

    @property
    def chosen_format(self) -> Format | None:
        return named_format(self.settings.format) if self.settings.format else None

    def read(self, data: Data, skip: Skip | None = None, alone: bool = False) -> Iterator[Document]:
        sources = as_sources(data)
        streams = [
            self.read_source(source, _id_prefix(source, sources), alone and len(sources) == 1)
            for source in sources
        ]
        documents = _readable(chain.from_iterable(streams), skip)
        return checked(documents, describe(sources), self.annotation)

    def read_source(self, source: Source, prefix: str = "", alone: bool = False) -> Iterator[Read]:
        """Read one source. This is no generator, so a wrong path or format fails at the call."""
        files, _ = source_files(source), self.chosen_format
        if isinstance(source, InMemory):
            rows = read_memory(source.rows, self.settings, self.annotation)
            return self._complete(rows, str(source), prefix)
        if isinstance(source, NamedFiles):
            root = Path(os.path.commonpath([os.path.abspath(file.parent) for file in files]))
            return self._files([(_relative(file, root), file) for file in files], len(files) > 1)
        if hub := hub_source(source):
            rows = read_hub(hub, self.settings, self.annotation)
            return self._complete(rows, str(source), prefix)
        if (root := source_root(source)).is_file():
            return self._file(root, _stem(_relative(root, root.parent)), prefix, alone)
        return self._folder(
            {_relative(file, root): file for file in files}, root, os.fspath(source)
        )

    def _files(
        self, files: Collection[tuple[PurePath, AnyPath]], is_prefixed: bool = True
    ) -> Iterator[Read]:
        """Read files under their stems. Those that share one keep their endings."""
        counts = Counter(_stem(path) for path, _ in files)
        for path, file in files:
            stem = _stem(path) if counts[_stem(path)] == 1 else path.as_posix()
            yield from self._file(file, stem, f"{path.as_posix()}:" if is_prefixed else "")

    def _folder(self, files: Listing, root: AnyPath, name: str) -> Iterator[Read]:
        def read_file(file: AnyPath, document: str) -> Iterator[Read]:
            return self._file(file, document, f"{document}:")

        projects, files = read_projects(files, root, self.settings, self.annotation, read_file)
        if projects is None:
            paths = _data_files(files, self.chosen_format, name, self.annotation)
            yield from self._files([(path, files[path]) for path in paths])
            return
        if files:
            unread = count_of(
                len(files), "file beside the project is", "files beside the project are"
            )
            log.warning("%s: %s not read.", name, unread)
        yield from projects

    def _file(self, path: AnyPath, stem: str, prefix: str, alone: bool = False) -> Iterator[Read]:
        """Read one file. `stem` names a file that is one document, and `prefix` leads numbers."""
        try:
            if is_archive(path):
                yield from self._archive(path, f"{stem}/" if prefix else "")
                return
            with opened(path) as file:
                file_format = self.chosen_format or self._detect(file, alone)
                records = file_format.read(file, self.settings, self.annotation)
                name = stem if file_format.one_document else ""
                yield from self._complete(records, str(file), prefix, name)
        except GeistmedError as error:
            yield error
        except OSError as error:
            if not error.filename:
                raise
            yield GeistmedError(f"{error.filename}: {error.strerror}.")

    def _archive(self, file: AnyPath, id_prefix: str) -> Iterator[Read]:
        if self.nesting >= MAX_NESTING:
            raise GeistmedError(f"{file} lies in too many archives. Unpack them.")
        with open_archive(file) as (folder, names):
            paths = sorted(name.split("/") for name in names)
            paths = [parts for parts in paths if not any(p.startswith(HIDDEN) for p in parts)]
            if not paths:
                raise GeistmedError(f"{file} is empty: it holds no files.")
            if len(paths[0]) > 1 and paths[0][0] == paths[-1][0]:  # a zip of one folder is that
                folder, paths = folder / paths[0][0], [parts[1:] for parts in paths]
            files: Listing = {PurePath(*parts): folder.joinpath(*parts) for parts in paths}
            for record in replace(self, nesting=self.nesting + 1)._folder(files, folder, str(file)):
                if isinstance(record, Document) and id_prefix:
                    record = replace(record, id=type(record.id)(id_prefix + record.id))
                yield record

    def _detect(self, file: OpenFile, alone: bool) -> Format:
        """Return a file's format. Plain text is split if it is a whole corpus, or too large."""
        file_format = detect_format(file, self.settings, self.annotation)
        limit = MAX_LETTER_BYTES if self.is_corpus else MAX_DOCUMENT_BYTES
        if file_format is not text.TEXT or not (alone or is_larger(file, limit)):
            return file_format
        if not self.is_corpus:
            log.warning("%s is too large for one document, so its blocks or lines are read.", file)
        return text.SPLIT

    def _complete(
        self, records: Iterable[Read], origin: str, prefix: str, name: str = ""
    ) -> Iterator[Read]:
        """Give each document an id and an origin, where its reader gave none.

        A record that cannot be read keeps its number, so that skipping it changes no other id.
        """
        for number, record in enumerate(records, 1):
            if isinstance(record, Document) and not (record.id and record.origin):
                new_id = record.id or name or self.number_type(f"{prefix}{number}")
                record = replace(record, id=new_id, origin=record.origin or origin)
            yield record


def _readable(records: Iterable[Read], skip: Skip | None) -> Iterator[Document]:
    for record in records:
        if isinstance(record, Document):
            yield record
        elif skip is None:
            raise record
        else:
            skip(record)


def _relative(file: Path, root: Path) -> PurePath:
    # A name from an old archive need not be UTF-8, and an id must be writable.
    return PurePath(os.fsencode(os.path.relpath(file, root)).decode(errors="backslashreplace"))


def _stem(path: PurePath) -> str:
    """Return `2024/Weil` for `2024/Weil.txt`."""
    return unpacked(path).with_suffix("").as_posix()


LETTER_SUFFIXES = (".pdf", ".docx")
# What exports and datasets hold beside their data.
_NO_DATA = re.compile(
    r"(readme|licen[cs]e)(\.\w+)?|typesystem\.xml|.*\.conf|.*\.interface\.xml"
    r"|dataset_(infos?|dict)\.json|state\.json",
    re.IGNORECASE,
)


# Formats that are known and not read. Taken as plain text, they would train a model on markup.
_AS_TEXT = "Save its text as .txt, or pass --format text to read it with its markup."
_AS_CAS = "Export the project as UIMA CAS JSON instead."
_FROM_DICOM = "Export the report from your PACS as text or PDF."


_REFUSED_ENDINGS = {
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), "Unpack it, and give the folder."),
    **dict.fromkeys((".xls", ".ods", ".numbers"), "Save it as .xlsx or .csv."),
    **dict.fromkeys((".doc", ".odt", ".pages", ".msg"), "Save it as .docx or .txt."),
    **dict.fromkeys((".rtf", ".html", ".htm", ".xhtml", ".hl7", ".cda", ".eml"), _AS_TEXT),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".tif", ".tiff"), "An image needs OCR first."),
    **dict.fromkeys((".spacy", ".pkl", ".pickle", ".sqlite", ".db"), "Export it as JSON Lines."),
    ".ser": _AS_CAS,
    ".dcm": _FROM_DICOM,
}
MARKUP = {
    "RTF": r"\{\\rtf",
    "HL7": r"[\x0b]?(?:MSH|FHS|BHS)\|\^~",
    "XML or HTML": r"(?i:<\?xml|<!doctype|<!--|<([a-z][\w:-]*)(?:\s[^<>]*=[^<>]*)?>(?=.*</))",
}
_REFUSED_STARTS = {
    "WebAnno TSV": (r"#FORMAT=WebAnno|# \w+(?:\.\w+)+ \||#id=\S+\s+#text=", _AS_CAS),
    "a PDF": ("%PDF-", "Let its name end in .pdf."),
    "a DICOM file": (".{0,128}DICM\x02", _FROM_DICOM),
    "a zip archive": ("PK\x03\x04", "Let its name end in .zip, .docx or .xlsx."),
    "an old Office file": ("\xd0\xcf\x11\xe0", "Save it as .docx or .xlsx."),
    **{name: (start, _AS_TEXT) for name, start in MARKUP.items()},
}


def _refuse_ending(file: File) -> None:
    if remedy := _REFUSED_ENDINGS.get(suffix := suffix_of(file)):
        raise GeistmedError(f"{file}: {suffix} files are not read. {remedy}")


def _refuse_content(file: File) -> None:
    with open_bytes(file) as stream:  # as bytes, since it need not be text
        start = stream.read(20_000).replace(b"\0", b"").decode("latin-1")
    start = start.lstrip("\xef\xbb\xbf\xff\xfe \t\r\n")
    for name, (pattern, remedy) in _REFUSED_STARTS.items():
        if re.match(pattern, start, re.DOTALL):
            raise GeistmedError(f"{file} is {name}, which is not read this way. {remedy}")


def _with_real_paths(plugin: Format) -> Format:
    """Wrap a plugin's format, so that it gets a path that it can open for a file in a zip too."""

    def read(
        file: OpenFile, settings: ReadSettings, annotation: Annotation | None
    ) -> Iterator[Read]:
        with real_path(file.path) as path:

            def in_archive(message: object) -> str:
                return str(message).replace(str(path.parent), str(PurePath(str(file)).parent))

            try:
                for record in plugin.read(path, settings, annotation):
                    if isinstance(record, Document):
                        yield replace(record, origin=in_archive(record.origin))
                    else:
                        yield GeistmedError(in_archive(record))
            except GeistmedError as error:
                raise GeistmedError(in_archive(error)) from error

    def recognises(file: OpenFile, settings: ReadSettings, annotation: Annotation | None) -> bool:
        with real_path(file.path) as path:
            return _recognises(plugin, path, settings, annotation)

    return replace(plugin, read=read, recognises=recognises if plugin.recognises else None)


def named_format(name: str) -> Format:
    """Return the format that `--format` names."""
    name = name.lower() if name.isupper() else name
    loaded = plugins.load("formats", name)
    return loaded if name in plugins.BUILT_IN["formats"] else _with_real_paths(loaded)


@cache
def _formats() -> list[Format]:
    """List every format, with those of plugins first, since they are the more particular."""
    loaded, built_in = plugins.load_all("formats"), plugins.BUILT_IN["formats"]
    installed = [_with_real_paths(loaded[name]) for name in loaded if name not in built_in]
    return installed + [loaded[name] for name in loaded if name in built_in]


def _recognises(
    candidate: Format, file: File, settings: ReadSettings, annotation: Annotation | None
) -> bool:
    return candidate.recognises is None or candidate.recognises(file, settings, annotation)


def _data_files(
    listing: Listing, chosen: Format | None, source: str, annotation: Annotation | None
) -> list[PurePath]:
    """List the files of a folder that are read. The others are counted in a warning."""
    text_stems = {path.with_suffix("") for path in listing if path.suffix.lower() == ".txt"}
    tables = (path for path in listing if path.name == "letters.csv")
    studies = {path.parent for path in tables if is_study(parent_of(listing[path]))}

    def has_text_twin(path: PurePath, *suffixes: str) -> bool:
        return suffix_of(path) in suffixes and path.with_suffix("") in text_stems

    def is_read_with_another(path: PurePath) -> bool:
        is_further_table = path.parent in studies and path.name != "letters.csv"
        return is_further_table or has_text_twin(path, ".ann")

    def is_side_file(path: PurePath) -> bool:
        if suffix_of(path) == ".xml" and not chosen:  # most XML is of no format that is read
            takers = (candidate for candidate in candidates if ".xml" in candidate.suffixes)
            with opened(listing[path]) as file:
                return not any(_recognises(one, file, ReadSettings(), annotation) for one in takers)
        # Beside labelled data a PDF is the guidelines, and beside its text it is the original.
        is_letter = suffix_of(path) in LETTER_SUFFIXES
        return is_letter and (annotation is not None or has_text_twin(path, *LETTER_SUFFIXES))

    paths = [p for p in listing if not (is_read_with_another(p) or _NO_DATA.fullmatch(p.name))]
    candidates = [chosen] if chosen else _formats()
    suffixes = {suffix for candidate in candidates for suffix in candidate.suffixes}
    known = [path for path in paths if suffix_of(path) in suffixes]
    readable = [path for path in known if not is_side_file(path)] or known
    # Beside other data, an archive is likely a copy of it.
    readable = readable or list(filter(is_archive, paths)) or (paths if chosen else [])
    if not readable:
        for path in paths[:1]:
            _refuse_ending(listing[path])
            _refuse_content(listing[path])
        raise GeistmedError(f"{source} holds no file in a known format. Name one with --format.")
    if unread := sorted(set(paths) - set(readable)):
        log.warning(
            "%s: %d of %d files are not read, because of their endings. The first is %s.",
            *(source, len(unread), len(paths), unread[0].name),
        )
    return readable


def detect_format(file: File, settings: ReadSettings, annotation: Annotation | None) -> Format:
    """Return the format of a file, going by its ending and then by its content."""
    suffix = suffix_of(file)
    if not any(suffix in candidate.suffixes for candidate in _formats()):
        _refuse_ending(file)
        suffix = ""  # an ending such as `.de` or `.train` says nothing
    with opened(file) as file:
        for candidate in _formats():
            if candidate is JSONL:  # the formats from here on go by the look of a text
                _refuse_content(file)
            if suffix in candidate.suffixes and _recognises(candidate, file, settings, annotation):
                return candidate
    raise GeistmedError(f"{file} is in no known format. Name one with --format.")
