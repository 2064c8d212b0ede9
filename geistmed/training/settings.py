"""The settings of every training command."""

from dataclasses import dataclass

from geistmed.data.formats import ReadSettings
from geistmed.errors import GeistmedError, require_positive


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(ReadSettings):
    """The keywords that `finetune`, `search` and `pretrain` share. None leaves the choice to them.

    Attributes:
        lr: The peak learning rate.
        batch_size: The rows in one optimizer step, over all devices.
        micro_batch_size: The rows in one pass through one device. Fewer need less memory, and give
            the same result.
        max_length: The tokens in one window. A longer text is read in several.
        lora: Train small adapters, not the whole model.
        seed: The same seed gives the same result.
        device: auto, cpu, cuda or mps.
        precision: auto, fp32 or bf16. With auto, a CPU that has bf16 uses it.
        save_every: The steps between checkpoints. Unless given, one is saved every half hour.
        report_to: Log the loss to tensorboard, mlflow, wandb or another logger of transformers.
        resume: Go on from the last checkpoint in --out.
        overwrite: Replace what the output holds.
    """

    lr: float | None = None
    batch_size: int | None = None
    micro_batch_size: int | None = None
    max_length: int | None = None
    lora: bool = False
    seed: int = 0
    device: str = "auto"
    precision: str = "auto"
    save_every: int | None = None
    report_to: str | None = None
    resume: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(
            lr=self.lr,
            batch_size=self.batch_size,
            micro_batch_size=self.micro_batch_size,
            max_length=self.max_length,
            save_every=self.save_every,
        )
        if not 0 <= self.seed < 2**32:
            raise GeistmedError(f"--seed must be from 0 to {2**32 - 1}, and not {self.seed}.")
