"""A linear model on the TF-IDF of character n-grams, which find the parts of German compounds.

The n-grams are hashed, and those of a single document get no weight, so no word is stored.
"""

import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file
from scipy import sparse

from geistmed.data.document import Document
from geistmed.errors import check_format_version
from geistmed.hub.parts import check_whole
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.logistic import fit_logistic
from geistmed.tasks.task import Task

LEXICAL = "lexical.safetensors"
FORMAT_VERSION = 1  # other features would need a new version too
BUCKETS, NGRAMS = 2**20, (3, 5)
STRENGTH = 100.0  # scikit-learn's C
MAX_WEIGHTS = 20_000_000  # 160 MB. With many labels, each keeps only its largest weights.
CERTAIN = 5.0  # the logit of a label that all documents have; one that none has gets its negative
PIECE = 2**22  # a large matrix is changed in pieces of so many entries, and never copied whole
SPARSE_PARTS = ("data", "indices", "indptr")

LEXICAL_LIMIT = (
    "Its lexical model stores no word, but anyone can test whether a few given letters stood in "
    "two or more training documents."
)


@cache
def _hasher() -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    raw_counts = {"alternate_sign": False, "norm": None, "dtype": np.float32}
    return HashingVectorizer(
        analyzer="char_wb", ngram_range=NGRAMS, n_features=BUCKETS, **raw_counts
    )


def count_features(texts: Sequence[str]) -> Any:
    """Count the hashed n-grams of each text, as a sparse (texts, buckets) matrix.

    No n-gram crosses a space, so a text's counts are the sum of its words' counts. Among several
    texts, each different word is therefore hashed only once.
    """
    composed = (unicodedata.normalize("NFC", text) for text in texts)
    if len(texts) == 1:
        return sparse.csr_array(_hasher().transform(composed))
    word_ids: dict[str, int] = defaultdict(count(1).__next__, {"": 0})  # the hasher needs a word
    running_words, ends = array("i"), [0]
    for text in composed:
        running_words.extend(map(word_ids.__getitem__, text.split()))
        ends.append(len(running_words))
    ones = np.ones(len(running_words), np.float32)
    words = sparse.csr_matrix((ones, running_words, ends), shape=(len(texts), len(word_ids)))
    return sparse.csr_array(words @ _hasher().transform(word_ids))


def _pieces(matrix: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield views of a sparse matrix's values and of their columns."""
    for start in range(0, matrix.nnz, PIECE):
        yield matrix.data[start : start + PIECE], matrix.indices[start : start + PIECE]


def _inverse_frequencies(counts: Any) -> np.ndarray:
    """Return each bucket's IDF, which is 0 unless at least two documents have it."""
    frequencies = np.zeros(BUCKETS, dtype=np.int64)
    for _, buckets in _pieces(counts):
        frequencies += np.bincount(buckets, minlength=BUCKETS)
    idf = 1 + np.log((1 + counts.shape[0]) / (1 + frequencies))
    return np.where(frequencies > 1, idf, 0).astype(np.float32)


def _to_tf_idf(counts: Any, idf: np.ndarray) -> Any:
    """Turn counts into TF-IDF vectors of length 1, in place."""
    from sklearn.preprocessing import normalize

    for values, buckets in _pieces(counts):
        values[:] = (1 + np.log(values)) * idf[buckets]
    return normalize(counts, copy=False)


def _keep_buckets(vectors: Any, used: np.ndarray) -> Any:
    """Narrow vectors to the `used` buckets, in place. All their other values must be 0."""
    vectors.eliminate_zeros()
    column_of = np.zeros(BUCKETS, dtype=np.int32)
    column_of[used] = np.arange(len(used))
    for _, buckets in _pieces(vectors):
        buckets[:] = column_of[buckets]
    parts = tuple(getattr(vectors, name) for name in SPARSE_PARTS)
    return sparse.csr_array(parts, shape=(vectors.shape[0], len(used)))


def _largest_weights(weights: np.ndarray, buckets: np.ndarray, limit: int) -> Any:
    """Return up to `limit` of a label's weights, as a sparse column with a row for each bucket."""
    kept = np.flatnonzero(weights)
    if len(kept) > limit:
        kept = np.sort(np.argpartition(-np.abs(weights), limit)[:limit])
    bounds = np.array([0, len(kept)], dtype=np.int32)
    return sparse.csc_array((weights[kept], buckets[kept], bounds), shape=(BUCKETS, 1))


@dataclass(frozen=True)
class Lexical:
    """A logistic regression for each label, on the counts that `count_features` gives.

    Attributes:
        idf: Each bucket's inverse document frequency.
        weights: A sparse (buckets, labels) matrix.
        bias: Each label's logit for a text that has no known n-gram.
    """

    idf: np.ndarray
    weights: Any
    bias: np.ndarray

    @classmethod
    def fit(cls, counts: Any, truth: np.ndarray, chosen: np.ndarray | None = None) -> Self:
        """Fit `truth`, which is (documents, labels), for all documents or a mask of them."""
        if chosen is None:
            chosen = np.ones(len(truth), dtype=bool)
        counts, truth = counts[chosen], truth[chosen]  # copies, which may be changed
        idf = _inverse_frequencies(counts)
        used = np.flatnonzero(idf).astype(np.int32)
        vectors = _keep_buckets(_to_tf_idf(counts, idf), used)

        labels, shares = truth.shape[1], truth.mean(0)
        columns, biases = [], []
        for weights, bias in fit_logistic(vectors, truth, STRENGTH):
            columns.append(_largest_weights(weights, used, MAX_WEIGHTS // labels))
            biases.append(bias)
        is_learned = (shares > 0) & (shares < 1) & (len(used) > 0)
        constant = np.where(shares > 0.5, CERTAIN, -CERTAIN)
        all_weights = sparse.hstack(columns, format="csc").tocsr()
        return cls(idf, all_weights, np.where(is_learned, biases, constant).astype(np.float32))

    def logits(self, counts: Any) -> np.ndarray:
        """Return the (texts, labels) logits."""
        return (_to_tf_idf(counts.copy(), self.idf) @ self.weights).toarray() + self.bias

    def by_passage(self, counts: Any) -> np.ndarray:
        """Return what each passage of one text adds to its logits, as (passages, labels)."""
        totals = sparse.csr_array(np.ones((1, counts.shape[0]), np.float32)) @ counts
        per_occurrence = _to_tf_idf(totals.copy(), self.idf)
        per_occurrence.data /= totals.data
        return (counts.multiply(per_occurrence) @ self.weights).toarray()

    def write(self, folder: Path) -> None:
        """Store the model in a model's folder."""
        arrays = {name: getattr(self.weights, name) for name in SPARSE_PARTS}
        version = {"format_version": str(FORMAT_VERSION)}
        save_file(arrays | {"idf": self.idf, "bias": self.bias}, folder / LEXICAL, version)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Open what `write` stored."""
        check_whole(folder / LEXICAL)
        with safe_open(folder / LEXICAL, "numpy") as file:
            check_format_version(file.metadata().get("format_version"), FORMAT_VERSION, folder)
            idf, bias = file.get_tensor("idf"), file.get_tensor("bias")
            parts = tuple(map(file.get_tensor, SPARSE_PARTS))
        return cls(idf, sparse.csr_array(parts, shape=(BUCKETS, len(bias))), bias)


class LexicalTask(Task):
    """A task whose state is a lexical model."""

    def __init__(self, lexical: Lexical | None = None) -> None:
        self.lexical = lexical

    @property
    def fitted(self) -> Lexical:
        assert self.lexical is not None, "the task has been neither trained nor opened"
        return self.lexical

    def save(self, folder: Path) -> None:
        self.fitted.write(folder)

    def opened(self, folder: Path) -> Self:
        return type(self)(Lexical.read(folder))

    def lexical_logits(self, document: Document) -> np.ndarray:
        return self.fitted.logits(count_features(["\n".join(document.texts)]))[0]


class Baseline(LexicalTask):
    """A task's form in which the lexical model stands in for the network."""

    auto_class: str | None = None
    learner = "geistmed.finetuning.learners.baseline:BaselineLearner"

    def __init__(self, lexical: Lexical | None = None) -> None:
        super().__init__(lexical)
        method = "It is a linear model on the TF-IDF of hashed character n-grams."
        self.card = replace(
            self.card, method=method, pipeline="text-classification", limits=(LEXICAL_LIMIT,)
        )

    def decode(
        self,
        encoded: Encoded,
        logits: Sequence[np.ndarray],
        config: Any,
        *args: Any,
        **options: Any,
    ) -> Document:
        logits = logits or [self.lexical_logits(encoded.document)]
        return super().decode(encoded, logits, config, *args, **options)  # type: ignore[safe-super]
