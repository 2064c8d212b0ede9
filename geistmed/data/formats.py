"""What a format plugin supplies."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geistmed import plugins
from geistmed.data.document import Document
from geistmed.errors import GeistmedError


def _task(name: str | None) -> Any:
    return plugins.load("tasks", name) if name in plugins.find("tasks") else None


def field_of(task: str | None) -> str | None:
    """The field of a document that a task learns, if it has said which."""
    return getattr(_task(task), "field", None)


def needs_pair(task: str | None) -> bool:
    return getattr(_task(task), "needs_pair", False)


def option_for(field: str) -> str:
    """For a message: the option that has this field read."""
    tasks = plugins.load_all("tasks")
    return "--task " + next(name for name, task in tasks.items() if task.field == field)


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    """How to read data, where the file does not say. Commands' settings inherit from this."""

    format: str | None = None
    text_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None  # tells patients apart, and so is never taken for the label
    delimiter: str | None = None
    header: bool | None = None
    label_separator: str | None = None
    annotator: str | None = None  # whose labels count where several compete: names, by commas


@dataclass(frozen=True, kw_only=True)
class WriteSettings:
    """How to write documents, where the ending does not say."""

    out_format: str | None = None
    cas_layer: str | None = None  # LAYER.FEATURE; else INCEpTION's built-in named entities


# A reader yields an error in the place of one record that it cannot read, and goes on.
Read = Document | GeistmedError
# What a document can have besides its text.
PARTS = frozenset(
    "text_pair entities fragments attributes label labels scores evidence meta".split()  # noqa: SIM905
)


@dataclass(frozen=True, kw_only=True)
class Writer:
    """How a format is written.

    Attributes:
        write: Takes the documents as a stream, a place, and the `WriteSettings`. The place is a
            text stream, whose `buffer` takes bytes, or for a `folder` an empty one's path.
        suffixes: The endings that choose this format where `--out-format` is not given.
        holds: Those of `PARTS` that it keeps. The user is told of any other that is lost.
        check: Refuses a document that it cannot take, before any long work.
    """

    write: Callable[[Iterable[Document], Any, WriteSettings], None]
    suffixes: tuple[str, ...] = ()
    folder: bool = False
    holds: frozenset[str] = PARTS
    check: Callable[[Document], None] = lambda document: None


@dataclass(frozen=True, kw_only=True)
class Format:
    """A kind of file. Name an instance in the entry-point group `geistmed.formats`.

        def read(file, settings, task):
            for line in file.read_text(encoding="utf-8").splitlines():
                label, _, text = line.partition(" ")
                yield Document("", text, label=label.removeprefix("__label__"))

        FASTTEXT = Format(read=read, suffixes=(".ft",))

    Attributes:
        read: Yields the documents of one file, given its path, the `ReadSettings` and the task's
            name. Where the task is None, labels are not needed and must cause no error. A
            document whose id is empty is given one, and its spans are checked against its text.
            Raise `GeistmedError` for a fault in the file, or yield it for one in a single record.
            A compressed file arrives as it is.
        suffixes: The endings of its files, in lower case. `.gz` and its like are looked past.
        recognises: For an ending that formats share, says whether a file is of this one. It takes
            the arguments of `read`. Installed formats are asked before the built-in ones.
        one_document: A file is one document, which is named after it unless it has an id.
        writer: Makes the format one that `--out-format` takes.
    """

    read: Callable[[Path, ReadSettings, str | None], Iterable[Read]]
    suffixes: tuple[str, ...] = ()
    recognises: Callable[[Path, ReadSettings, str | None], bool] | None = None
    one_document: bool = False
    writer: Writer | None = None
