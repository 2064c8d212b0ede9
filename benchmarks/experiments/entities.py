"""Entities in clinical letters, read in four ways: in all, and past the source's first window."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.experiments.bench import (
    Bench,
    Figures,
    describe_training,
    geistmed,
    parser,
    percent,
    write_documents,
)
from benchmarks.experiments.difference import f1_difference
from geistmed import Document, read_documents
from geistmed.checkpoints.locate import locate
from geistmed.checkpoints.tokenizer import load_tokenizer
from geistmed.tasks.encoding import DocumentEncoder

# How to read: the model to start from, further options of `finetune`, and those of `predict`.
WAYS: dict[str, tuple[str, list[str], list[str]]] = {
    "cut": ("source", [], ["--truncate"]),
    "windows": ("source", [], []),
    "longformer": ("longformer", [], []),
    "nystromformer": ("nystromformer", [], []),
    "longformer-lora": ("longformer", ["--lora"], []),
}
BASELINE = "windows"


def past_the_cut(documents: Sequence[Document], encoder: DocumentEncoder) -> list[Document]:
    """The documents that `encoder` cuts, with just the entities that start in the unread part."""
    late = []
    for encoded in map(encoder, documents):
        if encoded.cut:
            read = encoded.length - encoded.cut
            end = max(word.end for word in encoded.words if word.tokens.start < read)
            entities = tuple(x for x in encoded.document.entities or () if x.start >= end)
            late.append(replace(encoded.document, entities=entities))
    return late


def measure(bench: Bench, data: Path, encoder: DocumentEncoder, way: str) -> Figures:
    family, training, reading = WAYS[way]
    task = ("--task", "ner", "--train", data / "train.jsonl", *training)
    model = bench.train(family + "".join(training), "finetune", family, *task)
    files = [data / "test.jsonl", bench.folder / f"{way}.jsonl"]
    geistmed("predict", model, files[0], "--out", files[1], *reading)
    late = [
        write_documents(bench.folder / name, past_the_cut(_read(file), encoder))
        for name, file in zip(("late-gold.jsonl", "late-found.jsonl"), files, strict=True)
    ]
    return {
        "all": geistmed("score", *files, "--task", "ner")["metrics"],
        "late": geistmed("score", *late, "--task", "ner")["metrics"],
        "training": describe_training(model),
    }


def _read(file: Path) -> list[Document]:
    return list(read_documents(file, task="ner"))


def main(arguments: Sequence[str] | None = None) -> None:
    command = parser(__doc__, WAYS)
    command.add_argument("--window", type=int, default=512, help="the source's length")
    options = command.parse_args(arguments)
    bench, data = Bench("entities", options, window=options.window), options.data / "grascco"
    tokenizer = load_tokenizer(locate(options.source, weights=False))
    encoder = DocumentEncoder(tokenizer, options.window, truncate=True)
    for way in options.only:
        bench.measure(way, partial(measure, bench, data, encoder, way))

    def gains(way: str) -> list[str]:
        if way == BASELINE or BASELINE not in bench.figures:
            return ["", ""]
        files = (data / "test.jsonl", *(bench.folder / f"{x}.jsonl" for x in (way, BASELINE)))
        whole = list(map(_read, files))
        late = [past_the_cut(side, encoder) for side in whole]
        return [percent(f1_difference(*sides)) for sides in (whole, late)]

    after = f"after token {options.window}"
    bench.report(
        ["reads", "F1", after, f"F1 minus {BASELINE}", f"the same {after}", "training"],
        (
            [way, percent(own["all"]), percent(own["late"]), *gains(way), own["training"]]
            for way, own in bench.figures.items()
        ),
    )


if __name__ == "__main__":
    main()
