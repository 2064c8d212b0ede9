"""Every command claims its outputs before any long work, and holds them until it ends."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from geistmed.errors import GeistmedError
from geistmed.outputs import (
    JOURNAL,
    PARTIAL,
    STAGING,
    PathLike,
    clear_staging,
    hidden_beside,
    require_replaceable,
)
from geistmed.processes import process_rank

LOCK = ".geistmed-lock"
MODEL_SIGNS = ("geistmed.json", "model*.safetensors", "pytorch_model*.bin")
MODEL_ENDINGS = (".json", ".safetensors", ".bin", ".py", ".txt", ".model", ".md", ".png", ".onnx")

_held: ContextVar[ExitStack] = ContextVar("claims")


@contextmanager
def claiming() -> Iterator[None]:
    """Decorate a command, so that its claims are released when it ends, however it ends."""
    with ExitStack() as stack:
        stack.callback(_held.reset, _held.set(stack))
        yield


def claim_folder(
    out: PathLike, overwrite: bool, inputs: Iterable[PathLike] = (), model: PathLike | None = None
) -> Path:
    """Claim a folder to write. It must lie outside the `inputs` and the `model` that are read."""
    folder = Path(out)
    _check_apart(folder, [*inputs, *filter(None, [model])])
    _lock(folder, folder / LOCK)
    if process_rank() == 0:
        clear_staging(folder)
    if not overwrite:
        require_empty(folder)
    return folder


def is_empty(folder: Path) -> bool:
    """Say whether a folder holds nothing but geistmed's own scratch."""
    return {path.name for path in folder.glob("*")} <= {LOCK, STAGING, JOURNAL}


def require_empty(folder: Path) -> None:
    if not is_empty(folder):
        raise GeistmedError(f"{folder} is not empty. Choose another folder, or pass --overwrite.")


def claim_file(out: PathLike, inputs: Iterable[PathLike] = (), endings: Sequence[str] = ()) -> Path:
    """Claim a file to write or replace. It must have one of the `endings`, if any are given."""
    file = Path(out)
    if file.is_dir():
        raise GeistmedError(f"{file} is a folder. Give the name of a file to write.")
    if file.exists() and not file.is_file():  # a pipe or a device
        return file
    _check_apart(file, inputs)
    for place in (file, file.resolve()):  # In the Hub's cache, a model's files are links.
        if place.exists() and place.suffix in MODEL_ENDINGS and is_model_folder(place.parent):
            raise GeistmedError(f"{file} belongs to a model. Choose another output file.")
    if endings and file.suffix.lower() not in endings:
        raise GeistmedError(f"{file} needs the ending {' or '.join(filter(None, endings))}.")
    _clear_stale_scratch(file.resolve().parent)
    _lock(file, hidden_beside(file, LOCK))
    require_replaceable([file])
    return file


def is_model_folder(folder: Path) -> bool:
    has_weights = any(any(folder.glob(pattern)) for pattern in MODEL_SIGNS)
    return has_weights and (folder / "config.json").exists()


def _clear_stale_scratch(folder: Path) -> None:
    """Remove what killed runs were writing here. Each has left its lock file, but holds no lock."""
    for lock in list(folder.glob(f".*{LOCK}")):
        scratch = lock.with_name(lock.name.removesuffix(LOCK) + PARTIAL)
        if scratch.exists():
            with suppress(Timeout, OSError), FileLock(lock, timeout=0):
                scratch.unlink()
                lock.unlink()


def _check_apart(out: Path, inputs: Iterable[PathLike]) -> None:
    above = out.resolve().parents
    for given in (Path(path).expanduser() for path in inputs):
        if out.exists() and given.exists() and out.samefile(given):
            raise GeistmedError(f"{out} is also an input. Choose another output path.")
        if given.is_dir() and given.resolve() in above:
            raise GeistmedError(
                f"{out} lies in an input folder, {given}, and would become part of it. "
                "Choose a place outside it."
            )


def _lock(out: Path, file: Path) -> None:
    """Lock `file`. The system lifts the lock when its process dies, so no later run is blocked."""
    missing = [folder for folder in file.absolute().parents if not folder.exists()]
    present = missing[-1].parent if missing else file.parent
    if not present.is_dir():
        raise GeistmedError(f"{present} is a file, not a folder. Choose another output path.")
    unwritable = GeistmedError(f"{present} is not writable. Choose another output path.")
    if not os.access(present, os.W_OK):
        raise unwritable
    if process_rank() != 0:
        return
    stack = _held.get()
    stack.callback(_remove_empty, missing)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            file.touch()  # On Windows, filelock can take a lack of rights for another run's lock.
        stack.enter_context(FileLock(file, timeout=0))
    except PermissionError:  # On Windows, `os.access` does not look at a folder's rights.
        raise unwritable from None
    except Timeout:
        raise GeistmedError(
            f"Another geistmed run is writing {out}. Wait for it, or choose another output path."
        ) from None
    stack.callback(_remove_lock, file)


def _remove_lock(file: Path) -> None:
    with suppress(OSError):  # Windows removes no open file, and there filelock does it
        file.unlink()


def _remove_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
