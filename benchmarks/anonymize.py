"""How much of the marked identifiers `corpus anonymize` replaces, and what it misses."""

import argparse
import csv
import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from geistmed.corpus.anonymize import AnonymizeSettings, anonymize
from geistmed.data.document import Document
from geistmed.data.reading import read_corpus

NAMES_AND_DATES = re.compile(r"NAME_(?!TITLE).*|DATE")
HEADLINE = "names and dates, titles aside"


def replaced_characters(
    data: str, model: str | None, documents: list[Document]
) -> list[np.ndarray]:
    masks = [np.zeros(len(document.text), dtype=bool) for document in documents]
    with tempfile.TemporaryDirectory() as scratch:
        review = Path(scratch, "review.csv")
        anonymize(AnonymizeSettings([data], Path(scratch, "out.jsonl"), model, review))
        with review.open(encoding="utf-8-sig", newline="") as stream:
            for row in csv.DictReader(stream):
                masks[int(row["id"]) - 1][int(row["start"]) : int(row["end"])] = True
    return masks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="documents with GraSCCo's labels")
    parser.add_argument("--model", help="an entity model; else the patterns alone")
    options = parser.parse_args()
    documents = list(read_corpus(options.data))
    masks = replaced_characters(options.data, options.model, documents)

    marked, covered, spans, whole = (Counter[str]() for _ in range(4))
    misses, needless, other = [], Counter[str](), 0
    for document, mask in zip(documents, masks, strict=True):
        text, is_marked = document.text, np.zeros_like(mask)
        for entity in document.entities or ():
            place = slice(entity.start, entity.end)
            is_marked[place] = True
            for key in [entity.label, *[HEADLINE] * bool(NAMES_AND_DATES.fullmatch(entity.label))]:
                marked[key] += entity.end - entity.start
                covered[key] += int(mask[place].sum())
                spans[key] += 1
                whole[key] += bool(mask[place].all())
            if not mask[place].all():
                left = "".join(np.where(mask[place], "█", list(text[place])))
                misses.append(f"{entity.label}: {text[place]!r} leaves {left!r}")
        other += int((~is_marked).sum())
        edges = np.flatnonzero(np.diff(mask & ~is_marked, prepend=False, append=False))
        needless.update(text[start:end] for start, end in edges.reshape(-1, 2))

    print("| label | characters | replaced | spans | replaced whole |\n|---|---|---|---|---|")
    for key in sorted(marked):
        share = covered[key] / marked[key]
        print(f"| {key} | {marked[key]:,} | {share:.1%} | {spans[key]} | {whole[key]} |")
    lost = sum(len(text) * count for text, count in needless.items())
    print(f"\nAlso replaced {lost:,} of {other:,} unmarked characters ({lost / other:.2%}):")
    print(needless.most_common(), "", *sorted(misses), sep="\n")


if __name__ == "__main__":
    main()
