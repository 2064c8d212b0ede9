"""What far text is worth: masked-word loss against the source in windows, on the same masks."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.experiments.bench import (
    Bench,
    Figures,
    describe_training,
    last_step,
    parser,
    write_documents,
)
from geistmed import WholeWordMaskingCollator, read_documents
from geistmed.hub.locate import locate
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.modeling.losses import IGNORE
from geistmed.modeling.nystromformer import Gate
from geistmed.pretraining.masked_model import load_masked_model
from geistmed.training.batches import Batch
from geistmed.training.masking import masked_logits

LENGTH = 8192
BASELINE = "source"
# A way is named by its family, then by what was done to it with the other court decisions.
WAYS = (
    BASELINE,
    "farsight",
    "farsight-calibrated",
    "longformer",
    "nystromformer-trained",
    "nystromformer-trained-shut",  # with its gates at zero again
)


@torch.no_grad()
def token_losses(
    model: Any, document: Batch, length: int, overlap: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The places of a document's masked tokens and their losses, read in windows of `length`.

    Each window has the start and the end token, and scores its half of an overlap.
    """
    last, room = document["labels"].shape[1] - 1, length - 2
    starts = range(1, max(last - overlap, 2), room - overlap)
    borders = [0, *(start + overlap // 2 for start in starts[1:]), last]
    places, losses = [], []
    for start, (low, high) in zip(starts, pairwise(borders), strict=True):
        held = torch.tensor([0, *range(start, min(start + room, last)), last])
        window = {name: value[:, held] for name, value in document.items()}
        window["labels"][0, (held < low) | (held >= high)] = IGNORE
        scored = window["labels"][0] != IGNORE
        logits, labels = masked_logits(model, window), window["labels"][0, scored]
        places.append(held[scored])
        losses.append(torch.nn.functional.cross_entropy(logits, labels, reduction="none"))
    return torch.cat(places).numpy(), torch.cat(losses).numpy()


def measure(bench: Bench, sets: dict[str, list[Batch]], others: Path, way: str) -> Figures:
    family, *how = way.split("-")
    window, figures = bench.settings["window"], dict[str, Any]()
    folder = bench.model(family, others if "calibrated" in how else None)
    if "trained" in how:
        recipe = ("--recipe", "long-documents", "--steps", bench.settings["steps"])
        cache = ("--cache", bench.folder / "cache")
        folder = bench.train(f"trained-{family}", "pretrain", family, others, *recipe, *cache)
        figures["remark"] = describe_training(folder)
    elif family == "farsight":
        figures["remark"] = f"{last_step(Path(folder))['settings']['far_heads']} far heads"
    model = load_masked_model(locate(folder), None)[0].eval()
    if gates := [layer.weight.data for layer in model.modules() if isinstance(layer, Gate)]:
        sizes = torch.cat([gate.zero_() if "shut" in how else gate for gate in gates]).abs()
        figures["remark"] += f"; gates {sizes.mean():.3f} on average, at most {sizes.max():.3f}"

    for name, documents in sets.items():
        sums, counts = [], []  # for each stretch of one window's length
        for document in documents:
            length = window if way == BASELINE else LENGTH
            places, losses = token_losses(model, document, length, window // 4)
            sums += np.bincount(places // window, losses).tolist()
            counts += np.bincount(places // window).tolist()
        figures[name] = {"sums": sums, "counts": counts}
    return figures


def compared(figures: Figures, baseline: Figures) -> str:
    """The ratio of the losses, with a standard error that counts each stretch as one draw."""
    above, below = np.array(figures["sums"]), np.array(baseline["sums"])
    ratio = above.sum() / below.sum()
    error = (above - ratio * below).std(ddof=1) * len(above) ** 0.5 / below.sum()
    loss = f"{above.sum() / sum(figures['counts']):.3f}"
    return loss if figures is baseline else f"{loss}, x {ratio:.3f} ± {error:.3f}"


def main(arguments: Sequence[str] | None = None) -> None:
    command = parser(__doc__, WAYS)
    command.add_argument("--window", type=int, default=512, help="the source's length")
    command.add_argument("--letters", type=int, default=20, help="the first that pass one window")
    command.add_argument("--decisions", type=int, default=4, help="the longest")
    command.add_argument("--steps", type=int, default=20, help="of pretraining")
    options = command.parse_args(arguments)
    chosen = {name: vars(options)[name] for name in ("window", "letters", "decisions", "steps")}
    bench = Bench("context", options, **chosen)

    decisions = list(read_documents(options.data / "court-decisions"))
    decisions.sort(key=lambda document: -len(document.text))
    others = write_documents(bench.folder / "others.jsonl", decisions[options.decisions :])
    letters = list(read_documents(options.data / "grascco" / "train.jsonl"))
    tokenizer, sets = load_tokenizer(locate(options.source, weights=False)), {}
    collate = WholeWordMaskingCollator(tokenizer, seed=0)
    for name, documents in (("letters", letters), ("decisions", decisions)):
        rows = tokenizer(
            [document.text for document in documents], truncation=True, max_length=LENGTH
        ).input_ids
        rows = [ids for ids in rows if len(ids) > options.window][: chosen[name]]
        print(f"{len(rows)} {name}, each up to token {LENGTH:,}: {sum(map(len, rows)):,} tokens")
        sets[name] = [collate([ids]) for ids in rows]
    for way in dict.fromkeys([BASELINE, *options.only]):
        bench.measure(way, partial(measure, bench, sets, others, way))

    baseline = bench.figures[BASELINE]
    bench.report(
        ["reads", *sets, ""],
        (
            [
                way,
                *(compared(figures[name], baseline[name]) for name in sets),
                figures.get("remark", ""),
            ]
            for way, figures in bench.figures.items()
        ),
    )


if __name__ == "__main__":
    main()
