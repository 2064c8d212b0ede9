"""Scores and predictions for people to read."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from rich.text import Text

from geistmed.cli import output
from geistmed.data.document import Document

COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "red")
TOP_LABELS = 10
COLUMNS = ("support", "precision", "recall", "auroc", "token_f1", "overlap_f1", "given_f1", "f1")


def _interval(own: dict[str, Any], name: str) -> str:
    bounds = own.get("intervals", {}).get(name)
    return "{:.4f} to {:.4f}".format(*bounds) if bounds else ""


def show_metrics(metrics: dict[str, Any], warnings: Sequence[str] = ()) -> None:
    for kind in ("label", "attribute"):
        if each := metrics.get(f"per_{kind}"):
            names = [name for name in COLUMNS if any(name in own for own in each.values())]
            output.table(
                [kind, *names, "95% interval"],
                (
                    [x, *(own.get(n, "") for n in names), _interval(own, "f1")]
                    for x, own in each.items()
                ),
            )
    seeds = metrics.get("seeds", {})
    output.table(
        ["metric", "value", "95% interval", *(["mean of seeds", "deviation"] if seeds else [])],
        (
            [name, value, _interval(metrics, name)]
            + [seeds.get(name, {}).get(x, "") for x in ("mean", "std") if seeds]
            for name, value in metrics.items()
            if isinstance(value, float)
        ),
    )
    for warning in warnings:
        output.say(Text("Warning: ", "yellow") + output.plain(warning))


def show_training(result: Any) -> None:
    if result.folds:
        output.say("Cross-validation on the training data:")
        rows = ([name, own["mean"], own["std"]] for name, own in result.folds.items())
        output.table(["metric", "mean of folds", "deviation"], rows)
    if result.scored_on:
        output.say(f"Scores on the {result.scored_on} data:")
        show_metrics(result.metrics, result.warnings)
    if result.scored_on == "validation":
        output.say("The model was chosen on this data. For scores to report, give --test.")


def show_document(document: Document) -> None:
    (_show_labels if document.entities is None else _show_entities)(document)


def _show_labels(document: Document) -> None:
    chosen = document.labels if document.labels is not None else (document.label,)
    ranked = sorted((document.scores or {}).items(), key=lambda item: -item[1])
    output.table(
        ["label", "score", "predicted"],
        (
            [label, float(value), "yes" if label in chosen else ""]
            for place, (label, value) in enumerate(ranked)
            if place < TOP_LABELS or label in chosen
        ),
    )
    if document.evidence:
        found = ((label, x) for label, own in document.evidence.items() for x in own)
        rows = ([label, x["score"], document.text[x["start"] : x["end"]]] for label, x in found)
        output.table(["label", "share", "evidence"], rows)


def _show_entities(document: Document) -> None:
    text, entities = document.text, document.entities or ()
    colours = dict(zip(sorted({entity.label for entity in entities}), cycle(COLOURS)))
    line, end = Text(), 0
    for entity in sorted(entities, key=lambda x: (x.start, -x.end)):
        if entity.start >= end:  # those within others are in the table
            marked = f"[{text[entity.start : entity.end]} {entity.label}]"  # also without colour
            line += output.plain(text[end : entity.start])
            line.append_text(output.plain(marked, f"bold {colours[entity.label]}"))
            end = entity.end
    output.say(line + output.plain(text[end:]))
    names = sorted({name for entity in entities for name in entity.attributes})
    if entities:
        output.table(
            ["text", "label", "start", "end", "score", *names],
            (
                [x.covered(text), x.label, x.start, x.end, x.score]
                + [str(x.attributes.get(name, "")) for name in names]
                for x in entities
            ),
        )
