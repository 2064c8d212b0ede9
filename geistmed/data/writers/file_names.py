"""A file for each document, named after its id."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from geistmed.data.document import Document

log = logging.getLogger(__name__)

MAX_BYTES, MAX_DEPTH = 150, 4
_UNSAFE = re.compile(r"[^\w .,+()@#-]|^[. ]|[. ]$")
# Devices on Windows, and names that a reader passes over or takes for a project's.
_RESERVED = re.compile(
    r"(?i)(con|prn|aux|nul|com\d|lpt\d|readme|licen[cs]e|state|dataset_\w+)(\..*)?"
    r"|(__macosx|exportedproject|initial_cas|curation_user).*|.*\.(txt|ann|json|conf)"
)


def _safe(name: str) -> str:
    name = _UNSAFE.sub("_", name.encode()[:MAX_BYTES].decode(errors="ignore")) or "_"
    return f"_{name}_" if _RESERVED.fullmatch(name) else name


def placed(
    documents: Iterable[Document], folder: Path, suffix: str
) -> Iterator[tuple[Document, Path]]:
    """Each document with a new file inside `folder`. An id such as `2024/Weil` gets a subfolder."""
    renamed: list[tuple[int, str]] = []
    for number, document in enumerate(documents, 1):
        name = "/".join(map(_safe, document.id.split("/", MAX_DEPTH)))
        while (file := folder / (name + suffix)).exists():
            name += f"-{number}"
        if name != document.id:
            renamed[1:] = []
            renamed.append((number, name + suffix))
        file.parent.mkdir(parents=True, exist_ok=True)
        yield document, file
    if renamed:
        log.warning(
            "Some ids are repeated or no file names, so their files have other names. The first "
            "is document %d, in %s.",
            *renamed[0],
        )
