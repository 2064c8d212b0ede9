"""`geistmed export --to onnx`: the folder, and the checks that it predicts as the model does."""

import json
import logging
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
import torch

from geistmed import progress
from geistmed.cards.card import write_card
from geistmed.cards.history import History, Step
from geistmed.cards.privacy import forget_paths
from geistmed.conversions.compare import TOLERANCE
from geistmed.conversions.onnx.graph import quantize, save_graph, trace
from geistmed.conversions.passages import shipped_texts
from geistmed.conversions.settings import ExportResult, ExportSettings
from geistmed.data.document import Document
from geistmed.data.reading import read_documents
from geistmed.errors import GeistmedError
from geistmed.hub.models import load_config, load_model, max_tokens, saved_head, task_for
from geistmed.hub.parts import (
    GRAPH,
    GRAPH_DATA,
    ONNX,
    RUNTIME,
    WEIGHTS,
    Located,
    copy_task_files,
    write_plain_config,
)
from geistmed.hub.replacing import staged_model
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.inference.onnx_backend import open_session
from geistmed.inference.predictor import Predictor
from geistmed.inference.torch_backend import find_task
from geistmed.tasks.scores import Counts
from geistmed.tasks.task import Task
from geistmed.training.batches import Batch, model_inputs

log = logging.getLogger(__name__)

LOW_AGREEMENT = 0.95
CHECKED_DOCUMENTS = 200  # the most that are taken from `--check`
CHECKED_CHARACTERS = 1500  # that are taken from either end of a shipped text


def export_onnx(
    located: Located, history: History, out: Path, settings: ExportSettings
) -> ExportResult:
    """Write a model's ONNX graph, with all else that prediction needs."""
    started, config = time.monotonic(), load_config(located)
    if config.model_type == "longformer":
        raise GeistmedError(
            f"{located.name} is a stock Longformer, which torch cannot export to ONNX. Run "
            "`geistmed convert` on it, and export the result, which computes the same."
        )
    has_head = saved_head(config) not in ("AutoModel", "AutoModelForMaskedLM")
    task = find_task(config, located.name) if has_head else task_for(config)
    documents = list(_check_documents(settings, task)) if task and settings.int8 else []
    model, untrained = load_model(located, config, saved_head(config) if task else "AutoModel")
    if task and untrained:
        raise GeistmedError(f"{located.name} lacks the weights of its head ({min(untrained)}).")
    task_name = task.name if task else None
    tokenizer, max_length = load_tokenizer(located), max_tokens(model)
    full_attention_limit = getattr(config, "full_attention_limit", max_length)
    example, *probes = _probes(tokenizer, max_length, full_attention_limit)
    log.info("Tracing the model, which takes about a minute.")
    graph = trace(model, example, "logits" if has_head else "last_hidden_state")

    with staged_model(out) as scratch:
        save_graph(graph, scratch)
        difference = _difference(model, open_session(scratch / GRAPH), probes)
        if settings.int8:
            quantize(graph, scratch)
        copy_task_files(located.folder, scratch)
        fields = config.to_dict() | {"finetuning_task": task_name}
        _write_tokenizer_and_config(scratch, tokenizer, fields, max_length)

        recorded = {"to": ONNX, "int8": settings.int8}
        step = Step("export", recorded, {"max_difference": difference}, 0.0)
        history.steps.append(step)
        history.runtime, history.remote_code, history.task = ONNX, False, task_name
        history.model_class, history.parameters = type(model).__name__, model.num_parameters()
        history.max_length = max_length
        history.write(scratch)
        if task and documents:
            _compare_predictions(located.folder, scratch, task, documents, step)
        step.seconds = time.monotonic() - started
        history.forget_paths()
        write_card(scratch, history)
    return ExportResult(out, difference, step.notes, step.metrics.get("agreement"))


def export_bare_graph(located: Located, file: Path) -> None:
    """Write the graph of a ready model, which runs on the weights in that model's own folder."""
    config = load_config(located)
    model, _ = load_model(located, config, saved_head(config))
    tokenizer, max_length = load_tokenizer(located), max_tokens(model)
    example, *probes = _probes(tokenizer, max_length, max_length)
    graph = trace(model, example, "logits", bare=True)
    graph.metadata_props[RUNTIME] = json.dumps(_how_to_read(tokenizer, max_length))
    onnx_ir.save(graph, file)
    _difference(model, open_session(file, located.folder / WEIGHTS), probes)


def _how_to_read(tokenizer: Any, max_length: int) -> dict[str, Any]:
    """Return what prediction would ask transformers, without which it runs."""
    names = ("unk_token_id", "pad_token_id", "all_special_ids", "model_input_names")
    return {"max_length": max_length, "tokenizer": {n: getattr(tokenizer, n) for n in names}}


def _write_tokenizer_and_config(
    folder: Path, tokenizer: Any, fields: dict[str, Any], max_length: int
) -> None:
    tokenizer.model_max_length = max_length
    tokenizer.save_pretrained(folder)
    graph_files = filter(Path.exists, (folder / GRAPH, folder / GRAPH_DATA))
    write_plain_config(
        folder,
        {key: value for key, value in fields.items() if key not in ("auto_map", "_name_or_path")},
        ONNX,
        sizes={file.name: file.stat().st_size for file in graph_files},
        **_how_to_read(tokenizer, max_length),
    )
    for name in ("config.json", "tokenizer_config.json"):
        forget_paths(folder / name)


def _probes(tokenizer: Any, max_length: int, short: int) -> list[Batch]:
    """Return the batch for tracing, and then batches with rows on both sides of `short` tokens."""
    random, long = np.random.default_rng(0), min(max_length, max(5 * short // 2, 300))
    ordinary_ids = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.all_special_ids)
    shapes = [[long, long - 3, 5], [3], [max(short, 4)], [short + 9], [long], [7, long // 2, 20]]
    batches = []
    for lengths in shapes:
        rows = [random.choice(ordinary_ids, min(length, max_length)) for length in lengths]
        if len(rows) > 1 and tokenizer.sep_token_id is not None:
            rows[1][len(rows[1]) // 16 + 1] = tokenizer.sep_token_id  # makes it a pair of texts
        batch = model_inputs(rows, tokenizer.pad_token_id or 0)
        if "token_type_ids" in tokenizer.model_input_names:
            batch["token_type_ids"] = batch["input_ids"] % 2 * batch["attention_mask"]
        batches.append(batch)
    return batches


@torch.no_grad()
def _difference(model: Any, session: Any, probes: list[Batch]) -> float:
    """Return the graph's largest difference from the model, or raise if it is not just rounding."""
    largest = 0.0
    for batch in probes:
        expected = model(**batch)[0]
        arrays = {name: tensor.numpy() for name, tensor in batch.items()}
        try:
            actual = torch.from_numpy(session.run(None, arrays)[0])
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise GeistmedError(
                f"The graph of this '{model.config.model_type}' model fails at "
                f"{batch['input_ids'].shape[1]} tokens, so nothing is written."
            ) from error
        real = batch["attention_mask"].bool() if expected.ndim == 3 else slice(None)
        difference = float((actual - expected)[real].abs().max())
        if not difference <= TOLERANCE * max(float(expected[real].abs().max()), 1):
            raise GeistmedError(
                f"At {batch['input_ids'].shape[1]} tokens, the graph's outputs differ from the "
                f"model's by {difference:.2g}, so nothing is written. Please report this."
            )
        largest = max(largest, difference)
    return largest


def _check_documents(settings: ExportSettings, task: Task) -> Iterator[Document]:
    """Yield the documents on which the int8 model's predictions are compared."""
    if settings.check is not None:
        for document in islice(read_documents(settings.check, settings), CHECKED_DOCUMENTS):
            task.check(document)
            yield document
        return
    for text in sorted(shipped_texts()):
        second_text = text[CHECKED_CHARACTERS:][:100] if task.needs_pair else None
        yield Document("", text[:CHECKED_CHARACTERS], second_text)
        yield Document("", text[-CHECKED_CHARACTERS:], second_text)


def _compare_predictions(
    model: Path, export: Path, task: Task, documents: list[Document], step: Step
) -> None:
    """Record in `step` how far the export's predictions agree with the model's."""

    def predictions(predictor: Predictor) -> list[Any]:
        predicted = progress.track(predictor.stream(documents), "Comparing", len(documents))
        return [task.items(document) for document in predicted]

    counts = Counts(predictions(Predictor(model, precision="fp32")), predictions(Predictor(export)))
    if not counts.labels:
        step.notes.append(
            "Nothing was predicted in the texts of the check. Give some with --check."
        )
        return
    step.metrics |= {"agreement": counts.f1, "predictions_compared": int(counts.wanted.sum())}
    if counts.f1 < LOW_AGREEMENT:
        step.notes.append(
            f"Only {counts.f1:.1%} of the predictions agree with the model's, which is low. "
            "Evaluate the export on your own data, or export without --int8."
        )
        log.warning("%s", step.notes[-1])
