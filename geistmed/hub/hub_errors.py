"""Saying why a request to the Hub failed, and what to do about it."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub.errors import (
    HfHubHTTPError,
    HTTPError,
    LocalTokenNotFoundError,
    OfflineModeIsEnabled,
)

from geistmed.errors import GeistmedError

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
