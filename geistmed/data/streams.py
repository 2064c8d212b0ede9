"""Opening a file as bytes or as text, whether it is compressed, in a zip, or neither."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, TextIO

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


@contextmanager
def open_bytes(file: Path) -> Iterator[BinaryIO]:
    """Open a file's content, decompressed if need be."""
    try:
        with file.open("rb") as stored, xopen(stored, "rb", threads=0) as stream:
            yield stream
    except Exception as error:  # each compression has its own
        is_explained = isinstance(error, GeistmedError | UnicodeError)
        if is_explained or getattr(error, "errno", None) or file == unpacked(file):
            raise
        raise GeistmedError(
            f"{file} is damaged or no {file.suffix} file ({error}). Copy or compress it again."
        ) from error


def is_larger(file: Path, size: int) -> bool:
    """Say whether a file's content, once decompressed, has more bytes than `size`."""
    if file == unpacked(file):
        return file.stat().st_size > size
    with open_bytes(file) as stream:
        while size >= 0 and (chunk := stream.read(HEAD_BYTES)):
            size -= len(chunk)
    return size < 0


@lru_cache(maxsize=2)  # several formats look at the same file in turn
def _encoding(file: Path, version: tuple[int, ...]) -> str:
    """Ask chardet for the encoding, at the place where the file first leaves ASCII."""
    with open_bytes(file) as stream:
        sample = stream.read(HEAD_BYTES)
        while sample.isascii() and (block := stream.read(HEAD_BYTES)):
            sample = block
        sample += stream.read(HEAD_BYTES)
    detected = chardet.detect(sample, max_bytes=2 * HEAD_BYTES, include_encodings=ENCODINGS)
    return detected["encoding"] or "utf-8"


def head(file: Path) -> str:
    """Return about the first megabyte of a file's text, by which its layout is recognised."""
    with open_text(file, newline="") as stream:
        return stream.read(HEAD_BYTES)


@contextmanager
def open_text(file: Path, newline: str | None = None, keep_bom: bool = False) -> Iterator[TextIO]:
    """Open a file as text in its own encoding. Bytes that do not fit are named with their line."""
    status = file.stat()
    # On Windows, `st_ctime` is when the file was made.
    encoding = _encoding(file.absolute(), (status.st_ctime_ns, status.st_mtime_ns, status.st_size))
    if encoding.lower().startswith("utf-8"):
        encoding = "utf-8" if keep_bom else "utf-8-sig"
    try:
        with open_bytes(file) as raw, io.TextIOWrapper(raw, encoding, newline=newline) as stream:
            yield stream
    except UnicodeDecodeError as error:
        with open_bytes(file) as raw:
            if b"\0\0\0" in raw.read(HEAD_BYTES):  # Not even UTF-16 has so many in a row.
                raise GeistmedError(
                    f"{file} is no text file. Export its text from the program that made it."
                ) from error
        with open_bytes(file) as raw:
            lines = enumerate(io.TextIOWrapper(raw, encoding, "replace"), 1)
            number = next((number for number, line in lines if "\ufffd" in line), 1)
        raise GeistmedError(
            f"{file}, line {number}: this is no text, or in another encoding than the rest. "
            "Repair it, or save the whole file as UTF-8."
        ) from error
