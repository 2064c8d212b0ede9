"""Predicting with ONNX Runtime. Neither torch nor transformers is imported."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from geistmed.errors import GeistmedError, require_extra
from geistmed.hub.locate import Located
from geistmed.hub.parts import GRAPH, check_size, check_whole
from geistmed.inference.backend import Backend, BackendOptions, trained_length
from geistmed.inference.passes import in_passes
from geistmed.tasks.encoding import DocumentEncoder, Window
from geistmed.tasks.task import Task

PASS_TOKENS = 512  # more would leave the processor's caches, and buy no speed
SLOWER_FUSIONS = ["SkipLayerNormFusion"]  # its kernel takes twice the time of its two parts


def open_session(file: Path) -> Any:
    require_extra("onnx", "onnxruntime")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options, threads = onnxruntime.SessionOptions(), os.environ.get("OMP_NUM_THREADS", "")
    options.log_severity_level = 3
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0  # as torch does
    try:
        return onnxruntime.InferenceSession(
            str(file), options, ["CPUExecutionProvider"], disabled_optimizers=SLOWER_FUSIONS
        )
    except Exception as error:  # it has a class for each cause, and no common one
        raise GeistmedError(f"{file} does not load: {error}") from error


def run_windows(session: Any, pad_id: int, windows: Sequence[Window]) -> np.ndarray:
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


def open_backend(located: Located, config: Any, task: Task, options: BackendOptions) -> Backend:
    options.require_plain_cpu(located)
    folder, limit = located.folder, config.runtime["max_length"]
    if options.max_length and options.max_length > limit:
        raise GeistmedError(f"This model reads {limit} tokens at once. Lower --max-length.")
    check_size(folder, config.runtime["sizes"])
    check_whole(folder / "tokenizer.json")
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = SimpleNamespace(backend_tokenizer=backend, **config.runtime["tokenizer"])
    length = options.max_length or trained_length(located, limit)
    encoder = DocumentEncoder(tokenizer, length, options.truncate)
    run = partial(run_windows, open_session(folder / GRAPH), encoder.pad_id)
    return Backend(encoder, partial(in_passes, run, budget=PASS_TOKENS))
