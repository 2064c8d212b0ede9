"""Draw the small sets that the tasks of `suite.toml` with few labels read.

    python -m benchmarks.subsets DATA

They are written to DATA/subsets, and are the same in every run.
"""

import argparse
import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from geistmed import Document, read_documents
from geistmed.outputs import staged_file


def write_documents(file: Path, documents: Iterable[Document]) -> Path:
    with staged_file(file) as stream:
        stream.writelines(f"{document.to_json()}\n" for document in documents)
    return file


TRAIN, TEST = 400, 200
CHAPTER = re.compile("[IVX]+")  # groups are ranges, such as C00-C97


def choose_documents(data: Path) -> tuple[list[Document], list[Document]]:
    """Draw training and test documents. No test text is in the training file."""
    train, dev = (
        [
            replace(document, labels=tuple(filter(CHAPTER.fullmatch, document.labels or ())))
            for document in read_documents(file, task="multilabel")
        ]
        for file in (data / "train.jsonl", data / "dev.jsonl")
    )
    known = {document.text for document in train}
    test = [document for document in dev if document.text not in known]
    draw = random.Random(0).sample
    return draw(train, min(TRAIN, len(train))), draw(test, min(TEST, len(test)))


def _shuffled(documents: Iterable[Document]) -> list[Document]:
    shuffled = list(documents)
    random.Random(0).shuffle(shuffled)
    return shuffled


def draw(data: Path) -> dict[str, list[Document]]:
    """Return each subset by its name."""
    medication = _shuffled(read_documents(data / "gptnermed" / "sentences.jsonl", task="ner"))
    summaries, unseen_summaries = choose_documents(data / "clef-icd10")
    return {
        "gptnermed-train": medication[:300],
        "gptnermed-test": medication[300:800],
        "gptnermed-unlabelled": medication[800:],
        "clef-icd10-train": summaries[:120],
        "clef-icd10-test": unseen_summaries[:150],
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the public data sets")
    data = parser.parse_args(arguments).data
    for name, documents in draw(data).items():
        print(write_documents(data / "subsets" / f"{name}.jsonl", documents))


if __name__ == "__main__":
    main()
