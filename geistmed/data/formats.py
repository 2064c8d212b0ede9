"""The interface of a format: what a reader and a writer are given, and what a plugin supplies."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar, copy_context
from dataclasses import astuple, dataclass, fields
from typing import Any

from geistmed.data.document import Document
from geistmed.data.locations import Data, InMemory, as_sources
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

ENTITY_PARTS = ("fragments", "attributes", "code", "code_system", "candidates")
# All that a document can have besides its id and its text.
PARTS = frozenset(
    ("text_pair", "entities", "relations", "label", "labels", "scores", "evidence", "meta")
).union(ENTITY_PARTS)


@dataclass(frozen=True, kw_only=True)
class WriteSettings:
    """How to write documents. The settings of every command that writes them inherit from this.

        WriteSettings(out_format="csv", rows="entities")

    Attributes:
        out_format: jsonl, csv, tsv, excel, brat, cas or label-studio. By default the output's
            ending chooses it.
        cas_layer: For cas, the layer and feature that hold the labels, as LAYER.FEATURE. By
            default they go to INCEpTION's layer for named entities.
        rows: What a row is in CSV and Excel: documents or entities.
    """

    out_format: str | None = None
    cas_layer: str | None = None
    rows: str = "documents"


@dataclass(frozen=True, kw_only=True)
class Writer:
    """How a format is written.

        def write(documents, stream, settings):
            for document in documents:
                stream.write(f"__label__{document.label} {' '.join(document.text.split())}\\n")

        Writer(write=write, suffixes=(".ft",), holds=frozenset({"label"}))

    Attributes:
        write: Takes the documents as a stream, a place, and the `WriteSettings`. The place is a
            text stream, whose `buffer` takes bytes, or for a `folder` the path of an empty one.
        suffixes: The endings that choose this format where `--out-format` is not given.
        folder: The output is a folder of files.
        holds: Those of `PARTS` that the format keeps. The user is told of any other that is lost.
        check_settings: Refuses `WriteSettings` that the format cannot follow, before any long work.
        is_table: The writer follows `WriteSettings.rows`.
        companion: The ending of a second file, which sets up the tool that opens the first.
            `write` then returns that file's text.
    """

    write: Callable[[Iterable[Document], Any, WriteSettings], Any]
    suffixes: tuple[str, ...] = ()
    folder: bool = False
    holds: frozenset[str] = PARTS
    check_settings: Callable[[WriteSettings], object] = lambda settings: None
    is_table: bool = False
    companion: str = ""


@dataclass(frozen=True, eq=False)
class Annotation:
    """What a reader must fill in for each document. Readers get None where no labels are needed.

    An annotation compares equal to its name, so a reader may test `task == "multilabel"`.

    Attributes:
        field: "entities", "label" or "labels". With None, whatever labels the file has are read.
        needs_pair: Each document must have a second text.
        name: The name of the task that asks, for messages.
    """

    field: str | None = None
    needs_pair: bool = False
    name: str = ""

    @property
    def needed_by(self) -> str:
        """The subject of a message about missing labels."""
        return f"the task {self.name}" if self.name else "this command"

    def __str__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Annotation):
            return astuple(self) == astuple(other)
        return self.name == other

    def __hash__(self) -> int:
        return hash(self.name)


def wanted_field(annotation: Annotation | None) -> str | None:
    """Return the field of a document that must be filled in, if there is one."""
    return annotation.field if annotation else None


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    """How to read data where that cannot be recognised. The commands' settings inherit from this.

    Attributes:
        format: The format, such as csv or lines, where the file does not tell.
        text_column: The text's column: a name, or a number from 1.
        label_column: The label's column: a name, or a number from 1.
        group_column: The column that says which patient a text is of.
        delimiter: What separates a table's cells: a character, tab or none.
        header: Whether a table's first row names its columns.
        label_separator: What separates the labels in a cell: a character, or none.
        annotator: Whose labels count where annotators disagree: names in order, with commas.
        include_unfinished: Also read a project's documents that nobody marked as finished.

    Example:
        >>> settings = ReadSettings(text_column="Befund", label_column="Fach")
        >>> documents = read_documents("reports.csv", settings, task="classify")
    """

    format: str | None = None
    text_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    label_separator: str | None = None
    annotator: str | None = None
    include_unfinished: bool = False

    def __post_init__(self) -> None:
        """Settle the columns' numbers, and each field of the type `Data` that is no plain path.

        Afterwards a generator can be read again, a DataFrame can stand in an `if`, and no text
        shows where the field is printed.
        """
        for name in ("text_column", "label_column", "group_column"):
            if isinstance(number := getattr(self, name), int):
                object.__setattr__(self, name, str(number))
        for setting in fields(self):
            data = getattr(self, setting.name)
            if setting.type in (Data, Data | None) and data is not None:
                sources = as_sources(data)
                if len(sources) == 1 and isinstance(sources[0], InMemory):
                    object.__setattr__(self, setting.name, sources[0])
                elif not isinstance(data, str | os.PathLike):
                    object.__setattr__(self, setting.name, sources)


# A reader yields an error in the place of one record that it cannot read, and goes on.
Read = Document | GeistmedError


@dataclass(frozen=True, kw_only=True)
class Format:
    """A kind of file. Name an instance in the entry-point group `geistmed.formats`.

        def read(file, settings, annotation):
            for line in file.read_text(encoding="utf-8").splitlines():
                label, _, text = line.partition(" ")
                yield Document("", text, label=label.removeprefix("__label__"))

        FASTTEXT = Format(read=read, suffixes=(".ft",))

    Attributes:
        read: Yields the documents of one file, given its path, the `ReadSettings` and the
            `Annotation`. Where that is None, labels are not needed and must cause no error. A
            document whose id is empty is given one, and its spans are checked against its text.
            Raise `GeistmedError` for a fault in the file, or yield it for one in a single record.
            A compressed file arrives as it is. A file in a zip arrives under a path of its own.
            (The built-in formats get an `OpenFile` for the path.)
        suffixes: The endings of its files, in lower case. `.gz` and its like are looked past.
        recognises: For an ending that formats share, says whether a file is of this one. It takes
            the arguments of `read`. Installed formats are asked before the built-in ones.
        one_document: A file is one document, which is named after it unless it has an id.
        writer: Makes the format one that `--out-format` takes.
    """

    read: Callable[[Any, ReadSettings, Annotation | None], Iterable[Read]]
    suffixes: tuple[str, ...] = ()
    recognises: Callable[[Any, ReadSettings, Annotation | None], bool] | None = None
    one_document: bool = False
    writer: Writer | None = None


# For each kind of annotation that the readers of a source drop, the count and the first place.
_left_out: ContextVar[dict[str, tuple[int, str]]] = ContextVar("left_out")


def leave_out(kind: str, where: object, count: int = 1) -> None:
    """Note that a reader drops annotations of a kind, which is a plural such as "notes"."""
    if count:
        tally = _left_out.get({})
        earlier, first_place = tally.get(kind, (0, str(where)))
        tally[kind] = (earlier + count, first_place)


def warning_of_left_out(documents: Iterator[Document], source: str) -> Iterator[Document]:
    """Yield the documents, and then warn of all that their readers left out."""
    # The readers run in a context of their own, since several sources may be read in turns.
    context = copy_context()
    context.run(_left_out.set, {})
    while (document := context.run(next, documents, None)) is not None:
        yield document
    if tally := context[_left_out]:
        kinds = (f"{kind} ({count:,}, the first in {at})" for kind, (count, at) in tally.items())
        log.warning("%s: these annotations are left out: %s.", source, "; ".join(kinds))
