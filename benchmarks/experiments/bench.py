"""Writing the documents that a measurement has drawn."""

from collections.abc import Iterable
from pathlib import Path

from geistmed import Document
from geistmed.outputs import staged_file


def write_documents(file: Path, documents: Iterable[Document]) -> Path:
    with staged_file(file) as stream:
        stream.writelines(f"{document.to_json()}\n" for document in documents)
    return file
