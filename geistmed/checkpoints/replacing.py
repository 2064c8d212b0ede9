"""Putting a model in the place of an earlier one, of which only geistmed's own files go."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from geistmed.cards import plot, readme
from geistmed.cards.card import render_card, write_card
from geistmed.cards.history import FILE_NAME, History
from geistmed.cards.readme import Readme
from geistmed.checkpoints.parts import model_files
from geistmed.errors import GeistmedError
from geistmed.outputs import file_names, staged_folder

log = logging.getLogger(__name__)

# transformers reads these wherever it finds them.
MISLEADING = ("adapter_config.json", "added_tokens.json", "special_tokens_map.json")


@contextmanager
def staged_model(out: Path) -> Iterator[Path]:
    """Yield a scratch folder for a model and its history. The user's text in the card stays."""
    recorded, card = _recorded(out), Readme()
    with suppress(GeistmedError):
        card = Readme.read(out)
    if not card.written_lines:  # all of it is the user's
        recorded.discard(readme.FILE_NAME)
    with staged_folder(out, recorded) as new:
        yield new
        history = History.read(new)
        history.files = file_names(new)
        history.write(new)
        if readme.FILE_NAME in recorded.intersection(history.files):
            write_card(new, history, render_card(history, card))
    for name in MISLEADING:
        if (out / name).exists() and name not in history.files:
            log.warning(
                "%s is no part of the new model, but would load with it. Move it.", out / name
            )


def _recorded(out: Path) -> set[str]:
    try:
        history = History.read(out)
    except (FileNotFoundError, GeistmedError):
        return set()
    if history.files:
        return set(history.files)
    # A history that lists no files tells them by its steps.
    names = {FILE_NAME, readme.FILE_NAME, "tokenizer.json", "tokenizer_config.json"}
    with suppress(GeistmedError):
        names |= set(model_files(out)) - {"LICENSE"}
    names |= {plot.FILE_NAME} if plot.plotted_step(history) else set()
    return names | {"search.json" for step in history.steps[-1:] if "search" in step.settings}
