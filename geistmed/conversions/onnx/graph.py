"""Turning a torch model into one ONNX graph for any length and batch size, in fp32 or int8."""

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
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

from geistmed.conversions.onnx.attention import LAYOUTS, TRANSLATIONS
from geistmed.errors import GeistmedError
from geistmed.hub.parts import GRAPH, GRAPH_DATA, WEIGHTS
from geistmed.modeling.attention import SelfAttention
from geistmed.modeling.configuration import LongConfig

OPSET = 20  # the first with GELU
MAX_BYTES = 2_000_000_000  # in one protobuf file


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


def trace(model: Any, example: dict[str, Tensor], output_name: str, bare: bool = False) -> Any:
    """Return the model's graph as an `onnx_ir.Model`, with the inputs that `example` has.

    A `bare` graph holds no weights. It only names them, as the model's own file of weights does.
    """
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
                optimize=False,
            )
            assert program is not None
            with _weights_left_out(program.model.graph, model.state_dict() if bare else {}):
                program.optimize()
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise GeistmedError(f"torch cannot export this model to ONNX: {reason}") from error
    graph = program.model
    ClearMetadataAndDocStringPass()(graph)  # stack traces, which hold this machine's paths
    graph.metadata_props.clear()
    return graph


@contextmanager
def _weights_left_out(graph: Any, weights: dict[str, Tensor]) -> Iterator[None]:
    """Turn weights into references. Meanwhile they are inputs, which no optimizer can fold in."""
    values = {name: graph.initializers.pop(f"model.{name}") for name in weights}
    for name, value in values.items():
        value.name, value.const_value = name, None
        graph.inputs.append(value)
    yield
    for name, value in values.items():
        graph.inputs.remove(value)
        value.const_value = onnx_ir.ExternalTensor(
            WEIGHTS, 0, weights[name].nbytes, value.dtype, shape=value.shape, name=name
        )
        graph.register_initializer(value)


def save_graph(graph: Any, folder: Path) -> None:
    """Write the graph, with its weights in a second file if they are too large for one."""
    size = sum(value.const_value.nbytes for value in graph.graph.initializers.values())
    onnx_ir.save(graph, folder / GRAPH, external_data=GRAPH_DATA if size > MAX_BYTES else None)


def quantize(graph: Any, folder: Path) -> None:
    """Put the linear maps of the saved `graph` into int8, with a scale for each output channel.

    Its embeddings and its head stay as they are.
    """
    # The quantizer gives advice through the root logger, which would then print our notices twice.
    logging.root.addHandler(silent := logging.NullHandler())
    try:
        quantize_dynamic(
            folder / GRAPH,
            folder / GRAPH,
            ["MatMul"],
            nodes_to_exclude=_unquantized_nodes(graph),
            per_channel=True,
            reduce_range=True,  # with all eight bits, a processor without VNNI would saturate
        )
    finally:
        logging.root.removeHandler(silent)
    (folder / GRAPH_DATA).unlink(missing_ok=True)


def _unquantized_nodes(graph: Any) -> list[str]:
    """Name the task head's nodes, and those with a matrix per attention head, which int8 lacks."""
    nodes = list(graph.graph)
    norms = [index for index, node in enumerate(nodes) if node.op_type == "LayerNormalization"]
    task_head = nodes[max(norms, default=len(nodes)) :]
    per_attention_head = [
        node
        for node in nodes
        if node.op_type == "MatMul"
        and (weight := node.inputs[1]).is_initializer()
        and len(weight.shape) != 2
    ]
    names = [node.name for node in task_head + per_attention_head]
    return names + [f"{name}_MatMul" for name in names]  # the quantizer splits a Gemm in two
