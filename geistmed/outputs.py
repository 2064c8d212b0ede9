"""Writing results whole or not at all, and without harm to what the user has there.

Scratch may hold patients' text, so only its owner can read it. Its names are fixed, so that a
later run can clear away what a killed one has left.
"""

import errno
import json
import logging
import os
import shutil
import stat
from collections.abc import Collection, Iterator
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


def cache_folder() -> Path:
    """Return the user's folder for what geistmed derives and can make again."""
    from platformdirs import user_cache_path  # not at the top: the smallest install lacks it

    return Path(os.environ.get("GEISTMED_CACHE") or user_cache_path("geistmed"))


def write_failure(path: Path, error: Exception) -> GeistmedError:
    reason = " ".join(str(error).split())[:200]
    return GeistmedError(f"{path} could not be written ({reason}). Check the free disk space.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report any failure to write `path`. Each library has its own error for a full disk."""
    try:
        yield
    except GeistmedError:
        raise
    except Exception as error:
        raise write_failure(path, error) from error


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
        scratch.unlink(missing_ok=True)
        with open(scratch, "x", encoding="utf-8", newline="", opener=open_private) as stream:
            yield stream
        if not private:
            with suppress(PermissionError):  # Some network drives have no modes.
                scratch.chmod(stat.S_IMODE(final_mode))
        scratch.replace(target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise write_failure(file, error) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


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
    try:
        with writing(folder):
            staging.mkdir(0o700, parents=True)
            (staging / _NEW_FILES).mkdir()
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
        (scratch / name).replace(folder / name)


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
    names = (path.with_name(f"{path.name}.old{number or ''}") for number in count())
    renamed = path.rename(next(name for name in names if not os.path.lexists(name)))
    log.warning("%s is not geistmed's, and was in the way. It is now %s.", path, renamed.name)


def level_modes(folder: Path) -> None:
    """Give the files of a new folder the mode that the umask gives. safetensors sets its own."""
    with suppress(PermissionError):  # Some network drives have no modes.
        for name in file_names(folder):
            (folder / name).chmod(folder.stat().st_mode & 0o666)
