"""A score for every label and document, of which thousands of codes make very many."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from geistmed.data.document import Document


def named_scores(probabilities: np.ndarray, id2label: Mapping[int, str]) -> dict[str, float]:
    # Significant digits, not places: rare labels are ranked by very small scores.
    return {id2label[index]: float(f"{value:.6g}") for index, value in enumerate(probabilities)}


class PackedScores(Mapping[str, float]):
    """8 bytes for a score, where a dict that was read from a file takes over a hundred."""

    def __init__(self, places: dict[str, int], row: np.ndarray) -> None:
        self.places, self.row = places, row

    def __getitem__(self, label: str) -> float:
        return float(self.row[self.places[label]])

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


def packed(documents: Iterable[Document]) -> list[Document]:
    """To be scored, not to be written. Documents with the same labels share their names."""
    kept, places = [], dict[str, int]()
    for one in documents:
        if one.scores:
            if list(one.scores) != list(places):
                places = {label: place for place, label in enumerate(one.scores)}
            row = np.fromiter(one.scores.values(), float, len(places))
            one = replace(one, scores=PackedScores(places, row))  # type: ignore[arg-type]
        kept.append(one)
    return kept


def score_matrix(predicted: Sequence[Document], names: Sequence[str]) -> np.ndarray:
    """(documents, labels). A label that the model does not know scores zero."""
    matrix, places, order = np.zeros((len(predicted), len(names))), None, np.empty(0, int)
    for row, one in zip(matrix, predicted, strict=True):
        if not isinstance(scores := one.scores or {}, PackedScores):
            row[:] = [scores.get(name, 0.0) for name in names]
            continue
        if scores.places is not places:
            places = scores.places
            order = np.array([places.get(name, -1) for name in names])
        row[:] = np.append(scores.row, 0.0)[order]
    return matrix


def truth_matrix(labels: Sequence[Iterable[str]], names: Sequence[str]) -> np.ndarray:
    """(documents, labels): which has which."""
    matrix = np.zeros((len(labels), len(names)), dtype=bool)
    columns = {name: index for index, name in enumerate(names)}
    for row, own in zip(matrix, labels, strict=True):
        row[[columns[name] for name in own if name in columns]] = True
    return matrix


def label_columns(
    gold: Sequence[Sequence[str]], predicted: Sequence[Document]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each label, which documents have it and their scores. Empty if any lacks scores."""
    if not all(document.scores for document in predicted):
        return {}
    names = sorted(set[str]().union(*gold, *(document.scores or () for document in predicted)))
    columns = zip(truth_matrix(gold, names).T, score_matrix(predicted, names).T, strict=True)
    return dict(zip(names, columns, strict=True))
