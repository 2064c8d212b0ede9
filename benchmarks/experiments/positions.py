"""Masked-token loss by position in long court decisions, before and after training on others."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.experiments.bench import (
    Bench,
    Figures,
    describe_training,
    parser,
    write_documents,
)
from benchmarks.masked_loss import token_losses
from geistmed import WholeWordMaskingCollator
from geistmed.checkpoints.locate import locate
from geistmed.checkpoints.tokenizer import load_tokenizer
from geistmed.data.reading import read_corpus
from geistmed.modeling.nystromformer import Gate
from geistmed.pretraining.starting import load_masked_model
from geistmed.tasks.encoding import OVERLAP
from geistmed.tasks.scores import CONFIDENCE, ratio, resample
from geistmed.training.batches import Batch

DOCUMENTS, LENGTH = 8, 8192
STEPS = 58  # one pass over the other decisions: about 20 minutes on two cores
BASELINE = "source-windows"
# A way is named by its family, then by how it was trained and how it reads. Reading a trained
# model in windows tells what it learned of the domain from what it gains by the context.
WAYS = (
    "source-cut",
    BASELINE,
    "longformer",
    "nystromformer",
    "longformer-trained",
    "longformer-trained-windows",
    "nystromformer-trained",
    "nystromformer-trained-shut",  # with its gates at zero again
)


def measure(bench: Bench, documents: list[Batch], others: Path, way: str) -> Figures:
    family, *how = way.split("-")
    window, figures = bench.settings["window"], dict[str, Any]()
    folder = bench.model(family)
    if "trained" in how:
        recipe = ("--recipe", "long-documents", "--steps", bench.settings["steps"])
        cache = ("--cache", bench.folder / "cache")
        folder = bench.train(f"trained-{family}", "pretrain", family, others, *recipe, *cache)
        figures["training"] = describe_training(folder)
    model = load_masked_model(locate(folder), None).eval()
    if gates := [layer.weight.data for layer in model.modules() if isinstance(layer, Gate)]:
        if "shut" in how:
            gates = [gate.zero_() for gate in gates]
        sizes = torch.cat(gates).abs()
        figures["gate"] = {"mean": float(sizes.mean()), "max": float(sizes.max())}

    sums, counts = [], []  # (documents, stretches of one window)
    for document in documents:
        if "cut" in how:
            document = first_tokens(document, window)
        length = window if "windows" in how else LENGTH
        places, losses = token_losses(model, document, length, min(OVERLAP, window // 4))
        tally = partial(np.bincount, places // window, minlength=LENGTH // window)
        sums.append(tally(weights=losses).tolist())
        counts.append(tally().tolist())
    return figures | {"sums": sums, "counts": counts}


def first_tokens(document: Batch, length: int) -> Batch:
    """The document's start, with its end token."""
    last = document["input_ids"].shape[1] - 1
    places = [*range(min(last, length - 1)), last]
    return {name: value[:, places] for name, value in document.items()}


def mean_loss(figures: Figures, part: slice, weights: np.ndarray) -> np.ndarray:
    """(samples,) for `weights` of (documents, samples); NaN where nothing was read."""
    sums, counts = (np.array(figures[name])[:, part].sum(1) for name in ("sums", "counts"))
    return ratio(sums @ weights, counts @ weights, np.nan)


def row(way: str, all_figures: dict[str, Figures]) -> list[str]:
    own = all_figures[way]
    once, late = np.ones((len(own["sums"]), 1)), slice(1, None)
    losses = [mean_loss(own, part, once)[0] for part in (slice(1), late)]
    cells = [way, *(f"{loss:.3f}" if np.isfinite(loss) else "unread" for loss in losses), ""]
    if BASELINE in all_figures and way != BASELINE and np.isfinite(losses[1]):
        weights = np.hstack([once, *resample(len(once))])
        gaps = mean_loss(own, late, weights) - mean_loss(all_figures[BASELINE], late, weights)
        low, high = np.nanquantile(gaps[1:], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
        cells[-1] = f"{gaps[0]:+.3f} ({low:+.3f} to {high:+.3f})"
    gate = "mean {mean:.4f}, at most {max:.4f}".format(**own["gate"]) if "gate" in own else ""
    return [*cells, gate, own.get("training", "")]


def plot(all_figures: dict[str, Figures], window: int, file: Path) -> None:
    from matplotlib.figure import Figure

    curves = {
        way: ratio(np.sum(own["sums"], 0), np.sum(own["counts"], 0), np.nan)
        for way, own in all_figures.items()
    }
    figure = Figure(figsize=(8, 6), layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    for way, curve in curves.items():
        middles = (np.arange(len(curve)) + 0.5) * window
        style = {"color": f"C{WAYS.index(way)}", "marker": "o", "markersize": 3}
        above.plot(middles, curve, label=way, **style)
        if BASELINE in curves:
            below.plot(middles, curve - curves[BASELINE], **style)
    above.set(ylabel="masked-token loss")
    below.set(xlabel="position in tokens", ylabel=f"minus {BASELINE}")
    figure.legend(loc="outside upper center", ncols=3)
    figure.savefig(file, dpi=100, metadata={"Software": None})


def main(arguments: Sequence[str] | None = None) -> None:
    command = parser(__doc__, WAYS)
    command.add_argument("--window", type=int, default=512, help="the source's length")
    command.add_argument("--steps", type=int, default=STEPS)
    options = command.parse_args(arguments)
    bench = Bench("positions", options, window=options.window, steps=options.steps)

    decisions = list(read_corpus(options.data / "court-decisions"))
    decisions.sort(key=lambda document: -len(document.text))
    others = write_documents(bench.folder / "others.jsonl", decisions[DOCUMENTS:])
    tokenizer = load_tokenizer(locate(options.source, weights=False))
    collate = WholeWordMaskingCollator(tokenizer, seed=0)
    texts = [document.text for document in decisions[:DOCUMENTS]]
    rows = tokenizer(texts, truncation=True, max_length=LENGTH)["input_ids"]
    documents = [collate([ids]) for ids in rows]
    print(f"The {len(rows)} longest, each up to token {LENGTH:,}: {sum(map(len, rows)):,} tokens")
    for way in options.only:
        bench.measure(way, partial(measure, bench, documents, others, way))

    plot(bench.figures, options.window, bench.folder / "positions.png")
    header = ["reads", f"loss up to token {options.window}", "after it", f"that minus {BASELINE}"]
    bench.report([*header, "gates", "training"], (row(way, bench.figures) for way in bench.figures))


if __name__ == "__main__":
    main()
