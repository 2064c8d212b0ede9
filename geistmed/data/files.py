"""A file, compressed or not -> bytes and text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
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

_GARBLED_UMLAUT = re.compile("Ã[¤¶¼Ÿ]")  # UTF-8's ä, ö, ü and ß, seen as Windows-1252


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
    if len(data) < HEAD_BYTES:
        return data
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # no character may be cut
        return data[: data.rfind(b" ") // 2 * 2]
    return data.rstrip(bytes(range(128, 256)))


@lru_cache(maxsize=2)  # several formats look at the same file in turn
def _decode(data: bytes) -> tuple[str, str] | None:
    # Only whether the bytes decode counts. The library's judgement of how natural a text looks
    # turns some short ones with emoji into Windows-1252.
    match = from_bytes(
        data,
        cp_isolation=ENCODINGS,
        steps=1,
        chunk_size=1,
        threshold=99.0,
        preemptive_behaviour=False,
    ).best()
    return (match.encoding, str(match)) if match else None


def _examine(file: Path) -> tuple[str, str]:
    found = _decode(_head_bytes(file))
    if found is None or found[1].count("\0") > 2 + len(found[1]) / 20:
        raise GeistmedError(
            f"{file} is no text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. "
            "Save it as UTF-8."
        )
    if found[0] == "cp1252" and _GARBLED_UMLAUT.search(found[1]):
        raise _mixed_encodings(file, "utf_8")
    return found


def _mixed_encodings(file: Path, encoding: str) -> GeistmedError:
    with open_bytes(file) as stream:
        lines = enumerate(io.TextIOWrapper(stream, encoding, "replace"), 1)
        number = next((number for number, line in lines if "\ufffd" in line), 1)
    return GeistmedError(
        f"{file}, line {number}: this line is damaged or in another encoding than the rest. "
        "Repair it, or save the whole file as UTF-8."
    )


def head(file: Path) -> str:
    """The text of about the first megabyte, by which a file's layout is recognised."""
    return _examine(file)[1].removeprefix(BOM)


@contextmanager
def open_text(file: Path, newline: str | None = None, keep_bom: bool = False) -> Iterator[TextIO]:
    encoding = _examine(file)[0]
    if encoding == "utf_8" and not keep_bom:
        encoding = "utf_8_sig"
    try:
        with open_bytes(file) as raw, io.TextIOWrapper(raw, encoding, newline=newline) as stream:
            yield stream
    except UnicodeDecodeError as error:
        raise _mixed_encodings(file, encoding) from error
