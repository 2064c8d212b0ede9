"""Dynamic int8 quantization of a graph's linear maps, with a scale for each output channel."""

import logging
from pathlib import Path
from typing import Any

from onnxruntime.quantization import quantize_dynamic

from geistmed.hub.parts import GRAPH, GRAPH_DATA


def quantize(graph: Any, folder: Path) -> None:
    """Replace the saved `graph` in `folder`. Its embeddings and its head stay as they are."""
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
