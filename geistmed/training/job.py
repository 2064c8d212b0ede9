"""What a workflow tells the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from geistmed.modeling.layers import OwnRate
from geistmed.training.batches import Batch


@dataclass(frozen=True)
class Schedule:
    """The length of a training, in optimizer steps, and the size of each step."""

    steps: int
    warmup: int
    batch_size: int
    row_tokens: int  # a long row's length, from which memory is estimated
    validate_every: int
    power: float = 1.0  # of the decay to zero
    largest_step: int = 0  # in tokens, if some steps hold a few rows that are far longer


class Job(ABC):
    """The rows, the loss, the optimizer and the validation of one training."""

    title: str
    schedule: Schedule
    # Plain data that must survive a resume. It is stored with every checkpoint.
    state: dict[str, Any]

    @abstractmethod
    def steps(self, start: int) -> Iterator[Sequence[Any]]:
        """Yield each step's rows from `start` on. They are the same in every process and run."""

    @abstractmethod
    def collate(self, rows: Sequence[Any]) -> Batch:
        """Return the model's inputs and `labels`, where -100 marks what the loss leaves out."""

    @abstractmethod
    def loss(self, model: Any, batch: Batch, total: Tensor) -> Tensor:
        """Return the summed loss, divided by the `total` number of labels in the step."""

    @abstractmethod
    def optimizer(self, model: Any) -> torch.optim.Optimizer:
        """Return the optimizer, set to the peak learning rate."""

    @abstractmethod
    def validate(self, model: Any, step: int) -> bool:
        """Measure the model, and say whether training should go on."""

    def validates_after(self, step: int) -> bool:
        """Say whether the model is measured after this step. It always is after the last."""
        return step % self.schedule.validate_every == 0

    def is_finished(self, step: int) -> bool:
        """Say whether no step follows this one."""
        return step >= self.schedule.steps or self.state.get("stopped_early", False)

    def loss_limit(self) -> float:
        """Return the training loss that is a sign of divergence."""
        return float("inf")

    def save(self, folder: Path) -> None:  # noqa: B027
        """Store what is too large for `state` in a checkpoint."""

    def restore(self, folder: Path) -> None:  # noqa: B027
        """Read what `save` wrote."""


def parameter_groups(
    parameters: Sequence[torch.nn.Parameter], lr: float, weight_decay: float
) -> list[dict[str, Any]]:
    """Group the trained parameters so that, as in BERT, biases and normalizations do not decay."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    matrices = [parameter for parameter in trained if parameter.ndim > 1]
    vectors = [parameter for parameter in trained if parameter.ndim <= 1]
    groups = [
        {"params": matrices, "lr": lr, "weight_decay": weight_decay},
        {"params": vectors, "lr": lr, "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]


def with_own_rates(
    groups: list[dict[str, Any]], model: Any, state: dict[str, Any]
) -> list[dict[str, Any]]:
    """Move the parameters of `OwnRate` modules into groups of their own, with no decay.

    A checkpoint whose `state` lacks the mark has them in the common groups, and goes on so.
    """
    if not state.get("own_rates"):
        return groups
    rates: dict[torch.nn.Parameter, float] = {}
    for module in model.modules():
        if isinstance(module, OwnRate):
            rates |= dict.fromkeys(cast(torch.nn.Module, module).parameters(), module.rate)
    groups = [
        group | {"params": [parameter for parameter in group["params"] if parameter not in rates]}
        for group in groups
    ]
    for rate in sorted(set(rates.values())):
        at_this_rate = [parameter for parameter in rates if rates[parameter] == rate]
        groups += parameter_groups(at_this_rate, rate, 0.0)
    return groups
