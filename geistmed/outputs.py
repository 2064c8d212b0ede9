"""Writing results whole or not at all, and without harm to what the user has there."""

import errno
import logging
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TextIO

from geistmed.errors import GeistmedError
from geistmed.signals import holding_signals

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]

# Scratch has a fixed name, so that the next run clears away what a killed one has left.
STAGING = ".geistmed-staging"


def write_failure(path: Path, error: Exception) -> GeistmedError:
    reason = " ".join(str(error).split())[:200]
    return GeistmedError(f"{path} could not be written ({reason}). Check the free disk space.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """safetensors, torch and tokenizers each have their own error for a full disk."""
    try:
        yield
    except GeistmedError:
        raise
    except Exception as error:
        raise write_failure(path, error) from error


@contextmanager
def staged_file(file: Path) -> Iterator[TextIO]:
    """Yield a UTF-8 stream whose content, once whole, becomes `file`, or what it links to."""
    if file.exists() and not file.is_file():  # a pipe or a device, which must not be replaced
        with file.open("w", encoding="utf-8", newline="") as stream:
            yield stream
        return
    real = file.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    scratch = real.with_name(f".{real.name}.partial")
    scratch.unlink(missing_ok=True)
    try:
        with scratch.open("x", encoding="utf-8", newline="") as stream:
            if real.exists():
                shutil.copymode(real, scratch)
            yield stream
        scratch.replace(real)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise write_failure(file, error) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def staged_folder(folder: Path, recorded: Collection[str]) -> Iterator[Path]:
    """Yield a scratch folder whose files, once all are whole, replace the `recorded` ones.

    Every other file stays. One that is in the way gets another name.
    """
    scratch = folder / STAGING
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with writing(folder):
            scratch.mkdir(parents=True)
            yield scratch
            with holding_signals():
                _move_in(scratch, folder, recorded)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _move_in(scratch: Path, folder: Path, recorded: Collection[str]) -> None:
    level_modes(scratch)
    # The record comes first. Nothing loads without config.json, so that comes last.
    names = sorted(file_names(scratch), key=lambda x: (x != "geistmed.json", x == "config.json"))
    for name in names:
        if (old := folder / name).is_file():
            shutil.copymode(old, scratch / name)
        if old.parent.is_file():
            set_aside(old.parent)
        elif os.path.lexists(old) and name not in recorded:
            set_aside(old)
    remove_files(folder, set(recorded) - {"geistmed.json"})
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).replace(folder / name)


def file_names(folder: Path) -> list[str]:
    return sorted(x.relative_to(folder).as_posix() for x in folder.rglob("*") if x.is_file())


def remove_files(folder: Path, names: Collection[str]) -> None:
    """And the folders that this empties. A name that leads out of `folder` removes nothing."""
    for file in (folder / name for name in names):
        if (file.parent.resolve() / "x").is_relative_to(folder.resolve()) and file.is_file():
            file.unlink()
            if file.parent != folder:
                with suppress(OSError):
                    file.parent.rmdir()


def set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.name}.old{number or ''}") for number in count())
    free = path.rename(next(name for name in names if not os.path.lexists(name)))
    log.warning("%s is not geistmed's, and was in the way. It is now %s.", path, free.name)


def level_modes(folder: Path) -> None:
    """Give the files of a new folder the mode that the umask gives. safetensors sets its own."""
    with suppress(PermissionError):  # some network drives have no modes
        for name in file_names(folder):
            (folder / name).chmod(folder.stat().st_mode & 0o666)
