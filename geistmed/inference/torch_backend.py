"""Running a torch model over documents, for predicting and for validating."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from geistmed import plugins, progress
from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.hub.models import (
    check_length,
    check_vocabulary,
    load_config,
    load_model,
    max_tokens,
    task_for,
)
from geistmed.hub.parts import Located
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.inference.backend import Backend, BackendOptions, Logits, in_passes, trained_length
from geistmed.processes import process_count, process_rank
from geistmed.tasks.encoding import DocumentEncoder, Encoded, Window
from geistmed.tasks.task import Task
from geistmed.training.batches import Batch, model_inputs, pad_rows
from geistmed.training.hardware import PASS_TOKENS, Hardware, explain_out_of_memory


def find_task(config: Any, name: str) -> Task:
    """Return the task that a model was fine-tuned for, and refuse a model that has none."""
    if not (task := task_for(config)):
        raise GeistmedError(
            f"{name} has no head for any of the tasks {', '.join(plugins.find('tasks'))}. "
            "Train one with `geistmed finetune`."
        )
    return task


def task_and_config(located: Located) -> tuple[Task, Any]:
    config = load_config(located)
    return find_task(config, located.name), config


def open_backend(located: Located, task: Task, options: BackendOptions) -> Backend:
    """Load a model's weights onto the device, in the fastest precision that is allowed."""
    hardware = Hardware.choose(options.device, options.precision)
    assert task.auto_class is not None
    model, fresh = load_model(located, load_config(located), task.auto_class)
    if fresh:
        raise GeistmedError(f"{located.name} lacks the weights of its head ({min(fresh)}).")
    hardware = hardware.fastest_for(model)
    hardware.hold(model)
    tokenizer = load_tokenizer(located)
    check_vocabulary(model, tokenizer)
    length = check_length(model, options.max_length or trained_length(located, max_tokens(model)))
    encoder = DocumentEncoder(tokenizer, length, options.truncate)
    return Backend(encoder, partial(compute_logits, model, encoder, hardware=hardware))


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
