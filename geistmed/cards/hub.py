"""Talking to the Hub: who is logged in, what a repo is, and why a request failed."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import HfApi, ModelInfo
from huggingface_hub.errors import (
    HfHubHTTPError,
    HFValidationError,
    HTTPError,
    LocalTokenNotFoundError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
)
from huggingface_hub.utils import validate_repo_id

from geistmed.errors import GeistmedError

LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write."


def is_hub_id(name: str) -> bool:
    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return name.isascii()


def check_name(repo_id: str) -> str:
    if not is_hub_id(repo_id):
        raise GeistmedError(
            f"'{repo_id}' is no repo id. Give OWNER/NAME, each of letters a to z, digits, "
            "'-', '_' and '.', such as my-clinic/letters-ner."
        )
    return repo_id


def check_target(repo_id: str, public: bool) -> str:
    """Check the login, the name and the visibility, and return the id with its owner.

    Nothing is created, so a training that fails afterwards leaves no empty repo.
    """
    owner, _, name = check_name(repo_id).rpartition("/")
    with explain_failure():
        user = HfApi().whoami()
        if user.get("auth", {}).get("accessToken", {}).get("role") == "read":
            raise GeistmedError(f"Your token may only read. {LOG_IN}")
        repo_id = f"{owner or user['name']}/{name}"
        try:
            repo = check_visibility(repo_id, public)
        except RepositoryNotFoundError:
            groups = [group for group in user.get("orgs", []) if group.get("roleInOrg") != "read"]
            owners = [account["name"] for account in (user, *groups)]
            if owner and owner.lower() not in map(str.lower, owners):
                raise GeistmedError(
                    f"You are logged in as {user['name']}, who cannot create a repo under "
                    f"'{owner}'. Choose one of: {', '.join(owners)}."
                ) from None
            return repo_id
        HfApi().auth_check(repo.id, write=True)
        return repo.id


def check_visibility(repo_id: str, public: bool) -> ModelInfo:
    """The Hub applies a visibility only to a new repo, and says nothing otherwise."""
    repo = HfApi().model_info(repo_id)
    if not public and not repo.private:
        raise GeistmedError(
            f"{repo_id} exists and is public, so a private push is refused. Choose another "
            "name, or use `geistmed push --public` if everyone may have this model."
        )
    if public and repo.private:
        raise GeistmedError(
            f"{repo_id} exists and is private. Making it public would publish its earlier "
            "commits too: do that in the repo's settings on the Hub, or choose another name."
        )
    return repo


@contextmanager
def explain_failure() -> Iterator[None]:
    try:
        yield
    except GeistmedError:
        raise
    except (HTTPError, OSError, RuntimeError, ValueError) as error:
        raise GeistmedError(describe_failure(error)) from error


def describe_failure(error: BaseException) -> str:
    if isinstance(error, LocalTokenNotFoundError):
        return f"You are not logged in to the Hub. {LOG_IN}"
    if isinstance(error, OfflineModeIsEnabled):
        return "Offline mode is on. Unset HF_HUB_OFFLINE to reach the Hub."
    reason = " ".join(str(error).split()).rstrip(".")
    if reason.startswith("Invalid metadata"):
        return f"{reason}. Correct it there, or with `geistmed card`."
    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
        said = f"{status}: {error.server_message}" if error.server_message else status
        if status == 401:
            return f"The Hub does not accept your token. {LOG_IN}"
        if status == 429:
            return "The Hub's rate limit is reached. Wait a few minutes, and try again."
        if status >= 500:
            return f"The Hub has a fault ({said}). Try again later."
        return f"The Hub refused ({said}). Check the name and your token's permissions."
    if isinstance(error, HTTPError | ConnectionError | TimeoutError):
        return f"The connection to the Hub failed ({reason}). Check the network, and try again."
    # The client wraps the failures of an upload.
    return describe_failure(error.__cause__) if error.__cause__ else f"{reason}."
