"""The memory and time that ONNX Runtime needs for one document, at several lengths.

Without an export to measure, this exports a tiny farsight model with 512-token windows.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from geistmed.inference.onnx_backend import open_session


def export_tiny_farsight(folder: Path) -> None:
    import torch

    from geistmed.conversions.onnx.graph import save_graph, trace
    from geistmed.modeling.farsight import GeistmedFarsightConfig, GeistmedFarsightModel

    sizes = {"vocab_size": 100, "hidden_size": 32, "intermediate_size": 64}
    heads = {"num_hidden_layers": 2, "num_attention_heads": 2, "far_heads": [[1], [0, 1]]}
    model = GeistmedFarsightModel(GeistmedFarsightConfig.from_dict(sizes | heads))
    input_ids = torch.randint(5, 100, (3, 1280))
    example = {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}
    save_graph(trace(model, example, "last_hidden_state"), folder)


def resident_megabytes(field: str) -> float:
    """Read this process's present (VmRSS) or peak (VmHWM) memory, which only Linux lists so."""
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def measure(graph: Path, length: int) -> tuple[float, float]:
    """Return the megabytes that one run adds to the loaded graph, and a second run's seconds."""
    session = open_session(graph)
    ones = np.ones((1, length), np.int64)
    inputs = {"input_ids": 7 * ones, "attention_mask": ones, "token_type_ids": 0 * ones}
    inputs = {port.name: inputs[port.name] for port in session.get_inputs()}
    loaded = resident_megabytes("VmRSS")
    session.run(None, inputs)
    megabytes, started = resident_megabytes("VmHWM") - loaded, time.process_time()
    session.run(None, inputs)
    return megabytes, time.process_time() - started


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", nargs="?", type=Path, help="a folder from `export --to onnx`")
    parser.add_argument("--lengths", type=int, nargs="+", default=[800, 8000])
    options = parser.parse_args(arguments)
    # Each length gets a fresh process, since the runtime keeps the memory that it has once used.
    fresh_processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as scratch, fresh_processes:
        folder = options.export or Path(scratch)
        if options.export is None:
            export_tiny_farsight(folder)
        print("| tokens | MB | CPU seconds |\n|---|---|---|")
        for length in options.lengths:
            megabytes, seconds = fresh_processes.apply(measure, (folder / "model.onnx", length))
            print(f"| {length:,} | {megabytes:,.0f} | {seconds:.3f} |")


if __name__ == "__main__":
    main()
