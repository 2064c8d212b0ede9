"""The settings of `finetune` and `search`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from geistmed.data.document import Document
from geistmed.data.locations import Data
from geistmed.errors import GeistmedError, require_positive
from geistmed.outputs import PathLike
from geistmed.tasks.span_outputs import POSSIBLE
from geistmed.training.settings import TrainingSettings

WARMUP = 0.1

# Makes the documents of one epoch from the training documents and a seeded generator.
Vary = Callable[[list[Document], np.random.Generator], list[Document]]


@dataclass(frozen=True)
class FinetuneSettings(TrainingSettings):
    """What `finetune` trains, on which data, and how.

    Example:
        >>> FinetuneSettings("deepset/gbert-base", "ner", "train.jsonl", "tagger", seeds=3)

    Attributes:
        model: The model to start from: a folder or a Hub id.
        task: What to learn, such as "ner" or "classify".
        train: The labelled data: paths, or documents, dicts or a table in memory.
        out: The folder to write.
        dev: Validation data, which picks the best epoch. By default a tenth of `train`.
        test: Data to score the result on.
        epochs: The most passes over the training data. By default, small sets get more.
        min_label_count: Labels with fewer training examples are not learned.
        warmup: The share of the steps in which the learning rate rises.
        truncate: Reads only the first window of each text, and reports what was cut.
        seeds: The number of runs, with `seed` and the numbers after it.
        folds: Also cross-validates on `train`, in this many folds.
        layers: Keeps only the first so many layers, for a smaller and faster model.
        augment: Shows a tagger other mentions and newly cut passages in every epoch.
        validate: With False, the model learns from all of `train` and keeps its last weights. Any
            `dev` data is then only scored at the end.
        vary: A function of your own that makes each epoch's documents, in place of the swapped
            mentions. It gets the training documents and a `numpy.random.Generator`.
        min_span_score: The score below which a `spans` or `relations` model drops a span. By
            default it is tuned on the validation data, and without any it is 0.15.

    It also takes the keywords of `TrainingSettings`, such as `lr`, `lora` and `resume`, and those
    of `ReadSettings`, such as `text_column`.
    """

    model: PathLike
    task: str
    train: Data
    out: PathLike
    dev: Data | None = None
    test: Data | None = None
    epochs: int | None = None
    min_label_count: int = 1
    warmup: float | None = None
    truncate: bool = False
    seeds: int = 1
    folds: int | None = None
    layers: int | None = None
    augment: bool = True
    validate: bool = True
    vary: Vary | None = None
    min_span_score: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(
            epochs=self.epochs,
            min_label_count=self.min_label_count,
            seeds=self.seeds,
            folds=self.folds,
            layers=self.layers,
        )
        if self.warmup is not None and not 0 <= self.warmup <= 1:
            raise GeistmedError(f"--warmup is a share of the steps from 0 to 1, not {self.warmup}.")
        if self.min_span_score is not None and self.task not in ("spans", "relations"):
            raise GeistmedError("min_span_score is for the tasks spans and relations only.")
        if self.min_span_score is not None and not POSSIBLE <= self.min_span_score < 1:
            raise GeistmedError(f"min_span_score must be at least {POSSIBLE}, and below 1.")
        if self.seed + self.seeds > 2**32:
            raise GeistmedError(f"--seed and --seeds must add up to at most {2**32}.")


@dataclass(frozen=True)
class Hyperparameters:
    """What differs between the runs on one model and one set of data. A search varies these."""

    lr: float
    batch_size: int
    warmup: float
    epochs: int
    seed: int

    @classmethod
    def unless_given(
        cls, settings: FinetuneSettings, lr: float, batch_size: int, epochs: int
    ) -> "Hyperparameters":
        """Combine a learner's defaults with the user's settings, which come first."""
        return cls(
            settings.lr or lr,
            settings.batch_size or batch_size,
            WARMUP if settings.warmup is None else settings.warmup,
            settings.epochs or epochs,
            settings.seed,
        )
