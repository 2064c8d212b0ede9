"""The perplexity of a masked language model, on masks that are the same in every run."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from geistmed.errors import GeistmedError
from geistmed.grouping import groups_of
from geistmed.hub.models import (
    check_length,
    check_vocabulary,
    load_config,
    load_model,
    max_tokens,
    saved_head,
)
from geistmed.hub.parts import Located
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.modeling.losses import IGNORE
from geistmed.tasks.scores import Metrics
from geistmed.training.batches import model_inputs
from geistmed.training.hardware import PASS_TOKENS, Hardware, explain_out_of_memory
from geistmed.training.masking import Masker, masked_loss
from geistmed.training.packing import CorpusSize, Packer

# As in the validation of the default recipe, so that the two figures are the same.
ROW_TOKENS, MASK_PROBABILITY = 512, 0.15
MAX_LOSS = 100.0  # its exponential is still a number that JSON can hold
AUTO_CLASS = "AutoModelForMaskedLM"


def as_perplexity(loss: float) -> float:
    return math.exp(loss if loss < MAX_LOSS else MAX_LOSS)


def rows_in_a_pass(hardware: Hardware, row_tokens: int) -> int:
    return max(PASS_TOKENS[hardware.kind] // row_tokens // 2, 1)


@torch.no_grad()
def loss_on_fixed_masks(
    model: Any, masker: Masker, rows: Sequence[tuple[int, Any]], hardware: Hardware
) -> tuple[float, int]:
    """Return the summed loss of numbered rows, and how many tokens were masked.

    A row's masks follow from its number and its ids alone. Row 0 gets at least one.
    """
    randoms = [np.random.default_rng([number]) for number, _ in rows]
    inputs = model_inputs([ids for _, ids in rows], masker.pad_id)
    masked = masker.mask(inputs, randoms, ensure=int(rows[0][0] == 0))
    batch = {name: tensor.to(model.device) for name, tensor in masked.items()}
    with hardware.autocast():
        loss = masked_loss(model.eval(), batch, 1)
    return float(loss), int((batch["labels"] != IGNORE).sum())


def measure_perplexity(
    located: Located, texts: Iterable[str], hardware: Hardware, max_length: int | None = None
) -> Metrics:
    """Mask whole words in rows of whole sentences, and return `perplexity` and `loss` by token."""
    config = load_config(located)
    refusal = f"{located.name} has no trained head for masked words, and so no perplexity."
    if saved_head(config) != AUTO_CLASS:
        raise GeistmedError(refusal)
    model, untrained = load_model(located, config, AUTO_CLASS)
    if untrained:
        raise GeistmedError(f"{refusal} Train one with `geistmed pretrain`.")
    tokenizer = load_tokenizer(located)
    check_vocabulary(model, tokenizer)
    length = check_length(model, max_length or min(max_tokens(model), ROW_TOKENS))
    masker = Masker(tokenizer, MASK_PROBABILITY, "words")
    rows = enumerate(Packer(tokenizer, length, "sentences")(texts, CorpusSize()))
    model.to(hardware.kind)
    summed, masked_tokens = 0.0, 0
    with explain_out_of_memory("Lower --max-length."):
        for group in groups_of(rows, lambda row: 1, rows_in_a_pass(hardware, length)):
            loss, count = loss_on_fixed_masks(model, masker, group, hardware)
            summed, masked_tokens = summed + loss, masked_tokens + count
    if not masked_tokens:
        raise GeistmedError(f"The text has no word that {located.name} knows, so none is masked.")
    if not math.isfinite(mean := summed / masked_tokens):
        raise GeistmedError(
            f"The outputs of {located.name} are not numbers. Its training diverged."
        )
    return {"perplexity": as_perplexity(mean), "loss": mean, "masked_tokens": masked_tokens}
