"""`checkpoint-STEP` folders: which are whole, and which run they belong to."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any

from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike, check_folder, staged_file
from geistmed.training.settings import TrainingSettings

log = logging.getLogger(__name__)

# Written last, so a folder without it is one whose writing was cut short.
MARKER = "geistmed-checkpoint.json"
FORMAT_VERSION = 1
KEEP = 2
START_ANEW = "start anew with --overwrite and no --resume."


def _folders(out: Path) -> list[Path]:
    found = [f for f in out.glob("checkpoint-*") if f.name.partition("-")[2].isdigit()]
    return sorted(found, key=lambda folder: int(folder.name.partition("-")[2]))


def _whole(out: Path) -> list[Path]:
    return [folder for folder in _folders(out) if (folder / MARKER).exists()]


def check_output(out: PathLike, settings: TrainingSettings) -> Path:
    """Refuse a folder that holds something other than the run to be resumed."""
    folder = Path(out)
    if _folders(folder) and not (settings.resume or settings.overwrite):
        raise GeistmedError(
            f"{folder} holds an unfinished run. Pass --resume to go on, or --overwrite to drop it."
        )
    is_finished = not _folders(folder) and (folder / "config.json").exists()
    if settings.resume and is_finished and not settings.overwrite:
        raise GeistmedError(f"{folder} holds a finished model, so there is nothing to resume.")
    return check_folder(folder, settings.overwrite or bool(_folders(folder)))


def check_identity(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse to resume work that was begun with other data or settings."""
    changes = [
        f"{name} was {before.get(name)}, and is now {now.get(name)}"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    if changes:
        raise GeistmedError(
            f"{folder} belongs to a run with other data or settings: {'; '.join(changes)}. "
            f"Repeat the original command, or {START_ANEW}"
        )


class Checkpoints:
    """`identity` is all that decides the result: settings, and fingerprints of data and model."""

    def __init__(self, out: Path, identity: dict[str, Any]) -> None:
        self.out = out
        self.identity = json.loads(json.dumps(identity))

    def latest(self) -> tuple[Path, dict[str, Any]] | None:
        """The last whole checkpoint and the state stored with it."""
        if not (whole := _whole(self.out)):
            log.warning("%s has no whole checkpoint, so the run starts afresh.", self.out)
            return None
        stored = json.loads((whole[-1] / MARKER).read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise GeistmedError(f"{whole[-1]} was written by a newer geistmed. Upgrade to resume.")
        # Only the stored keys, so that a later release may add some.
        now = {name: self.identity.get(name) for name in stored["identity"]}
        check_identity(whole[-1], stored["identity"], now)
        return whole[-1], stored["state"]

    def seal(self, folder: Path, state: dict[str, Any]) -> None:
        content = {"format_version": FORMAT_VERSION, "identity": self.identity, "state": state}
        with staged_file(folder / MARKER) as stream:
            json.dump(content, stream, indent=2)
        self.remove(keep=KEEP)

    def remove(self, keep: int = 0) -> None:
        kept = _whole(self.out)[-keep:] if keep else []
        for folder in _folders(self.out):
            if folder not in kept:
                (folder / MARKER).unlink(missing_ok=True)
                shutil.rmtree(folder)
