"""Draw the small sets that the tasks of `suite.toml` with few labels read.

    python -m benchmarks.subsets DATA

They are written to DATA/subsets, and are the same in every run.
"""

import argparse
import random
from collections.abc import Sequence
from pathlib import Path

from benchmarks.experiments.bench import write_documents
from benchmarks.experiments.coding import choose_documents
from geistmed import Document, read_documents


def _shuffled_sentences(file: Path) -> list[Document]:
    sentences = list(read_documents(file, task="ner"))
    random.Random(0).shuffle(sentences)
    return sentences


def draw(data: Path) -> dict[str, list[Document]]:
    """Return each subset by its name."""
    medication = _shuffled_sentences(data / "gptnermed" / "sentences.jsonl")
    summaries, unseen_summaries = choose_documents(data / "clef-icd10")
    return {
        "gptnermed-train": medication[:300],
        "gptnermed-test": medication[300:800],
        "gptnermed-unlabelled": medication[800:],
        "clef-icd10-train": summaries[:200],
        "clef-icd10-test": unseen_summaries,
        "germeval2014-train": _shuffled_sentences(data / "germeval2014" / "NER-de-dev.tsv")[:200],
        "germeval2014-test": _shuffled_sentences(data / "germeval2014" / "NER-de-test.tsv")[:400],
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the public data sets")
    data = parser.parse_args(arguments).data
    for name, documents in draw(data).items():
        print(write_documents(data / "subsets" / f"{name}.jsonl", documents))


if __name__ == "__main__":
    main()
