"""Scores from counts for each document, so that resampling documents is one matrix product.

Arrays hold one column for each sample of the documents. NaN marks what a sample leaves undefined,
and never leaves this module.
"""

import logging
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geistmed.data.document import Document
from geistmed.errors import listed

log = logging.getLogger(__name__)

RESAMPLES = 1000
CONFIDENCE = 0.95
MAX_WEIGHTS = 4_000_000  # resampling weights in memory at once

Metrics = dict[str, Any]
Figures = dict[str, np.ndarray]
# What a document holds, or is predicted to hold. The label comes first; equal items are hits.
Items = Collection[tuple[Any, ...]]


def ratio(above: np.ndarray, below: np.ndarray, undefined: float = 0.0) -> np.ndarray:
    result = np.full(np.broadcast_shapes(above.shape, below.shape), undefined)
    return np.divide(above, below, out=result, where=below > 0, dtype=float)


def _rates(hits: np.ndarray, found: np.ndarray, wanted: np.ndarray) -> Figures:
    return {
        "f1": ratio(2 * hits, found + wanted),
        "precision": ratio(hits, found),
        "recall": ratio(hits, wanted),
    }


def without_macro(figures: Figures) -> Figures:
    """Drop the macro averages of the further counts, such as `outer_macro_f1`."""
    return {name: values for name, values in figures.items() if "_macro_" not in name}


def _mean_of_defined(values: np.ndarray, undefined: float) -> np.ndarray:
    return ratio(np.nansum(values, 0), np.isfinite(values).sum(0), undefined)


def _table(rows: ArrayLike, columns: ArrayLike, shape: tuple[int, int]) -> Any:
    from scipy import sparse  # not at the top: it is slow to import, and predicting needs none

    places = np.asarray(rows, dtype=int), np.asarray(columns, dtype=int)
    return sparse.csr_array((np.ones(len(places[0]), dtype=np.float32), places), shape=shape)


class Counts:
    """Hits, predictions and gold items, each as (labels, documents)."""

    def __init__(self, gold: Sequence[Items], predicted: Sequence[Items]) -> None:
        self.labels = sorted({item[0] for items in (*gold, *predicted) for item in items})
        row = {label: index for index, label in enumerate(self.labels)}
        hits = [set(true) & set(guessed) for true, guessed in zip(gold, predicted, strict=True)]
        self.hits, self.found, self.wanted = (
            _table(
                [row[item[0]] for items in documents for item in items],
                [column for column, items in enumerate(documents) for _ in items],
                (len(row), len(gold)),
            )
            for documents in (hits, predicted, gold)
        )

    def micro_f1(self, weights: np.ndarray) -> np.ndarray:
        hits, found, wanted = (
            table.sum(0) @ weights for table in (self.hits, self.found, self.wanted)
        )
        return ratio(2 * hits, found + wanted)

    @property
    def f1(self) -> float:
        return float(self.micro_f1(np.ones((self.hits.shape[1], 1)))[0])

    def figures(self, weights: np.ndarray) -> tuple[Figures, Figures]:
        """Return micro and macro averages, and the rates of each label that a sample has."""
        hits, found, wanted = (
            (table @ weights).astype(float) for table in (self.hits, self.found, self.wanted)
        )
        by_label = {
            name: np.where(found + wanted > 0, values, np.nan)
            for name, values in _rates(hits, found, wanted).items()
        }
        macro = {
            f"macro_{name}": _mean_of_defined(values, 0.0) for name, values in by_label.items()
        }
        return _rates(hits.sum(0), found.sum(0), wanted.sum(0)) | macro, by_label


class Ranking:
    """One label's documents, grouped by where their score stands among those of the positives."""

    def __init__(self, positive: np.ndarray, scores: np.ndarray) -> None:
        levels, documents = np.unique(scores[positive]), np.arange(len(scores))
        reaching, beating = (np.searchsorted(levels, scores, side) for side in ("left", "right"))
        shape = len(levels) + 1, len(scores)
        self.positives = _table(reaching[positive], documents[positive], shape)
        # A negative counts once from the first level that reaches it, and once from that above it.
        self.negatives = sum(
            _table(level[~positive], documents[~positive], shape) for level in (reaching, beating)
        )

    def auroc(self, weights: np.ndarray) -> np.ndarray:
        """Return the chance that a positive outranks a negative, where a tie counts half."""
        positives, beaten = self.positives @ weights, (self.negatives @ weights).astype(float)
        beaten.cumsum(0, out=beaten)
        wins = np.einsum("ls,ls->s", positives, beaten)
        return ratio(wins, positives.sum(0) * beaten[-1], np.nan)


@dataclass
class Tally:
    """All that the scores of a set of documents follow from."""

    counts: Counts
    others: Mapping[str, Counts] = field(default_factory=dict)  # by the prefix of their names
    rankings: Mapping[str, Ranking] = field(default_factory=dict)
    revise: Callable[[Figures], Figures] = dict  # for a shared task's own definitions
    # Further figures, such as accuracy, that are one sum over the documents divided by another.
    shares: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def scores(self, final: bool = False) -> Metrics:
        """Return the scores. `final` adds the intervals, and names the labels without an AUROC."""
        once = np.ones((self.counts.hits.shape[1], 1), dtype=np.float32)
        overall, by_label = self.figures(once)
        support = dict(zip(self.counts.labels, self.counts.wanted.sum(1), strict=True))
        per_label = {
            label: {**_defined(by_label[label]), "support": int(support[label])}
            for label in support
        }
        metrics: Metrics = {**_defined(overall), "per_label": per_label}
        if not final:
            return metrics
        if lacking := [label for label in self.rankings if "auroc" not in per_label.get(label, {})]:
            log.warning(
                "These labels have no positive or no negative example, and are left out of the "
                "macro AUROC: %s.",
                listed(lacking),
            )
        if len(once) > 1:
            self._add_intervals(metrics, len(once))
        return metrics

    def figures(self, weights: np.ndarray) -> tuple[Figures, dict[str, Figures]]:
        """Return the overall figures and each label's, for (documents, samples) `weights`."""
        overall: Figures = {}
        by_label: dict[str, Figures] = {}
        for prefix, counts in {"": self.counts, **self.others}.items():
            averages, rates = counts.figures(weights)
            overall |= {prefix + name: values for name, values in averages.items()}
            for row, label in enumerate(counts.labels):
                by_label.setdefault(label, {}).update(
                    {prefix + name: rates[name][row] for name in rates}
                )
        for name, (above, below) in self.shares.items():
            overall[name] = ratio(above @ weights, below @ weights)
        if self.rankings:
            areas = {label: ranking.auroc(weights) for label, ranking in self.rankings.items()}
            overall["auroc"] = _mean_of_defined(np.array(list(areas.values())), np.nan)
            for label, area in areas.items():
                by_label.setdefault(label, {})["auroc"] = area
        return self.revise(overall), by_label

    def _add_intervals(self, metrics: Metrics, documents: int) -> None:
        samples = [self.figures(weights) for weights in resample(documents)]
        metrics["intervals"] = _intervals([overall for overall, _ in samples], metrics)
        for label, scores in metrics["per_label"].items():
            of_label = [by_label[label] for _, by_label in samples]
            scores["intervals"] = _intervals(of_label, {"f1": scores["f1"]})


def resample(documents: int) -> Iterator[np.ndarray]:
    """Yield (documents, samples): how often each is drawn. The seed is fixed."""
    random, at_once = np.random.default_rng(0), max(MAX_WEIGHTS // documents, 1)
    for start in range(0, RESAMPLES, at_once):
        draws = random.integers(documents, size=(min(at_once, RESAMPLES - start), documents))
        counts = [np.bincount(drawn, minlength=documents) for drawn in draws]
        yield np.stack(counts, axis=1).astype(np.float32)


def _defined(figures: Figures) -> dict[str, float]:
    return {name: float(values[0]) for name, values in figures.items() if np.isfinite(values[0])}


def _intervals(samples: Sequence[Figures], estimates: Metrics) -> dict[str, list[float]]:
    intervals, tail = {}, (1 - CONFIDENCE) / 2
    for name in (name for name in estimates if name in samples[0]):
        values = np.concatenate([figures[name] for figures in samples])
        if len(values := values[np.isfinite(values)]):
            if "macro" in name:
                # A sample lacks a third of the rare labels, and so averages over others than the
                # data does. That moves all samples alike: their spread holds, and their place not.
                values = np.clip(values + estimates[name] - np.median(values), 0, 1)
            intervals[name] = np.quantile(values, [tail, 1 - tail]).tolist()
    return intervals


def spread(runs: Sequence[Metrics]) -> Metrics:
    """Give each score's mean, sample deviation and `values` over several seeds or folds."""
    shared = (name for name in runs[0] if all(isinstance(run.get(name), float) for run in runs))
    by_metric = {name: [run[name] for run in runs] for name in shared}
    return {
        name: {"mean": statistics.fmean(values), "std": statistics.stdev(values), "values": values}
        for name, values in by_metric.items()
    }


def named_scores(probabilities: np.ndarray, id2label: Mapping[int, str]) -> dict[str, float]:
    # Significant digits, not places: rare labels are ranked by very small scores.
    return {id2label[index]: float(f"{value:.6g}") for index, value in enumerate(probabilities)}


class PackedScores(Mapping[str, float]):
    """A document's scores at 8 bytes each, where a dict takes over a hundred."""

    def __init__(self, places: dict[str, int], row: np.ndarray) -> None:
        self.places, self.row = places, row

    def __getitem__(self, label: str) -> float:
        return float(self.row[self.places[label]])

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


def packed(documents: Iterable[Document]) -> list[Document]:
    """Store predictions' scores compactly. The result is for scoring, and not for writing."""
    kept, places = [], dict[str, int]()
    for document in documents:
        if document.scores:
            if list(document.scores) != list(places):
                places = {label: place for place, label in enumerate(document.scores)}
            row = np.fromiter(document.scores.values(), float, len(places))
            document = replace(document, scores=PackedScores(places, row))  # type: ignore[arg-type]
        kept.append(document)
    return kept


def score_matrix(predicted: Sequence[Document], names: Sequence[str]) -> np.ndarray:
    """Return the scores as (documents, labels). A label that the model lacks scores zero."""
    matrix, places, order = np.zeros((len(predicted), len(names))), None, np.empty(0, int)
    for row, document in zip(matrix, predicted, strict=True):
        if not isinstance(scores := document.scores or {}, PackedScores):
            row[:] = [scores.get(name, 0.0) for name in names]
            continue
        if scores.places is not places:
            places = scores.places
            order = np.array([places.get(name, -1) for name in names])
        row[:] = np.append(scores.row, 0.0)[order]
    return matrix


def truth_matrix(labels: Sequence[Iterable[str]], names: Sequence[str]) -> np.ndarray:
    """Return which document has which label, as (documents, labels)."""
    matrix = np.zeros((len(labels), len(names)), dtype=bool)
    columns = {name: index for index, name in enumerate(names)}
    for row, of_document in zip(matrix, labels, strict=True):
        row[[columns[name] for name in of_document if name in columns]] = True
    return matrix


def label_columns(
    gold: Sequence[Sequence[str]], predicted: Sequence[Document]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Give each label its documents' truths and scores, unless a document lacks scores."""
    if not all(document.scores for document in predicted):
        return {}
    names = sorted(set[str]().union(*gold, *(document.scores or () for document in predicted)))
    columns = zip(truth_matrix(gold, names).T, score_matrix(predicted, names).T, strict=True)
    return dict(zip(names, columns, strict=True))
