"""Writing results whole or not at all, and without harm to what the user has there.

Scratch may hold patients' text, so only its owner can read it. Its names are fixed, so that a
later run can clear away what a killed one has left.

Windows ignores a file's mode. A file has the rights of the folder that it was made in, and keeps
them when it is moved. So there, scratch has the rights that its result is to have.
"""

import errno
import json
import logging
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TextIO

from geistmed.errors import GeistmedError
from geistmed.processes import holding_signals

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]

PARTIAL = ".partial"  # ends the name of a file that is being written
STAGING = ".geistmed-staging"  # holds the new files of a folder that is being written
JOURNAL = ".geistmed-unfinished"  # holds the results that a resumed run goes on from
_NEW_FILES, _MOVE_LIST = "new", "moving.json"  # inside STAGING
ON_WINDOWS = os.name == "nt"
# On Windows, a file that any program has open cannot be moved, and a virus scanner opens new ones.
_SECONDS_BETWEEN_TRIES = (0.1, 0.4, 1.5)
_CLOSE_IT = "Close any program that has it open, and check that you may change it."


def cache_folder() -> Path:
    """Return the user's folder for what geistmed derives and can make again."""
    from platformdirs import user_cache_path  # not at the top: the smallest install lacks it

    return Path(os.environ.get("GEISTMED_CACHE") or user_cache_path("geistmed"))


def write_failure(path: Path, error: Exception) -> GeistmedError:
    reason = " ".join(str(error).split())[:200]
    remedy = _CLOSE_IT if isinstance(error, PermissionError) else "Check the free disk space."
    return GeistmedError(f"{path} could not be written ({reason}). {remedy}")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report any failure to write `path`. Each library has its own error for a full disk."""
    try:
        yield
    except GeistmedError:
        raise
    except Exception as error:
        raise write_failure(path, error) from error


@contextmanager
def _naming_the_full_disk(out: Path, scratch_folder: Path) -> Iterator[None]:
    """A failed write does not name its file, which may be one in the temporary folder."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        if error.errno == errno.EFBIG or not _has_room(scratch_folder):
            raise write_failure(out, error) from error
        raise GeistmedError(
            f"The temporary folder {tempfile.gettempdir()} seems to be full ({error.strerror}). "
            "Free some space there, or set the environment variable TMPDIR to another folder."
        ) from error


def _has_room(folder: Path) -> bool:
    """Try a write, since a quota does not show in a disk's free space."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(2**20))  # zeros might be compressed
    except OSError:
        return False
    return True


def require_replaceable(files: Iterable[Path]) -> None:
    """Refuse a file that Windows would not replace: a read-only one, or a table open in Excel."""
    for file in filter(Path.is_file, files) if ON_WINDOWS else ():
        try:
            file.open("r+b").close()
        except PermissionError:
            raise GeistmedError(f"{file} cannot be replaced. {_CLOSE_IT}") from None


def _move(source: Path, target: Path) -> None:
    for seconds in _SECONDS_BETWEEN_TRIES if ON_WINDOWS else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


def hidden_beside(file: Path, ending: str) -> Path:
    """Name a hidden companion of `file`, or of the file that it links to."""
    target = file.resolve()
    return target.with_name(f".{target.name}{ending}")


def open_private(path: PathLike, flags: int) -> int:
    """An `opener` for `open`, with which a new file can be read only by its owner."""
    return os.open(path, flags, 0o600)


@contextmanager
def staged_file(file: Path, private: bool = False) -> Iterator[TextIO]:
    """Yield a UTF-8 stream whose content, once whole, becomes `file`, or what it links to.

    With `private`, only the owner can read it, whoever could read the file that it replaces.
    """
    if file.exists() and not file.is_file():  # A pipe or a device must not be replaced.
        with file.open("w", encoding="utf-8", newline="") as stream:
            yield stream
        return
    target, scratch = file.resolve(), hidden_beside(file, PARTIAL)
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        final_mode = target.stat().st_mode if target.exists() else _usual_mode(scratch)
        with _naming_the_full_disk(file, target.parent), _open_scratch(scratch, private) as stream:
            yield stream
        if not private:
            with suppress(PermissionError):  # Some network drives have no modes.
                scratch.chmod(stat.S_IMODE(final_mode))
        try:
            _move(scratch, target)
        except PermissionError:  # Hours of work must not be lost to a look at the old result.
            kept = scratch.rename(_free_name(target.with_name(f"{target.stem}.new"), target.suffix))
            raise GeistmedError(
                f"{file} cannot be replaced, so the result is in {kept}. {_CLOSE_IT}"
            ) from None
    finally:
        scratch.unlink(missing_ok=True)


def _open_scratch(scratch: Path, private: bool) -> TextIO:
    scratch.unlink(missing_ok=True)
    if not (private and ON_WINDOWS):
        return open(scratch, "x", encoding="utf-8", newline="", opener=open_private)
    with tempfile.TemporaryDirectory(dir=scratch.parent) as owners_folder:
        (empty := Path(owners_folder, "empty")).touch()
        _move(empty, scratch)
    return open(scratch, "r+", encoding="utf-8", newline="")


def _usual_mode(probe: Path) -> int:
    """Make an empty file, to learn the mode that the umask and the folder give to a new one."""
    probe.unlink(missing_ok=True)
    probe.touch(exist_ok=False)
    return probe.stat().st_mode


@contextmanager
def staged_folder(folder: Path, recorded: Collection[str]) -> Iterator[Path]:
    """Yield a scratch folder whose files, once all are whole, replace the `recorded` ones.

    Every other file stays. One that is in the way gets another name.
    """
    staging = folder / STAGING
    clear_staging(folder)
    require_replaceable(folder / name for name in recorded)
    try:
        with writing(folder):
            staging.mkdir(0o777 if ON_WINDOWS else 0o700, parents=True)
            (staging / _NEW_FILES).mkdir()
            with _naming_the_full_disk(folder, staging):
                yield staging / _NEW_FILES
            with holding_signals():
                _move_in(staging / _NEW_FILES, folder, recorded)
    finally:
        clear_staging(folder)


def clear_staging(folder: Path) -> None:
    """Remove a folder's scratch, and the part of a new result that a killed run had moved in."""
    staging = folder / STAGING
    with suppress(OSError, ValueError):  # Without a whole list, the move had not begun.
        names = json.loads((staging / _MOVE_LIST).read_bytes())
        began = (staging / _MOVE_LIST).stat().st_mtime_ns
        moved = [name for name in names if not (staging / _NEW_FILES / name).exists()]
        if len(moved) < len(names):
            present = [name for name in moved if (folder / name).is_file()]
            unedited = [name for name in present if (folder / name).stat().st_mtime_ns <= began]
            remove_files(folder, unedited)
    shutil.rmtree(staging, ignore_errors=True)


def _move_in(scratch: Path, folder: Path, recorded: Collection[str]) -> None:
    level_modes(scratch)
    # The record of the files comes first. Nothing loads without config.json, so that comes last.
    order = {"geistmed.json": -1, "config.json": 1}
    names = sorted(file_names(scratch), key=lambda name: order.get(name, 0))
    for name in names:
        if (old := folder / name).is_file():
            shutil.copymode(old, scratch / name)
        if old.parent.is_file():
            set_aside(old.parent)
        elif os.path.lexists(old) and name not in recorded:
            set_aside(old)
    if not recorded:
        scratch.with_name(_MOVE_LIST).write_text(json.dumps(names))
    remove_files(folder, set(recorded) - {"geistmed.json"})
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _move(scratch / name, folder / name)


def file_names(folder: Path) -> list[str]:
    """List the files in a folder and its subfolders, as sorted relative paths."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(file.relative_to(folder).as_posix() for file in files)


def remove_files(folder: Path, names: Collection[str]) -> None:
    """Remove files, and the subfolders that this empties. Nothing outside `folder` is removed."""
    for file in (folder / name for name in names):
        if file.parent.resolve().is_relative_to(folder.resolve()) and file.is_file():
            file.unlink()
            with suppress(OSError):  # A subfolder that is not empty stays.
                for subfolder in file.relative_to(folder).parents[:-1]:
                    (folder / subfolder).rmdir()


def set_aside(path: Path) -> None:
    """Give a user's file that is in the way a free name ending in `.old`."""
    renamed = path.rename(_free_name(path.with_name(f"{path.name}.old")))
    log.warning("%s is not geistmed's, and was in the way. It is now %s.", path, renamed.name)


def _free_name(start: Path, ending: str = "") -> Path:
    names = (Path(f"{start}{number or ''}{ending}") for number in count())
    return next(name for name in names if not os.path.lexists(name))


def level_modes(folder: Path) -> None:
    """Give the files of a new folder the mode that the umask gives. safetensors sets its own."""
    with suppress(PermissionError):  # Some network drives have no modes.
        for name in file_names(folder):
            (folder / name).chmod(folder.stat().st_mode & 0o666)
