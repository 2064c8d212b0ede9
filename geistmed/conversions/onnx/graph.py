"""Tracing a torch model into one ONNX graph for any length and batch size."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from geistmed.conversions.onnx.far_loop import TRANSLATIONS
from geistmed.conversions.onnx.farsight import FarsightLayout
from geistmed.conversions.onnx.layout import Layout
from geistmed.conversions.onnx.sliding import LongformerLayout, NystromformerLayout
from geistmed.errors import GeistmedError
from geistmed.hub.parts import GRAPH, GRAPH_DATA
from geistmed.modeling.attention import SelfAttention
from geistmed.modeling.configuration import LongConfig

OPSET = 20  # the first with GELU
MAX_BYTES = 2_000_000_000  # in one protobuf file
LAYOUTS: dict[str, type[Layout]] = {
    "geistmed-farsight": FarsightLayout,
    "geistmed-longformer": LongformerLayout,
    "geistmed-nystromformer": NystromformerLayout,
}


class Exported(nn.Module):
    """The module that is traced. It returns a model's logits, or without a head hidden states."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, config = model, model.config
        if isinstance(config, LongConfig) and config.model_type not in LAYOUTS:
            raise GeistmedError(f"A plugin's '{config.model_type}' model cannot become a graph.")
        if not isinstance(config, LongConfig):
            # Fused attention would be traced with a guard against NaN that doubles its time.
            model.set_attn_implementation("eager")
        for layer in model.modules():
            if isinstance(layer, SelfAttention):
                LAYOUTS[config.model_type].prepare(layer)

    def forward(self, ids: Tensor, mask: Tensor, types: Tensor | None = None) -> Tensor:
        model, encoder = self.model, self.model.base_model
        if not isinstance(model.config, LongConfig):
            optional = {} if types is None else {"token_type_ids": types}
            return model(input_ids=ids, attention_mask=mask, **optional)[0]
        layout = LAYOUTS[model.config.model_type](model.config, ids, mask)
        hidden = layout.embed(encoder.embeddings, ids, 0 * ids if types is None else types)
        for layer in encoder.encoder.layer:
            context = layout.context(layer.attention.self, hidden).flatten(-2)
            hidden = layer.attention.output(context, hidden)
            hidden = layer.output(layer.intermediate(hidden), hidden)
        hidden, summary = layout.finish(hidden)
        if type(model).__name__.endswith("ForSequenceClassification"):
            hidden = encoder.pooler(summary)
        return hidden if model is encoder else model.classifier(hidden)


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter's messages about its internals. On a failure, it prints the graph."""
    disabled = logging.root.manager.disable
    logging.disable()  # torch sets the levels of its many loggers itself
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(StringIO()),
            redirect_stderr(StringIO()),
        ):
            yield
    finally:
        logging.disable(disabled)


def trace(model: Any, example: dict[str, Tensor], output_name: str) -> Any:
    """Return the model's graph as an `onnx_ir.Model`, with the inputs that `example` has."""
    try:
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                Exported(model).eval(),
                tuple(example.values()),
                input_names=list(example),
                output_names=[output_name],
                opset_version=OPSET,
                dynamic_shapes=[{0: "batch", 1: "length"}] * len(example),
                custom_translation_table=TRANSLATIONS,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise GeistmedError(f"torch cannot export this model to ONNX: {reason}") from error
    assert program is not None
    graph = program.model
    ClearMetadataAndDocStringPass()(graph)  # stack traces, which hold this machine's paths
    graph.metadata_props.clear()
    return graph


def save_graph(graph: Any, folder: Path) -> None:
    """Write the graph, with its weights in a second file if they are too large for one."""
    size = sum(value.const_value.nbytes for value in graph.graph.initializers.values())
    onnx_ir.save(graph, folder / GRAPH, external_data=GRAPH_DATA if size > MAX_BYTES else None)
