"""Running the short code of a model's card, so that the card can show its real output."""

import logging
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

from geistmed.cards.card import read_card, write_card
from geistmed.cards.history import Example, History
from geistmed.cards.usage import SENTENCE, Usage
from geistmed.errors import GeistmedError
from geistmed.hub.locate import locate
from geistmed.inference.predictor import task_of

log = logging.getLogger(__name__)

MOST_LINES, MOST_COLUMNS = 12, 200  # of the output on the card


def add_example(folder: Path) -> None:
    """Give the card of a model that was just saved its example. A failure is only a warning."""
    try:
        history, _ = read_card(folder)
        run_example(folder, history)
        write_card(folder, history)
    except (OSError, GeistmedError) as error:
        log.warning("The model is saved, but its card has no example output: %s", error)


def run_example(folder: Path, history: History) -> None:
    """Enter the example's output and the model's labels in the history, unless they are there."""
    usage = Usage.of(history)
    if usage.example or not usage.shown_code():
        return
    printed = StringIO()
    variables: dict[str, Any] = {"print": partial(print, file=printed)}
    try:
        # This code comes from geistmed and the installed task, never from the model's folder.
        with _quietly(history):
            exec(usage.local_code(folder), variables)
        text = variables.get("text", SENTENCE) if not history.task else SENTENCE
        history.example = Example(usage.shown_code(), text, _shortened(printed.getvalue()))
        if history.task:
            task, config = task_of(locate(folder))
            history.labels = task.labels_in(list(config.id2label.values()))
    except Exception as error:  # A plugin's code may raise anything, and the model is still good.
        log.warning("The card's example could not be run: %s", error)


def _quietly(history: History) -> AbstractContextManager[None]:
    if history.runtime:  # Such a model runs where transformers is not installed.
        return nullcontext()
    from geistmed.hub.models import quiet_transformers

    return quiet_transformers()


def _shortened(output: str) -> str:
    lines = [line.rstrip() for line in output.strip().splitlines()]
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = ["…"]
    return "\n".join(
        line if len(line) <= MOST_COLUMNS else f"{line[:MOST_COLUMNS]} …" for line in lines
    )
