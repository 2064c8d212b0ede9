"""Formats that are known and not read. Taken as plain text, they would train a model on markup."""

import re
from pathlib import Path

from geistmed.data.streams import open_bytes, suffix_of
from geistmed.errors import GeistmedError

_AS_TEXT = "Save its text as .txt, or pass --format text to read it with its markup."
_AS_CAS = "Export the project as UIMA CAS JSON instead."

_BY_ENDING = {
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), "Unpack it, and give the folder."),
    **dict.fromkeys((".xls", ".ods", ".numbers"), "Save it as .xlsx or .csv."),
    **dict.fromkeys((".doc", ".odt", ".pages", ".msg"), "Save it as .docx or .txt."),
    **dict.fromkeys((".rtf", ".html", ".htm", ".xhtml", ".hl7", ".cda", ".eml"), _AS_TEXT),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".tif", ".tiff"), "An image needs OCR first."),
    **dict.fromkeys((".spacy", ".pkl", ".pickle", ".sqlite", ".db"), "Export it as JSON Lines."),
    ".ser": _AS_CAS,
}
MARKUP = {
    "RTF": r"\{\\rtf",
    "HL7": r"[\x0b]?(?:MSH|FHS|BHS)\|\^~",
    "XML or HTML": r"(?i:<\?xml|<!doctype|<!--|<([a-z][\w:-]*)(?:\s[^<>]*=[^<>]*)?>(?=.*</))",
}
_BY_START = {
    "WebAnno TSV": (r"#FORMAT=WebAnno|# \w+(?:\.\w+)+ \||#id=\S+\s+#text=", _AS_CAS),
    "a PDF": ("%PDF-", "Let its name end in .pdf."),
    "a zip archive": ("PK\x03\x04", "Let its name end in .zip, .docx or .xlsx."),
    "an old Office file": ("\xd0\xcf\x11\xe0", "Save it as .docx or .xlsx."),
    **{name: (start, _AS_TEXT) for name, start in MARKUP.items()},
}


def refuse_ending(file: Path) -> None:
    if remedy := _BY_ENDING.get(suffix := suffix_of(file)):
        raise GeistmedError(f"{file}: {suffix} files are not read. {remedy}")


def refuse_content(file: Path) -> None:
    with open_bytes(file) as stream:  # as bytes, since it need not be text
        start = stream.read(20_000).replace(b"\0", b"").decode("latin-1")
    start = start.lstrip("\xef\xbb\xbf\xff\xfe \t\r\n")
    for name, (sign, remedy) in _BY_START.items():
        if re.match(sign, start, re.DOTALL):
            raise GeistmedError(f"{file} is {name}, which is not read this way. {remedy}")
