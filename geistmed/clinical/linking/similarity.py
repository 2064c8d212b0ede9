"""The two methods that judge a text against a terminology.

The first finds the names that share the most word parts and character trigrams with it. But a
nearest name is always near to something. So the second is a linear classifier of categories, which
has seen all names of a category, and is unsure of a word that many categories share.
"""

import re
import string
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix, diags
from sparse_dot_topn import sp_matmul_topn

from geistmed import progress
from geistmed.clinical.linking.wording import CAUSE, Lexicon, stem_of

Stems = dict[str, float]  # a text's word stems, with their weights

_PART_WEIGHT = 6.0  # what a whole word, or a part of a compound, counts in trigrams
_POSTINGS = 10_000  # how many names the search for one text may visit
_ASIDE = 0.3  # a decisive word that weighs less stands after `bei` or in brackets
_SMOOTHING = 50  # names, so that a tiny terminology weighs all features about alike
# One syllable, letter or numeral can turn a meaning round. The words of a group exclude each other.
_RIVALS = [
    ("hyper", "hypo"),
    ("akut", "chronisch"),
    ("malignom", "gutartig"),
    ("boesartig", "gutartig"),
    ("primaer", "sekundaer"),
    ("tachy", "brady"),
    ("links", "rechts"),
    tuple(string.digits),
    tuple(string.ascii_lowercase),
]
# These are so common that they weigh little, and yet a text and a name must agree on them.
_DECISIVE = [stem_of(word) for word in ("malignom", "metastase")]
_MARKERS = [*dict.fromkeys([*_DECISIVE, *map(stem_of, chain(*_RIVALS))]), CAUSE]
_WHOLE_WORDS = {*_DECISIVE, *string.digits, *string.ascii_lowercase}  # the others may start one
_MARKER = re.compile("|".join(stem + "$" * (stem in _WHOLE_WORDS) for stem in _MARKERS))
_GROUPS = np.array(  # markers x groups
    [[marker in map(stem_of, group) for group in _RIVALS] for marker in _MARKERS], np.float32
)

# The classifier
_WIDTH, _BATCH, _RATE = 128, 512, 0.15
_EPOCHS, _FEWEST_STEPS = 4, 500  # with fewer steps, a small terminology leaves it unsure of all


class Nearest(NamedTuple):
    """The names that are nearest to some texts.

    Attributes:
        vectors: Each text's features, scaled to a length of 1 with those that no name has.
        starts: Where each text's names start in the other arrays. The best comes first.
        names: The names' numbers.
        scores: The geometric mean of the text's and the name's share that both have.
        name_shares: The name's share alone. Below 1, it says something that the text does not.
    """

    vectors: csr_matrix
    starts: list[int]
    names: list[int]
    scores: list[float]
    name_shares: list[float]


def _row_sums(matrix: csr_matrix) -> np.ndarray:
    return np.asarray(matrix.sum(axis=1)).ravel()


def _matrix(rows: Sequence[dict[str, float]], column_ids: dict[str, int]) -> csr_matrix:
    """Turn dicts into a sparse matrix. Each new key gets the next column in `column_ids`."""
    columns = [column_ids.setdefault(key, len(column_ids)) for row in rows for key in row]
    values = [value for row in rows for value in row.values()]
    ends = np.cumsum([0, *map(len, rows)])
    return csr_matrix((values, columns, ends), (len(rows), len(column_ids)), np.float32)


def _features(stem: str, lexicon: Lexicon) -> dict[str, float]:
    stem = lexicon.corrected(stem)
    features = {f"={part}": _PART_WEIGHT for part in lexicon.parts(stem)}
    if stem.isalpha():
        features |= {f" {stem} "[start : start + 3]: 1.0 for start in range(len(stem))}
    return features


def _vectors(
    texts: Sequence[Stems], lexicon: Lexicon, feature_ids: dict[str, int]
) -> tuple[csr_matrix, csr_matrix]:
    """Return each text's features, and the weights of the markers among its stems."""
    stem_ids: dict[str, int] = {}
    stems = _matrix(texts, stem_ids)
    features = _matrix([_features(stem, lexicon) for stem in stem_ids], feature_ids)
    found = [{match[0]: 1.0} if (match := _MARKER.match(stem)) else {} for stem in stem_ids]
    markers = _matrix(found, {marker: column for column, marker in enumerate(_MARKERS)})
    return stems @ features, stems @ markers


def fit_index(names: Sequence[Stems]) -> dict[str, Any]:
    """Return the arguments of a `NameIndex`, in a form that can be stored."""
    stems = list(dict.fromkeys(chain(*names)))
    feature_ids: dict[str, int] = {}
    counts, markers = _vectors(names, Lexicon(stems), feature_ids)
    return {"stems": stems, "features": list(feature_ids), "counts": counts, "markers": markers}


class NameIndex:
    """A terminology's names as sparse vectors, in which rare features weigh more (IDF)."""

    def __init__(
        self, stems: list[str], features: list[str], counts: csr_matrix, markers: csr_matrix
    ) -> None:
        self._lexicon = Lexicon(stems)
        self._feature_ids = {feature: column for column, feature in enumerate(features)}
        self._is_cause = np.array([key.startswith(f"={CAUSE}") for key in features], np.float32)
        self._name_markers = markers.toarray() > 0
        self._frequencies = np.bincount(counts.indices, minlength=len(features))
        self._unseen_weight = np.log(counts.shape[0] + _SMOOTHING)
        self._rarity = diags(self._unseen_weight - np.log1p(self._frequencies), dtype=np.float32)
        self._names = counts @ self._rarity
        self._names.sort_indices()  # which makes products of two matrices' entries much faster
        self._has_feature = self._names.sign()
        self._name_sizes = np.maximum(_row_sums(self._names), 1e-6)
        self._by_feature = (diags(self._name_sizes**-0.5) @ self._has_feature).T.tocsr()

    def name_vectors(self) -> csr_matrix:
        """Return the names' features, each scaled to a length of 1."""
        return _scaled(self._names, _row_sums(self._names.power(2)))

    def _search(self, texts: csr_matrix, most: int) -> csr_matrix:
        """Find names by each text's rarest features. Common ones would take most of the time."""
        rows = np.repeat(np.arange(texts.shape[0]), np.diff(texts.indptr))
        order = np.lexsort((self._frequencies[texts.indices], rows))
        visited = np.concatenate([[0], np.cumsum(self._frequencies[texts.indices[order]])])
        rarest = texts.copy()
        starts = texts.indptr[rows]
        is_too_common = visited[1:] - visited[starts] > _POSTINGS
        rarest.data[order[is_too_common & (np.arange(len(order)) > starts)]] = 0
        rarest.eliminate_zeros()
        return sp_matmul_topn(rarest, self._by_feature, most)

    def nearest(self, texts: Sequence[Stems], most: int) -> Nearest:
        """Find and score the `most` nearest names of each text."""
        known = len(self._frequencies)
        features, markers = _vectors(texts, self._lexicon, self._feature_ids)
        while len(self._feature_ids) > known:  # forget the features that no name has
            self._feature_ids.popitem()
        vectors, unseen = features[:, :known] @ self._rarity, features[:, known:]
        vectors.sort_indices()
        sizes = _row_sums(vectors) + self._unseen_weight * _row_sums(unseen)
        found = self._search(vectors, most)
        rows, names = np.repeat(np.arange(len(texts)), np.diff(found.indptr)), found.indices
        shared = vectors[rows].multiply(self._has_feature[names])
        text_shares = _row_sums(shared) / sizes[rows]
        name_shares = _row_sums(self._names[names].multiply(vectors.sign()[rows]))
        name_shares /= self._name_sizes[names]
        scores = np.sqrt(text_shares * name_shares)

        weights, in_name = markers.toarray()[rows], self._name_markers[names]
        in_text = weights > 0
        rivals = ((in_text & ~in_name) @ _GROUPS) * ((in_name & ~in_text) @ _GROUPS)
        causes_differ = in_text[:, -1] & in_name[:, -1] & (shared @ self._is_cause == 0)
        # A tumour that the text names only as a cause may be missing from the name.
        is_one_sided = np.where(in_name, ~in_text, weights > _ASIDE)[:, : len(_DECISIVE)].any(
            axis=1
        )
        scores *= 0.5 ** (rivals.any(axis=1) | causes_differ | is_one_sided)
        order = np.lexsort((names, -scores, rows))
        squares = _row_sums(vectors.power(2)) + self._unseen_weight**2 * _row_sums(unseen.power(2))
        ranked = (values[order].tolist() for values in (names, scores, name_shares))
        return Nearest(_scaled(vectors, squares), found.indptr.tolist(), *ranked)


def _scaled(vectors: csr_matrix, squares: np.ndarray) -> csr_matrix:
    return diags(np.maximum(squares, 1e-6) ** -0.5, dtype=np.float32) @ vectors


def probabilities(vectors: csr_matrix, embeddings: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return texts x categories. The weights are features x width and width x categories."""
    return _softmax((vectors @ embeddings) @ outputs)


def _softmax(logits: np.ndarray) -> np.ndarray:
    logits -= logits.max(axis=1, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=1, keepdims=True)
    return logits


def fit_classifier(vectors: csr_matrix, targets: np.ndarray) -> dict[str, np.ndarray]:
    """Return the weights for `probabilities`, by AdaGrad with one step size for each vector.

    A step changes only the features of its batch, which scikit-learn's networks cannot do.
    """
    draw = np.random.default_rng(0)
    embeddings = np.zeros((vectors.shape[1], _WIDTH), np.float32)
    outputs = draw.standard_normal((_WIDTH, targets.max() + 1), np.float32) * np.float32(0.1)
    embedding_squares = np.full((len(embeddings), 1), 1e-3, np.float32)
    output_squares = np.full((1, outputs.shape[1]), 1e-3, np.float32)
    steps = len(targets) // _BATCH + 1
    epochs = max(_EPOCHS, _FEWEST_STEPS // steps)
    batches = [
        batch
        for _ in range(epochs)
        for batch in np.array_split(draw.permutation(len(targets)), steps)
    ]
    for batch in progress.track(batches, "Fitting to the terminology", len(batches)):
        rows = vectors[batch]
        used, columns = np.unique(rows.indices, return_inverse=True)
        rows = csr_matrix((rows.data, columns, rows.indptr), (len(batch), len(used)))
        hidden = rows @ embeddings[used]  # batch x width
        errors = _softmax(hidden @ outputs)  # batch x categories
        errors[np.arange(len(batch)), targets[batch]] -= 1
        embedding_step, output_step = rows.T @ (errors @ outputs.T), hidden.T @ errors
        embedding_squares[used] += np.mean(embedding_step**2, axis=1, keepdims=True)
        output_squares += np.mean(output_step**2, axis=0, keepdims=True)
        embeddings[used] -= _RATE * embedding_step / np.sqrt(embedding_squares[used])
        outputs -= _RATE / 4 * output_step / np.sqrt(output_squares)
    return {"embeddings": embeddings, "outputs": outputs}
