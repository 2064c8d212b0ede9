"""FSDP: a model whose weights and optimizer state are spread over the GPUs."""

import os
from collections.abc import Callable
from typing import Any

from geistmed.errors import GeistmedError
from geistmed.processes import process_count, process_rank
from geistmed.training.hardware import Hardware


def launched_with_fsdp() -> bool:
    return os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"


def check_sharding(wanted: bool, hardware: Hardware) -> None:
    if (wanted or launched_with_fsdp()) and (hardware.kind != "cuda" or process_count() < 2):
        raise GeistmedError("FSDP needs several GPUs, and geistmed started with torchrun.")


def keep_ties_together(trainer: Any) -> None:
    """Shard all that is outside the layers as one unit, so that any of it may be tied.

    accelerate would set the embeddings apart, but BERT ties its decoder's bias to another module.
    """
    prepare, names = trainer.accelerator.prepare, ("get_input_embeddings", "get_output_embeddings")

    def without_embeddings(*parts: Any, **options: Any) -> Any:
        members = vars(trainer.model)
        members.update(dict.fromkeys(names, lambda: None))
        try:
            return prepare(*parts, **options)
        finally:
            for name in names:
                del members[name]

    if trainer.is_fsdp_enabled:
        trainer.accelerator.prepare = without_embeddings


def whole_model(trainer: Any, model: Any, rebuild: Callable[[], Any]) -> Any:
    """Return the trained model, unsharded in the first process. All processes must call this."""
    if not trainer.is_fsdp_enabled:
        return model
    weights = trainer.accelerator.get_state_dict(trainer.model)
    if process_rank() == 0:
        model = rebuild()
        model.load_state_dict(weights)
    return model
