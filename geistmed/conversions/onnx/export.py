"""`geistmed export --to onnx`: the folder, and the checks that it predicts as the model does."""

import logging
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geistmed import progress
from geistmed.cards.card import write_card
from geistmed.cards.history import History, Step
from geistmed.cards.privacy import forget_paths
from geistmed.checkpoints.kinds import write_plain_config
from geistmed.checkpoints.locate import Located
from geistmed.checkpoints.models import load_config, load_model, max_tokens, saved_head
from geistmed.checkpoints.parts import GRAPH, GRAPH_DATA, ONNX, copy_lexical
from geistmed.checkpoints.replacing import staged_model
from geistmed.checkpoints.tokenizer import load_tokenizer
from geistmed.conversions.compare import TOLERANCE
from geistmed.conversions.onnx.graph import save_graph, trace
from geistmed.conversions.onnx.int8 import quantize
from geistmed.conversions.passages import shipped_texts
from geistmed.conversions.settings import ExportResult, ExportSettings
from geistmed.data.document import Document
from geistmed.data.reading import read_documents
from geistmed.errors import GeistmedError, require_extra
from geistmed.prediction.onnx_backend import open_session
from geistmed.prediction.predictor import Predictor
from geistmed.prediction.torch_backend import find_task
from geistmed.runtime.batches import Batch, model_inputs
from geistmed.tasks.scores import Counts
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)

LOW_AGREEMENT = 0.95
CHECKED = 200  # the most documents of `--check`
PIECE = 1500  # the characters that each of our own texts gives to the check
TOKENIZER = ("unk_token_id", "pad_token_id", "all_special_ids", "model_input_names")


def export_onnx(
    located: Located, history: History, out: Path, settings: ExportSettings
) -> ExportResult:
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    started, config = time.monotonic(), load_config(located)
    has_head = saved_head(config) not in ("AutoModel", "AutoModelForMaskedLM")
    task = find_task(config, located.name) if has_head else None
    documents = list(_documents(settings, task)) if task and settings.int8 else []
    model, fresh = load_model(located, config, task.auto_class if task else "AutoModel")
    if task and fresh:
        raise GeistmedError(f"{located.name} lacks the weights of its head ({min(fresh)}).")
    name = task.name if task else None
    tokenizer, limit = load_tokenizer(located), max_tokens(model)
    example, *probes = _probes(tokenizer, limit, getattr(config, "full_attention_limit", limit))
    log.info("Tracing the model, which takes about a minute.")
    graph = trace(model, example, ["logits" if task else "last_hidden_state"])

    with staged_model(out) as scratch:
        save_graph(graph, scratch)
        difference = _difference(model, open_session(scratch / GRAPH), probes)
        if settings.int8:
            quantize(graph, scratch)
        tokenizer.model_max_length = limit
        tokenizer.save_pretrained(scratch)
        copy_lexical(located.folder, scratch)
        written = (scratch / GRAPH, scratch / GRAPH_DATA)
        runtime = {
            "max_length": limit,
            "sizes": {x.name: x.stat().st_size for x in written if x.exists()},
        }
        runtime["tokenizer"] = {name: getattr(tokenizer, name) for name in TOKENIZER}
        stored = {
            x: own for x, own in config.to_dict().items() if x not in ("auto_map", "_name_or_path")
        }
        write_plain_config(scratch, stored | {"finetuning_task": name}, ONNX, **runtime)
        for file in scratch.glob("*config.json"):
            forget_paths(file)

        step = Step(
            "export", {"to": ONNX, "int8": settings.int8}, {"max_difference": difference}, 0.0
        )
        history.steps.append(step)
        history.runtime, history.remote_code, history.task = ONNX, False, name
        history.model_class, history.parameters = type(model).__name__, model.num_parameters()
        history.max_length = limit
        history.write(scratch)
        if task and documents:
            _compare_predictions(located.folder, scratch, task, documents, step)
        step.seconds = time.monotonic() - started
        history.forget_paths()
        write_card(scratch, history)
    return ExportResult(out, difference, step.notes, step.metrics.get("agreement"))


def _probes(tokenizer: Any, limit: int, short: int) -> list[Batch]:
    """The example for tracing; then rows on both sides of `short`, alone and padded together."""
    random, long = np.random.default_rng(0), min(limit, max(5 * short // 2, 300))
    plain = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.all_special_ids)
    shapes = [[long, long - 3, 5], [3], [max(short, 4)], [short + 9], [long], [7, long // 2, 20]]
    batches = []
    for lengths in shapes:
        rows = [random.choice(plain, min(length, limit)) for length in lengths]
        if len(rows) > 1 and tokenizer.sep_token_id is not None:
            rows[1][len(rows[1]) // 16 + 1] = tokenizer.sep_token_id  # a pair
        batch = model_inputs(rows, tokenizer.pad_token_id or 0)
        if "token_type_ids" in tokenizer.model_input_names:
            batch["token_type_ids"] = batch["input_ids"] % 2 * batch["attention_mask"]
        batches.append(batch)
    return batches


@torch.no_grad()
def _difference(model: Any, session: Any, probes: list[Batch]) -> float:
    largest = 0.0
    for batch in probes:
        wanted = model(**batch)[0]
        found = torch.from_numpy(session.run(None, {x: own.numpy() for x, own in batch.items()})[0])
        real = batch["attention_mask"].bool() if wanted.ndim == 3 else slice(None)
        difference = float((found - wanted)[real].abs().max())
        if not difference <= TOLERANCE * max(float(wanted[real].abs().max()), 1):
            raise GeistmedError(
                f"At {batch['input_ids'].shape[1]} tokens, the graph's outputs differ from the "
                f"model's by {difference:.2g}, so nothing is written. Please report this."
            )
        largest = max(largest, difference)
    return largest


def _documents(settings: ExportSettings, task: Task) -> Iterator[Document]:
    if settings.check is not None:
        for document in islice(read_documents(settings.check, settings), CHECKED):
            task.check(document)
            yield document
        return
    for text in sorted(shipped_texts()):
        for piece in (text[:PIECE], text[-PIECE:]):
            yield Document("", piece, text[PIECE:][:100] if task.needs_pair else None)


def _compare_predictions(
    model: Path, export: Path, task: Task, documents: list[Document], step: Step
) -> None:
    predictors = Predictor(model, precision="fp32"), Predictor(export)
    streams = (progress.track(x.stream(documents), "Comparing", len(documents)) for x in predictors)
    counts = Counts(*([task.items(one) for one in stream] for stream in streams))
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
