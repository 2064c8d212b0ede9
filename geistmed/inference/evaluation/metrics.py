"""A task's own scores, or a published metric in their place."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from geistmed import plugins
from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.inference.evaluation.matching import chunks_of
from geistmed.tasks.ner import TaggedDocument
from geistmed.tasks.scores import Counts, Figures, Metrics, Tally, ratio, without_macro
from geistmed.tasks.tags import labelled_words
from geistmed.tasks.task import Task

# What `--metric` may name, each with the key of the score that its tables print first.
OFFICIAL_METRICS = {"germeval2014": "f1", "germeval2018": "f1", "medbert": "macro_f1"}


def check_metric(metric: str | None, task: Task) -> None:
    """Refuse a published metric that does not exist, or that is not for this task."""
    if metric is None:
        return
    if metric not in OFFICIAL_METRICS:
        names = ", ".join(OFFICIAL_METRICS)
        raise GeistmedError(f"There is no metric '{metric}'. Choose one of: {names}.")
    if metric not in task.official_metrics:
        tasks = plugins.load_all("tasks").values()
        fitting = next(other.name for other in tasks if metric in other.official_metrics)
        raise GeistmedError(f"{metric} is for the task {fitting}, and not {task.name}.")


def tally(
    gold: Sequence[Document], predicted: Sequence[Document], task: Task, metric: str | None
) -> Tally:
    """Count each document's hits and errors, by the rules of the task or of a published metric."""
    if metric == "germeval2014":
        return _tally_2014(gold, predicted)
    counted = task.tally(gold, predicted)
    return _tally_2018(counted) if metric == "germeval2018" else counted


def measure(
    gold: Sequence[Document],
    predicted: Sequence[Document],
    task: Task,
    metric: str | None,
    final: bool = True,
) -> Metrics:
    """Return the scores. Only `final` ones have intervals."""
    if metric is None:
        return task.score(gold, predicted, final)
    metrics = tally(gold, predicted, task, metric).scores(final)
    if metric == "medbert" and (areas := _word_aurocs(gold, predicted)):
        metrics["token_auroc"] = fmean(areas.values())
        for label, area in areas.items():
            metrics["per_label"][label]["token_auroc"] = area
    return metrics


def _tally_2014(gold: Sequence[Document], predicted: Sequence[Document]) -> Tally:
    """Count for the strict metric, over both levels, and the outer level's rates beside it."""
    sides = [list(map(chunks_of, side)) for side in (gold, predicted)]
    outer = ([{one for one in chunks if one.level == 0} for chunks in side] for side in sides)
    return Tally(Counts(*sides), others={"outer_": Counts(*outer)}, revise=without_macro)


def _tally_2018(tally: Tally) -> Tally:
    """Give macro precision and recall, and as F1 their harmonic mean rather than the mean F1."""

    def official(figures: Figures) -> Figures:
        precision, recall = figures["macro_precision"], figures["macro_recall"]
        f1 = ratio(2 * precision * recall, precision + recall)
        return figures | {"f1": f1, "precision": precision, "recall": recall}

    return replace(tally, revise=official)


def _word_aurocs(gold: Sequence[Document], predicted: Sequence[Document]) -> dict[str, float]:
    """Return for each gold label how well its probability ranks its words above all others."""
    from sklearn.metrics import roc_auc_score

    tagged = (document for document in predicted if isinstance(document, TaggedDocument))
    scores = [document.word_scores for document in tagged if document.word_scores]
    if len(scores) < len(predicted):
        raise GeistmedError(
            "The metric medbert needs each word's probabilities, which saved predictions lack. "
            "Run `geistmed evaluate` on the model."
        )
    starts = np.cumsum([0, *(len(words) for words, _ in scores)])
    positives: dict[str, list[int]] = {}
    for document, (words, _), start in zip(gold, scores, starts, strict=False):
        for label, index in labelled_words(words, document):
            positives.setdefault(label, []).append(start + index)
    areas = {}
    for label, indices in sorted(positives.items()):
        truth = np.isin(np.arange(starts[-1]), indices)
        if not truth.all():
            columns = [by_label.get(label, np.zeros(len(words))) for words, by_label in scores]
            areas[label] = float(roc_auc_score(truth, np.concatenate(columns)))
    return areas
