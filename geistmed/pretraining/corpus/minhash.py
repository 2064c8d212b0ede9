"""Finding near-duplicates in time that grows with the corpus, and not with its square.

MinHash only proposes candidates. Their true cosine decides, so nothing is removed on a guess.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from geistmed import progress
from geistmed.pretraining.corpus.exact import Match
from geistmed.pretraining.corpus.vectors import Vectors

BANDS, HASHES = 64, 3
# Letters from one template crowd the same buckets. These two bound the work for each text.
DEPTH = 4  # the latest kept texts that are taken from each bucket
CANDIDATES = 12  # those of them that share the most buckets are compared
_TABLE = 2**16
_WORDS_AT_ONCE = 10_000


def _band_keys(vectors: Vectors) -> np.ndarray:
    """Return keys of shape (rows, bands). Texts that share a band's key are likely to be similar.

    Each hash draws one word, with its share of the squared length as its chance. Plain MinHash
    draws all words alike, and misses texts whose cosine comes from a few rare ones.
    """
    random = np.random.default_rng(0)
    clocks = random.standard_exponential((_TABLE, BANDS * HASHES), dtype=np.float32)
    mixers = random.integers(2**62, size=HASHES) * 2 + 1
    keys = np.zeros((len(vectors), BANDS), dtype=np.int32)
    for row in progress.track(range(len(vectors)), "Hashing", len(vectors)):
        words, weights = vectors.row(row)
        if len(words) > _WORDS_AT_ONCE:  # the lightest words of a book are hardly ever drawn
            heaviest = np.argpartition(weights, -_WORDS_AT_ONCE)[-_WORDS_AT_ONCE:]
            words, weights = words[heaviest], weights[heaviest]
        if len(words):
            times = clocks[words % _TABLE]  # (words, hashes)
            times /= np.square(weights, dtype=np.float32)[:, None]
            keys[row] = words[times.argmin(axis=0)].reshape(BANDS, HASHES) @ mixers >> 32
    return keys


def _link_buckets(keys: np.ndarray) -> np.ndarray:
    """Replace each key with the last row before it that has the same one, or with -1."""
    for band in keys.T:
        order = np.argsort(band, kind="stable")
        is_same = band[order[1:]] == band[order[:-1]]
        band[:] = -1
        band[order[1:][is_same]] = order[:-1][is_same]
    return keys


def minhash_matches(vectors: Vectors, threshold: float, fixed: int) -> Iterator[Match]:
    """Yield the matches that `exact_matches` would, though some can be missed."""
    previous = _link_buckets(_band_keys(vectors))
    is_removed = np.zeros(len(vectors), dtype=bool)
    dense = np.zeros(vectors.width)
    for row in progress.track(range(len(vectors)), "Comparing", len(vectors)):
        links = previous[row]
        # Earlier links lead to kept rows already, so one step passes all removed ones.
        stale = np.flatnonzero((links >= 0) & is_removed[links])
        links[stale] = previous[links[stale], stale]
        if row < fixed:
            continue

        words, weights = vectors.row(row)
        dense[words] = weights
        best = Match(row, -1, threshold)
        for other in _candidates(previous, row):
            other_words, other_weights = vectors.row(other)
            if (similarity := float(dense[other_words] @ other_weights)) > best.similarity:
                best = Match(row, other, similarity)
        dense[words] = 0
        if best.kept >= 0:
            is_removed[row] = True
            yield best


def _candidates(previous: np.ndarray, row: int) -> list[int]:
    """List the earlier kept rows that share the most buckets with `row`."""
    votes = Counter[int]()
    rows, bands = np.full(BANDS, row), np.arange(BANDS)
    for _ in range(DEPTH):
        rows = previous[rows, bands]
        rows, bands = rows[rows >= 0], bands[rows >= 0]
        if not len(rows):
            break
        votes.update(rows.tolist())
    return [other for other, _ in votes.most_common(CANDIDATES)]
