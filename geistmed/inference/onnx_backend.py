"""Predicting with ONNX Runtime, for an export or a ready model. It needs no torch."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from geistmed.errors import GeistmedError
from geistmed.hub.parts import GRAPH, RUNTIME, WEIGHTS, Located, check_size, check_whole
from geistmed.inference.backend import (
    Backend,
    BackendOptions,
    Logits,
    in_passes,
    pays_for_torch,
    ready_hardware,
    trained_length,
)
from geistmed.machine import usable_cores
from geistmed.tasks.encoding import DocumentEncoder, Encoded, Window
from geistmed.tasks.task import Task

PASS_TOKENS = 512  # more would leave the processor's caches, and buy no speed
SLOWER_FUSIONS = ["SkipLayerNormFusion"]  # its kernel takes twice the time of its two parts


def open_export(located: Located, config: Any, options: BackendOptions) -> Backend:
    """Return the back end for a folder that `export --to onnx` wrote."""
    options.require_plain_cpu(located)
    check_size(located.folder, config.runtime["sizes"])
    return _backend(located, open_session(located.folder / GRAPH), config.runtime, options)


def open_ready(located: Located, config: Any, task: Task, options: BackendOptions) -> Backend:
    """Return a ready model's back end: its graph, until torch's faster hardware pays its start."""
    assert located.graph is not None
    session = open_session(located.graph, located.folder / WEIGHTS)
    how_to_read = json.loads(session.get_modelmeta().custom_metadata_map[RUNTIME])
    backend = _backend(located, session, how_to_read, options)
    if (options.device, options.precision) == ("cpu", "fp32"):  # nothing to look ahead for
        return backend
    characters = 0

    def compute(documents: Iterable[Encoded]) -> Iterator[Logits]:
        nonlocal backend, characters
        # Looking ahead lets one back end compute all of a large input.
        rest, ahead = iter(documents), []
        while not pays_for_torch(config, characters) and (encoded := next(rest, None)):
            ahead.append(encoded)
            characters += sum(map(len, encoded.document.texts))
            fastest = ready_hardware(config, characters, options.device, options.precision)
            if fastest != ("cpu", "fp32"):
                from geistmed.inference import torch_backend

                backend = torch_backend.open_backend(located, task, options)
        yield from backend.compute(chain(ahead, rest))

    return Backend(backend.encode, compute)


def _backend(
    located: Located, session: Any, how_to_read: dict[str, Any], options: BackendOptions
) -> Backend:
    limit, file = how_to_read["max_length"], located.folder / "tokenizer.json"
    if options.max_length and options.max_length > limit:
        raise GeistmedError(f"This model reads {limit} tokens at once. Lower --max-length.")
    check_whole(file)
    tokenizer = SimpleNamespace(
        backend_tokenizer=Tokenizer.from_file(str(file)), **how_to_read["tokenizer"]
    )
    length = options.max_length or trained_length(located, limit)
    encoder = DocumentEncoder(tokenizer, length, options.truncate)
    run = partial(_run_windows, session, encoder.pad_id)
    return Backend(encoder, partial(in_passes, run, budget=PASS_TOKENS))


def open_session(graph: Path, weights: Path | None = None) -> Any:
    """Load a graph. One that only names its weights gets them from a safetensors file."""
    onnxruntime.disable_telemetry_events()
    options, skipped = onnxruntime.SessionOptions(), list(SLOWER_FUSIONS)
    options.log_severity_level = 3
    if (cores := usable_cores()) < (os.cpu_count() or 1):  # It heeds no limit by itself.
        options.intra_op_num_threads = cores
    if weights:
        arrays = _mapped(weights)
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays.values()))
        options.add_external_initializers(list(arrays), values)
        skipped.append("ConstantFolding")  # It would copy each matrix, only to transpose it.
    try:
        return onnxruntime.InferenceSession(
            str(graph), options, ["CPUExecutionProvider"], disabled_optimizers=skipped
        )
    except Exception as error:  # it has a class for each cause, and no common one
        raise GeistmedError(f"{graph} does not load: {error}") from error


def _mapped(file: Path) -> dict[str, np.ndarray]:
    """Return views of a file's fp32 weights. Copying them would double the time to load."""
    check_whole(file)
    content = np.memmap(file, mode="c")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")  # after the header and its length
    return {
        name: content[start:][slice(*entry["data_offsets"])].view("<f4").reshape(entry["shape"])
        for name, entry in json.loads(content[8:start].tobytes()).items()
        if name != "__metadata__"
    }


def _run_windows(session: Any, pad_id: int, windows: Sequence[Window]) -> np.ndarray:
    shape = len(windows), max(len(window.input_ids) for window in windows)
    ids, mask, types = (np.full(shape, fill, np.int64) for fill in (pad_id, 0, 0))
    for row, window in enumerate(windows):
        filled = np.s_[row, : len(window.input_ids)]
        ids[filled], mask[filled], types[filled] = window.input_ids, 1, window.token_type_ids
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
    try:
        return session.run(None, {node.name: inputs[node.name] for node in session.get_inputs()})[0]
    except Exception as error:
        raise GeistmedError(
            f"ONNX Runtime failed on {shape[1]:,} tokens: {error} If memory ran out, lower "
            "--max-length."
        ) from error
