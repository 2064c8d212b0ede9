"""Which files of a folder hold documents, the format of each, and which formats are refused."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from geistmed import plugins
from geistmed.data.archives import is_archive, real_path
from geistmed.data.document import Document
from geistmed.data.formats import Annotation, Format, Read, ReadSettings
from geistmed.data.readers.jsonl import JSONL
from geistmed.data.readers.study import study_files
from geistmed.data.streams import open_bytes, opened, suffix_of
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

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


def _refuse_ending(file: Path) -> None:
    if remedy := _REFUSED_ENDINGS.get(suffix := suffix_of(file)):
        raise GeistmedError(f"{file}: {suffix} files are not read. {remedy}")


def _refuse_content(file: Path) -> None:
    with open_bytes(file) as stream:  # as bytes, since it need not be text
        start = stream.read(20_000).replace(b"\0", b"").decode("latin-1")
    start = start.lstrip("\xef\xbb\xbf\xff\xfe \t\r\n")
    for name, (pattern, remedy) in _REFUSED_STARTS.items():
        if re.match(pattern, start, re.DOTALL):
            raise GeistmedError(f"{file} is {name}, which is not read this way. {remedy}")


def _with_real_paths(plugin: Format) -> Format:
    """Wrap a plugin's format, so that it gets a path that it can open for a file in a zip too."""

    def read(file: Path, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Read]:
        with real_path(file) as path:

            def in_archive(message: object) -> str:
                return str(message).replace(str(path.parent), str(file.parent))

            try:
                for record in plugin.read(path, settings, annotation):
                    if isinstance(record, Document):
                        yield replace(record, origin=in_archive(record.origin))
                    else:
                        yield GeistmedError(in_archive(record))
            except GeistmedError as error:
                raise GeistmedError(in_archive(error)) from error

    def recognises(file: Path, settings: ReadSettings, annotation: Annotation | None) -> bool:
        with real_path(file) as path:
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
    candidate: Format, file: Path, settings: ReadSettings, annotation: Annotation | None
) -> bool:
    return candidate.recognises is None or candidate.recognises(file, settings, annotation)


def data_files(
    files: Sequence[Path], chosen: Format | None, source: str, annotation: Annotation | None
) -> list[Path]:
    """List the files of a folder that are read. The others are counted in a warning."""
    text_stems = {file.with_suffix("") for file in files if file.suffix.lower() == ".txt"}

    def has_text_twin(file: Path, *suffixes: str) -> bool:
        return suffix_of(file) in suffixes and file.with_suffix("") in text_stems

    # brat's two files are one document, which is read through its text.
    files = [file for file in files if not has_text_twin(file, ".ann")]
    files = study_files(files)
    files = [file for file in files if not _NO_DATA.fullmatch(file.name)]
    candidates = [chosen] if chosen else _formats()
    suffixes = {suffix for candidate in candidates for suffix in candidate.suffixes}
    known = [file for file in files if suffix_of(file) in suffixes]

    def is_side_file(file: Path) -> bool:
        if suffix_of(file) == ".xml" and not chosen:  # most XML is of no format that is read
            takers = (candidate for candidate in candidates if ".xml" in candidate.suffixes)
            return not any(_recognises(taker, file, ReadSettings(), annotation) for taker in takers)
        # Beside labelled data a PDF is the guidelines, and beside its text it is the original.
        is_letter = suffix_of(file) in LETTER_SUFFIXES
        return is_letter and (annotation is not None or has_text_twin(file, *LETTER_SUFFIXES))

    readable = [file for file in known if not is_side_file(file)] or known
    # Beside other data, an archive is likely a copy of it.
    readable = readable or list(filter(is_archive, files)) or (files if chosen else [])
    if not readable:
        for file in files[:1]:
            _refuse_ending(file)
            _refuse_content(file)
        raise GeistmedError(f"{source} holds no file in a known format. Name one with --format.")
    if unread := sorted(set(files) - set(readable)):
        log.warning(
            "%s: %d of %d files are not read, because of their endings. The first is %s.",
            *(source, len(unread), len(files), unread[0].name),
        )
    return readable


def detect_format(file: Path, settings: ReadSettings, annotation: Annotation | None) -> Format:
    """Return the format of a file, going by its ending and then by its content."""
    suffix = suffix_of(file)
    if not any(suffix in candidate.suffixes for candidate in _formats()):
        _refuse_ending(file)
        suffix = ""  # an ending such as `.de` or `.train` says nothing
    with opened(file) as shared:
        for candidate in _formats():
            if candidate is JSONL:  # the formats from here on go by the look of a text
                _refuse_content(shared.path)
            takes_ending = suffix in candidate.suffixes
            if takes_ending and _recognises(candidate, shared.path, settings, annotation):
                return candidate
    raise GeistmedError(f"{file} is in no known format. Name one with --format.")
