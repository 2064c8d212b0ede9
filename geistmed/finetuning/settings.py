"""What `finetune` and `search` are given, and what follows where nothing is."""

from dataclasses import dataclass, field

from geistmed.errors import GeistmedError, require_positive
from geistmed.outputs import PathLike
from geistmed.training.settings import TrainingSettings

RATE, LORA_RATE = 5e-5, 5e-4
WARMUP = 0.1
# Small sets get small batches and more epochs, since it is optimizer steps that they lack.
STEPS_PER_EPOCH, MAX_BATCH_SIZE = 100, 16
MIN_STEPS, MIN_EPOCHS, MAX_EPOCHS = 200, 3, 30


@dataclass(frozen=True)
class FinetuneSettings(TrainingSettings):
    model: PathLike
    task: str
    train: PathLike
    out: PathLike
    dev: PathLike | None = None  # a tenth of `train` unless given
    test: PathLike | None = None
    epochs: int | None = None
    min_label_count: int = 1
    warmup: float | None = None  # a share of the steps
    truncate: bool = False
    seeds: int = 1  # runs, with `seed` and the numbers after it
    folds: int | None = field(default=None, kw_only=True)  # cross-validate on `train` first

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(
            epochs=self.epochs,
            min_label_count=self.min_label_count,
            seeds=self.seeds,
            folds=self.folds,
        )
        if self.warmup is not None and not 0 <= self.warmup <= 1:
            raise GeistmedError(f"--warmup is a share of the steps from 0 to 1, not {self.warmup}.")
        if self.seed + self.seeds > 2**32:
            raise GeistmedError(f"--seed and --seeds must add up to at most {2**32}.")


@dataclass(frozen=True)
class Choice:
    """What differs between the runs on one model and one set of data."""

    lr: float
    batch_size: int
    warmup: float
    epochs: int
    seed: int

    @classmethod
    def default(cls, settings: FinetuneSettings, rows: int) -> "Choice":
        batch_size = settings.batch_size or min(max(rows // STEPS_PER_EPOCH, 1), MAX_BATCH_SIZE)
        enough = -(-MIN_STEPS // -(-rows // batch_size))
        return cls(
            settings.lr or (LORA_RATE if settings.lora else RATE),
            batch_size,
            WARMUP if settings.warmup is None else settings.warmup,
            settings.epochs or min(max(enough, MIN_EPOCHS), MAX_EPOCHS),
            settings.seed,
        )
