"""Zip archives, which are read in place as the folder that they hold. Nothing is unpacked."""

import fnmatch
import io
import os
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

from geistmed.errors import GeistmedError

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
