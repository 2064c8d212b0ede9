"""A step's measurements. Only numbers reach the card, since words could come from the data."""

from typing import Any

from geistmed.cards.history import DataRecord, History, Step
from geistmed.cards.markdown import metric_name, plain, table


def numbers(metrics: dict[str, Any]) -> dict[str, float]:
    return {
        key: value
        for key, value in metrics.items()
        if isinstance(value, int | float) and not isinstance(value, bool)
    }


def scored_step(history: History) -> Step | None:
    """The last training, if it was scored: the scores of an earlier one are no longer true."""
    trainings = (step for step in reversed(history.steps) if step.data)
    step = next(trainings, None)
    return step if step and step.settings.get("scored_on") and numbers(step.metrics) else None


def scored_data(step: Step) -> DataRecord | None:
    return next((one for one in step.data if one.role == step.settings["scored_on"]), None)


def _cell(metrics: dict[str, Any], key: str) -> str:
    value = numbers(metrics).get(key)
    if not isinstance(value, float):
        return "" if value is None else plain(value)
    interval = (metrics.get("intervals") or {}).get(key)
    return f"{value:.3f}" + (" ({:.3f} to {:.3f})".format(*interval) if interval else "")


def score_tables(step: Step) -> list[str]:
    overall = [(metric_name(key), _cell(step.metrics, key)) for key in numbers(step.metrics)]
    tables = [table(("metric", "value"), overall)]
    for kind in ("label", "attribute"):
        if each := step.metrics.get(f"per_{kind}"):
            keys = list(dict.fromkeys(key for own in each.values() for key in numbers(own)))
            rows = [[plain(name), *(_cell(own, key) for key in keys)] for name, own in each.items()]
            tables.append(table([kind, *map(metric_name, keys)], rows))
    if step.folds:
        rows = [
            [metric_name(x), f"{own['mean']:.3f}", f"{own['std']:.3f}"]
            for x, own in step.folds.items()
        ]
        tables.append(table(("cross-validation on the training data", "mean", "deviation"), rows))
    return tables
