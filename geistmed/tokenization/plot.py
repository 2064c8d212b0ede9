"""Fertilities as a picture."""

import io
from collections.abc import Sequence
from pathlib import Path

from geistmed.outputs import staged_file
from geistmed.tokenization.meter import TokenizerFertility

PICTURES = (".png", ".svg", ".pdf")


def _labels(names: Sequence[str]) -> list[str]:
    """Pictures get passed on, so a folder shows only its own name, or its place in the list."""
    short = [Path(name).resolve().name if Path(name).exists() else name for name in names]
    return [
        name if short.count(name) == 1 else f"{name} ({place})"
        for place, name in enumerate(short, 1)
    ]


def draw(results: Sequence[TokenizerFertility], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1.2 + 0.45 * len(results)), dpi=150, layout="constrained")
    axes = figure.subplots()
    for row, result in enumerate(results):
        low, high = result.interval or (result.fertility, result.fertility)
        axes.plot((low, high), (row, row), color="tab:blue")
        axes.plot(result.fertility, row, "o", color="tab:blue")
        place = (result.fertility, row)
        axes.annotate(f"{place[0]:.3f}", place, (0, 6), textcoords="offset points", ha="center")
    axes.axvline(1, color="grey", linestyle=":")
    labels = _labels([result.name for result in results])
    axes.set_yticks(range(len(results)), labels, parse_math=False)
    axes.set_ylim(len(results) - 0.5, -0.7)
    axes.set_xlabel("Pieces per word, with 95% interval")
    picture = io.BytesIO()
    figure.savefig(picture, format=file.suffix[1:].lower())
    with staged_file(file) as stream:
        stream.buffer.write(picture.getvalue())
