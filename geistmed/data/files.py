"""A file, compressed or not -> bytes and text."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from charset_normalizer import from_bytes

from geistmed.errors import GeistmedError

BOM = "\ufeff"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
HEAD_BYTES = 2**20


def _open_zstandard(file: Path) -> BinaryIO:
    import pyarrow

    return io.BufferedReader(pyarrow.input_stream(str(file), compression="zstd"))


COMPRESSIONS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
}


def unpacked(file: Path) -> Path:
    """`a.csv` for `a.csv.gz`."""
    return file.with_suffix("") if file.suffix.lower() in COMPRESSIONS else file


def suffix_of(file: Path) -> str:
    return unpacked(file).suffix.lower()


@contextmanager
def open_bytes(file: Path) -> Iterator[BinaryIO]:
    unpack = COMPRESSIONS.get(file.suffix.lower())
    try:
        with unpack(file) if unpack else file.open("rb") as stream:
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if not unpack or getattr(error, "errno", None):
            raise
        raise GeistmedError(
            f"{file} is damaged or no {file.suffix} file ({error}). Copy or compress it again."
        ) from error


def is_larger(file: Path, size: int) -> bool:
    """Whether the content, once unpacked, has more bytes than `size`."""
    if file == unpacked(file):
        return file.stat().st_size > size
    with open_bytes(file) as stream:
        while size >= 0 and (chunk := stream.read(HEAD_BYTES)):
            size -= len(chunk)
    return size < 0


def _head_bytes(file: Path) -> bytes:
    with open_bytes(file) as stream:
        data = stream.read(HEAD_BYTES)
    if len(data) == HEAD_BYTES:  # a cut before a space splits no character, in UTF-16 either
        data = data[: data.rfind(b" ")]
        data = data[: len(data) - len(data) % 2] if b"\0" in data[-64:] else data
    return data


@lru_cache(maxsize=2)  # several formats look at the same file in turn
def _decode(data: bytes) -> tuple[str, str] | None:
    match = from_bytes(data, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
    return match and (match.encoding, str(match))


def _examine(file: Path) -> tuple[str, str]:
    found = _decode(_head_bytes(file))
    if found is None:
        raise GeistmedError(f"{file} is no text in UTF-8, UTF-16 or Windows-1252.")
    return found


def head(file: Path) -> str:
    """The text of about the first megabyte, by which a file's layout is recognised."""
    return _examine(file)[1].removeprefix(BOM)


@contextmanager
def open_text(file: Path, newline: str | None = None, keep_bom: bool = False) -> Iterator[TextIO]:
    encoding = _examine(file)[0]
    if encoding == "utf_8" and not keep_bom:
        encoding = "utf_8_sig"
    try:
        with open_bytes(file) as stream:
            yield io.TextIOWrapper(stream, encoding, newline=newline)
    except UnicodeDecodeError as error:
        with open_bytes(file) as stream:
            lines = enumerate(io.TextIOWrapper(stream, encoding, "replace"), 1)
            number = next(number for number, line in lines if "\ufffd" in line)
        raise GeistmedError(
            f"{file}, line {number}: byte {error.object[error.start]:#04x} does not fit the "
            "encoding of the lines before it. Save the whole file as UTF-8."
        ) from error
