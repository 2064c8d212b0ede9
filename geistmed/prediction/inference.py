"""Running a model over documents."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object

from geistmed import progress
from geistmed.data.document import Document
from geistmed.errors import DivergedError
from geistmed.grouping import groups_of
from geistmed.processes import process_count, process_rank
from geistmed.runtime.batches import Batch, model_inputs, pad_rows
from geistmed.runtime.hardware import PASS_TOKENS, Hardware, explain_out_of_memory
from geistmed.tasks.encoding import DocumentEncoder, Encoded, Window
from geistmed.tasks.task import Task

# Windows are sorted by length within this many passes' worth of documents.
LOOK_AHEAD = 8

Computed = list[tuple[Encoded, list[np.ndarray]]]


def window_inputs(windows: Sequence[Window], encoder: DocumentEncoder) -> Batch:
    batch = model_inputs([window.input_ids for window in windows], encoder.pad_id)
    if encoder.uses_types:
        batch["token_type_ids"] = pad_rows([window.token_type_ids for window in windows], 0)
    return batch


def compute_logits(
    model: Any, encoder: DocumentEncoder, documents: Iterable[Encoded], hardware: Hardware
) -> Iterator[tuple[Encoded, list[np.ndarray]]]:
    """Each document with the logits of its windows, in the order given and in bounded memory."""
    budget = PASS_TOKENS[hardware.kind]
    for chunk in groups_of(documents, _tokens, LOOK_AHEAD * budget):
        windows = [window for encoded in chunk for window in encoded.windows]
        logits: dict[int, np.ndarray] = {}
        for group in _passes([len(window.input_ids) for window in windows], budget):
            batch = window_inputs([windows[index] for index in group], encoder)
            logits.update(zip(group, _run(model, batch, hardware), strict=True))
        in_order = (logits[index] for index in range(len(windows)))
        for encoded in chunk:
            yield encoded, [next(in_order) for _ in encoded.windows]


def compute_together(
    model: Any,
    encoder: DocumentEncoder,
    documents: Sequence[Encoded],
    hardware: Hardware,
    show: bool = False,
) -> Computed:
    """Every process computes a share, and all get the whole in the order given."""
    own = documents[process_rank() :: process_count()]
    computed = compute_logits(model, encoder, own, hardware)
    if show:
        computed = progress.track(computed, "Predicting", len(own))
    shares = [[logits for _, logits in computed]]
    if process_count() > 1:
        shares = gather_object(shares)
    return [(one, shares[i % len(shares)][i // len(shares)]) for i, one in enumerate(documents)]


def tune_and_decode(task: Task, validation: Computed, config: Any) -> list[Document]:
    predicted = [task.decode(*pair, config) for pair in validation]
    if task.calibrate([encoded.document for encoded, _ in validation], predicted, config):
        return [task.decode(*pair, config) for pair in validation]
    return predicted


def _run(model: Any, batch: Batch, hardware: Hardware) -> np.ndarray:
    model.eval()
    batch = {name: value.to(model.device) for name, value in batch.items()}
    with torch.no_grad(), hardware.autocast(), explain_out_of_memory("Lower --max-length."):
        logits = model(**batch).logits.float().cpu().numpy()
    if not np.isfinite(logits).all():
        raise DivergedError(
            "The model's outputs are not numbers, so its training diverged. Use a lower --lr."
        )
    return logits


def _tokens(encoded: Encoded) -> int:
    return sum(len(window.input_ids) for window in encoded.windows)


def _passes(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Rows of similar length, with at most `budget` tokens when padded."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    while order:
        count = max(budget // max(lengths[order[0]], 1), 1)
        yield order[:count]
        del order[:count]
