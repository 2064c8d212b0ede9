"""The hyperparameters that a search tries."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from geistmed.errors import GeistmedError
from geistmed.finetuning.settings import FinetuneSettings, Hyperparameters
from geistmed.tasks.task import Task

GEISTBERT_RATES = (5e-5, 2e-5, 1e-5, 7e-6, 5e-6, 1e-6)
GEISTBERT_BATCH_SIZES = (16, 32, 48, 64)
GEISTBERT_EPOCHS, GEISTBERT_NLI_EPOCHS = 30, 10
MAX_WARMUP = 0.3


@dataclass(frozen=True)
class SearchSpace:
    """The range of each hyperparameter. One that the user gave has a single value."""

    metric: str
    epochs: int
    rates: tuple[float, float]
    batch_sizes: tuple[int, ...]
    warmups: tuple[float, float]
    planned: list[dict[str, Any]]  # the first trials; a sampler chooses those after them

    @classmethod
    def geistbert(
        cls, settings: FinetuneSettings, task: Task, default: Hyperparameters
    ) -> "SearchSpace":
        """Return the grid of the GeistBERT paper."""
        rates = (settings.lr,) if settings.lr else GEISTBERT_RATES
        sizes = (settings.batch_size,) if settings.batch_size else GEISTBERT_BATCH_SIZES
        epochs = GEISTBERT_NLI_EPOCHS if task.needs_pair else GEISTBERT_EPOCHS
        warmup = default.warmup
        planned = [
            {"lr": lr, "batch_size": size, "warmup": warmup} for lr, size in product(rates, sizes)
        ]
        span = min(rates), max(rates)
        return cls(task.metric, settings.epochs or epochs, span, sizes, (warmup, warmup), planned)

    @classmethod
    def around(
        cls, settings: FinetuneSettings, task: Task, default: Hyperparameters
    ) -> "SearchSpace":
        """Return ranges around what `finetune` would do. That is the first trial."""
        lr, size, warmup = default.lr, default.batch_size, default.warmup
        if settings.lr and settings.batch_size and settings.warmup is not None:
            raise GeistmedError(
                "--lr, --batch-size and --warmup leave nothing to search. Omit one of them."
            )
        sizes = {size} if settings.batch_size else {max(size // 2, 1), size, 2 * size, 4 * size}
        return cls(
            task.trial_metric or task.metric,
            default.epochs,  # the same for all, since pruning compares trials epoch by epoch
            (lr, lr) if settings.lr else (lr / 10, lr * 4),
            tuple(sorted(sizes)),
            (0.0, MAX_WARMUP) if settings.warmup is None else (warmup, warmup),
            [{"lr": lr, "batch_size": size, "warmup": warmup}],
        )

    def describe(self) -> dict[str, list[float]]:
        """Return the ranges that are searched, for the model's card."""
        ranges = {"lr": self.rates, "batch_size": self.batch_sizes, "warmup": self.warmups}
        return {
            f"searched_{name}": list(values)
            for name, values in ranges.items()
            if len(set(values)) > 1
        }

    def suggest(self, trial: Any, seed: int) -> Hyperparameters:
        """Draw a trial's values. They are rounded, so that those shown repeat the run exactly."""
        lr = trial.suggest_float("lr", *self.rates, log=True)
        batch_size = trial.suggest_categorical("batch_size", self.batch_sizes)
        warmup = trial.suggest_float("warmup", *self.warmups)
        lr = lr if lr in self.rates else float(f"{lr:.3g}")
        warmup = warmup if warmup in self.warmups else round(warmup, 3)
        return Hyperparameters(lr, batch_size, warmup, self.epochs, seed)
