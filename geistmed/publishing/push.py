"""`geistmed push`."""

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

from geistmed.cards import history as record
from geistmed.cards import plot, readme
from geistmed.cards.card import render_card, write_card
from geistmed.cards.privacy import check_publishable
from geistmed.checkpoints.hub_errors import explain_failure
from geistmed.checkpoints.locate import locate
from geistmed.checkpoints.parts import is_weights_or_part, model_files
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike
from geistmed.publishing.card import read_record
from geistmed.publishing.hub import check_name, check_target, check_visibility

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PushSettings:
    model: PathLike
    repo_id: str
    public: bool = False
    dry_run: bool = False  # needs neither a network nor a token, and changes nothing


@dataclass(frozen=True)
class PushResult:
    repo_id: str
    public: bool
    files: dict[str, int]  # name -> bytes
    card: str
    revision: str | None  # the commit, or None after a dry run
    url: str | None


def push(settings: PushSettings) -> PushResult:
    """Upload a model's own files, and nothing else from its folder, in one commit."""
    repo_id, public = check_name(settings.repo_id), settings.public
    located = locate(settings.model, code=True)
    history, present = read_record(located)
    folder = located.folder
    files: dict[str, Path | bytes] = {name: folder / name for name in model_files(folder)}
    if not settings.dry_run:
        repo_id = check_target(repo_id, public)

    history.repo_id = repo_id
    card = render_card(history, present)
    files |= {readme.FILE_NAME: card.encode(), record.FILE_NAME: history.to_json().encode()}
    if step := plot.plotted_step(history):
        files[plot.FILE_NAME] = plot.draw(step)
    check_publishable(files, folder, None if settings.dry_run else get_token())
    if public and not history.license:
        log.warning("The card states no licence. Set one with `geistmed card --license`.")
    sizes = {
        name: len(content) if isinstance(content, bytes) else content.stat().st_size
        for name, content in sorted(files.items())
    }
    if settings.dry_run:
        return PushResult(repo_id, public, sizes, card, None, None)

    log.info("Uploading %d files, %.1f MB, to %s.", len(sizes), sum(sizes.values()) / 1e6, repo_id)
    try:
        url, revision = _upload(files, repo_id, public)
    except GeistmedError as error:
        raise GeistmedError(f"{error} The model in {located.name} is unchanged.") from error
    if not located.hub_id:
        try:
            write_card(folder, history, card)
        except OSError as error:
            log.warning("The model is pushed, but its local card was not updated: %s", error)
    return PushResult(repo_id, public, sizes, card, revision, url)


def _upload(files: dict[str, Path | bytes], repo_id: str, public: bool) -> tuple[str, str]:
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
