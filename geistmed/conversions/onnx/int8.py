"""A graph's linear maps in int8, with a scale for each output and the input's found as it comes."""

import logging
from pathlib import Path
from typing import Any

from geistmed.checkpoints.parts import GRAPH, GRAPH_DATA


def _kept(graph: Any) -> list[str]:
    """The head's nodes, and those with a matrix for each attention head, which int8 cannot run."""
    nodes = list(graph.graph)
    norms = [place for place, node in enumerate(nodes) if node.op_type == "LayerNormalization"]
    stacked = [
        node
        for node in nodes
        if node.op_type == "MatMul"
        and (own := node.inputs[1]).is_initializer()
        and len(own.shape) != 2
    ]
    kept = nodes[max(norms, default=len(nodes)) :] + stacked
    return [node.name + end for node in kept for end in ("", "_MatMul")]  # a Gemm is split


def quantize(graph: Any, folder: Path) -> None:
    """Replace `graph` in `folder`. Its embeddings and its head stay as they are."""
    from onnxruntime.quantization import quantize_dynamic

    # It gives advice through the root logger, which would then print all of our notices twice.
    logging.root.addHandler(silent := logging.NullHandler())
    try:
        file = folder / GRAPH
        # Seven bits for a weight: with eight, a processor without VNNI would saturate.
        options: dict[str, Any] = {"per_channel": True, "reduce_range": True}
        quantize_dynamic(file, file, ["MatMul"], nodes_to_exclude=_kept(graph), **options)
    finally:
        logging.root.removeHandler(silent)
    (folder / GRAPH_DATA).unlink(missing_ok=True)
