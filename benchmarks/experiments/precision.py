"""Whether fine-tuning in bf16 on a CPU costs score: entities in GermEval 2014's dev sentences."""

from collections.abc import Sequence
from functools import partial
from itertools import islice, product
from pathlib import Path

from benchmarks.experiments.bench import (
    Bench,
    Figures,
    describe_training,
    geistmed,
    mean_and_each,
    parser,
    write_documents,
)
from geistmed import read_documents

PRECISIONS = ("fp32", "bf16")


def measure(bench: Bench, train: Path, dev: Path, precision: str, seed: int) -> Figures:
    options = ["--task", "ner", "--train", train, "--seed", seed, "--precision", precision]
    options += ["--no-augment", "--batch-size", 8, "--epochs", 2]
    model = bench.train(f"{precision}-{seed}", "finetune", "source", *options)
    metrics = geistmed("evaluate", model, dev, "--precision", "bf16")["metrics"]
    return {"f1": metrics["f1"], "training": describe_training(model)}


def main(arguments: Sequence[str] | None = None) -> None:
    command = parser(__doc__, PRECISIONS)
    command.add_argument("--sentences", type=int, default=400, help="to train on, and to score on")
    command.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = command.parse_args(arguments)
    bench = Bench("precision", options, sentences=options.sentences)
    sentences = read_documents(options.data / "germeval2014" / "NER-de-dev.tsv", task="ner")
    train, dev = (
        write_documents(bench.folder / f"{name}.jsonl", islice(sentences, options.sentences))
        for name in ("train", "dev")
    )
    for seed, precision in product(options.seeds, options.only):
        bench.measure(f"{precision}-{seed}", partial(measure, bench, train, dev, precision, seed))
    done = {
        precision: [bench.figures[run] for run in bench.runs(precision)]
        for precision in PRECISIONS
        if bench.runs(precision)
    }
    bench.report(
        ["trained in", "mean F1 (each seed's)", "training"],
        (
            [precision, mean_and_each(run["f1"] for run in runs), runs[0]["training"]]
            for precision, runs in done.items()
        ),
    )


if __name__ == "__main__":
    main()
