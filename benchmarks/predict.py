"""`predict` against the stock pipeline in windows, and what bf16 and int8 give."""

import argparse
import warnings
from functools import partial
from statistics import median

import torch
import transformers

from benchmarks.measure import all_times, describe_machine, describe_ratio
from geistmed import Document, Predictor, plugins
from geistmed.checkpoints.locate import locate
from geistmed.checkpoints.models import load_config, load_model
from geistmed.checkpoints.tokenizer import load_tokenizer
from geistmed.data.reading import read_documents
from geistmed.runtime.hardware import PASS_TOKENS, cpu_has_bf16

WINDOW, OVERLAP = 512, 128


def stock_pipeline(source: str, tuned: str) -> transformers.Pipeline:
    """The source with the fine-tuned weights, so that both sides find about as many entities."""
    ours = transformers.AutoModelForTokenClassification.from_pretrained(tuned)
    located = locate(source)
    config, tokenizer = load_config(located), load_tokenizer(located)
    config.id2label, tokenizer.model_max_length = ours.config.id2label, WINDOW
    model, _ = load_model(located, config, "AutoModelForTokenClassification")
    model.load_state_dict(ours.state_dict(), strict=False)
    return transformers.pipeline(
        "token-classification",
        model,
        tokenizer=tokenizer,
        device="cpu",
        aggregation_strategy="first",
        stride=OVERLAP,
        batch_size=PASS_TOKENS["cpu"] // WINDOW,  # as many tokens as one of our passes
    )


def quantized(tuned: str) -> Predictor:
    predictor = Predictor(tuned, device="cpu")
    with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated this
        from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic

        # The global projections are a subclass, and stay as they are.
        layers = predictor._model.base_model.encoder
        quantize_dynamic(layers, {torch.nn.Linear: per_channel_dynamic_qconfig}, inplace=True)
    return predictor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Longformer, fine-tuned for entities")
    parser.add_argument("data")
    parser.add_argument("--source", default="deepset/gbert-base")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    gold = list(read_documents(options.data, task="ner"))
    texts, found = [document.text for document in gold], dict[str, list[Document]]()
    predictors = {
        "ours": Predictor(options.model, device="cpu"),
        "ours, int8": quantized(options.model),
    }
    if cpu_has_bf16():
        predictors["ours, bf16"] = Predictor(options.model, device="cpu", precision="bf16")

    def run(name: str) -> None:
        found[name] = list(predictors[name].stream(texts))

    work = {"stock pipeline": partial(stock_pipeline(options.source, options.model), texts)}
    seconds = all_times(work | {name: partial(run, name) for name in predictors}, options.rounds)
    print(f"{describe_machine()}; {len(texts)} documents\n")
    print("| | median seconds | x as fast as stock | x as fast as ours | F1 |")
    print("|---" * 5 + "|")
    for name, spent in seconds.items():
        f1 = (
            f"{plugins.load('tasks', 'ner').score(gold, found[name])['f1']:.3f}"
            if name in found
            else ""
        )
        speed = " | ".join(describe_ratio(seconds[x], spent) for x in ("stock pipeline", "ours"))
        print(f"| {name} | {median(spent):.1f} | {speed} | {f1} |")


if __name__ == "__main__":
    main()
