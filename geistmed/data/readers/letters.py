"""Word and PDF files, each of which is one document. `data/pages/` extracts their text."""

from collections.abc import Iterator
from functools import partial
from pkgutil import resolve_name

from geistmed.data.document import Document
from geistmed.data.formats import Annotation, Format, ReadSettings
from geistmed.data.streams import File, open_bytes
from geistmed.errors import GeistmedError

# By name, so that a library is imported only when a file needs it.
_EXTRACTORS = {
    "docx": "geistmed.data.pages.word:word_text",
    "pdf": "geistmed.data.pages.pdf:pdf_text",
}


def letter_text(content: bytes, kind: str, where: str) -> str:
    """Return the text of a `docx` or `pdf` file's bytes. `where` names them in messages."""
    extract = resolve_name(_EXTRACTORS[kind])
    try:
        return str(extract(content, where))
    except GeistmedError:
        raise
    except Exception as error:  # zipfile, the XML parser and PDFium each raise their own
        raise GeistmedError(
            f"{where} is damaged or has a password ({str(error)[:100]}). Save it again."
        ) from error


def _read(
    kind: str, file: File, settings: ReadSettings, annotation: Annotation | None
) -> Iterator[Document]:
    with open_bytes(file) as stream:
        content = stream.read()
    yield Document("", letter_text(content, kind, str(file)))


DOCX = Format(read=partial(_read, "docx"), suffixes=(".docx",), one_document=True)
PDF = Format(read=partial(_read, "pdf"), suffixes=(".pdf",), one_document=True)
