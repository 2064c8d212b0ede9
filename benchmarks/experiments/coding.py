"""ICD-10 codes for summaries of animal experiments, against TF-IDF, and their evidence."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, product
from pathlib import Path

import numpy as np

from benchmarks.experiments.bench import (
    Bench,
    Figures,
    describe_training,
    gain,
    geistmed,
    mean_and_each,
    parser,
    write_documents,
)
from geistmed import Document, Predictor, read_documents
from geistmed.tasks.coding import passages

# The model to start from, and the task.
WAYS = {"coding": ("source", "coding"), "multilabel": ("source", "multilabel")}
BASELINE = "baseline"
TRAIN, TEST = 400, 200
DELETIONS = 60  # the codes whose evidence is deleted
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


def measure(bench: Bench, train: Path, test: Path, way: str, seed: int) -> Figures:
    name, given = f"{way}-{seed}", ("--train", train, "--seed", seed)
    if way == BASELINE:
        model = bench.folder / name
        geistmed("baseline", "--task", "multilabel", *given, "--out", model, "--overwrite")
    else:
        model = bench.train(name, "finetune", WAYS[way][0], "--task", WAYS[way][1], *given)
    geistmed("predict", model, test, "--out", found := bench.folder / f"{name}.jsonl")
    scored = geistmed("score", test, found, "--task", "coding")
    return {"test": scored["metrics"], "training": describe_training(model)}


def deletions(found: Sequence[Document]) -> Iterator[tuple[str, float, str, str]]:
    """A code, its score, the text without its evidence, and without as much other text."""
    draw = random.Random(0)
    for one in found:
        for code, own in one.evidence.items():
            shown = {place for x in own for place in range(x["start"], x["end"])}
            others = [range(*part) for part in passages(one.text) if shown.isdisjoint(range(*part))]
            draw.shuffle(others)
            rest = set(islice((place for part in others for place in part), len(shown)))
            if len(rest) == len(shown):
                texts = (
                    "".join(x for at, x in enumerate(one.text) if at not in gone)
                    for gone in (shown, rest)
                )
                yield code, (one.scores or {})[code], next(texts), next(texts)


def measure_evidence(bench: Bench, run: str) -> Figures:
    predict = Predictor(bench.folder / run)
    cases = islice(deletions(_read(bench.folder / f"{run}.jsonl")), DELETIONS)
    scores = np.array(
        [
            [score, *((predict(x).scores or {})[code] for x in texts)]
            for code, score, *texts in cases
        ]
    ).reshape(-1, 3)
    gap = scores[:, 2] - scores[:, 1]
    error, share = gap.std(ddof=1) / len(gap) ** 0.5, (gap > 0).mean()
    return {"codes": len(gap), "means": scores.mean(0).tolist(), "error": error, "share": share}


def main(arguments: Sequence[str] | None = None) -> None:
    command = parser(__doc__, [BASELINE, *WAYS, "evidence"])
    command.add_argument("--full", action="store_true", help="the files whole, with all codes")
    command.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = command.parse_args(arguments)
    bench, data = (
        Bench("coding-full" if options.full else "coding", options),
        options.data / "clef-icd10",
    )
    train, test = data / "train.jsonl", data / "dev.jsonl"
    if not options.full:
        sides = zip(("train", "test"), choose_documents(data, full=False), strict=True)
        train, test = (write_documents(bench.folder / f"{x}.jsonl", own) for x, own in sides)
    for seed, way in product(options.seeds, options.only):
        if way != "evidence":
            bench.measure(f"{way}-{seed}", partial(measure, bench, train, test, way, seed))
    if "evidence" in options.only and (runs := bench.runs("coding")):
        bench.measure("evidence", partial(measure_evidence, bench, runs[0]))

    def row(way: str, runs: list[str]) -> list[str]:
        figures = [bench.figures[run] for run in runs]
        cells = [mean_and_each(own["test"][name] for own in figures) for name in scores]
        pairs = [(run.replace(way, BASELINE), run) for run in runs if way != BASELINE]
        files = (
            [bench.folder / f"{x}.jsonl" for x in own] for own in pairs if own[0] in bench.figures
        )
        gains = ", ".join(gain("multilabel", test, *own) for own in files)
        return [way, *cells, gains, figures[0]["training"]]

    scores = ("f1", "macro_f1", "recall_at_3")
    bench.report(
        ["model", *scores, f"f1 minus the {BASELINE}", "training"],
        (row(way, bench.runs(way)) for way in (BASELINE, *WAYS) if bench.runs(way)),
    )
    if own := bench.figures.get("evidence"):
        print(
            "\nMean score of {codes} codes: {:.3f}; without their evidence {:.3f}; without as much "
            "other text {:.3f} (standard error of the difference {error:.3f}). The evidence "
            "matters more for {share:.0%}.".format(*own["means"], **own)
        )


if __name__ == "__main__":
    main()
