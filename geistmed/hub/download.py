"""Getting a model's files from the Hub or its cache, and saying why a request failed."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import is_offline_mode, snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    HTTPError,
    LocalTokenNotFoundError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils.tqdm import tqdm

from geistmed.cards.legal import HUB_PATTERNS
from geistmed.errors import GeistmedError
from geistmed.hub.parts import GRAPH, UNLISTED_STATE, Located, task_files

SMALL_FILES = ["*.json", "*.txt", "*.model", "README.md", *HUB_PATTERNS]
WEIGHTS = ["model*.safetensors", "pytorch_model*.bin", f"{GRAPH}*"]  # in order of preference
FOR_A_COPY = ["*.py", "adapter/*"]
SECONDS_BEFORE_BAR = 1


def download(given: str, weights: bool = True, code: bool = False) -> Located:
    """Fetch `owner/name` or `owner/name@revision`, unless the cache has it."""
    hub_id, _, revision = given.partition("@")
    patterns = SMALL_FILES + FOR_A_COPY if code else SMALL_FILES
    try:
        for weights_pattern in WEIGHTS:
            large = [*UNLISTED_STATE["files"], weights_pattern] if weights else []
            snapshot = _snapshot(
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
                _snapshot(hub_id, revision=folder.name, allow_patterns=escaped)
    except (OSError, HTTPError, HFValidationError, RuntimeError) as error:
        raise GeistmedError(f"{given} is not a folder here. {_explain(error, hub_id)}") from error
    return Located(given, folder, hub_id, folder.name)


class _LateBar(tqdm):
    """A bar that shows only once a download lasts, and so not for a model in the cache."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"delay": SECONDS_BEFORE_BAR})


def _snapshot(hub_id: str, **options: Any) -> Any:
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


LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write."


@contextmanager
def explain_failure() -> Iterator[None]:
    """Turn any failure of a request to the Hub into a `GeistmedError`."""
    try:
        yield
    except GeistmedError:
        raise
    except Exception as error:  # the HTTP client and the Xet library each have their own
        raise GeistmedError(describe_failure(error)) from error


def describe_failure(error: BaseException) -> str:
    """Return the cause of a failed request, and its remedy."""
    if isinstance(error, LocalTokenNotFoundError):
        return f"You are not logged in to the Hub. {LOG_IN}"
    if isinstance(error, OfflineModeIsEnabled):
        return "Offline mode is on. Unset HF_HUB_OFFLINE to reach the Hub."
    reason = " ".join(str(error).split()).rstrip(".")
    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        answer = f"{status}: {error.server_message}" if error.server_message else status
        if status == 401:
            return f"The Hub does not accept your token. {LOG_IN}"
        if status == 429:
            return "The Hub's rate limit is reached. Wait a few minutes, and try again."
        if status >= 500:
            return f"The Hub has a fault ({answer}). Try again later."
        return f"The Hub refused ({answer}). Check the name and your token's permissions."
    if isinstance(error, HTTPError | ConnectionError | TimeoutError):
        return f"The connection to the Hub failed ({reason}). Check the network, and try again."
    # The client wraps the failures of an upload.
    return describe_failure(error.__cause__) if error.__cause__ else f"{reason}."
