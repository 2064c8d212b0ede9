"""The commands `card`, `push` and `plugins`, and the option `--push` of those that train."""

from __future__ import annotations

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import geistmed
from geistmed.cli.command import Panel, Values
from geistmed.cli.output import say, table
from geistmed.errors import GeistmedError
from geistmed.processes import process_rank

log = logging.getLogger(__name__)

PUBLISHING = Panel("The model family: publishing")
EXTENDING = Panel("Extending geistmed")


@dataclass(frozen=True)
class PushingSettings:
    """Where a command that trains publishes its model.

    Attributes:
        push: Afterwards, push the model to this private repo on the Hub, as OWNER/NAME.
    """

    push: str | None = None


@contextmanager
def pushing(repo_id: str | None, out: str | os.PathLike[str]) -> Iterator[None]:
    """For `--push`: check the login and the repo now, and push `out` if the body succeeds."""
    if repo_id is None or process_rank() != 0:
        yield
        return
    from geistmed.publishing.hub import check_target

    repo_id = check_target(repo_id, public=False)
    yield
    try:
        result = geistmed.push(geistmed.PushSettings(out, repo_id))
    except GeistmedError as error:
        again = shlex.join(["geistmed", "push", os.fspath(out), repo_id])
        raise GeistmedError(f"{error} The training is saved; only repeat `{again}`.") from error
    log.info("Pushed to %s, which is private.", result.url)


def _parse_data_names(values: Values) -> None:
    new_names = {}
    for pair in values["data_names"] or ():
        old, equals, new = pair.partition("=")
        if not equals:
            raise GeistmedError(f"--data-name takes OLD=NEW, as in 'train.jsonl={pair}'.")
        new_names[old.strip()] = new
    values["data_names"] = new_names


@PUBLISHING.command("card MODEL", before=_parse_data_names)
def card(settings: geistmed.CardSettings) -> object:
    """Write a model's card again. What you wrote into it stays."""
    result = geistmed.card(settings)
    if result.out is None:
        log.info("%s is on the Hub, so its card is only shown.", settings.model)
    say(f"Wrote {result.out}." if result.out else result.text)
    return result


@PUBLISHING.command("push MODEL REPO_ID")
def push(settings: geistmed.PushSettings) -> object:
    """Upload a model to the Hub, privately unless you say otherwise."""
    result = geistmed.push(settings)
    visibility = "public" if result.public else "private"
    if settings.dry_run:
        say(result.card)
    table(("file", "bytes"), result.files.items())
    if settings.dry_run:
        say(f"Nothing was sent. These files would go to the {visibility} {result.repo_id}.")
    else:
        say(f"Pushed to {result.url}, which is {visibility}, as {result.revision}.")
    if result.collection_url:
        say(f"It is in the collection {result.collection_url}.")
    return result


@EXTENDING.command("plugins")
def plugins() -> object:
    """List the sources, architectures, tasks and formats, and where each comes from."""
    installed = geistmed.list_plugins()
    rows = [
        (plugin.group, plugin.name, plugin.origin, "broken" if plugin.problem else "ok")
        for plugin in installed
    ]
    table(("group", "name", "from", "state"), rows)
    for problem in dict.fromkeys(plugin.problem for plugin in installed if plugin.problem):
        say(problem)
    return {"plugins": [asdict(plugin) for plugin in installed]}
