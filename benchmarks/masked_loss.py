"""Masked-token loss on long documents: read whole, against separate windows, on the same masks."""

import argparse
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from benchmarks.measure import describe_machine
from geistmed import WholeWordMaskingCollator
from geistmed.checkpoints.locate import locate
from geistmed.checkpoints.models import max_tokens
from geistmed.checkpoints.tokenizer import load_tokenizer
from geistmed.data.reading import ReadSettings
from geistmed.modeling.losses import IGNORE
from geistmed.pretraining.job import masked_logits
from geistmed.pretraining.starting import load_masked_model
from geistmed.pretraining.survey import read_texts
from geistmed.training.batches import Batch

WINDOW = 512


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


def mean_loss(model: Any, documents: list[Batch], length: int) -> float:
    return float(np.concatenate([token_losses(model, x, length)[1] for x in documents]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="+")
    parser.add_argument("--source", default="deepset/gbert-base")
    parser.add_argument(
        "--whole", nargs="*", default=[], help="models that read each document whole"
    )
    parser.add_argument(
        "--windowed", nargs="*", default=[], help="further models to run in windows"
    )
    options = parser.parse_args()

    tokenizer = load_tokenizer(locate(options.source, weights=False))
    collate = WholeWordMaskingCollator(tokenizer, seed=0)
    texts = (text for corpus in options.corpus for text in read_texts(corpus, ReadSettings()))
    rows = [ids for text in texts if len(ids := tokenizer(text)["input_ids"]) > WINDOW]
    documents = [collate([ids]) for ids in rows]
    print(f"{describe_machine()}; {len(rows)} documents, {sum(map(len, rows)):,} tokens\n")
    print("| model | reads | loss | x the source |\n|---|---|---|---|")
    runs = [(name, False) for name in (options.source, *options.windowed)]
    losses = []
    for name, whole in runs + [(name, True) for name in options.whole]:
        model = load_masked_model(locate(name), None).eval()
        losses.append(mean_loss(model, documents, max_tokens(model) if whole else WINDOW))
        cells = (
            name,
            "whole" if whole else "windows",
            f"{losses[-1]:.3f}",
            f"{losses[-1] / losses[0]:.3f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
