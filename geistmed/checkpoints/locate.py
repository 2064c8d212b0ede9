"""A folder or a Hub id -> files on this machine."""

import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError

from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike

SMALL_FILES = ["*.json", "*.txt", "*.model", "*.png", "README.md"]
WEIGHTS = ["model*.safetensors", "pytorch_model*.bin"]  # in order of preference


@dataclass(frozen=True)
class Located:
    name: str  # as the user gave it: for messages, never for anything that is published
    folder: Path
    hub_id: str | None = None
    revision: str | None = None


def locate(name: PathLike, weights: bool = True) -> Located:
    """Find a folder, or download `owner/name` or `owner/name@revision`. No code is fetched."""
    given, path = str(name), Path(name).expanduser()
    if path.is_dir():
        return Located(given, path)
    if path.exists():
        raise GeistmedError(f"{given} is a file. Give the folder that holds the model.")
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@.+)?", given):
        raise GeistmedError(f"There is no folder {given}. Give a model folder or a Hub id.")

    hub_id, _, revision = given.partition("@")
    try:
        for pattern in WEIGHTS:
            snapshot = snapshot_download(
                hub_id,
                revision=revision or None,
                allow_patterns=[*SMALL_FILES, pattern] if weights else SMALL_FILES,
                ignore_patterns=["*/*"],
            )
            folder = Path(snapshot)
            if not weights or any(folder.glob(pattern)):
                break
    except (OSError, HFValidationError) as error:
        reason = str(error).strip().splitlines()[0]
        raise GeistmedError(
            f"{given} is not a folder here, and the Hub did not deliver it ({reason}). "
            "Check the name; for a private model, run `hf auth login`."
        ) from error
    return Located(given, folder, hub_id, folder.name)
