"""`checkpoint-STEP` folders: which are ours, which are whole, and which run they belong to."""

import hashlib
import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from geistmed.claims import require_empty
from geistmed.errors import GeistmedError, check_format_version
from geistmed.hub.parts import check_whole
from geistmed.outputs import file_names, level_modes, remove_files, set_aside, staged_file
from geistmed.training.settings import TrainingSettings

log = logging.getLogger(__name__)

# The one is written first, and the other takes its place last. A folder with neither is not ours.
BEGUN, MARKER = "geistmed-checkpoint.begun", "geistmed-checkpoint.json"
FORMAT_VERSION = 1
KEEP = 2
START_ANEW = "start anew with --overwrite and no --resume."


def _step(folder: Path) -> int:
    return int(folder.name.partition("-")[2])


def own_checkpoints(out: Path) -> list[Path]:
    """List the checkpoints that geistmed has written or begun in a folder, the oldest first."""
    numbered = (
        path for path in out.glob("checkpoint-*") if path.name.partition("-")[2].isdecimal()
    )
    marked = (path for path in numbered if (path / MARKER).exists() or (path / BEGUN).exists())
    return sorted(marked, key=_step)


def check_output(folder: Path, settings: TrainingSettings) -> None:
    """Refuse a folder that holds something other than the run to be resumed."""
    if settings.overwrite:
        return
    if own_checkpoints(folder):
        if not settings.resume:
            raise GeistmedError(
                f"{folder} holds an unfinished run. Pass --resume to go on, or --overwrite to "
                "drop it."
            )
    elif settings.resume and (folder / "config.json").exists():
        raise GeistmedError(f"{folder} holds a finished model, so there is nothing to resume.")
    elif settings.resume and any(folder.glob("checkpoint-*")):
        raise GeistmedError(
            f"The checkpoints in {folder} are not geistmed's. To go on from one, give it as the "
            "model, with another --out."
        )
    else:
        require_empty(folder)


def check_identity(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse to resume work that was begun with other data or settings.

    Only what was stored is compared, so that a later release may add settings.
    """
    changes = [
        f"{name} was {value}, and is now {now.get(name)}"
        for name, value in before.items()
        if value != now.get(name)
    ]
    if changes:
        raise GeistmedError(
            f"{folder} belongs to a run with other data or settings: {'; '.join(changes)}. "
            f"Repeat the original command, or {START_ANEW}"
        )


def weights_fingerprint(model: Any) -> str:
    """Tell one starting model from another, by a sample of every tensor."""
    digest = hashlib.sha256()
    for weight in model.parameters():
        sample = weight.detach().flatten()[:: max(weight.numel() // 256, 1)]
        digest.update(sample.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _stored(folder: Path) -> dict[str, Any]:
    """Return the marker's content, or nothing if it is missing or damaged."""
    with suppress(FileNotFoundError, ValueError):
        return json.loads((folder / MARKER).read_bytes())
    return {}


def began_with(out: Path, setting: str) -> Any:
    """Return the value that a setting has in the run in `out`, or None if there is none."""
    identities = (_stored(folder).get("identity", {}) for folder in own_checkpoints(out))
    return next((identity[setting] for identity in identities if setting in identity), None)


def began_without(out: Path, setting: str) -> bool:
    """Say whether the run in `out` is from a release that did not have this setting."""
    stored = filter(None, map(_stored, own_checkpoints(out)))
    return any(setting not in marker.get("identity", ()) for marker in stored)


def remove_checkpoints(out: Path, kept: tuple[Path, ...] = ()) -> None:
    for folder in own_checkpoints(out):
        if folder not in kept:
            _remove(folder)


def _remove(folder: Path) -> None:
    names = _stored(folder).get("files") or file_names(folder)
    (folder / BEGUN).touch()  # so that a kill leaves it ours, and not whole
    for part in ([MARKER], set(names) - {BEGUN}, [BEGUN]):
        remove_files(folder, part)
    with suppress(OSError):
        folder.rmdir()


class Checkpoints:
    """The checkpoints of one run, whose `identity` is its settings and its inputs' fingerprints."""

    def __init__(self, out: Path, identity: dict[str, Any]) -> None:
        self.out = out
        self.identity = json.loads(json.dumps(identity))

    def latest(self) -> tuple[Path, dict[str, Any]] | None:
        """Return the last whole checkpoint and the state stored with it."""
        sealed = [folder for folder in own_checkpoints(self.out) if (folder / MARKER).exists()]
        for folder in reversed(sealed):
            stored = _stored(folder)
            check_format_version(stored.get("format_version", 0), FORMAT_VERSION, folder)
            try:
                for name in (MARKER, *stored.get("files", file_names(folder))):
                    check_whole(folder / name)
            except GeistmedError as error:
                if folder == sealed[0]:
                    raise GeistmedError(f"{error} Restore it, or {START_ANEW}") from error
                log.warning("%s The checkpoint before it is tried.", error)
                continue
            check_identity(folder, stored["identity"], self.identity)
            return folder, stored["state"]
        log.warning("%s has no whole checkpoint, so the run starts afresh.", self.out)
        return None

    def remove(self, step: int) -> None:
        if (folder := self.out / f"checkpoint-{step}") in own_checkpoints(self.out):
            _remove(folder)

    def begin(self, step: int) -> None:
        self.remove(step)
        folder = self.out / f"checkpoint-{step}"
        if folder.exists():
            set_aside(folder)
        folder.mkdir(parents=True)
        (folder / BEGUN).touch()

    def seal(self, folder: Path, state: dict[str, Any]) -> None:
        level_modes(folder)
        files = [name for name in file_names(folder) if name != BEGUN]
        content = {"identity": self.identity, "state": state, "files": files}
        with staged_file(folder / MARKER) as stream:
            json.dump({"format_version": FORMAT_VERSION, **content}, stream, indent=2)
        (folder / BEGUN).unlink()
        earlier = [
            other
            for other in own_checkpoints(self.out)
            if _step(other) <= _step(folder) and _stored(other)
        ]
        remove_checkpoints(self.out, tuple(earlier[-KEEP:]))
