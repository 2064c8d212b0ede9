"""Writing results so that a failure leaves nothing half-written."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import TextIO

from geistmed.errors import GeistmedError

PathLike = str | os.PathLike[str]

# What an earlier model may have left that would be mistaken for part of the new one.
MODEL_PARTS = (
    "config.json",
    "model*.safetensors*",
    "pytorch_model*.bin*",
    "adapter",
    "adapter_config.json",
    "adapter_model.safetensors",
    "added_tokens.json",
    "special_tokens_map.json",
    "perplexity.png",
    "search.json",
)


def _check_writable(path: Path) -> None:
    existing = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not existing.is_dir():
        raise GeistmedError(f"{existing} is a file, not a folder. Choose another output path.")
    if not os.access(existing, os.W_OK):
        raise GeistmedError(f"{existing} is not writable. Choose another output path.")


def check_folder(out: PathLike, overwrite: bool) -> Path:
    """Call before any long work."""
    folder = Path(out)
    _check_writable(folder)
    if folder.exists() and any(folder.iterdir()) and not overwrite:
        raise GeistmedError(f"{folder} is not empty. Choose another folder, or pass --overwrite.")
    return folder


def check_file(out: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """Call before any long work."""
    file = Path(out)
    _check_writable(file.parent)
    if file.is_dir():
        raise GeistmedError(f"{file} is a folder. Give the name of a file to write.")
    if file.exists() and any(Path(given).exists() and file.samefile(given) for given in inputs):
        raise GeistmedError(f"{file} is also an input. Choose another output file.")
    return file


@contextmanager
def staged_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose content, once whole, replaces the model in `folder`.

    Files that belong to no model are left alone.
    """
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".staging-", dir=folder) as scratch:
            yield Path(scratch)
            for old in folder.iterdir():
                if any(fnmatch(old.name, pattern) for pattern in MODEL_PARTS):
                    shutil.rmtree(old) if old.is_dir() else old.unlink()
            # Nothing loads without config.json, so it comes last.
            for new in sorted(Path(scratch).iterdir(), key=lambda file: file.name == "config.json"):
                new.replace(folder / new.name)
    except BaseException:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise


@contextmanager
def staged_file(file: Path) -> Iterator[TextIO]:
    """Yield a UTF-8 stream whose content, once whole, becomes `file`."""
    if file.exists() and not file.is_file():  # a pipe or a device, which must not be replaced
        with file.open("w", encoding="utf-8", newline="") as stream:
            yield stream
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    scratch = file.with_name(f".{file.name}.{os.getpid()}.partial")
    try:
        with scratch.open("w", encoding="utf-8", newline="") as stream:
            yield stream
        scratch.replace(file)
    finally:
        scratch.unlink(missing_ok=True)
