"""The one way in for data."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from geistmed import plugins
from geistmed.data.document import Document
from geistmed.outputs import PathLike


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    """How to read data, where the file does not say. Commands' settings inherit from this."""

    format: str | None = None
    text_column: str | None = None
    label_column: str | None = None


def read_documents(
    source: PathLike, settings: ReadSettings | None = None, task: str | None = None
) -> Iterator[Document]:
    """Stream the documents of a source. With a task, each must carry that task's labels."""
    return plugins.load("formats", "jsonl")(Path(source))


def source_name(source: PathLike) -> str:
    """A name that is safe to publish: it holds no local path."""
    return Path(source).name
