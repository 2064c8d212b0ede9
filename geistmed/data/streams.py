"""Opening a file as bytes or as text, also in a zip, which is read in place as a folder."""

import fnmatch
import io
import os
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self, TextIO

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


MAX_BYTES = 2 * 2**30
MAX_FILES = 200_000
_LocalPath: Any = type(Path())  # before Python 3.12, Path itself cannot be subclassed


def is_archive(file: Path) -> bool:
    return file.suffix.lower() == ".zip"


def check_size(archive: zipfile.ZipFile, file: Path) -> None:
    """Refuse a zip that is too large. zipfile unpacks no more than its members declare."""
    members = archive.infolist()
    size = sum(member.file_size for member in members)
    if size > MAX_BYTES or len(members) > MAX_FILES:
        raise GeistmedError(
            f"{file} unpacks to {size / 2**30:.1f} GB in {len(members):,} files, and the limit is "
            f"{MAX_BYTES / 2**30:g} GB in {MAX_FILES:,}. Unpack it yourself, and give the folder."
        )


class ArchivePath(_LocalPath):
    """A path such as `export.zip/letters/a.txt`, which can be listed and read but is on no disk.

    Unlike `zipfile.Path` it is a `pathlib.Path`, so readers need not tell the two apart. Each
    open zip has a subclass, because a derived path keeps the class of its origin and nothing else.
    """

    archive: ClassVar[zipfile.ZipFile]
    outer_class: ClassVar[type[Path]]  # of paths on the disk, or in the zip that holds this one
    members: ClassVar[dict[str, zipfile.ZipInfo]]  # by their absolute paths, as `folders` is
    folders: ClassVar[dict[str, set[str]]]

    @property
    def _outside(self) -> Path:
        """The same path where the zip lies, for one that leads out of it."""
        return self.outer_class(os.path.abspath(self))

    def is_file(self, **_: Any) -> bool:
        is_member = os.path.abspath(self) in self.members
        return is_member or (not self.is_dir() and self._outside.is_file())

    def is_dir(self, **_: Any) -> bool:
        return os.path.abspath(self) in self.folders or self._outside.is_dir()

    def exists(self, **_: Any) -> bool:
        return self.is_file() or self.is_dir()

    def resolve(self, strict: bool = False) -> Self:
        return type(self)(os.path.abspath(self))

    def stat(self, **_: Any) -> os.stat_result:
        if not (member := self.members.get(os.path.abspath(self))):
            return self._outside.stat()
        return os.stat_result((stat.S_IFREG | 0o400, 0, 0, 1, 0, 0, member.file_size, 0, 0, 0))

    def iterdir(self) -> Any:
        if (names := self.folders.get(os.path.abspath(self))) is None:
            names = {path.name for path in self._outside.iterdir()}
        return (self / name for name in sorted(names))

    def glob(self, pattern: str, **_: Any) -> Any:
        """Yield the paths that match a pattern without `**`."""
        first, _slash, rest = pattern.partition("/")
        for path in self.iterdir() if self.is_dir() else ():
            if fnmatch.fnmatchcase(path.name, first):
                yield from path.glob(rest) if rest else [path]

    def open(self, mode: str = "r", buffering: int = -1, *args: Any, **options: Any) -> Any:
        if not (member := self.members.get(os.path.abspath(self))):
            return self._outside.open(mode, buffering, *args, **options)
        stream = self.archive.open(member)
        return stream if "b" in mode else io.TextIOWrapper(stream, *args, **options)


def _as_folder(archive: zipfile.ZipFile, file: Path) -> ArchivePath:
    class Member(ArchivePath):
        pass

    Member.archive, Member.outer_class = archive, type(file)
    Member.members, Member.folders = {}, {os.path.abspath(file): set()}
    for member in archive.infolist():
        path = os.path.abspath(file)
        name = member.filename.replace("\\", "/")  # as old tools on Windows write it
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        if parts and not name.endswith("/"):
            for part in parts:
                Member.folders.setdefault(path, set()).add(part)
                path += os.sep + part
            Member.members[path] = member
    return Member(str(file))


@contextmanager
def open_archive(file: Path) -> Iterator[ArchivePath]:
    """Open a zip as a folder. A zip inside another is held in memory."""
    with ExitStack() as stack:
        try:
            is_nested = isinstance(file, ArchivePath)
            archive = zipfile.ZipFile(io.BytesIO(file.read_bytes()) if is_nested else file)
            stack.enter_context(archive)
            check_size(archive, file)
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} has a wrong checksum")
        except (GeistmedError, PermissionError):
            raise
        except Exception as error:  # each compression has its own
            raise GeistmedError(
                f"{file} is damaged, has a password or is no zip archive ({str(error)[:100]}). "
                "Unpack it yourself, and give the folder."
            ) from error
        yield _as_folder(archive, file)


@contextmanager
def real_path(file: Path) -> Iterator[Path]:
    """Give a file in a zip a path that any program can open, as format plugins are promised.

    The file and its siblings of the same stem are links to memory, which goes with the process.
    Only Linux has such files. Elsewhere they are copies in a private folder, for this block.
    """
    if not isinstance(file, ArchivePath):
        yield file
        return
    shared_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # names tell, too
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="geistmed-", dir=shared_memory)
        folder = Path(stack.enter_context(scratch))
        names = file.folders[os.path.abspath(file.parent)]
        siblings = (file.with_name(name) for name in names if name.startswith(f"{file.stem}."))
        for sibling in filter(ArchivePath.is_file, {file, *siblings}):
            if hasattr(os, "memfd_create"):
                descriptor = os.memfd_create("geistmed")
                stack.callback(os.close, descriptor)
                (folder / sibling.name).symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")
            with sibling.open("rb") as member, (folder / sibling.name).open("wb") as copy:
                shutil.copyfileobj(member, copy)
        yield folder / file.name


def decode(content: bytes, charset: str | None, where: str) -> str:
    """Return embedded bytes as text, in the character set that they declare, if they do."""
    charset = charset or chardet.detect(content, include_encodings=ENCODINGS)["encoding"]
    try:
        return content.decode(charset or "utf-8").removeprefix(BOM)
    except (LookupError, UnicodeError):
        raise GeistmedError(
            f"{where} is no text in the character set {charset}. Export it again as UTF-8."
        ) from None
