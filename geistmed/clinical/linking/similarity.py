"""Scores texts against many names, by the word parts and character trigrams that they share."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy.sparse import csr_matrix, diags
from sparse_dot_topn import sp_matmul_topn

from geistmed.clinical.linking.wording import Lexicon, stem_of

Stems = dict[str, float]  # a text's word stems, with their weights

_PART_WEIGHT = 6.0  # what a whole word, or a part of a compound, counts in trigrams
_POSTINGS = 10_000  # how many names the search for one text may visit
_SMOOTHING = 50  # names, so that a tiny terminology weighs all features about alike
# One syllable can turn a meaning round. These are the starts of words.
_OPPOSITES = [
    ("hyper", "hypo"),
    ("akut", "chronisch"),
    ("malignom", "gutartig"),
    ("boesartig", "gutartig"),
    ("primaer", "sekundaer"),
    ("tachy", "brady"),
    ("links", "rechts"),
    ("1", "2"),
]
# A name with one of these is a special case, which the text must ask for.
_TUMOURS = ["malignom", "metastase"]  # a name must also have them if the text does
_SPECIAL = [
    *("angeboren", "neugeboren", "schwangerschaft", "wochenbett", "verletzung", "insitu"),
    *("kombination", "anderenorts", *_TUMOURS),
]
_MARKERS = [stem_of(word) for word in chain(*_OPPOSITES, _SPECIAL)]


def _row_sums(matrix: csr_matrix) -> np.ndarray:
    return np.asarray(matrix.sum(axis=1)).ravel()


class NameIndex:
    """A terminology's names as sparse vectors, in which rare features weigh more (IDF)."""

    def __init__(self, names: Sequence[Stems]) -> None:
        self._lexicon = Lexicon(stem for name in names for stem in name)
        self._feature_ids: dict[str, int] = {}
        features, self._name_markers = self._vectors(names)
        self._frequencies = np.bincount(features.indices, minlength=len(self._feature_ids))
        self._unseen_weight = np.log(len(names) + _SMOOTHING)
        self._rarity = diags(self._unseen_weight - np.log1p(self._frequencies), dtype=np.float32)
        self._names = features @ self._rarity
        self._names.sort_indices()  # which makes products of two matrices' entries much faster
        self._has_feature = self._names.sign()
        self._name_sizes = np.maximum(_row_sums(self._names), 1e-6)
        self._by_feature = (diags(self._name_sizes**-0.5) @ self._has_feature).T.tocsr()

    def _features(self, stem: str) -> dict[str, float]:
        stem = self._lexicon.corrected(stem)
        features = {f"={part}": _PART_WEIGHT for part in self._lexicon.parts(stem)}
        if stem.isalpha():
            features |= {f" {stem} "[start : start + 3]: 1.0 for start in range(len(stem))}
        return features

    def _vectors(self, texts: Sequence[Stems]) -> tuple[csr_matrix, np.ndarray]:
        """Returns each text's features, and which of the markers its stems start with."""
        stem_ids: dict[str, int] = {}
        stems = _matrix(texts, stem_ids)
        features = _matrix([self._features(stem) for stem in stem_ids], self._feature_ids)
        markers = [
            [
                stem == marker or (marker.isalpha() and stem.startswith(marker))
                for marker in _MARKERS
            ]
            for stem in stem_ids
        ]
        return stems @ features, stems @ np.reshape(markers, (-1, len(_MARKERS))) > 0

    def _nearest(self, texts: csr_matrix, most: int) -> csr_matrix:
        """Finds names by each text's rarest features. Common ones would take most of the time."""
        rows = np.repeat(np.arange(texts.shape[0]), np.diff(texts.indptr))
        order = np.lexsort((self._frequencies[texts.indices], rows))
        visited = np.concatenate([[0], np.cumsum(self._frequencies[texts.indices[order]])])
        rarest = texts.copy()
        starts = texts.indptr[rows]
        is_too_common = visited[1:] - visited[starts] > _POSTINGS
        rarest.data[order[is_too_common & (np.arange(len(order)) > starts)]] = 0
        rarest.eliminate_zeros()
        return sp_matmul_topn(rarest, self._by_feature, most)

    def scores(self, texts: Sequence[Stems], most: int) -> csr_matrix:
        """Returns a row for each text, with a score from 0 to 1 for its `most` nearest names.

        A score is the geometric mean of the text's and the name's share that both have.
        """
        known = len(self._frequencies)
        features, markers = self._vectors(texts)
        while len(self._feature_ids) > known:  # forget the features that no name has
            self._feature_ids.popitem()
        vectors = features[:, :known] @ self._rarity
        sizes = _row_sums(vectors) + self._unseen_weight * _row_sums(features[:, known:])
        scores = self._nearest(vectors, most)
        rows, names = np.repeat(np.arange(len(texts)), np.diff(scores.indptr)), scores.indices
        vectors.sort_indices()
        text_share = _row_sums(vectors[rows].multiply(self._has_feature[names])) / sizes[rows]
        name_share = _row_sums(self._names[names].multiply(vectors.sign()[rows]))
        name_share /= self._name_sizes[names]
        scores.data = np.sqrt(text_share * name_share)

        in_text, in_name = markers[rows], self._name_markers[names]
        only_text, only_name = in_text & ~in_name, in_name & ~in_text
        first, second = (slice(start, 2 * len(_OPPOSITES), 2) for start in (0, 1))
        is_opposite = only_text[:, first] & only_name[:, second]
        is_opposite |= only_text[:, second] & only_name[:, first]
        scores.data *= 0.5 ** is_opposite.any(axis=1)
        is_special = only_name[:, -len(_SPECIAL) :].any(axis=1)
        is_special |= only_text[:, -len(_TUMOURS) :].any(axis=1)
        scores.data *= 0.7**is_special
        return scores


def _matrix(rows: Sequence[dict[str, float]], column_ids: dict[str, int]) -> csr_matrix:
    """Turns dicts into a sparse matrix. Each new key gets the next column in `column_ids`."""
    columns = [column_ids.setdefault(key, len(column_ids)) for row in rows for key in row]
    values = [value for row in rows for value in row.values()]
    ends = np.cumsum([0, *map(len, rows)])
    return csr_matrix((values, columns, ends), (len(rows), len(column_ids)), np.float32)
