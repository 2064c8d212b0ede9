"""ICD-10 chapters for summaries of animal experiments: cut, whole, and by TF-IDF."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.experiments import tfidf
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

# The model to start from, and how it reads in training and in prediction.
WAYS: dict[str, tuple[str, list[str]]] = {
    "cut": ("source", ["--truncate"]),
    "longformer": ("longformer", []),
}
BASELINE = "tf-idf"
TRAIN, TEST = 400, 200
CHAPTER = re.compile("[IVX]+")  # groups are ranges, such as C00-C97


def _read(file: Path) -> list[Document]:
    return list(read_documents(file, task="multilabel"))


def choose_documents(data: Path, full: bool) -> tuple[list[Document], list[Document]]:
    """Training and test documents with their chapters. No test text is in the training file."""
    train, dev = (
        [replace(x, labels=tuple(filter(CHAPTER.fullmatch, x.labels or ()))) for x in _read(file)]
        for file in (data / "train.jsonl", data / "dev.jsonl")
    )
    known = {document.text for document in train}
    test = [document for document in dev if document.text not in known]
    if full:
        return train, test
    draw = random.Random(0).sample
    return draw(train, min(TRAIN, len(train))), draw(test, min(TEST, len(test)))


def measure(bench: Bench, train: Path, test: Path, way: str) -> Figures:
    found = bench.folder / f"{way}.jsonl"
    if way == BASELINE:
        predicted, chosen = tfidf.fit_and_predict(_read(train), _read(test))
        write_documents(found, predicted)
        training = ", ".join(f"{name} {value}" for name, value in chosen.items())
    else:
        family, reading = WAYS[way]
        task = ("--task", "multilabel", "--train", train, *reading)
        model = bench.train(way, "finetune", family, *task)
        geistmed("predict", model, test, "--out", found, *reading)
        training = describe_training(model)
    scored = geistmed("score", test, found, "--task", "multilabel")
    return {"test": scored["metrics"], "training": training}


def main(arguments: Sequence[str] | None = None) -> None:
    command = parser(__doc__, [BASELINE, *WAYS])
    command.add_argument("--full", action="store_true", help="all documents, which needs a GPU")
    options = command.parse_args(arguments)
    bench = Bench("coding-full" if options.full else "coding", options)
    train, test = choose_documents(options.data / "clef-icd10", options.full)
    train_file = write_documents(bench.folder / "train.jsonl", train)
    test_file = write_documents(bench.folder / "test.jsonl", test)
    for way in options.only:
        bench.measure(way, partial(measure, bench, train_file, test_file, way))

    def gain(way: str, other: str) -> str:
        if way == other or other not in bench.figures:
            return ""
        sides = (_read(bench.folder / f"{name}.jsonl") for name in (way, other))
        return percent(f1_difference(test, *sides))

    scores, others = ("f1", "macro_f1", "auroc"), (BASELINE, "cut")
    bench.report(
        ["model", *scores, *(f"f1 minus {other}" for other in others), "training"],
        (
            [way]
            + [percent(own["test"], name) for name in scores]
            + [gain(way, other) for other in others]
            + [own["training"]]
            for way, own in bench.figures.items()
        ),
    )


if __name__ == "__main__":
    main()
