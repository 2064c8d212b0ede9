"""Draw the small sets that the tasks of `suite.toml` with few labels read.

    python -m benchmarks.subsets DATA

They are written to DATA/subsets, and are the same in every run.
"""

import argparse
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.experiments.bench import write_documents
from benchmarks.experiments.coding import choose_documents
from geistmed import Document, ReadSettings, read_documents


def _shuffled(documents: Iterable[Document]) -> list[Document]:
    shuffled = list(documents)
    random.Random(0).shuffle(shuffled)
    return shuffled


def _tweets(file: Path) -> list[Document]:
    """Read GermEval 2018 with its coarse class as the only code."""
    columns = ReadSettings(text_column="1", label_column="2")
    return _shuffled(read_documents(file, columns, task="multilabel"))


def draw(data: Path) -> dict[str, list[Document]]:
    """Return each subset by its name."""
    medication = _shuffled(read_documents(data / "gptnermed" / "sentences.jsonl", task="ner"))
    summaries, unseen_summaries = choose_documents(data / "clef-icd10")
    letters = read_documents(data / "grascco" / "train.jsonl", task="ner")
    notes = read_documents(data / "ex4cds" / "train.jsonl", task="spans")
    return {
        "gptnermed-train": medication[:300],
        "gptnermed-test": medication[300:800],
        "gptnermed-unlabelled": medication[800:],
        "clef-icd10-train": summaries[:120],
        "clef-icd10-test": unseen_summaries[:150],
        "grascco-train": sorted(letters, key=lambda letter: len(letter.text))[:8],
        "ex4cds-train": _shuffled(notes)[:50],
        "germeval2018-train": _tweets(data / "germeval2018" / "germeval2018.training.txt")[:500],
        "germeval2018-test": _tweets(data / "germeval2018" / "germeval2018.test.txt")[:500],
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the public data sets")
    data = parser.parse_args(arguments).data
    for name, documents in draw(data).items():
        print(write_documents(data / "subsets" / f"{name}.jsonl", documents))


if __name__ == "__main__":
    main()
