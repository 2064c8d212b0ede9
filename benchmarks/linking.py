"""`link`: its accuracy against plain trigrams, and its time and memory at a large size."""

import argparse
import random
import resource
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer

from geistmed.clinical.linking.link import LinkSettings, link
from geistmed.clinical.linking.terminology import read_terminology
from geistmed.data.document import Document, Entity
from geistmed.data.reading import read_documents

SPANS_IN_A_LETTER = 20


def as_documents(texts: Sequence[str]) -> list[Document]:
    """Makes each text a span without a code, so that no right answer can serve as a synonym."""
    documents = []
    for first in range(0, len(texts), SPANS_IN_A_LETTER):
        letter, spans = "", []
        for text in texts[first : first + SPANS_IN_A_LETTER]:
            spans.append(Entity(len(letter), len(letter) + len(text), "TERM"))
            letter += f"{text}\n"
        documents.append(Document(str(first), letter, entities=tuple(spans)))
    return documents


def accuracy(terminology: Path, data: Path, folder: Path) -> None:
    """Prints how often the first three characters, which are ICD-10's category, are right."""
    spans = [span for document in read_documents(data) for span in document.entities or ()]
    texts = [span.text for span in spans if span.code]
    categories = [span.code[:3] for span in spans if span.code]
    out = link(LinkSettings(as_documents(texts), {"TERM": terminology}, folder / "out.jsonl")).out
    linked = [span for document in read_documents(out) for span in document.entities or ()]

    entries = read_terminology(terminology)
    trigrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    names = trigrams.fit_transform(entry.name for entry in entries)
    nearest = (trigrams.transform(texts) @ names.T).toarray().argmax(axis=1)

    answers = {
        "the nearest name by trigrams": [[entries[index].code] for index in nearest],
        "link, its code": [[span.code or ""] for span in linked],
        "link, one of 5 candidates": [[entry.code for entry in span.candidates] for span in linked],
    }
    print(f"{len(texts):,} spans, of which link leaves {sum(not s.code for s in linked)} uncoded")
    for name, codes in answers.items():
        pairs = zip(categories, codes, strict=True)
        right = sum(any(code[:3] == category for code in given) for category, given in pairs)
        print(f"{name}: {right} right ({right / len(texts):.1%})")


def scale(terminology: Path, size: int, folder: Path) -> None:
    """Times `size` distinct spans against `size` names, both recombined from a real terminology."""
    names = [entry.name.split() for entry in read_terminology(terminology)]
    draw = random.Random(0)

    def distinct_phrases(longest: int) -> list[str]:
        phrases: dict[str, None] = {}
        while len(phrases) < size:
            phrases[" ".join([*draw.choice(names)[:longest], *draw.choice(names)[-2:]])] = None
        return list(phrases)

    rows = (f"X{number}\t{name}\n" for number, name in enumerate(distinct_phrases(8)))
    (folder / "codes.tsv").write_text("code\tname\n" + "".join(rows), encoding="utf-8")
    lines = (document.to_json() + "\n" for document in as_documents(distinct_phrases(3)))
    (folder / "spans.jsonl").write_text("".join(lines), encoding="utf-8")
    started = time.process_time()
    link(LinkSettings(folder / "spans.jsonl", {"TERM": folder / "codes.tsv"}, folder / "out.jsonl"))
    seconds = time.process_time() - started
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kB
    print(f"{size:,} names and spans: {seconds:.0f} s of CPU time, at most {gigabytes:.2f} GB")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terminology", type=Path)
    parser.add_argument("--data", type=Path, help="documents whose spans have their right codes")
    parser.add_argument("--size", type=int, help="the number of names and of spans to time")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        if options.size:
            scale(options.terminology, options.size, Path(scratch))
        if options.data:
            accuracy(options.terminology, options.data, Path(scratch))


if __name__ == "__main__":
    main()
