"""Summaries of animal experiments, with the chapters of their ICD-10 codes."""

import random
import re
from dataclasses import replace
from pathlib import Path

from geistmed import Document, read_documents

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
