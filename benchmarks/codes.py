"""The memory of thousands of codes: predicting them for one long document, and scoring them."""

import argparse
import json
import random
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from scipy import sparse

import geistmed
from benchmarks.measure import describe_machine, python_memory, working_memory
from geistmed.conversions.passages import shipped_texts
from geistmed.data.words import word_spans
from geistmed.tasks.coding import CodingTask
from geistmed.tasks.encoding import Encoded, Window, find_words
from geistmed.tasks.lexical import BUCKETS, MAX_WEIGHTS, Lexical

HIDDEN = 768


def predicting(codes: list[str], tokens: int) -> dict[str, float]:
    """Measure all after the encoder's last layer, with random weights and ten codes' evidence."""
    text = " ".join(shipped_texts())
    spans = word_spans(text)[:tokens]
    text, random_ = text[: spans[-1][1]], np.random.default_rng(0)
    window = Window([], [], range(len(spans)), 0)
    encoded = Encoded(geistmed.Document("", text), len(spans), find_words(text, spans), [window])
    head, states = torch.nn.Linear(HIDDEN, 2 * len(codes)), torch.randn(len(spans), HIDDEN)
    size = min(MAX_WEIGHTS, 10_000 * len(codes))
    columns = random_.integers(len(codes), size=size, dtype=np.int32)
    starts = np.linspace(0, size, BUCKETS + 1).astype(np.int32)
    weights = sparse.csr_array((random_.random(size, np.float32), columns, starts))
    task = CodingTask(Lexical(np.ones(BUCKETS, np.float32), weights, np.zeros(len(codes))))
    classes = dict(enumerate(task.classes(codes)))
    config = SimpleNamespace(id2label=classes, num_labels=len(classes))
    config.blend = {"lexical": 0.5, "attention": 0.5, "bias": 0.0}
    with torch.no_grad():
        decode = partial(task.decode, encoded, [head(states).numpy()], config, top=10)
        decode()  # which imports scikit-learn
        return {
            "the head's weights": head.weight.nbytes / 1e6,
            "the lexical model": sum(array.nbytes for array in (weights.data, columns, starts))
            / 1e6,
            "the head's outputs": working_memory(partial(head, states)),
            "decoding": python_memory(decode),
        }


def scoring(codes: list[str], documents: int) -> float:
    draw = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "gold.jsonl"), Path(scratch, "predicted.jsonl")
        with files[0].open("w") as gold, files[1].open("w") as predicted:
            for number in range(documents):
                row = {"text": f"Brief {number}", "labels": draw.sample(codes, 5)}
                print(json.dumps(row), file=gold)
                scores = {code: round(draw.random(), 6) for code in codes}
                print(json.dumps(row | {"scores": scores}), file=predicted)
        return python_memory(partial(geistmed.score, geistmed.ScoreSettings(*files, "coding")))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codes", type=int, default=2000)
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--documents", type=int, default=2000, help="to score")
    options = parser.parse_args(arguments)
    codes = [f"C{number}" for number in range(options.codes)]
    parts = predicting(codes, options.tokens)
    print(f"{describe_machine()}; {options.codes:,} codes\n\n| part | MB |\n|---|---|")
    parts[f"all beyond the encoder, for {options.tokens:,} tokens"] = sum(parts.values())
    parts[f"scoring {options.documents:,} documents"] = scoring(codes, options.documents)
    for name, size in parts.items():
        print(f"| {name} | {size:,.0f} |")


if __name__ == "__main__":
    main()
