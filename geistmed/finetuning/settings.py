"""The settings of `finetune`, `search` and `baseline`.

To add one, give `FinetuneSettings` a field, name it in a learner's `takes`, and read it there. The
card then shows it, resuming checks it, a suite may set it, and every other learner refuses it.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from geistmed.data.document import Document
from geistmed.data.formats import ReadSettings
from geistmed.data.locations import Data
from geistmed.errors import GeistmedError, require_positive
from geistmed.outputs import PathLike
from geistmed.tasks.spans import POSSIBLE
from geistmed.training.settings import TrainingSettings

WARMUP = 0.1
GRIDS = ("geistbert",)

# What to read, which runs to make, and where. All other settings are for the learner.
OF_THE_COMMAND = frozenset(
    {"model", "task", "train", "dev", "test", *(field.name for field in fields(ReadSettings))}
    | {"seed", "seeds", "folds", "grid", "trials"}
    | {"out", "resume", "overwrite", "device", "precision"}
)
# These change no result or cannot be written down, so no card shows them and resuming ignores them.
UNRECORDED = frozenset({"micro_batch_size", "save_every", "report_to", "vary"})

# Makes the documents of one epoch from the training documents and a seeded generator.
Vary = Callable[[list[Document], np.random.Generator], list[Document]]


@dataclass(frozen=True)
class FinetuneSettings(TrainingSettings):
    """What `finetune` trains, on which data, and how.

    In Python, `train`, `dev` and `test` may also be documents, dicts or a table in memory. It also
    takes the keywords of `TrainingSettings`, such as `lr`, `lora` and `resume`, and those of
    `ReadSettings`, such as `text_column`.

    Example:
        >>> FinetuneSettings("deepset/gbert-base", "ner", "train.jsonl", "tagger", seeds=3)

    Attributes:
        model: The model to start from: a folder or a Hub id, as NAME or NAME@REVISION.
        task: What to learn: ner, spans, relations, classify, multilabel, coding, nli, or a
            plugin's task.
        train: The labelled data to learn from.
        out: The folder to write.
        dev: Validation data, which picks the best epoch. By default a tenth of --train.
        test: Data to score the result on.
        epochs: The most passes over the training data. By default, small sets get more.
        min_label_count: Learn only the labels that have this many training examples.
        warmup: The share of the steps in which the learning rate rises.
        truncate: Read only the first window of each text, and report what was cut.
        seeds: Train with this many seeds, from --seed on, for the mean and the spread.
        folds: Also cross-validate on the training data, in this many folds.
        layers: Keep only the first so many layers, for a smaller and faster model.
        augment: Show a tagger other mentions and newly cut passages in every epoch.
        validate: Keep the best epoch. Without it, the model learns from all of --train and
            keeps its last weights, and --dev is only scored at the end.
        vary: A function of your own that makes each epoch's documents, in place of the swapped
            mentions. It gets the training documents and a `numpy.random.Generator`.
        min_span_score: The score below which a spans or relations model drops a span. By
            default it is tuned on the validation data, and without any it is 0.15.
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
        if self.min_span_score is not None and not POSSIBLE <= self.min_span_score < 1:
            raise GeistmedError(f"--min-span-score must be at least {POSSIBLE}, and below 1.")
        if self.seed + self.seeds > 2**32:
            raise GeistmedError(f"--seed and --seeds must add up to at most {2**32}.")

    def for_the_learner(self) -> dict[str, Any]:
        """Return the settings that say how to learn."""
        names = (field.name for field in fields(self) if field.name not in OF_THE_COMMAND)
        return {name: getattr(self, name) for name in names}

    def given_to_the_learner(self) -> dict[str, Any]:
        """Return those of them that are not at their default."""
        defaults = {field.name: field.default for field in fields(self)}
        values = self.for_the_learner().items()
        return {name: value for name, value in values if value != defaults[name]}


@dataclass(frozen=True)
class SearchSettings(FinetuneSettings):
    """The settings of `finetune`, and what `search` tries.

    Example:
        >>> SearchSettings("deepset/gbert-base", "ner", "train.jsonl", "tagger", trials=10)

    Attributes:
        grid: Try every point of a grid: geistbert.
        trials: Sample this many settings, and stop poor ones early. By default 20.
        lr: The peak learning rate. If it is given, it is not searched.
        batch_size: The rows in one optimizer step. If it is given, it is not searched.
        warmup: The share of the steps in which the rate rises. If it is given, it is not searched.
        seeds: Repeat the winner with this many seeds, for the mean and the spread.
        folds: A search has none. Cross-validate its winner with `finetune`.
    """

    grid: str | None = None
    trials: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(trials=self.trials)
        if self.folds:
            raise GeistmedError("A search has no folds. Cross-validate its winner with `finetune`.")
        if self.grid is not None and self.trials is not None:
            raise GeistmedError("Give either --grid or --trials.")
        if self.grid is not None and self.grid not in GRIDS:
            raise GeistmedError(f"There is no grid '{self.grid}'. Choose: {', '.join(GRIDS)}.")


@dataclass(frozen=True)
class BaselineSettings(ReadSettings):
    """What `baseline` trains, and on which data.

    In Python, `train`, `dev` and `test` may also be documents, dicts or a table in memory.

    Example:
        >>> BaselineSettings("classify", "train.csv", "tfidf", test="test.csv")

    Attributes:
        task: What to learn: classify or multilabel.
        train: The labelled data to learn from.
        out: The folder to write.
        dev: Data on which to choose the thresholds. By default, folds of --train serve.
        test: Data to score the result on.
        folds: Also cross-validate on the training data, in this many folds.
        min_label_count: Learn only the labels that have this many training examples.
        seed: The same seed gives the same splits.
        overwrite: Replace what the output folder holds.
        resume: Go on with the folds that an interrupted run did not finish.
    """

    task: str
    train: Data
    out: PathLike
    dev: Data | None = None
    test: Data | None = None
    folds: int | None = None
    min_label_count: int = 1
    seed: int = 0
    overwrite: bool = False
    resume: bool = False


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
