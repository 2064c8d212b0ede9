"""The recipes that made the ready models, and that make others with a site's own letters."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from geistmed.cards.history import History
from geistmed.claims import claim_folder, claiming
from geistmed.clinical.ready_models.findings import vary_findings
from geistmed.clinical.ready_models.identifiers import refill
from geistmed.clinical.ready_models.marks import example_letters
from geistmed.data.document import Document
from geistmed.data.formats import Annotation, ReadSettings
from geistmed.data.locations import Data, input_paths
from geistmed.data.reading import read_documents
from geistmed.errors import GeistmedError, count_of, listed
from geistmed.hub.locate import locate
from geistmed.hub.parts import TASK_STATE
from geistmed.hub.ready import assembled, cached
from geistmed.outputs import PathLike, staged_file

log = logging.getLogger(__name__)

SOURCE = "deepset/gbert-base"
HELD_OUT_EVERY = 30  # One of so many shipped letters tunes thresholds, and gives the card's scores.
STEPS_BETWEEN_CHECKPOINTS = 200
_PASSED_ON = ("seed", "device", "precision", "resume", "overwrite")


@dataclass(frozen=True)
class Recipe:
    """How a ready model is trained. Its name is also that of its layer of marks in the letters.

    Attributes:
        vary: Makes the letters of one pass.
        on_encoder: The settings of `finetune` for training the source's own first layers.
        narrow: Those for a narrow network on the source's word vectors, which is then the default.
        config: Entries for the model's `config.json`, which tell a command how to use it.
        skipped: How the ids of the shipped letters begin that would teach it too little.
    """

    task: str
    vary: Callable[[Sequence[Document], Random], list[Document]]
    on_encoder: dict[str, Any]
    narrow: dict[str, Any] | None = None
    config: dict[str, Any] = field(default_factory=dict)
    skipped: tuple[str, ...] = ()


NARROW_WIDTH, NARROW_LAYERS, NARROW_WINDOW = 192, 3, 128
RECIPES = {
    "deid": Recipe(
        "ner",
        refill,
        on_encoder={"epochs": 1, "batch_size": 4, "lr": 1e-4},
        narrow={"epochs": 24, "batch_size": 16, "lr": 1e-3},
        config={"deidentification": {"knows_clinical_text": True, "min_probability": 0.15}},
    ),
    "findings": Recipe(
        "relations",
        vary_findings,
        on_encoder={
            "layers": 6,
            "epochs": 3,
            "batch_size": 4,
            "lr": 6e-4,
            "lora": True,
            "max_length": 256,
        },
        skipped=("prosa-",),
    ),
}


@dataclass(frozen=True)
class BuildSettings(ReadSettings):
    """Which ready model `build` trains, and from what.

        BuildSettings("deid", "deid-model", train="our-letters.jsonl")

    Attributes:
        name: The model: deid for identifiers, or findings for diagnoses, drugs and values.
        out: The folder to write.
        source: The encoder to start from, as a folder or a Hub id.
        train: Labelled letters of your own, which are learned from beside the shipped ones.
        layers: Train so many of the encoder's first layers. By default findings takes six, and
            deid is a narrow network on the encoder's word vectors.
        epochs: The number of passes over the letters. Each model has its own default.
        seed: The same seed gives the same model.
        device: Where to train: auto, cpu, cuda or mps.
        precision: The number format: auto, fp32 or bf16.
        resume: Go on from the last checkpoint in --out.
        overwrite: Replace the model that --out holds.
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
    """Train a ready model on the shipped letters, whose slots are filled anew at every pass.

        build(BuildSettings("deid", "deid-model")).out

    Args:
        settings: Which model, from which encoder, and where to write it.
    """
    from geistmed.finetuning.finetune import finetune
    from geistmed.finetuning.settings import FinetuneSettings

    recipe = _recipe(settings.name)
    shipped = [
        one for one in example_letters(settings.name) if not one.id.startswith(recipe.skipped)
    ]
    held_out = shipped[::HELD_OUT_EVERY]
    letters = [letter for number, letter in enumerate(shipped) if number % HELD_OUT_EVERY]
    users_letters = _read_users_letters(settings)
    with _starting_point(settings, recipe) as (model, training):
        if settings.epochs is not None:
            training = training | {"epochs": settings.epochs}
        result = finetune(
            FinetuneSettings(
                model,
                recipe.task,
                letters + users_letters,
                settings.out,
                dev=held_out,
                validate=False,
                vary=lambda documents, random: recipe.vary(documents, Random(random.bytes(8))),
                save_every=STEPS_BETWEEN_CHECKPOINTS,
                **training,
                **{name: getattr(settings, name) for name in _PASSED_ON},
            )
        )
    _add_to_config(result.out / "config.json", recipe.config)
    _credit_the_letters(result.out, settings.name, len(users_letters))
    return BuildResult(result.out, len(letters) + len(users_letters), result.steps)


@contextmanager
def _starting_point(
    settings: BuildSettings, recipe: Recipe
) -> Iterator[tuple[PathLike, dict[str, Any]]]:
    """Yield the model to fine-tune, and the settings that suit it."""
    from geistmed.hub.models import load_config
    from geistmed.hub.narrow import save_narrow_encoder

    source = locate(settings.source)
    if recipe.narrow and settings.layers is None:
        with TemporaryDirectory() as folder:
            shape = NARROW_WIDTH, NARROW_LAYERS, NARROW_WINDOW
            save_narrow_encoder(source, Path(folder), *shape, settings.seed)
            yield folder, recipe.narrow
        return
    config, training = load_config(source), dict(recipe.on_encoder)
    limits = {"layers": config.num_hidden_layers, "max_length": config.max_position_embeddings - 2}
    training |= {name: min(training[name], limits[name]) for name in limits if name in training}
    if settings.layers is not None:
        training["layers"] = settings.layers
    yield settings.source, training


def _add_to_config(file: Path, entries: dict[str, Any]) -> None:
    """Add entries as the task's state, which goes into exports and students, but no new tuning."""
    config = json.loads(file.read_bytes()) | entries
    config[TASK_STATE]["settings"] += entries
    with staged_file(file) as stream:
        stream.write(json.dumps(config, indent=2, sort_keys=True) + "\n")


def _read_users_letters(settings: BuildSettings) -> list[Document]:
    if settings.train is None:
        return []
    with claiming():  # Training sees only documents, and cannot keep `out` apart from their files.
        claim_folder(settings.out, True, input_paths(settings.train))
    return list(read_documents(settings.train, settings, Annotation("entities")))


def _credit_the_letters(folder: Path, name: str, users_letters: int) -> None:
    """Say in the history and on the card which ready model this is, and what it learned from."""
    from geistmed.cards.card import write_card

    history = History.read(folder)
    step = history.steps[-1]
    step.settings["ready_model"] = name
    for record in step.data:
        record.name = "geistmed's letters"
        if users_letters and record.role == "train":
            record.name += f" and {count_of(users_letters, 'other')}"
    step.notes.append(
        f"Made by the command geistmed build {name}. The letters that come with geistmed are "
        "model-written and model-labelled, so scores on them say little about real letters. Check "
        "the model on your own letters before you rely on it."
    )
    write_card(folder, history)


def ready_model(name: str = "deid", source: PathLike = SOURCE, device: str = "auto") -> Path:
    """Return the folder of a ready model in the user's cache, as `from_pretrained` takes it.

        AutoModelForTokenClassification.from_pretrained(ready_model("deid"))

    Args:
        name: "deid" or "findings".
        source: The encoder. The package has the models for the default one. For any other, the
            first call builds the model, which takes up to an hour on a CPU.
        device: Where to build: "auto", "cpu", "cuda" or "mps".
    """
    _recipe(name)
    if source == SOURCE:
        return assembled(name)

    def build_into(folder: Path) -> None:
        message = "The %s model for %s is now built, which can take an hour, and then kept in %s."
        log.warning(message, name, source, folder)
        resume = any(folder.glob("checkpoint-*"))
        options: dict[str, Any] = {"device": device, "resume": resume, "overwrite": not resume}
        build(BuildSettings(name, folder, source, **options))

    place = os.path.abspath(source) if os.path.isdir(source) else os.fspath(source)
    return cached(f"{name}-of-{hashlib.sha256(os.fsencode(place)).hexdigest()[:12]}", build_into)


def _recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise GeistmedError(f"There is no ready model '{name}'. Choose from: {listed(RECIPES)}.")
    return RECIPES[name]
