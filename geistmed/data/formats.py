"""What a format plugin supplies."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geistmed import plugins
from geistmed.data.document import Document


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
            Raise `GeistmedError` for a fault in the file. A compressed file arrives as it is.
        suffixes: The endings of its files, in lower case. `.gz` and its like are looked past.
        recognises: For an ending that formats share, says whether a file is of this one. It takes
            the arguments of `read`. Installed formats are asked before the built-in ones.
        one_document: A file is one document, which is named after it unless it has an id.
    """

    read: Callable[[Path, ReadSettings, str | None], Iterable[Document]]
    suffixes: tuple[str, ...] = ()
    recognises: Callable[[Path, ReadSettings, str | None], bool] | None = None
    one_document: bool = False
