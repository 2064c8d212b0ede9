"""Checks and benchmarks for a GPU. It needs no network; with --tiny it runs on a CPU in seconds."""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from itertools import cycle
from operator import eq
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import geistmed
from benchmarks.attention import OURS, build, step
from benchmarks.measure import all_times
from geistmed.training.hardware import Hardware

RIVALS = ("stock Longformer", "source, full attention", "limit")
TASKS = ("ner", "spans", "relations", "classify", "multilabel", "coding", "nli")
TINY: dict[str, Any] = {
    "hidden_size": 32,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "vocab_size": 100,
}
# bf16 keeps 8 bits of each number. A wrong mask or kernel is off by far more than this.
TOLERANCE = 0.05
# A toy problem is learned with a wide margin, so rounding changes hardly any prediction.
MIN_AGREEMENT = 0.9

Make = Callable[..., Any]  # which builds the model of a name


def relative_error(actual: torch.Tensor, exact: torch.Tensor) -> float:
    return float((actual.float() - exact).norm() / exact.norm())


def check_precision(make: Make, device: str, length: int) -> None:
    """Compare bf16 on the device with fp32 on the CPU, on a batch of long and short documents."""
    lengths = torch.tensor([length, length * 2 // 3 + 1, 300, 7])
    real = torch.arange(length) < lengths[:, None]
    for name in OURS:
        exact = make(name)
        with torch.no_grad():  # so that no path is switched off by a weight of zero
            for parameter in exact.parameters():
                parameter += 0.01 * torch.randn_like(parameter)
        half = make(name).to(device)
        half.load_state_dict(exact.state_dict())
        ids = torch.randint(5, exact.config.vocab_size, real.shape)
        direction = torch.randn(*real.shape, exact.config.hidden_size)
        results = []
        for model in (half, exact):
            with torch.autocast(device, torch.bfloat16, enabled=model is half):
                hidden = model(ids.to(model.device), real.to(model.device))[0].float().cpu()
            hidden.backward(direction)
            gradients = [p.grad.flatten().cpu() for p in model.parameters() if p.grad is not None]
            results.append((hidden.detach(), torch.cat(gradients)))
        errors = list(map(relative_error, *results))
        print(f"{name}, bf16 against fp32: outputs {errors[0]:.4f}, gradients {errors[1]:.4f}")
        if not all(error < TOLERANCE for error in errors):
            raise SystemExit(f"FAILED: the relative error must be under {TOLERANCE}.")


def save_start(config: Any, folder: Path) -> Path:
    """Save an untrained masked language model, whose tokenizer knows a few letters as words."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdexy", "Öl", "schön"]
    vocabulary = {word: index for index, word in enumerate(words)}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    roles = {f"{name[1:-1].lower()}_token": name for name in words[:5]}
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles).save_pretrained(folder)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    return folder


def check_pretraining(make: Make, device: str, length: int) -> None:
    """Run `pretrain` on documents that repeat a few words, which is quickly learned."""
    for name in OURS:
        with tempfile.TemporaryDirectory() as scratch:
            start = save_start(make(name).config, Path(scratch, "start"))
            corpus = Path(scratch, "corpus.txt")
            corpus.write_text("a b c d e " * (length // 5 - 1))
            for lora in (False, True):
                settings = geistmed.PretrainSettings(
                    start,
                    corpus,
                    Path(scratch, f"lora-{lora}"),
                    dev=corpus,
                    recipe="long-documents",
                    steps=3,
                    lora=lora,
                    batch_size=1,
                    device=device,
                    cache=Path(scratch, "cache"),
                )
                result = geistmed.pretrain(settings)
                before, after = result.perplexity_before, result.perplexity
                assert before is not None
                assert after is not None
                print(f"{name}, LoRA {lora}: perplexity {before:.1f} -> {after:.1f} in 3 steps")
                if not after < before:
                    raise SystemExit("FAILED: training must lower the perplexity.")


def toy_document(task: str, rng: random.Random, longest: int) -> dict[str, Any]:
    """Return a text whose annotation follows from whether it is full of x or of y."""
    sign = rng.choice("xy")
    filler = " ".join(rng.choices(f"abc{sign * 3}", k=rng.randint(5, longest)))
    if task in ("multilabel", "coding"):
        return {"text": filler, "labels": [sign]}
    if task == "classify":
        return {"text": filler, "label": sign}
    if task == "nli":
        return {"text": filler, "text_pair": f"{sign} {sign}", "label": sign}
    text = f"{sign} e {' '.join(rng.choices('abc', k=rng.randint(5, longest)))}"
    entities = [{"start": 0, "end": 1, "label": sign}, {"start": 2, "end": 3, "label": "e"}]
    links = {"relations": [{"label": "to", "head": 0, "tail": 1}]} if task == "relations" else {}
    return {"text": text, "entities": entities} | links


def check_tasks(make: Make, device: str, count: int) -> None:
    """Fine-tune each task on the device, and compare its predictions there with the CPU's."""
    for task, name in zip(TASKS, cycle(OURS)):
        rng = random.Random(0)
        train, test = ([toy_document(task, rng, 800) for _ in range(n)] for n in (count, 20))
        with tempfile.TemporaryDirectory() as scratch:
            start = save_start(make(name).config, Path(scratch, "start"))
            settings = geistmed.FinetuneSettings(
                start,
                task,
                train,
                Path(scratch, "out"),
                test=test,
                epochs=count // 8,
                batch_size=8,
                lr=3e-3,
                device=device,
            )
            result = geistmed.finetune(settings)
            here, on_cpu = (
                [
                    (document.entities, document.relations, document.label, document.labels)
                    for document in predictor.stream(geistmed.read_documents(test))
                ]
                for predictor in (
                    geistmed.Predictor(result.out, device=device),
                    geistmed.Predictor(result.out, device="cpu", precision="fp32"),
                )
            )
        same = sum(map(eq, here, on_cpu))
        print(f"{task}, {name}: F1 {result.metrics['f1']:.2f}; {same} of {len(test)} as on the CPU")
        if same < MIN_AGREEMENT * len(test):
            raise SystemExit("FAILED: the device must predict what the CPU does.")


def time_and_memory(model: Any, lengths: Sequence[int], train: bool, rounds: int) -> str:
    """Return a table's cell for one padded batch of documents with these lengths."""
    device = model.device.type
    real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    inputs = {"input_ids": torch.randint(5, 100, real.shape), "attention_mask": real.long()}
    if isinstance(model, transformers.LongformerModel):  # as ours has it by default
        inputs["global_attention_mask"] = torch.eye(1, real.shape[1]).long().expand_as(real)
    inputs = {name: tensor.to(device) for name, tensor in inputs.items()}

    def run() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            step(model.train(train), inputs, train)
        if device == "cuda":
            torch.cuda.synchronize()

    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    try:
        seconds = median(all_times({"": run}, rounds + 1)[""][1:])  # the first is the warm-up
    except torch.OutOfMemoryError:
        return "out of memory"
    peak = f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if device == "cuda" else ""
    return f"{seconds * 1e3:.0f} ms{peak}"


def benchmark(make: Make, device: str, length: int, rounds: int) -> None:
    """Print each model's median time and peak memory, for inference and for a training step."""
    mixed = np.geomspace(length // 32, length // 2, 16).round().astype(int).tolist()
    batches = {
        f"1 x {length:,}": [length],
        f"8 x {length:,}": [length] * 8,
        f"1 x {4 * length:,}": [4 * length],
        f"16 of {mixed[0]:,} to {mixed[-1]:,}": mixed,
    }
    print(f"\n| work | model | {' | '.join(batches)} |\n" + "|---" * (len(batches) + 2) + "|")
    for work, train in (("inference", False), ("training step", True)):
        for name in (*RIVALS, *OURS):
            with torch.device(device):
                model = make(name, length=4 * length)
            cells = [time_and_memory(model, lengths, train, rounds) for lengths in batches.values()]
            print(f"| {work} | {name} | {' | '.join(cells)} |")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument(
        "--out", type=Path, default="gpu-figures.md", help="gets all that is printed"
    )
    options = parser.parse_args(arguments)
    tiny, started = options.tiny, time.monotonic()
    if not (tiny or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU. To try the command on a CPU, pass --tiny.")
    device, length = "cuda" if torch.cuda.is_available() else "cpu", 640 if tiny else 8192
    sizes = TINY if tiny else {}
    shallow = partial(build, length=length, layers=1 if tiny else 2, **sizes)
    deep = partial(build, layers=1 if tiny else 12, **sizes)

    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    with options.out.open("w", encoding="utf-8", buffering=1) as file:
        shown = sys.stdout
        both: Any = SimpleNamespace(
            write=lambda text: file.write(text) and shown.write(text),
            flush=shown.flush,
            isatty=shown.isatty,
        )
        with redirect_stdout(both):
            print(f"{Hardware.choose(device).describe()}, torch {torch.__version__}")
            check_pretraining(shallow, device, length)
            check_tasks(partial(build, length=1024, layers=1, **TINY), device, 8 if tiny else 64)
            check_precision(shallow, device, min(length, 2048))
            benchmark(deep, device, length, 1 if tiny else 7)
            print(f"\nPassed in {time.monotonic() - started:.0f} seconds.")


if __name__ == "__main__":
    main()
