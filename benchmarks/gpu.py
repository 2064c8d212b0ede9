"""Checks and benchmarks for a GPU. It needs no network; with --tiny it runs on a CPU in seconds."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import geistmed
from benchmarks.attention import OURS, build, step
from benchmarks.measure import best_times
from geistmed.training.hardware import Hardware

RIVALS = ("stock Longformer", "source, full attention", "limit")
FLEX = ", flex"
TINY = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64, "vocab_size": 100}
# bf16 keeps 8 bits of each number. A wrong mask or kernel is off by far more than this.
TOLERANCE = 0.05


def model_names(device: str) -> list[str]:
    """Return the models to run. A CPU has no backward pass for `flex_attention`."""
    return [*OURS, *(name + FLEX for name in OURS if device == "cuda")]


def relative_error(actual: torch.Tensor, exact: torch.Tensor) -> float:
    return float((actual.float() - exact).norm() / exact.norm())


def make_model(make: Callable[[str], Any], name: str) -> Any:
    """Return the named model, with `flex_attention` if the name ends in `FLEX`."""
    model = make(name.removesuffix(FLEX))
    if name.endswith(FLEX):
        model.set_attn_implementation("flex_attention")
    return model


def check_precision(make: Callable[[str], Any], device: str, length: int) -> None:
    """Compare bf16 on the device with fp32 on the CPU, on a batch of long and short documents."""
    lengths = torch.tensor([length, length * 2 // 3 + 1, 300, 7])
    real = torch.arange(length) < lengths[:, None]
    for name in model_names(device):
        exact = make(name.removesuffix(FLEX))
        with torch.no_grad():  # so that no path is switched off by a weight of zero
            for parameter in exact.parameters():
                parameter += 0.01 * torch.randn_like(parameter)
        half = make_model(make, name).to(device)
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


def check_training(make: Callable[[str], Any], device: str, length: int) -> None:
    """Run `pretrain` on documents that repeat a few words, which is quickly learned."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcde"]
    vocabulary = {word: index for index, word in enumerate(words)}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    roles = {f"{name[1:-1].lower()}_token": name for name in words[:5]}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles)
    for name in OURS:
        with tempfile.TemporaryDirectory() as scratch:
            start, corpus = Path(scratch, "start"), Path(scratch, "corpus.txt")
            transformers.AutoModelForMaskedLM.from_config(make(name).config).save_pretrained(start)
            tokenizer.save_pretrained(start)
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


def timed_step(model: Any, inputs: dict[str, torch.Tensor], train: bool, device: str) -> None:
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        step(model, inputs, train)
    if device == "cuda":
        torch.cuda.synchronize()


def benchmark(make: Callable[[str], Any], device: str, length: int, rounds: int) -> None:
    """Print each model's time and peak memory, for inference and for a training step."""
    print(f"\n| 1 x {length:,} | model | ms | x as fast as stock Longformer | peak MB |")
    print("|---" * 5 + "|")
    for train in (False, True):
        seconds: dict[str, float] = {}
        for name in (*RIVALS, *model_names(device)):
            model = make_model(make, name).to(device).train(train)
            inputs = {"input_ids": torch.randint(5, 100, (1, length), device=device)}
            if "Longformer" in name:
                inputs["global_attention_mask"] = torch.eye(1, length, device=device).long()
            if device == "cuda":
                torch.cuda.reset_peak_memory_stats()
            task = "training step" if train else "inference"
            try:
                seconds |= best_times(
                    {name: partial(timed_step, model, inputs, train, device)}, rounds
                )
            except torch.OutOfMemoryError:
                print(f"| {task} | {name} | out of memory | | |")
                continue
            peak = f"{torch.cuda.max_memory_allocated() / 1e6:.0f}" if device == "cuda" else ""
            ratio = seconds.get(RIVALS[0], float("nan")) / seconds[name]
            print(f"| {task} | {name} | {seconds[name] * 1e3:.1f} | {ratio:.2f} | {peak} |")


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
    device, length = "cuda" if torch.cuda.is_available() else "cpu", 1024 if tiny else 8192
    sizes: dict[str, Any] = TINY if tiny else {}
    shallow = partial(build, length=length, layers=1 if tiny else 2, **sizes)
    deep = partial(build, length=length, layers=1 if tiny else 12, **sizes)

    torch.manual_seed(0)
    with options.out.open("w", encoding="utf-8", buffering=1) as file:
        shown = sys.stdout
        both: Any = SimpleNamespace(
            write=lambda text: file.write(text) and shown.write(text), flush=shown.flush
        )
        with redirect_stdout(both):
            print(f"{Hardware.choose(device).describe()}, torch {torch.__version__}")
            check_training(deep, device, length)
            check_precision(shallow, device, min(length, 2048))
            benchmark(deep, device, length, 1 if tiny else 10)
            print(f"\nPassed in {time.monotonic() - started:.0f} seconds.")


if __name__ == "__main__":
    main()
