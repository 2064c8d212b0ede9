"""Masked-token loss on long documents: read whole, against separate windows, on the same masks."""

import argparse
from typing import Any

import torch

from benchmarks.measure import describe_machine
from geistmed import WholeWordMaskingCollator
from geistmed.checkpoints.locate import locate
from geistmed.checkpoints.models import max_tokens
from geistmed.checkpoints.tokenizer import load_tokenizer
from geistmed.data.reading import ReadSettings
from geistmed.pretraining.job import masked_loss
from geistmed.pretraining.starting import load_masked_model
from geistmed.pretraining.survey import read_texts
from geistmed.training.batches import Batch

WINDOW = 512


def windows(document: Batch, length: int) -> list[Batch]:
    """Consecutive parts of a masked document, each with the start and the end token."""
    last = document["input_ids"].shape[1] - 1
    parts = torch.arange(1, last).split(length - 2)
    places = [[0, *part.tolist(), last] for part in parts]
    return [{name: value[:, own] for name, value in document.items()} for own in places]


@torch.no_grad()
def mean_loss(model: Any, documents: list[Batch], length: int) -> float:
    total = sum(int((document["labels"] != -100).sum()) for document in documents)
    parts = [part for document in documents for part in windows(document, length)]
    return sum(float(masked_loss(model, part, total)) for part in parts)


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
