"""Changing a folder that may hold a model already. Only files that geistmed wrote are replaced."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from geistmed.cards import plot, readme
from geistmed.cards.card import read_card, render_card, write_card
from geistmed.cards.history import FILE_NAME, BenchmarkScore, History
from geistmed.cards.legal import digest, legal_files
from geistmed.cards.readme import Readme
from geistmed.errors import GeistmedError
from geistmed.hub.parts import Located, model_files
from geistmed.outputs import file_names, staged_folder

log = logging.getLogger(__name__)

# transformers reads these wherever it finds them.
MISLEADING = ("adapter_config.json", "added_tokens.json", "special_tokens_map.json")


@contextmanager
def staged_model(out: Path) -> Iterator[Path]:
    """Yield a scratch folder for a model and its history. The user's text in the card stays."""
    recorded, card = _files_of_geistmed(out), Readme()
    with suppress(GeistmedError):
        card = Readme.read(out)
    if not card.written_lines:  # all of it is the user's
        recorded.discard(readme.FILE_NAME)
    with staged_folder(out, recorded) as scratch:
        yield scratch
        history = History.read(scratch)
        history.files = file_names(scratch)
        history.write(scratch)
        if readme.FILE_NAME in recorded.intersection(history.files):
            write_card(scratch, history, render_card(history, card))
    for name in MISLEADING:
        if (out / name).exists() and name not in history.files:
            log.warning(
                "%s is no part of the new model, but would load with it. Move it.", out / name
            )


def record_benchmark(folder: Path, scores: list[BenchmarkScore]) -> None:
    """Put a benchmark's scores on a model's card, in place of earlier ones for the same tasks.

    A ready model is left alone, as is one that geistmed did not write. A failure is only a warning.
    """
    if not (folder / FILE_NAME).exists() or Located(folder.name, folder).is_cached:
        return
    try:
        history, _ = read_card(folder)
        by_task = {score.task: score for score in (*history.benchmark, *scores)}
        history.benchmark = list(by_task.values())
        history.forget_paths()
        write_card(folder, history)
    except (OSError, GeistmedError) as error:
        log.warning("The card in %s did not get the benchmark's scores: %s", folder, error)


def _files_of_geistmed(out: Path) -> set[str]:
    """Return the names of the files that geistmed wrote into a folder."""
    try:
        history = History.read(out)
    except (FileNotFoundError, GeistmedError):
        return set()
    users_terms = {
        name
        for name in legal_files(out)
        if digest((out / name).read_bytes()) != history.legal_files.get(name)
    }
    if history.files:
        return set(history.files) - users_terms
    # An early history lists no files, so they are derived from the model and its steps.
    names = {FILE_NAME, readme.FILE_NAME, "tokenizer.json", "tokenizer_config.json"}
    with suppress(GeistmedError):
        names |= set(model_files(out)) - users_terms
    if plot.plotted_step(history):
        names.add(plot.FILE_NAME)
    if history.steps and "search" in history.steps[-1].settings:
        names.add("search.json")
    return names
