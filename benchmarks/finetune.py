"""How soon `finetune` reaches the entity F1 with which the plain transformers recipe ends.

    python -m benchmarks.finetune deepset/gbert-base grascco/train.jsonl grascco/test.jsonl

The plain recipe is `Trainer` with its default optimizer and rate, on windows of 512 tokens. Both
use the same precision, and are scored on the test data by the same code, with the clock stopped.
The plain recipe is scored at its end. `finetune` is scored after each epoch, and is stopped once it
has reached that score.

The plain recipe takes one window in a step. With `Trainer`'s default of eight, a few dozen letters
give so few steps that it would need many more epochs.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers

import geistmed
from benchmarks.measure import describe_machine
from geistmed.data.document import Document
from geistmed.finetuning.learners.loop import FinetuneJob
from geistmed.hub.locate import locate
from geistmed.hub.models import load_config, load_model, max_tokens
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.inference.torch_backend import compute_logits
from geistmed.tasks.encoding import DocumentEncoder
from geistmed.tasks.ner import NER
from geistmed.tasks.task import IGNORE
from geistmed.training.hardware import Hardware

WINDOW = 512


class Curve:
    """A training's test F1 over its time, as (seconds, F1). The clock starts when this is made."""

    def __init__(
        self, test: list[Document], hardware: Hardware, clock: Callable[[], float]
    ) -> None:
        self.test, self.hardware, self.clock = test, hardware, clock
        self.points: list[tuple[float, float]] = []
        self._started = clock()

    def measure(self, model: Any, encoder: DocumentEncoder) -> None:
        stopped = self.clock()
        outputs = compute_logits(model, encoder, map(encoder, self.test), self.hardware)
        predicted = [NER.decode(encoded, logits, model.config) for encoded, logits in outputs]
        self.points.append((stopped - self._started, NER.score(self.test, predicted)["f1"]))
        self._started += self.clock() - stopped

    def seconds_to(self, f1: float) -> float | None:
        """Return when the curve first reaches a score, if it ever does."""
        return next((seconds for seconds, score in self.points if score >= f1), None)


def plain_rows(
    documents: Sequence[Document], tokenizer: Any, length: int, tag_ids: dict[str, int]
) -> list[dict[str, list[int]]]:
    """Cut documents into overlapping windows, with a tag on the first piece of each word."""
    rows = []
    for document in documents:
        windows = tokenizer(
            document.text,
            truncation=True,
            max_length=length,
            stride=length // 4,
            return_overflowing_tokens=True,
        )
        for window in windows.encodings:
            labels, previous = [], None
            for word, (start, end) in zip(window.word_ids, window.offsets, strict=True):
                tag = "O"
                for entity in document.entities or ():
                    if start < entity.end and entity.start < end:
                        tag = f"{'B' if start <= entity.start else 'I'}-{entity.label}"
                labels.append(IGNORE if word in (None, previous) else tag_ids[tag])
                previous = word
            rows.append({"input_ids": window.ids, "labels": labels})
    return rows


def run_plain(options: argparse.Namespace, train: list[Document], curve: Curve, out: Path) -> None:
    located = locate(options.model)
    tokenizer, config = load_tokenizer(located), load_config(located)
    tags = NER.classes(sorted({label for document in train for label in NER.labels_of(document)}))
    config.id2label = dict(enumerate(tags))
    config.label2id = {tag: index for index, tag in enumerate(tags)}
    transformers.set_seed(options.seed)
    model, _ = load_model(located, config, NER.auto_class)
    length = min(WINDOW, max_tokens(model))
    encoder = DocumentEncoder(tokenizer, length)

    class Measure(transformers.TrainerCallback):
        def on_train_end(self, *_: Any, **__: Any) -> None:
            curve.measure(model, encoder)

    arguments = transformers.TrainingArguments(
        output_dir=str(out),
        num_train_epochs=options.plain_epochs,
        learning_rate=options.plain_lr,
        per_device_train_batch_size=options.plain_batch_size,
        bf16=curve.hardware.half == torch.bfloat16,
        fp16=curve.hardware.half == torch.float16,
        use_cpu=curve.hardware.kind == "cpu",
        seed=options.seed,
        save_strategy="no",
        report_to="none",
    )
    transformers.Trainer(
        model,
        arguments,
        data_collator=transformers.DataCollatorForTokenClassification(tokenizer),
        train_dataset=plain_rows(train, tokenizer, length, config.label2id),
        callbacks=[Measure()],
    ).train()


class Reached(Exception):
    """The end of a training that has reached its goal."""


def run_finetune(
    options: argparse.Namespace, train: list[Document], curve: Curve, out: Path, goal: float
) -> None:
    validate = FinetuneJob.validate

    def validate_and_measure(job: FinetuneJob, model: Any, step: int) -> bool:
        if step:
            curve.measure(model, job.encoder)
            if curve.seconds_to(goal) is not None:
                raise Reached
        return validate(job, model, step)

    given = {name: getattr(options, name) for name in ("epochs", "lr", "seed", "precision")}
    settings = geistmed.FinetuneSettings(options.model, "ner", train, out, **given)
    with mock.patch.object(FinetuneJob, "validate", validate_and_measure), suppress(Reached):
        geistmed.finetune(settings)


def report(plain: Curve, ours: Curve) -> str:
    plain_seconds, goal = plain.points[-1]
    lines = ["| recipe | seconds | F1 | time against plain |", "|---|---|---|---|"]
    points = [("plain", plain.points[-1])]
    points += [(f"finetune, epoch {epoch}", point) for epoch, point in enumerate(ours.points, 1)]
    for name, (seconds, f1) in points:
        lines.append(f"| {name} | {seconds:.1f} | {f1:.3f} | {seconds / plain_seconds:.2f} |")
    if ours.seconds_to(goal) is None:
        lines += ["", "finetune did not reach the plain recipe's F1."]
    return "\n".join(lines)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "train", "test"):
        parser.add_argument(name)
    parser.add_argument("--plain-epochs", type=int, default=3)
    parser.add_argument("--plain-lr", type=float, default=5e-5)
    parser.add_argument("--plain-batch-size", type=int, default=1)
    parser.add_argument("--epochs", type=int, help="for finetune, in place of its default")
    parser.add_argument("--lr", type=float, help="for finetune, in place of its default")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    options = parser.parse_args(arguments)

    train, test = (
        NER.usable(list(geistmed.read_documents(source, task="ner")), source)
        for source in (options.train, options.test)
    )
    located = locate(options.model)
    encoder, _ = load_model(located, load_config(located), "AutoModel")  # which warms the cache too
    hardware = Hardware.choose("auto", options.precision).fastest_for(encoder)
    clock = time.process_time if options.cpu_time else time.perf_counter
    with tempfile.TemporaryDirectory() as folder:
        plain = Curve(test, hardware, clock)
        run_plain(options, train, plain, Path(folder, "plain"))
        ours = Curve(test, hardware, clock)
        run_finetune(options, train, ours, Path(folder, "finetune"), goal=plain.points[-1][1])
    print(f"{describe_machine()}; {hardware.describe()}\n")
    print(report(plain, ours))


if __name__ == "__main__":
    main()
