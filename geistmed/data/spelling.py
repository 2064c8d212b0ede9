"""Ids and labels spelled with the characters that a tool allows, in a way that can be undone.

A forbidden character is written as in Office's XML: `Fall#3` becomes `Fall_x0023_3`. The name
itself then says what it stands for, so it comes back from the tool without any list beside it.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from geistmed.data.document import Document

log = logging.getLogger(__name__)

MAX_NAME_BYTES, MAX_FOLDER_DEPTH = 200, 4
_ESCAPE = re.compile(r"_x((?:[0-9A-F]{4})+)_")


class Spelling:
    """A way to escape the characters that match a regular expression."""

    def __init__(self, forbidden: str) -> None:
        self._forbidden = re.compile(rf"(?:{forbidden}|_(?=x[0-9A-F]{{4}}))+", re.DOTALL)

    def escape(self, name: str) -> str:
        def as_hex(match: re.Match[str]) -> str:
            return f"_x{match[0].encode('utf-16-be', 'surrogatepass').hex().upper()}_"

        return self._forbidden.sub(as_hex, name)

    def unescape(self, spelled: str) -> str:
        """Undo `escape`. A name that `escape` cannot have made is the user's, and stays."""
        name = _ESCAPE.sub(
            lambda match: bytes.fromhex(match[1]).decode("utf-16-be", "replace"), spelled
        )
        return name if name == spelled or self.escape(name) == spelled else spelled


# Devices on Windows, and names that a reader passes over or takes for a part of a project.
_RESERVED_FILE = (
    r"(?:con|prn|aux|nul|com\d|lpt\d|readme|licen[cs]e|state|dataset_\w+)(?:\.|\Z)"
    r"|__macosx|exportedproject|initial_cas|curation_user"
)
# What INCEpTION and the file systems all accept. An id that ends like one of our files could
# give a folder the name of a file.
FILE_NAME = Spelling(
    rf"[^\w .,()-]|\A[. -]|[. ]\Z|(?i:\A(?={_RESERVED_FILE}).|\.(?=(?:txt|ann|json|conf)\Z))"
)


def _file_stem(document_id: str, subfolders: bool) -> str:
    parts = document_id.split("/", MAX_FOLDER_DEPTH) if subfolders else [document_id]
    if not all(part and FILE_NAME.escape(part) == part for part in parts):
        parts = [FILE_NAME.escape(document_id) or "_"]
    return "/".join(part.encode()[:MAX_NAME_BYTES].decode(errors="ignore") for part in parts)


def with_files(
    documents: Iterable[Document], folder: Path, suffix: str, *, subfolders: bool
) -> Iterator[tuple[Document, Path]]:
    """Yield each document with a new file inside `folder`, which is named after its id.

    With `subfolders`, a plain id such as `2024/Weil` gets a subfolder.
    """
    first_renamed = None
    for number, document in enumerate(documents, 1):
        stem = _file_stem(document.id, subfolders)
        while (file := folder / (stem + suffix)).exists():
            stem += f"-{number}"
        if FILE_NAME.unescape(stem) != document.id:
            first_renamed = first_renamed or (number, stem + suffix)
        file.parent.mkdir(parents=True, exist_ok=True)
        yield document, file
    if first_renamed:
        log.warning(
            "Some ids are repeated, empty or too long, so their files have other names. The first "
            "is document %d, in %s.",
            *first_renamed,
        )
