"""`link`: its accuracy on coded spans and on held-out terms, and its time and memory."""

import argparse
import csv
import random
import resource
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer

from geistmed.clinical.linking.codes import Entry
from geistmed.clinical.linking.link import Linker, LinkSettings, link
from geistmed.clinical.linking.terminology import TerminologyFile, read_terminology
from geistmed.data.document import Document, Entity
from geistmed.data.reading import read_documents

SPANS_IN_A_LETTER = 20


def as_documents(texts: Sequence[str]) -> list[Document]:
    """Make each text a span without a code, so that no right answer can serve as a synonym."""
    documents = []
    for first in range(0, len(texts), SPANS_IN_A_LETTER):
        letter, spans = "", []
        for text in texts[first : first + SPANS_IN_A_LETTER]:
            spans.append(Entity(len(letter), len(letter) + len(text), "TERM"))
            letter += f"{text}\n"
        documents.append(Document(str(first), letter, entities=tuple(spans)))
    return documents


def entries_of(files: Sequence[Path]) -> list[Entry]:
    return read_terminology([TerminologyFile(file) for file in files])


def write_table(rows: Iterable[tuple[str, str]], file: Path) -> Path:
    with file.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([("code", "name"), *rows])
    return file


def accuracy(files: Sequence[Path], coded: Sequence[tuple[str, str]], folder: Path) -> None:
    """Print how often the first three characters, which are ICD-10's category, are right."""
    texts = [text for _, text in coded]
    out = link(LinkSettings(as_documents(texts), {"TERM": files}, folder / "out.jsonl")).out
    linked = [span for document in read_documents(out) for span in document.entities or ()]

    entries = entries_of(files)
    trigrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    names = trigrams.fit_transform(entry.name for entry in entries).T.tocsr()
    nearest = [(vector @ names).toarray().argmax() for vector in trigrams.transform(texts)]

    answers = {
        "the nearest name by trigrams": [[entries[index].code] for index in nearest],
        "link, its code": [[span.code] if span.code else [] for span in linked],
        "link, one of 5 candidates": [[entry.code for entry in span.candidates] for span in linked],
    }
    print(f"{len(texts):,} spans")
    for name, codes in answers.items():
        pairs = zip(coded, codes, strict=True)
        right = sum(any(code[:3] == gold[:3] for code in given) for (gold, _), given in pairs)
        wrong = sum(map(bool, codes)) - right
        print(f"{name}: {right} right ({right / len(texts):.1%}), {wrong} wrong")


def held_out(files: Sequence[Path], count: int, folder: Path) -> None:
    """Take `count` names of the last file out of the terminology, and links them."""
    entries = entries_of(files)
    terms = [e for e in entries if e.rank == len(files) - 1 and (e.second_code or not e.mark)]
    held = {entry.name: entry.code for entry in random.Random(1).sample(terms, count)}
    rest = [
        write_table(
            (
                (f"{entry.code} {entry.second_code}".strip() + entry.mark, entry.name)
                for entry in entries
                if entry.rank == rank and entry.name not in held
            ),
            folder / f"rest-{rank}.csv",
        )
        for rank in range(len(files))
    ]
    accuracy(rest, [(code, name) for name, code in held.items()], folder)


def scale(files: Sequence[Path], size: int, folder: Path) -> None:
    """Time `size` distinct spans, which are recombined from the terminology's names."""
    names = [entry.name.split() for entry in entries_of(files)]
    draw, phrases = random.Random(0), dict[str, None]()
    while len(phrases) < size:
        phrases[" ".join([*draw.choice(names)[:3], *draw.choice(names)[-2:]])] = None
    lines = (document.to_json() + "\n" for document in as_documents(list(phrases)))
    (folder / "spans.jsonl").write_text("".join(lines), encoding="utf-8")
    started = time.process_time()
    Linker({"TERM": files})
    print(f"Fitting, or loading from the cache: {time.process_time() - started:.0f} s of CPU time")
    started = time.process_time()
    link(LinkSettings(folder / "spans.jsonl", {"TERM": files}, folder / "out.jsonl"))
    seconds = time.process_time() - started
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kB
    print(f"{size:,} spans: {seconds:.0f} s of CPU time, at most {gigabytes:.2f} GB")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terminology", type=Path, nargs="+")
    parser.add_argument("--data", type=Path, help="documents whose spans have their right codes")
    parser.add_argument("--held-out", type=int, help="the number of terms to take out and link")
    parser.add_argument("--size", type=int, help="the number of spans to time")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        if options.size:
            scale(options.terminology, options.size, Path(scratch))
        if options.data:
            spans = (
                s for document in read_documents(options.data) for s in document.entities or ()
            )
            coded = [(span.code, span.text) for span in spans if span.code]
            accuracy(options.terminology, coded, Path(scratch))
        if options.held_out:
            held_out(options.terminology, options.held_out, Path(scratch))


if __name__ == "__main__":
    main()
