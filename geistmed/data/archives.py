"""Zips, which are read in place through `zipfile.Path`, so that no letter lands on the disk."""

import fnmatch
import glob
import io
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from geistmed.data.streams import AnyPath, parent_of
from geistmed.errors import GeistmedError

MAX_BYTES = 2 * 2**30
MAX_FILES = 200_000


def check_size(archive: zipfile.ZipFile, file: object) -> None:
    """Refuse a zip that is too large. zipfile unpacks no more than its members declare."""
    members = archive.infolist()
    size = sum(member.file_size for member in members)
    if size > MAX_BYTES or len(members) > MAX_FILES:
        raise GeistmedError(
            f"{file} unpacks to {size / 2**30:.1f} GB in {len(members):,} files, and the limit is "
            f"{MAX_BYTES / 2**30:g} GB in {MAX_FILES:,}. Unpack it yourself, and give the folder."
        )


def _tidy_names(archive: zipfile.ZipFile) -> None:
    """Keep only files, and name them as unpacking would. Old tools on Windows write backslashes."""
    archive.NameToInfo = {}
    for member in archive.infolist():
        *folders, name = member.filename.replace("\\", "/").split("/")
        if name.strip("."):
            member.filename = "/".join([*(part for part in folders if part.strip(".")), name])
            archive.NameToInfo[member.filename] = member
    archive.filelist = list(archive.NameToInfo.values())


@contextmanager
def open_archive(file: AnyPath) -> Iterator[tuple[zipfile.Path, list[str]]]:
    """Yield a zip as a folder, and the names of its files. One inside another is held in memory."""
    with ExitStack() as stack:
        try:
            source = file if isinstance(file, Path) else io.BytesIO(file.read_bytes())
            archive = stack.enter_context(zipfile.ZipFile(source))
            check_size(archive, file)
            _tidy_names(archive)
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} has a wrong checksum")
        except (GeistmedError, PermissionError):
            raise
        except Exception as error:  # each compression has its own
            raise GeistmedError(
                f"{file} is damaged, has a password or is no zip archive ({str(error)[:100]}). "
                "Unpack it yourself, and give the folder."
            ) from error
        archive.filename = str(file)  # with which its paths begin in a message
        yield zipfile.Path(archive), list(archive.NameToInfo)


def absolute(path: AnyPath) -> AnyPath:
    """Return a path whose `parent` leads up, also from `.` or `..`."""
    return Path(os.path.abspath(path)) if isinstance(path, Path) else path


def matching(folder: AnyPath, pattern: str) -> Sequence[AnyPath]:
    """List the paths that match a glob without `**`. `zipfile.Path` has it from Python 3.12."""
    if isinstance(folder, Path):
        return sorted(folder.glob(pattern))
    pattern = glob.escape(folder.at) + pattern
    names = sorted(fnmatch.filter(folder.root.NameToInfo, pattern))
    return [
        zipfile.Path(folder.root, name) for name in names if name.count("/") == pattern.count("/")
    ]


@contextmanager
def real_path(file: AnyPath) -> Iterator[Path]:
    """Give a file in a zip a path that any program can open, as format plugins are promised.

    The file and its siblings of the same stem are links to memory, which goes with the process.
    Only Linux has such files. Elsewhere they are copies in a private folder, for this block.
    """
    if isinstance(file, Path):
        yield file
        return
    shared_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # names tell, too
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="geistmed-", dir=shared_memory)
        folder = Path(stack.enter_context(scratch))
        siblings = (file, *matching(parent_of(file), f"{glob.escape(file.stem)}.*"))
        for name, sibling in {sibling.name: sibling for sibling in siblings}.items():
            if hasattr(os, "memfd_create"):
                descriptor = os.memfd_create("geistmed")
                stack.callback(os.close, descriptor)
                (folder / name).symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")
            with sibling.open("rb") as member, (folder / name).open("wb") as copy:
                shutil.copyfileobj(member, copy)
        yield folder / file.name
