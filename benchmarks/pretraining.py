"""Masking and a training step against stock transformers, and the memory of preparing a corpus."""

import argparse
import itertools
import json
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.measure import best_times, describe_machine
from geistmed import WholeWordMaskingCollator
from geistmed.data.corpora import read_texts
from geistmed.data.formats import ReadSettings
from geistmed.hub.locate import locate
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.modeling.longformer import GeistmedLongformerConfig, GeistmedLongformerForMaskedLM
from geistmed.pretraining.corpora import Corpus, prepare
from geistmed.pretraining.rows import Cache
from geistmed.training.hardware import cpu_has_bf16
from geistmed.training.masking import masked_loss
from geistmed.training.packing import Packer

LENGTH = 512


def full_rows(tokenizer: Any, corpus: str, count: int) -> list[dict[str, Any]]:
    """Stock whole-word masking needs offsets, and rows of one length."""
    options = {"return_offsets_mapping": True, "truncation": True, "max_length": LENGTH}
    rows = (dict(tokenizer(text, **options)) for text in read_texts(corpus, ReadSettings()))
    return list(itertools.islice((row for row in rows if len(row["input_ids"]) == LENGTH), count))


def masking(tokenizer: Any, corpus: str) -> None:
    rows = full_rows(tokenizer, corpus, 32)
    stock = transformers.DataCollatorForLanguageModeling(
        tokenizer, whole_word_mask=True, mask_replace_prob=1.0, random_replace_prob=0.0
    )
    ours = WholeWordMaskingCollator(tokenizer, seed=0)
    needed = [{name: row[name] for name in ("input_ids", "offset_mapping")} for row in rows]
    work: dict[str, Callable[[], object]] = {
        "stock": lambda: stock([dict(row) for row in needed]),
        "ours": partial(ours, [{"input_ids": row["input_ids"]} for row in rows]),
    }
    seconds = best_times(work, 30)
    for name, spent in seconds.items():
        speed, ratio = len(rows) * LENGTH / spent / 1e6, seconds["stock"] / spent
        print(f"Masking, {name}: {speed:.2f} M tokens/s, {ratio:.1f} x stock")


def step(tokenizer: Any, corpus: str) -> None:
    batch = WholeWordMaskingCollator(tokenizer, seed=0)(full_rows(tokenizer, corpus, 2))
    total = int((batch["labels"] != -100).sum())
    fields = {"vocab_size": len(tokenizer), "attention_probs_dropout_prob": 0.0}
    bert = transformers.BertForMaskedLM(transformers.BertConfig(**fields)).train()
    long = GeistmedLongformerForMaskedLM(GeistmedLongformerConfig(**fields)).train()
    optimizers = {
        model: torch.optim.AdamW(model.parameters(), fused=True) for model in (bert, long)
    }

    def run(model: Any, stock: bool, bf16: bool = False) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = model(**batch).loss if stock else masked_loss(model, batch, total)
        loss.backward()
        optimizers[model].step()
        optimizers[model].zero_grad()

    work = {
        "stock BertForMaskedLM": partial(run, bert, True),
        "ours, plain BERT": partial(run, bert, False),
        "ours, Longformer": partial(run, long, False),
    }
    if cpu_has_bf16():
        work["ours, Longformer in bf16"] = partial(run, long, False, bf16=True)
    seconds = best_times(work, 4)
    for name, spent in seconds.items():
        ratio = seconds["stock BertForMaskedLM"] / spent
        print(f"Training step at 2 x {LENGTH}, {name}: {spent:.2f} s, {ratio:.2f} x stock")


def _prepare(name: str, file: Path) -> tuple[float, float, int]:
    packer = Packer(load_tokenizer(locate(name, weights=False)), LENGTH, "sentences")
    start = time.perf_counter()
    data = prepare([Corpus(file, ReadSettings(), Cache(file.with_suffix("")))], None, (), packer)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # Linux counts kilobytes
    return peak, time.perf_counter() - start, sum(part.counts.tokens for part in data.parts)


def memory(name: str, corpus: str) -> None:
    peaks = []
    for megabytes in (25, 250):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "corpus.jsonl")
            with file.open("wb") as stream:
                for copy in itertools.count():
                    for text in read_texts(corpus, ReadSettings()):
                        if stream.tell() < megabytes * 1e6:
                            row = json.dumps({"text": f"{copy} {text}"}, ensure_ascii=False)
                            stream.write(f"{row}\n".encode())
                    if stream.tell() >= megabytes * 1e6:
                        break
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                peak, seconds, tokens = fresh.submit(_prepare, name, file).result()
        peaks.append(peak)
        print(
            f"Preparing {megabytes} MB: {tokens:,} tokens in {seconds:.0f} s, peak memory "
            f"{peak:.0f} MB, {peak / peaks[0]:.2f} x that of 25 MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("parts", nargs="*", default=["memory", "masking", "step"])
    parser.add_argument("--tokenizer", default="deepset/gbert-base")
    options = parser.parse_args()
    print(describe_machine())
    tokenizer = load_tokenizer(locate(options.tokenizer, weights=False))
    if "memory" in options.parts:  # first: a new process inherits its parent's peak
        memory(options.tokenizer, options.corpus)
    if "masking" in options.parts:
        masking(tokenizer, options.corpus)
    if "step" in options.parts:
        step(tokenizer, options.corpus)


if __name__ == "__main__":
    main()
