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

from geistmed import Document, ReadSettings, read_documents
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
