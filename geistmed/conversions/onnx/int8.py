"""A graph's linear maps in int8, with a scale for each output and the input's found as it comes."""

import logging
from pathlib import Path
from typing import Any

from geistmed.checkpoints.parts import GRAPH, GRAPH_DATA


def _head(graph: Any) -> list[str]:
    """The nodes after the last layer, also under the name that a Gemm gets when it is split."""
    nodes = list(graph.graph)
    norms = [place for place, node in enumerate(nodes) if node.op_type == "LayerNormalization"]
    return [
        node.name + end
        for node in nodes[max(norms, default=len(nodes)) :]
        for end in ("", "_MatMul")
    ]


def quantize(graph: Any, folder: Path) -> None:
    """Replace `graph` in `folder`. Its embeddings and its head stay as they are."""
    from onnxruntime.quantization import quantize_dynamic

    # It gives advice through the root logger, which would then print all of our notices twice.
    logging.root.addHandler(silent := logging.NullHandler())
    try:
        file = folder / GRAPH
        quantize_dynamic(file, file, ["MatMul"], per_channel=True, nodes_to_exclude=_head(graph))
    finally:
        logging.root.removeHandler(silent)
    (folder / GRAPH_DATA).unlink(missing_ok=True)
