"""`predict` by torch and by ONNX Runtime, against the stock pipeline in the same windows."""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from statistics import median

import transformers

from benchmarks.measure import all_times, describe_machine, describe_ratio
from geistmed import Document, Predictor, plugins, read_documents
from geistmed.machine import cpu_has_bf16
from geistmed.tasks.encoding import OVERLAP
from geistmed.training.hardware import PASS_TOKENS

STOCK = "stock pipeline"


def stock_pipeline(model: str, window: int) -> transformers.Pipeline:
    return transformers.pipeline(
        "token-classification",
        model,
        device="cpu",
        aggregation_strategy="first",
        stride=min(OVERLAP, window // 4),
        batch_size=max(PASS_TOKENS["cpu"] // window, 1),  # as many tokens as one of our passes
    )


def longest_window(model: str) -> int:
    return transformers.AutoTokenizer.from_pretrained(model).model_max_length


def cold_start(model: str, precision: str, text: str) -> None:
    command = ["-m", "geistmed", "predict", model, "--precision", precision, "--text", text]
    subprocess.run([sys.executable, *command], check=True, capture_output=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a plain encoder, fine-tuned for `ner`")
    parser.add_argument("data")
    parser.add_argument("others", nargs="*", help="its exports or students, or a `spans` model")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)

    gold = list(read_documents(options.data, task="ner"))
    texts, found = [document.text for document in gold], dict[str, list[Document]]()
    ways = [(options.model, precision) for precision in ("fp32", "bf16")[: 1 + cpu_has_bf16()]]
    ways += [(other, "auto") for other in options.others]
    named = {f"{model}, {precision}": (model, precision) for model, precision in ways}
    window = longest_window(options.model)
    predictors = {
        name: Predictor(
            model, device="cpu", precision=precision, max_length=min(window, longest_window(model))
        )
        for name, (model, precision) in named.items()
    }

    def run(name: str) -> None:
        found[name] = list(predictors[name].stream(texts))

    work = {STOCK: partial(stock_pipeline(options.model, window), texts)}
    seconds = all_times(work | {name: partial(run, name) for name in named}, options.rounds)
    letter = sorted(texts, key=len)[len(texts) // 2]
    cold = all_times({name: partial(cold_start, *way, letter) for name, way in named.items()}, 2)
    print(f"{describe_machine()}; {len(texts)} documents\n")
    print("| | median seconds | x as fast as stock | F1 | the median letter from a cold start |")
    print("|---" * 5 + f"|\n| {STOCK} | {median(seconds[STOCK]):.1f} | | | |")
    for name in named:
        f1 = 100 * plugins.load("tasks", "ner").score(gold, found[name])["f1"]
        speed = f"{median(seconds[name]):.1f} | {describe_ratio(seconds[STOCK], seconds[name])}"
        print(f"| {name} | {speed} | {f1:.1f} | {min(cold[name]):.1f} s |")


if __name__ == "__main__":
    main()
