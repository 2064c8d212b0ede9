"""Precision, recall and F1 from counts."""

from collections import Counter

from geistmed.tasks.task import Metrics

RATES = ("precision", "recall", "f1")


def rates(hits: float, predicted: float, gold: float) -> dict[str, float]:
    return {
        "precision": hits / predicted if predicted else 0.0,
        "recall": hits / gold if gold else 0.0,
        "f1": 2 * hits / (predicted + gold) if hits else 0.0,
    }


def summarize(hits: Counter[str], predicted: Counter[str], gold: Counter[str]) -> Metrics:
    """Micro and macro averages, over every label that is in gold or was predicted."""
    per_label = {
        label: {**rates(hits[label], predicted[label], gold[label]), "support": gold[label]}
        for label in sorted(gold + predicted)
    }
    macro = {
        f"macro_{rate}": sum(own[rate] for own in per_label.values()) / max(len(per_label), 1)
        for rate in RATES
    }
    return {**rates(hits.total(), predicted.total(), gold.total()), **macro, "per_label": per_label}
