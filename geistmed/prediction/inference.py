"""Running a torch model over documents."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from geistmed import progress
from geistmed.data.document import Document
from geistmed.prediction.passes import Logits, in_passes
from geistmed.processes import process_count, process_rank
from geistmed.runtime.batches import Batch, model_inputs, pad_rows
from geistmed.runtime.hardware import PASS_TOKENS, Hardware, explain_out_of_memory
from geistmed.tasks.encoding import DocumentEncoder, Encoded, Window
from geistmed.tasks.task import Task

Computed = list[Logits]


def window_inputs(windows: Sequence[Window], encoder: DocumentEncoder) -> Batch:
    batch = model_inputs([window.input_ids for window in windows], encoder.pad_id)
    if encoder.uses_types:
        batch["token_type_ids"] = pad_rows([window.token_type_ids for window in windows], 0)
    return batch


def compute_logits(
    model: Any, encoder: DocumentEncoder, documents: Iterable[Encoded], hardware: Hardware
) -> Iterator[Logits]:
    def run(windows: Sequence[Window]) -> np.ndarray:
        batch = {x: own.to(model.device) for x, own in window_inputs(windows, encoder).items()}
        with torch.no_grad(), hardware.autocast(), explain_out_of_memory("Lower --max-length."):
            return model.eval()(**batch).logits.float().cpu().numpy()

    return in_passes(run, documents, PASS_TOKENS[hardware.kind])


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
        from accelerate.utils import gather_object

        shares = gather_object(shares)
    return [(one, shares[i % len(shares)][i // len(shares)]) for i, one in enumerate(documents)]


def tune_and_decode(task: Task, validation: Computed, config: Any) -> list[Document]:
    predicted = [task.decode(*pair, config) for pair in validation]
    if task.calibrate([encoded.document for encoded, _ in validation], predicted, config):
        return [task.decode(*pair, config) for pair in validation]
    return predicted
