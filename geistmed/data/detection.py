"""Which files of a source hold documents, and the format of each."""

import logging
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from geistmed import plugins
from geistmed.data.formats import Format, ReadSettings
from geistmed.data.streams import suffix_of
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

# What exports and datasets hold beside their data.
_NO_DATA = re.compile(
    r"(readme|licen[cs]e)(\.\w+)?|typesystem\.xml|.*\.conf|dataset_(infos?|dict)\.json|state\.json",
    re.IGNORECASE,
)
_REMEDIES = {
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z"), "Unpack it, and give the folder."),
    **dict.fromkeys((".xls", ".ods"), "Save it as .xlsx or .csv."),
    **dict.fromkeys((".pdf", ".doc", ".docx", ".odt", ".rtf"), "Save its text as .txt."),
}


def named_format(name: str) -> Format:
    return plugins.load("formats", name.lower() if name.isupper() else name)


@cache
def _formats() -> list[Format]:
    """Installed formats first, since they are the more particular."""
    loaded = plugins.load_all("formats")
    return [loaded[name] for name in sorted(loaded, key=plugins.BUILT_IN["formats"].__contains__)]


def data_files(files: Sequence[Path], chosen: Format | None, source: str) -> list[Path]:
    """The files of a folder that are read. Those in no known format are named in a warning."""
    files = [file for file in files if not _NO_DATA.fullmatch(file.name)]
    known = {suffix for one in ([chosen] if chosen else _formats()) for suffix in one.suffixes}
    read = [file for file in files if suffix_of(file) in known] or (files if chosen else [])
    if not read:
        raise GeistmedError(f"{source} holds no file in a known format. Name one with --format.")
    if others := sorted(set(files) - set(read)):
        log.warning(
            "%s: %d of %d files are not read, because of their endings. The first is %s.",
            source,
            len(others),
            len(files),
            others[0].name,
        )
    return read


def detect_format(file: Path, settings: ReadSettings, task: str | None) -> Format:
    suffix = suffix_of(file)
    if not any(suffix in one.suffixes for one in _formats()):
        if suffix in _REMEDIES:
            raise GeistmedError(f"{file}: {suffix} files are not read. {_REMEDIES[suffix]}")
        suffix = ""  # an ending such as `.de` or `.train` says nothing
    for one in _formats():
        if suffix in one.suffixes and (not one.recognises or one.recognises(file, settings, task)):
            return one
    raise GeistmedError(f"{file} is in no known format. Name one with --format.")
