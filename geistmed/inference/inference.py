"""The outputs of a torch model that is in memory, for predicting and for validating."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from geistmed import progress
from geistmed.data.document import Document
from geistmed.inference.passes import Logits, in_passes
from geistmed.processes import process_count, process_rank
from geistmed.tasks.encoding import DocumentEncoder, Encoded, Window
from geistmed.tasks.task import Task
from geistmed.training.batches import Batch, model_inputs, pad_rows
from geistmed.training.hardware import PASS_TOKENS, Hardware, explain_out_of_memory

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
        inputs = window_inputs(windows, encoder)
        batch = {name: tensor.to(model.device) for name, tensor in inputs.items()}
        with torch.no_grad(), hardware.autocast(), explain_out_of_memory("Lower --max-length."):
            outputs = model.eval()(**batch)[0]  # the logits, or a bare encoder's token vectors
            return outputs.float().cpu().numpy()

    return in_passes(run, documents, PASS_TOKENS[hardware.kind])


def compute_together(
    model: Any,
    encoder: DocumentEncoder,
    documents: Sequence[Encoded],
    hardware: Hardware,
    show: bool = False,
) -> Computed:
    """Let every process compute a share. Each gets the whole result, in the order given."""
    share = documents[process_rank() :: process_count()]
    computed = compute_logits(model, encoder, share, hardware)
    if show:
        computed = progress.track(computed, "Predicting", len(share))
    shares = [[logits for _, logits in computed]]
    if process_count() > 1:
        from accelerate.utils import gather_object

        shares = gather_object(shares)
    return [
        (encoded, shares[index % len(shares)][index // len(shares)])
        for index, encoded in enumerate(documents)
    ]


def tune_and_decode(task: Task, validation: Computed, config: Any) -> list[Document]:
    """Tune the task's decoding on the validation data, and return the predictions for that."""

    def decode() -> list[Document]:
        return [task.decode_for_scoring(encoded, logits, config) for encoded, logits in validation]

    predicted, gold = decode(), [encoded.document for encoded, _ in validation]
    return decode() if task.calibrate(gold, predicted, config) else predicted
