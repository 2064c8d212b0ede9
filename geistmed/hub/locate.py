"""Finding the files of a model that is given as a folder, a Hub id or a ready name."""

import glob
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import is_offline_mode, snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    HTTPError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils.tqdm import tqdm

from geistmed.cards.legal import HUB_PATTERNS
from geistmed.errors import GeistmedError
from geistmed.hub import ready
from geistmed.hub.hub_errors import describe_failure
from geistmed.hub.parts import GRAPH, UNLISTED_STATE, task_files
from geistmed.outputs import PathLike

SMALL_FILES = ["*.json", "*.txt", "*.model", "README.md", *HUB_PATTERNS]
WEIGHTS = ["model*.safetensors", "pytorch_model*.bin", f"{GRAPH}*"]  # in order of preference
FOR_A_COPY = ["*.py", "adapter/*"]
SECONDS_BEFORE_BAR = 1


@dataclass(frozen=True)
class Located:
    """A model's folder on this machine, with its id and commit if it came from the Hub."""

    name: str  # as the user gave it: for messages, never for anything that is published
    folder: Path
    hub_id: str | None = None
    revision: str | None = None


def locate(name: PathLike, weights: bool = True, code: bool = False) -> Located:
    """Find a folder, or download `owner/name` or `owner/name@revision`, or find it in the cache.

    The name of a ready model gives that model, unless a folder has the same name.
    `code` also fetches what only a copy of the model needs: its adapter and its modelling files.
    """
    given, path = str(name), Path(name).expanduser()
    if given and path.is_dir():
        return Located(given, path)
    if given in ready.ready_names():
        return Located(given, ready.assembled(given))
    if path.is_file():
        raise GeistmedError(f"{given} is a file. Give the folder that holds the model.")
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@.+)?", given, re.ASCII):
        raise GeistmedError(f"There is no folder '{given}'. Give a model folder or a Hub id.")

    hub_id, _, revision = given.partition("@")
    patterns = SMALL_FILES + FOR_A_COPY if code else SMALL_FILES
    try:
        for weights_pattern in WEIGHTS:
            large = [*UNLISTED_STATE["files"], weights_pattern] if weights else []
            snapshot = _download(
                hub_id,
                revision=revision or None,
                allow_patterns=patterns + large,
                ignore_patterns=["checkpoint*/*" if code else "*/*"],
            )
            folder = Path(snapshot)
            if not weights or any(folder.glob(weights_pattern)):
                break
        if weights and (folder / "config.json").exists():
            missing = [name for name in task_files(folder) if not (folder / name).exists()]
            if missing:  # The folder is named after the commit that the other files came from.
                escaped = list(map(glob.escape, missing))
                _download(hub_id, revision=folder.name, allow_patterns=escaped)
    except (OSError, HTTPError, HFValidationError, RuntimeError) as error:
        raise GeistmedError(f"{given} is not a folder here. {_explain(error, hub_id)}") from error
    return Located(given, folder, hub_id, folder.name)


class _LateBar(tqdm):
    """Shows only once a download lasts, and so not for a model that is in the cache."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"delay": SECONDS_BEFORE_BAR})


def _download(hub_id: str, **options: Any) -> Any:
    options["tqdm_class"] = _LateBar
    try:
        return snapshot_download(hub_id, **options)
    except HfHubHTTPError:
        raise
    except HTTPError:  # a proxy's refusal or a dropped line, on which the client skips its cache
        with suppress(OSError):
            return snapshot_download(hub_id, local_files_only=True, **options)
        raise


def _explain(error: BaseException, hub_id: str) -> str:
    if isinstance(error, HFValidationError):
        return "It is no Hub id either."
    if isinstance(error, GatedRepoError):
        return "On the Hub it is gated: accept its terms there, and run `hf auth login`."
    if isinstance(error, RevisionNotFoundError):
        return f"The Hub has {hub_id}, but no such branch, tag or commit."
    if isinstance(error, RepositoryNotFoundError):
        return (
            "The Hub shows no such model either. Check the name; for a private model, run "
            "`hf auth login`."
        )
    if is_offline_mode():
        return (
            "It is not in the cache, or not whole, and offline mode is on. Copy the model's "
            "folder here, or run this once without HF_HUB_OFFLINE."
        )
    return f"It could not be downloaded. {describe_failure(error)}"
