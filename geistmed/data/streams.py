"""Opening a file as bytes or as text. xopen decompresses it, and chardet tells its encoding."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path, PurePath
from typing import IO, Any, TextIO

import chardet

from geistmed.errors import GeistmedError

BOM = "\ufeff"
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
ENCODINGS = ("ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
HEAD_BYTES = 2**20

AnyPath = Path | zipfile.Path


class OpenFile:
    """A file that several formats look at in turn, and that is opened only once for all of them.

    A reader may use its `name` and `stem`, which any path has too, and `parent_of`.
    """

    def __init__(self, path: AnyPath, stream: IO[bytes]) -> None:
        self.path, self.stream = path, stream
        self.name, self.stem = path.name, path.stem

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def _start(self) -> bytes:
        """The first megabyte, and a byte more, which tells chardet that a character may be cut."""
        with open_bytes(self) as stream:
            return stream.read(HEAD_BYTES + 1)

    @cached_property
    def encoding(self) -> str:
        return _encoding(self._start, HEAD_BYTES)

    @cached_property
    def head(self) -> str:
        return self._start.decode(self.encoding, "replace").removeprefix(BOM)


File = AnyPath | OpenFile


def _encoding(content: bytes, max_bytes: int) -> str:
    """Return the encoding that chardet finds, where UTF-8 stands for ASCII too and keeps a BOM."""
    found = chardet.detect(content, max_bytes=max_bytes, include_encodings=ENCODINGS)["encoding"]
    return "utf-8" if found in (None, "ascii", "UTF-8-SIG") else str(found)


def unpacked(file: PurePath) -> PurePath:
    """Return the path without the ending of a compression: `a.csv` for `a.csv.gz`."""
    return file.with_suffix("") if file.suffix.lower() in COMPRESSIONS else file


def suffix_of(file: File | PurePath) -> str:
    """Return the ending that tells the format, in lower case: `.csv` for `a.CSV.gz`."""
    return _suffix(file.name)


@lru_cache(maxsize=8)  # each format asks
def _suffix(name: str) -> str:
    return unpacked(PurePath(name)).suffix.lower()


def parent_of(file: File) -> AnyPath:
    path: Any = file.path if isinstance(file, OpenFile) else file  # zipfile's stubs lose the type
    return path.parent


def is_archive(file: File | PurePath) -> bool:
    return file.name.lower().endswith(".zip")


def _is_compressed(file: File) -> bool:
    return file.name.lower().endswith(COMPRESSIONS)


@contextmanager
def opened(file: File) -> Iterator[OpenFile]:
    """Open a file, unless it is open."""
    if isinstance(file, OpenFile):
        yield file
        return
    with file.open("rb") as stream:
        yield OpenFile(file, stream)


@contextmanager
def open_bytes(file: File) -> Iterator[IO[bytes]]:
    """Yield a file's content from its beginning. An open file has one such reader at a time."""
    with opened(file) as file:
        file.stream.seek(0)
        if not _is_compressed(file):
            yield file.stream
            return
        from xopen import xopen

        compression: Any = file.name.lower().rpartition(".")[2]
        try:
            with xopen(file.stream, "rb", threads=0, format=compression) as stream:
                yield stream
        except Exception as error:  # each compression has its own
            if isinstance(error, GeistmedError | UnicodeError) or getattr(error, "errno", None):
                raise
            raise GeistmedError(
                f"{file} is damaged or no .{compression} file ({error}). Copy or compress it again."
            ) from error


@contextmanager
def _decoded(file: File, encoding: str, errors: str, newline: str | None) -> Iterator[TextIO]:
    with open_bytes(file) as stream:
        text = io.TextIOWrapper(stream, encoding, errors, newline)
        try:
            yield text
        finally:
            if not stream.closed:
                text.detach()  # or it would close the file for the next reader


@contextmanager
def open_text(file: File, newline: str | None = None, keep_bom: bool = False) -> Iterator[TextIO]:
    """Open a file as text in its own encoding. Bytes that do not fit are named with their line."""
    with opened(file) as file:
        encoding = "utf-8-sig" if file.encoding == "utf-8" and not keep_bom else file.encoding
        try:
            with _decoded(file, encoding, "strict", newline) as text:
                yield text
        except UnicodeDecodeError as error:
            with _decoded(file, encoding, "replace", None) as text:
                number = next((at for at, line in enumerate(text, 1) if "\ufffd" in line), 1)
            raise GeistmedError(
                f"{file}, line {number}: this is no text, or in another encoding than the rest. "
                "Export or save the whole file as text in UTF-8."
            ) from error


def head(file: File) -> str:
    """Return about the first megabyte of a file's text, by which its layout is recognised."""
    with opened(file) as file:
        return file.head


def is_larger(file: File, size: int) -> bool:
    """Say whether a file's content, once decompressed, has more bytes than `size`."""
    with open_bytes(file) as stream:
        stream.seek(size)
        return bool(stream.read(1))


def decode(content: bytes, charset: str | None, where: str) -> str:
    """Return embedded bytes as text, in the character set that they declare, if they do."""
    charset = charset or _encoding(content, len(content) + 1)
    try:
        return content.decode(charset).removeprefix(BOM)
    except (LookupError, UnicodeError):
        raise GeistmedError(
            f"{where} is no text in the character set {charset}. Export it again as UTF-8."
        ) from None
