"""The time of `fertility` against that of batch encoding alone."""

import argparse
from functools import partial
from typing import Any

from benchmarks.measure import best_times, describe_machine
from geistmed.data.reading import read_corpus
from geistmed.hub.locate import locate
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.pretraining.tokenization.meter import FertilityMeter, measure
from geistmed.tasks.encoding import PlainTokenizer


def encode(tokenizer: Any, texts: list[str]) -> object:
    return tokenizer(texts, add_special_tokens=False, verbose=False)


def report(tokenize: PlainTokenizer, texts: list[str]) -> float:
    """All that the command does with a loaded tokenizer."""
    meter = FertilityMeter("tokenizer", tokenize)
    measure([meter], "corpus", texts)
    return meter.result().fertility


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("tokenizers", nargs="+")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    texts = [document.text for document in read_corpus(options.corpus)]
    print(f"{describe_machine()}; {len(texts):,} documents; loading is not timed\n")
    print("| tokenizer | fertility | seconds | x transformers' batch | x bare `encode_batch` |")
    print("|---|---|---|---|---|")
    for name in options.tokenizers:
        tokenizer = load_tokenizer(locate(name, weights=False))
        bare = partial(tokenizer.backend_tokenizer.encode_batch, texts, add_special_tokens=False)
        ours = partial(report, PlainTokenizer(tokenizer), texts)
        value = ours()
        batch = partial(encode, tokenizer, texts)
        seconds = best_times({"ours": ours, "batch": batch, "bare": bare}, options.rounds)
        ratios = " | ".join(f"{seconds['ours'] / seconds[key]:.2f}" for key in ("batch", "bare"))
        print(f"| {name} | {value:.4f} | {seconds['ours']:.3f} | {ratios} |")


if __name__ == "__main__":
    main()
