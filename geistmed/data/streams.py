"""Opening a file as bytes or as text, whether it is compressed, in a zip, or neither."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import chardet
from xopen import xopen

from geistmed.errors import GeistmedError

BOM = "\ufeff"
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
ENCODINGS = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
HEAD_BYTES = 2**20


def unpacked(file: Path) -> Path:
    """Return the path without the ending of a compression: `a.csv` for `a.csv.gz`."""
    return file.with_suffix("") if file.suffix.lower() in COMPRESSIONS else file


def suffix_of(file: Path) -> str:
    """Return the ending that tells the format, in lower case: `.csv` for `a.CSV.gz`."""
    return unpacked(file).suffix.lower()


class _Cursor(io.RawIOBase):
    """One reader's place in an open file that others read too. Closing it leaves the file open."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._place = stream, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            self._stream.seek(self._place)
        self._place = self._stream.seek(offset, whence)
        return self._place

    def readinto(self, buffer: Any) -> int:
        self._stream.seek(self._place)
        self._place += (count := self._stream.readinto(buffer))
        return int(count)


class OpenFile:
    """What all who look at one file share. Each part is made on its first use."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path, self._stack = path, stack

    @cached_property
    def stream(self) -> BinaryIO:
        return self._stack.enter_context(self.path.open("rb"))

    @cached_property
    def encoding(self) -> str:
        """What chardet says of the place where the file first leaves ASCII."""
        with open_bytes(self.path) as stream:
            sample = stream.read(HEAD_BYTES)
            while sample.isascii() and (block := stream.read(HEAD_BYTES)):
                sample = block
            sample += stream.read(HEAD_BYTES)
        detected = chardet.detect(sample, max_bytes=2 * HEAD_BYTES, include_encodings=ENCODINGS)
        return detected["encoding"] or "utf-8"

    @cached_property
    def head(self) -> str:
        with open_text(self.path, newline="") as stream:
            return stream.read(HEAD_BYTES)


_open_files: dict[int, OpenFile] = {}  # by the identity of their `path`


@contextmanager
def opened(file: Path) -> Iterator[OpenFile]:
    """Open a file at most once for all calls in this module that get the result's `path`.

    Formats are handed a plain path, as plugins are promised, and several look at it in turn.
    """
    if id(file) in _open_files:
        yield _open_files[id(file)]
        return
    with ExitStack() as stack:
        path = copy(file)  # so that another pass over the same file shares nothing with this one
        _open_files[id(path)] = OpenFile(path, stack)
        stack.callback(_open_files.pop, id(path))
        yield _open_files[id(path)]


@contextmanager
def open_bytes(file: Path) -> Iterator[BinaryIO]:
    """Open a file's content, decompressed if need be."""
    compression: Any = None if file == unpacked(file) else file.suffix.lower()[1:]
    try:
        with opened(file) as shared:
            stored = io.BufferedReader(_Cursor(shared.stream), 2**16)
            with xopen(stored, "rb", threads=0, format=compression) as stream:
                yield stream
    except Exception as error:  # each compression has its own
        is_explained = isinstance(error, GeistmedError | UnicodeError)
        if is_explained or getattr(error, "errno", None) or not compression:
            raise
        raise GeistmedError(
            f"{file} is damaged or no {file.suffix} file ({error}). Copy or compress it again."
        ) from error


@contextmanager
def open_text(file: Path, newline: str | None = None, keep_bom: bool = False) -> Iterator[TextIO]:
    """Open a file as text in its own encoding. Bytes that do not fit are named with their line."""
    with opened(file) as shared, open_bytes(shared.path) as stream:
        encoding = shared.encoding
        if encoding.lower().startswith("utf-8"):
            encoding = "utf-8" if keep_bom else "utf-8-sig"
        try:
            yield io.TextIOWrapper(stream, encoding, newline=newline)
        except UnicodeDecodeError as error:
            with open_bytes(shared.path) as again:
                lines = enumerate(io.TextIOWrapper(again, encoding, "replace"), 1)
                number = next((number for number, line in lines if "\ufffd" in line), 1)
            raise GeistmedError(
                f"{file}, line {number}: this is no text, or in another encoding than the rest. "
                "Export or save the whole file as text in UTF-8."
            ) from error


def head(file: Path) -> str:
    """Return about the first megabyte of a file's text, by which its layout is recognised."""
    with opened(file) as shared:
        return shared.head


def is_larger(file: Path, size: int) -> bool:
    """Say whether a file's content, once decompressed, has more bytes than `size`."""
    if file == unpacked(file):
        return file.stat().st_size > size
    with open_bytes(file) as stream:
        while size >= 0 and (chunk := stream.read(HEAD_BYTES)):
            size -= len(chunk)
    return size < 0
