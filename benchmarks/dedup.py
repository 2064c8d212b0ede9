"""`corpus dedup`: exact against brute force, MinHash against exact, and how MinHash scales."""

import argparse
import random
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.measure import best_times, describe_machine
from geistmed.data.document import Document
from geistmed.data.reading import read_corpus
from geistmed.data.sentences import split_sentences
from geistmed.pretraining.corpus.dedup import DedupSettings, dedup


def brute_force(texts: Sequence[str], threshold: float = 0.75) -> set[int]:
    """The places of the texts to remove, from scikit-learn's vectors and all their cosines."""
    vectors = TfidfVectorizer().fit_transform(texts)
    cosines = (vectors @ vectors.T).toarray()
    is_kept = np.zeros(len(texts), dtype=bool)
    for row in range(len(texts)):
        is_kept[row] = not (cosines[row, is_kept] > threshold).any()
    return set(np.flatnonzero(~is_kept).tolist())


def mixed(texts: Sequence[str], count: int) -> list[str]:
    """The texts, and then new ones that are drawn from their sentences, as templates are."""
    sentences = [sentence for text in texts for sentence in split_sentences(text)]
    draw = partial(random.Random(0).choices, sentences, k=round(len(sentences) / len(texts)))
    return [*texts, *(" ".join(draw()) for _ in range(count - len(texts)))][:count]


def prepare(folder: Path, texts: Sequence[str], method: str) -> DedupSettings:
    file = folder / f"{len(texts)}.jsonl"
    lines = (Document(str(place), text).to_json() + "\n" for place, text in enumerate(texts))
    file.write_text("".join(lines), encoding="utf-8")
    return DedupSettings([file], folder / "out.jsonl", method=method)


def removals(folder: Path, texts: Sequence[str], method: str) -> set[int]:
    out = dedup(prepare(folder, texts, method)).out
    return set(range(len(texts))) - {int(document.id) for document in read_corpus(out)}


def compare(folder: Path, texts: Sequence[str]) -> None:
    exact, large = removals(folder, texts, "exact"), removals(folder, texts, "minhash")
    print(f"exact removes {len(exact):,}; equal to brute force: {exact == brute_force(texts)}")
    same = len(exact & large)
    print(f"minhash removes {same:,} of them ({same / len(exact):.1%}), {len(large - exact)} more")


def scale(folder: Path, texts: Sequence[str], count: int, rounds: int) -> None:
    corpora = {f"{size:,}": mixed(texts, size) for size in (count // 10, count // 10 * 10)}
    work = {
        size: partial(dedup, prepare(folder, corpus, "minhash")) for size, corpus in corpora.items()
    }
    (few, short), (many, long) = best_times(work, rounds).items()
    print(f"minhash: {few} in {short:.2f} s, {many} in {long:.2f} s: {long / short:.1f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("parts", nargs="*", default=["compare", "scale"])
    parser.add_argument("--documents", type=int, help="the larger size; else the corpus's own")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    texts = [document.text for document in read_corpus(options.corpus)]
    print(f"{describe_machine()}; {len(texts):,} documents")
    with tempfile.TemporaryDirectory() as scratch:
        if "compare" in options.parts:
            compare(Path(scratch), texts)
        if "scale" in options.parts:
            scale(Path(scratch), texts, options.documents or len(texts), options.rounds)


if __name__ == "__main__":
    main()
