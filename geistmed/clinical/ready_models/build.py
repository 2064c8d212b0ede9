"""Building a ready model from the shipped letters, and keeping it in the user's cache."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from filelock import FileLock

from geistmed import progress
from geistmed.cards.history import FILE_NAME as HISTORY_FILE
from geistmed.cards.history import History
from geistmed.checkpoints.locate import locate
from geistmed.claims import claim_folder, claiming
from geistmed.clinical.ready_models.filling import refill
from geistmed.clinical.ready_models.findings import vary_findings
from geistmed.clinical.ready_models.marks import example_letters
from geistmed.data.document import Document
from geistmed.data.formats import Annotation, ReadSettings
from geistmed.data.locations import Data, input_paths
from geistmed.data.reading import read_documents
from geistmed.errors import GeistmedError, listed
from geistmed.outputs import PathLike, cache_folder

log = logging.getLogger(__name__)

SOURCE = "deepset/gbert-base"
HELD_OUT_EVERY = 30  # One of so many shipped letters is held out, for the card's scores.
BATCH_SIZE, RATE = 4, 1e-4
STEPS_BETWEEN_CHECKPOINTS = 200
SECONDS_BETWEEN_NOTICES = 60
_PASSED_ON = ("seed", "device", "precision", "resume", "overwrite")


@dataclass(frozen=True)
class Recipe:
    """How a ready model is trained. Its name is also that of its layer of marks in the letters.

    Attributes:
        version: Part of the model's name in the cache. Raise it to have users build it anew.
        vary: Makes the letters of one pass.
        min_span_score: As in `FinetuneSettings`.
    """

    task: str
    version: int
    layers: int
    epochs: int
    vary: Callable[[Sequence[Document], Random], list[Document]]
    min_span_score: float | None = None


RECIPES = {
    "deid": Recipe("ner", 1, layers=8, epochs=3, vary=refill),
    "findings": Recipe("relations", 1, layers=8, epochs=4, vary=vary_findings, min_span_score=0.5),
}


@dataclass(frozen=True)
class BuildSettings(ReadSettings):
    """Which ready model `build` trains, and from what.

        BuildSettings("deid", "deid-model", train="our-letters.jsonl")

    Attributes:
        name: "deid" finds identifiers. "findings" finds drugs with their doses and frequencies,
            and diagnoses with their negation.
        out: The folder to write.
        source: The encoder to start from, as a folder or a Hub id.
        train: Labelled letters of your own, which are learned from beside the shipped ones.
        layers: How many of the encoder's first layers are kept. Each model has its own default.
        epochs: The number of passes over the letters. Each model has its own default.
        seed: The same seed gives the same model.
        device: "auto", "cpu", "cuda" or "mps".
        precision: "auto", "fp32" or "bf16".
        resume: Go on from the last checkpoint in `out`.
        overwrite: Replace the model that `out` holds.
    """

    name: str
    out: PathLike
    source: PathLike = SOURCE
    train: Data | None = None
    layers: int | None = None
    epochs: int | None = None
    seed: int = 0
    device: str = "auto"
    precision: str = "auto"
    resume: bool = False
    overwrite: bool = False


@dataclass(frozen=True)
class BuildResult:
    """What `build` made.

        Predictor(result.out)("Frau Berg kam am 3.4.2024.")

    Attributes:
        out: The model's folder.
        letters: How many letters it learned from.
        steps: How many optimizer steps it took.
    """

    out: Path
    letters: int
    steps: int


def build(settings: BuildSettings) -> BuildResult:
    """Trains a ready model on the shipped letters, whose slots are filled anew at every pass.

        build(BuildSettings("deid", "deid-model")).out

    Args:
        settings: Which model, from which encoder, and where to write it.
    """
    recipe, shipped = _recipe(settings.name), example_letters(settings.name)
    held_out = shipped[::HELD_OUT_EVERY]
    letters = [letter for number, letter in enumerate(shipped) if number % HELD_OUT_EVERY]
    users_letters = _read_users_letters(settings)
    try:
        from geistmed.checkpoints.models import load_config
        from geistmed.finetuning.finetune import FinetuneSettings, finetune
    except ModuleNotFoundError as error:
        raise GeistmedError(f"Training needs {error.name}, which is not installed.") from error
    source_layers = load_config(locate(settings.source)).num_hidden_layers
    training = FinetuneSettings(
        settings.source,
        recipe.task,
        letters + users_letters,
        settings.out,
        test=held_out,
        validate=False,
        vary=lambda documents, random: recipe.vary(documents, Random(random.bytes(8))),
        layers=min(recipe.layers, source_layers) if settings.layers is None else settings.layers,
        epochs=recipe.epochs if settings.epochs is None else settings.epochs,
        batch_size=BATCH_SIZE,
        lr=RATE,
        min_span_score=recipe.min_span_score,
        save_every=STEPS_BETWEEN_CHECKPOINTS,
        **{name: getattr(settings, name) for name in _PASSED_ON},
    )
    result = finetune(training)
    _credit_the_letters(result.out, settings.name, len(users_letters))
    return BuildResult(result.out, len(letters) + len(users_letters), result.steps)


def _read_users_letters(settings: BuildSettings) -> list[Document]:
    if settings.train is None:
        return []
    with claiming():  # Training sees only documents, and cannot keep `out` apart from their files.
        claim_folder(settings.out, True, input_paths(settings.train))
    return list(read_documents(settings.train, settings, Annotation("entities")))


def _credit_the_letters(folder: Path, name: str, users_letters: int) -> None:
    """Says in the history and on the card which ready model this is, and what it learned from."""
    from geistmed.cards.card import write_card

    history = History.read(folder)
    step = history.steps[-1]
    step.settings["ready_model"] = name
    for record in step.data:
        record.name = "geistmed's letters"
        if users_letters and record.role == "train":
            record.name += f" and {users_letters:,} others"
    step.notes.append(
        f"Made by the command geistmed build {name}. The letters that come with geistmed are "
        "model-written and model-labelled, so scores on them say little about real letters. Check "
        "the model on your own letters before you rely on it."
    )
    write_card(folder, history)


def is_ready_model(folder: Path, name: str) -> bool:
    """Says whether a folder holds this ready model or an export of it, and not a further tuning."""
    steps = History.read(folder).steps if (folder / HISTORY_FILE).exists() else []
    tunings = [step for step in steps if step.command == "finetune"]
    return bool(tunings) and tunings[-1].settings.get("ready_model") == name


def ready_model(name: str = "deid", source: PathLike = SOURCE, device: str = "auto") -> Path:
    """Returns the folder of a ready model in the user's cache, and builds it first if need be.

        Predictor(ready_model("deid"))("Frau Berg kam am 3.4.2024.")

    Args:
        name: "deid" or "findings", as for `build`.
        source: The encoder to start from. Each has a folder of its own.
        device: Where to train: "auto", "cpu", "cuda" or "mps".
    """
    folder = _cached_folder(name, source)
    if is_ready_model(folder, name):
        return folder
    # The cache also holds the tokenized corpora of pretraining, which must stay private.
    folder.parents[1].mkdir(0o700, parents=True, exist_ok=True)
    folder.parent.mkdir(exist_ok=True)
    with FileLock(folder.with_name(f"{folder.name}.lock")):  # Other processes wait for one build.
        if not is_ready_model(folder, name):
            log.warning(
                "The %s model is not in the cache yet, so it is now built from %s. That happens "
                "once, and can take half an hour on a CPU. It is kept in %s.",
                *(name, source, folder),
            )
            resume = any(folder.glob("checkpoint-*"))
            settings = BuildSettings(name, folder, source, device=device)
            with _visible_progress():
                build(replace(settings, resume=resume, overwrite=not resume))
    return folder


def _cached_folder(name: str, source: PathLike) -> Path:
    folder = f"{name}-{_recipe(name).version}"
    if source != SOURCE:
        place = os.path.abspath(source) if os.path.isdir(source) else os.fspath(source)
        folder += f"-{hashlib.sha256(os.fsencode(place)).hexdigest()[:12]}"
    return cache_folder() / "models" / folder


def _recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise GeistmedError(f"There is no ready model '{name}'. Choose from: {listed(RECIPES)}.")
    return RECIPES[name]


@contextmanager
def _visible_progress() -> Iterator[None]:
    """Python has no progress bars of ours, but a build that nobody asked for must not look hung."""
    display = progress.display
    progress.display = display or _logged_progress
    try:
        yield
    finally:
        progress.display = display


@contextmanager
def _logged_progress(title: str, total: int | None, done: int) -> Iterator[progress.Advance]:
    last_notice = time.monotonic()

    def advance(amount: int, remark: str) -> None:
        nonlocal done, last_notice
        done += amount
        if time.monotonic() - last_notice >= SECONDS_BETWEEN_NOTICES:
            last_notice = time.monotonic()
            log.warning("%s: %d of %s.", title, done, total or "more")

    yield advance
