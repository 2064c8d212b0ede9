"""What far text is worth: masked-word loss against the source in windows, on the same masks.

geistmed convert deepset/gbert-base farsight
python -m benchmarks.context DATA deepset/gbert-base farsight
"""

import argparse
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measure import describe_machine
from geistmed import WholeWordMaskingCollator, read_documents
from geistmed.hub.locate import locate
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.modeling.losses import IGNORE
from geistmed.pretraining.masked_model import load_masked_model
from geistmed.training.batches import Batch
from geistmed.training.masking import masked_logits

LENGTH = 8192


@torch.no_grad()
def token_losses(
    model: Any, document: Batch, length: int, overlap: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the places of a document's masked tokens and their losses, in windows of `length`.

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


def stretch_losses(
    model: Any, documents: Sequence[Batch], length: int, window: int
) -> tuple[np.ndarray, int]:
    """Return the summed loss of each stretch of one window's length, and the masked tokens."""
    sums, count = [], 0
    for document in documents:
        places, losses = token_losses(model, document, length, window // 4)
        sums.append(np.bincount(places // window, losses))
        count += len(places)
    return np.concatenate(sums), count


def ratio_and_error(above: np.ndarray, below: np.ndarray) -> tuple[float, float]:
    """Return the ratio of the losses, and a standard error that counts each stretch as one draw."""
    ratio = above.sum() / below.sum()
    return ratio, (above - ratio * below).std(ddof=1) * len(above) ** 0.5 / below.sum()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the public data sets")
    parser.add_argument("source", help="the model that reads in windows")
    parser.add_argument("models", nargs="+", help="its conversions, which read whole documents")
    parser.add_argument("--window", type=int, default=512, help="the source's length")
    parser.add_argument("--letters", type=int, default=20, help="the first that pass one window")
    parser.add_argument("--decisions", type=int, default=4, help="the longest")
    options = parser.parse_args(arguments)

    decisions = list(read_documents(options.data / "court-decisions"))
    decisions.sort(key=lambda document: -len(document.text))
    letters = list(read_documents(options.data / "grascco" / "train.jsonl"))
    tokenizer, sets = load_tokenizer(locate(options.source, weights=False)), {}
    collate = WholeWordMaskingCollator(tokenizer, seed=0)
    for name, documents in (("letters", letters), ("decisions", decisions)):
        texts = [document.text for document in documents]
        rows = tokenizer(texts, truncation=True, max_length=LENGTH).input_ids
        rows = [ids for ids in rows if len(ids) > options.window][: vars(options)[name]]
        print(f"{len(rows)} {name}, each up to token {LENGTH:,}: {sum(map(len, rows)):,} tokens")
        sets[name] = [collate([ids]) for ids in rows]

    def measure(name: str, length: int) -> list[tuple[np.ndarray, int]]:
        model = load_masked_model(locate(name), None)[0].eval()
        return [stretch_losses(model, masked, length, options.window) for masked in sets.values()]

    print(f"{describe_machine()}\n\n| model | {' | '.join(sets)} |\n|---|---|---|")
    in_windows = measure(options.source, options.window)
    cells = [f"{sums.sum() / count:.3f}" for sums, count in in_windows]
    print(f"| {options.source} | {' | '.join(cells)} |", flush=True)
    for name in options.models:
        pairs = zip(measure(name, LENGTH), in_windows, strict=True)
        ratios = (ratio_and_error(above, below) for (above, _), (below, _) in pairs)
        cells = [f"x {ratio:.3f} ± {error:.3f}" for ratio, error in ratios]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
