"""The commands `card`, `push` and `plugins`."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Context, Option, Typer

from geistmed.cli import options, output
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike
from geistmed.processes import process_rank

log = logging.getLogger(__name__)

app = Typer()

Push = Annotated[
    str | None,
    Option(metavar="REPO_ID", help="Afterwards, push the model to this private repo on the Hub."),
]


@contextmanager
def pushing(repo_id: str | None, out: PathLike) -> Iterator[None]:
    """For `--push`: check the login and the repo now, and push `out` if the body succeeds."""
    if repo_id is None or process_rank() != 0:
        yield
        return
    from geistmed import PushSettings, push
    from geistmed.publishing.hub import check_target

    repo_id = check_target(repo_id, public=False)
    yield
    try:
        result = push(PushSettings(out, repo_id))
    except GeistmedError as error:
        again = shlex.join(["geistmed", "push", os.fspath(out), repo_id])
        raise GeistmedError(f"{error} The training is saved; only repeat `{again}`.") from error
    log.info("Pushed to %s, which is private.", result.url)


@app.command()
def card(
    model: options.Model,
    license: Annotated[
        str | None, Option(help="The Hub's id of a licence, such as mit or cc-by-nc-4.0.")
    ] = None,
    language: Annotated[
        list[str] | None, Option(help="A language code, such as de. May be repeated.")
    ] = None,
    data_name: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Publish data under another name. May be repeated."),
    ] = None,
    repo_id: Annotated[str | None, Option(help="The Hub id for the card's code to load.")] = None,
    base_model: Annotated[
        str | None, Option(help="The Hub id of the folder that this model was made from.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Write a model's card again. What you wrote into it stays."""
    from geistmed import CardSettings, card

    new_names = {}
    for pair in data_name or ():
        old, equals, new = pair.partition("=")
        if not equals:
            raise GeistmedError(f"--data-name takes OLD=NEW, as in 'train.jsonl={pair}'.")
        new_names[old.strip()] = new
    result = card(CardSettings(model, license, language or (), new_names, repo_id, base_model))
    if json:
        return output.say_json(result)
    if result.out is None:
        log.info("%s is on the Hub, so its card is only shown.", model)
    output.say(f"Wrote {result.out}." if result.out else result.text)


@app.command()
def push(
    context: Context,
    model: options.Model,
    repo_id: Annotated[str, Argument(help="OWNER/NAME on the Hub.")],
    public: Annotated[bool, Option("--public", help="Let everyone download the model.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only show the card and list the files.")
    ] = False,
    collection: Annotated[
        str | None,
        Option(metavar="TITLE", help="Gather the model and its ancestors in this collection."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Upload a model to the Hub, privately unless you say otherwise."""
    from geistmed import PushSettings, push

    result = push(options.settings(PushSettings, context))
    if json:
        return output.say_json(result)
    visibility = "public" if result.public else "private"
    if dry_run:
        output.say(result.card)
    output.table(("file", "bytes"), result.files.items())
    if dry_run:
        output.say(f"Nothing was sent. These files would go to the {visibility} {result.repo_id}.")
    else:
        output.say(f"Pushed to {result.url}, which is {visibility}, as {result.revision}.")
    if result.collection_url:
        output.say(f"It is in the collection {result.collection_url}.")


@app.command()
def plugins(json: options.Json = False) -> None:
    """List the sources, architectures, tasks and formats, and where each comes from."""
    from geistmed import list_plugins

    installed = list_plugins()
    if json:
        return output.say_json({"plugins": [asdict(plugin) for plugin in installed]})
    rows = [
        (plugin.group, plugin.name, plugin.origin, "broken" if plugin.problem else "ok")
        for plugin in installed
    ]
    output.table(("group", "name", "from", "state"), rows)
    for problem in dict.fromkeys(plugin.problem for plugin in installed if plugin.problem):
        output.say(problem)
