"""The command `push`, which uploads a model to the Hub."""

import logging
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import (
    CommitOperation,
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    get_token,
)

from geistmed.cards import plot, readme
from geistmed.cards.card import render_card, write_card
from geistmed.cards.history import FILE_NAME as HISTORY_FILE
from geistmed.cards.history import Ancestor, History
from geistmed.cards.privacy import check_publishable
from geistmed.errors import GeistmedError
from geistmed.hub.download import explain_failure
from geistmed.hub.locate import locate
from geistmed.hub.parts import is_weights_or_part, model_files
from geistmed.inference.card_example import run_example
from geistmed.outputs import PathLike
from geistmed.publishing.card import LICENSES, read_for_publishing, remember
from geistmed.publishing.hub import (
    check_metadata,
    check_name,
    check_target,
    check_visibility,
    gather,
    open_collection,
)

log = logging.getLogger(__name__)

Files = dict[str, Path | bytes]  # for each name in the repo, a local file or its content


@dataclass(frozen=True)
class PushSettings:
    """The settings of `push`.

    Attributes:
        model: A model's folder, or the Hub id of a model to copy.
        repo_id: OWNER/NAME on the Hub. Without an owner, it is the user who is logged in.
        public: Let everyone download the model.
        dry_run: Only show the card and list the files. It needs no network and no token.
        collection: Gather the model and its ancestors of the same owner in the collection of this
            title, which is made if need be.

    Example:
        >>> PushSettings("tagger", "my-clinic/letters-ner", collection="Our clinical models")
    """

    model: PathLike
    repo_id: str
    public: bool = False
    dry_run: bool = False
    collection: str | None = None


@dataclass(frozen=True)
class PushResult:
    """What `push` has uploaded, or would upload.

    Attributes:
        repo_id: The repo's id.
        public: Whether everyone can download the model.
        files: The size of each file in bytes.
        card: The text of `README.md`.
        revision: The commit, or None after a dry run.
        url: The repo's page, or None after a dry run.
        collection_url: The collection's page, if the model was added to one.

    Example:
        >>> sum(push(PushSettings("tagger", "my-clinic/letters-ner", dry_run=True)).files.values())
    """

    repo_id: str
    public: bool
    files: dict[str, int]
    card: str
    revision: str | None = None
    url: str | None = None
    collection_url: str | None = None


def push(settings: PushSettings) -> PushResult:
    """Upload a model's files and its card in one commit, and nothing else from its folder.

    The repo is private unless the settings say otherwise. The login, the repo's visibility and the
    card's metadata are checked before anything is created.

    Args:
        settings: The model, and where it goes.

    Example:
        >>> push(PushSettings("tagger", "my-clinic/letters-ner")).url
        'https://huggingface.co/my-clinic/letters-ner'
    """
    repo_id, public = check_name(settings.repo_id), settings.public
    title = None if settings.collection is None else settings.collection.strip()
    if title == "":
        raise GeistmedError("--collection needs a title.")
    located = locate(settings.model, code=True)
    folder = located.folder
    history, present = read_for_publishing(located)
    files: Files = {name: folder / name for name in model_files(folder)}
    if not settings.dry_run:
        repo_id = check_target(repo_id, public)

    history.repo_id = repo_id
    run_example(folder, history)
    card = render_card(history, present)
    files |= _card_files(history, card)
    check_publishable(files, folder, None if settings.dry_run else get_token())
    _warn_of_license(history, settings)
    sizes = {
        name: len(content) if isinstance(content, bytes) else content.stat().st_size
        for name, content in sorted(files.items())
    }
    if settings.dry_run:
        return PushResult(repo_id, public, sizes, card)

    check_metadata(card)
    collection = open_collection(title, repo_id, public) if title else None
    log.info("Uploading %d files, %.1f MB, to %s.", len(sizes), sum(sizes.values()) / 1e6, repo_id)
    try:
        url, revision = _upload(files, repo_id, public)
    except GeistmedError as error:
        raise GeistmedError(f"{error} The model in {located.name} is unchanged.") from error
    if not located.hub_id:
        remember(history, Ancestor(repo_id, revision, len(history.steps)))
    if not located.is_cached:
        try:
            write_card(folder, history, card)
        except OSError as error:
            log.warning("The model is pushed, but its local card was not updated: %s", error)
    if collection:
        try:
            gather(collection, repo_id, history.ancestors)
        except GeistmedError as error:
            raise GeistmedError(f"{error} {repo_id} is pushed, but not in '{title}'.") from error
    collection_url = collection.url if collection else None
    return PushResult(repo_id, public, sizes, card, revision, url, collection_url)


def _card_files(history: History, card: str) -> Files:
    files: Files = {readme.FILE_NAME: card.encode(), HISTORY_FILE: history.to_json().encode()}
    if step := plot.plotted_step(history):
        files[plot.FILE_NAME] = plot.draw(step)
    return files


def _warn_of_license(history: History, settings: PushSettings) -> None:
    stated = history.license or []
    if settings.public and not stated:
        log.warning("The card states no licence. Set one with `geistmed card --license`.")
    if settings.dry_run:  # A real push asks the Hub.
        for name in stated if isinstance(stated, list) else [stated]:
            if str(name) not in LICENSES:
                log.warning("'%s' is no known licence id, so the Hub may refuse the card.", name)


def _upload(files: Files, repo_id: str, public: bool) -> tuple[str, str]:
    """Commit the files and delete an earlier model's parts. Return the URL and the commit."""
    hub = HfApi()
    with explain_failure():
        url = hub.create_repo(repo_id, private=not public, exist_ok=True)
        # Again, since an organization's policy or a colleague may have decided otherwise.
        repo = check_visibility(repo_id, public)
        earlier = {file.rfilename for file in repo.siblings or ()} - files.keys()
        stale = [name for name in earlier if is_weights_or_part(name) or name == plot.FILE_NAME]
        operations: list[CommitOperation] = [
            *(CommitOperationAdd(name, content) for name, content in files.items()),
            *map(CommitOperationDelete, sorted(stale)),
        ]
        commit = hub.create_commit(repo_id, operations, commit_message="Upload with geistmed")
    return str(url), commit.oid
