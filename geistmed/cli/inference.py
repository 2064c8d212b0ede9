"""The commands that inspect data, predict and evaluate, and how scores and predictions look."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from rich.text import Text

import geistmed
from geistmed.cli.command import LABELS, PATIENTS, Panel, Values
from geistmed.cli.output import plain, say, say_warning, stderr, table
from geistmed.errors import GeistmedError, count_of

PREDICTING = Panel("The model family: predicting and evaluating")

COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "red")
TOP_LABELS = 10
COLUMNS = ("support", "precision", "recall", "auroc", "token_f1", "overlap_f1", "given_f1", "f1")
MOST_LABELS, MOST_VALUES = 40, 10


@PREDICTING.command("inspect DATA", without=PATIENTS)
def inspect(settings: geistmed.InspectSettings) -> object:
    """Show what is read from your data, before you train on it."""
    result = geistmed.inspect(settings)
    _show_counts(result)
    if result.relations:
        table(("relation", "count"), list(result.relations.items())[:MOST_LABELS])
    for example in result.examples:
        _show_example(example)
    if result.out:
        say(f"\nWrote {result.out}.")
    return result


def _show_counts(result: geistmed.InspectResult) -> None:
    say(f"Documents: {result.documents:,}. Labels: {len(result.labels):,}.")
    labels = list(result.labels.items())
    if labels:
        table(("label", "count"), labels[:MOST_LABELS])
    if rest := labels[MOST_LABELS:]:
        rarer = count_of(len(rest), "rarer label is", "rarer labels are")
        say(f"{rarer} not shown. --json lists them all.")
    tokens = "tokens" if result.tokenizer else "tokens (estimate)"
    table(
        ("length", *result.characters),
        [("characters", *result.characters.values()), (tokens, *result.tokens.values())],
    )
    basis = f"by {result.tokenizer}" if result.tokenizer else "an estimate; --tokenizer counts them"
    say(f"Past 512 tokens: {result.share_past_512:.1%} of the documents ({basis}).")
    say(f"Without a label: {result.unlabelled:,}. With an empty text: {result.empty:,}.")
    say(
        f"Duplicate texts: {result.duplicates:,}, "
        f"{result.conflicting_duplicates:,} of them with other labels."
    )
    if any("entities" in example for example in result.examples):
        say(
            f"Spans that overlap another: {result.overlapping_spans:,}. "
            f"Spans that start or end inside a word: {result.spans_inside_words:,}. "
            f"Spans with gaps: {result.spans_with_gaps:,}."
        )
    if result.attributes:
        rows = [
            (attribute, value, count)
            for attribute, counts in result.attributes.items()
            for value, count in list(counts.items())[:MOST_VALUES]
        ]
        table(("attribute", "value", "spans"), rows)


def _show_example(example: dict[str, Any]) -> None:
    text = example["text"]
    labels = [f"{span['text']} ({span['label']})" for span in example.get("entities", ())]
    labels += [*example.get("labels", ()), *filter(None, [example.get("label")])]
    say(plain(f"\nDocument {example['id']}", "bold"))
    lines = {"text": text, "pair": example.get("text_pair"), "labels": ", ".join(labels)}
    for name, line in lines.items():
        if line:
            say(f"  {name}: {' '.join(line.split())}")


@dataclass(frozen=True)
class OneTextSettings:
    """A text that `predict` takes in place of data.

    Attributes:
        text: Show the prediction for this one text.
        text_pair: The second text that goes with `--text`.
    """

    text: str | None = None
    text_pair: str | None = None


def _check_prediction(values: Values) -> None:
    """Refuse options that do not fit where the predictions go: `--out`, stdout, or the screen."""
    data, text, out = values["data"], values["text"], values["out"]
    if bool(data) == (text is not None):
        raise GeistmedError("Give either the data to read, or one text with --text.")
    if text is None and values["text_pair"] is not None:
        raise GeistmedError("--text-pair goes with --text.")
    if text is not None and out is not None:
        raise GeistmedError("--text is shown, not written. Omit --out, or put the text in a file.")
    if out is None and values["out_format"] not in (None, "jsonl"):
        raise GeistmedError("--out-format needs --out.")
    if data and values["json"] and out is None:
        raise GeistmedError("Without --out, stdout holds JSON Lines already. Omit --json.")
    if values["resume"] and out is None:
        raise GeistmedError("--resume needs --out.")


@PREDICTING.command(
    "predict MODEL [DATA...] [--out]", without=LABELS + PATIENTS, before=_check_prediction
)
def predict(settings: geistmed.PredictSettings, one: OneTextSettings) -> object:
    """Find entities or labels with a fine-tuned model.

    Without --out, the predictions go to stdout as JSON Lines.
    """
    from geistmed.inference import predict as library

    if one.text is not None:
        library.check_threshold(settings.threshold)
        predictor = settings.load(settings.model, keep_spans=settings.keep_spans, top=settings.top)
        document = library.apply_threshold(predictor(one.text, one.text_pair), settings.threshold)
        show_document(document)
        return document.to_dict()
    if settings.out is None:
        predictions, count = library.Predictions(settings), 0
        for document in predictions.stream():
            # JSON Lines is UTF-8 whatever the locale is, so it is written as bytes.
            sys.stdout.buffer.write(f"{document.to_json()}\n".encode())
            count += 1
        sys.stdout.buffer.flush()
        if predictions.skipped:
            stderr.print(f"Predicted {count:,}, and skipped {len(predictions.skipped):,}.")
        return None
    result = geistmed.predict(settings)
    say(f"Wrote {count_of(result.documents, 'prediction')} to {result.out}.")
    show_skipped(result.skipped)
    return result


@PREDICTING.command("evaluate MODEL DATA...", without=PATIENTS)
def evaluate(settings: geistmed.EvaluateSettings) -> object:
    """Score a fine-tuned model on labelled data, or give a language model's perplexity."""
    result = geistmed.evaluate(settings)
    say(f"Scores on {count_of(result.documents, 'document')}:")
    show_metrics(result.metrics, result.warnings)
    if result.report:
        say(f"Wrote {result.report}, which holds text from the data.")
    return result


@PREDICTING.command("score GOLD PREDICTED", without=PATIENTS)
def score(settings: geistmed.ScoreSettings) -> object:
    """Score predictions from any system, without a model."""
    result = geistmed.score(settings)
    say(f"Scores on {count_of(result.documents, 'document')}:")
    show_metrics(result.metrics, result.warnings)
    return result


@PREDICTING.command("compare GOLD PREDICTED...")
def compare(settings: geistmed.CompareSettings) -> object:
    """Say whether systems differ by more than noise."""
    result = geistmed.compare(settings)
    gains: list[tuple[object, str]] = [("", "")]  # The first prediction is the reference.
    for difference in result.differences:
        low, high = difference.interval
        gains.append((difference.f1, f"{low:+.4f} to {high:+.4f}"))
    systems = zip(settings.predicted, result.f1, gains, strict=True)
    table(
        ["prediction", "micro F1", "minus the first", "95% interval"],
        ([name, f1, *gain] for name, f1, gain in systems),
    )
    for difference in result.differences:
        say(difference.verdict)
    return result


def show_skipped(skipped: Sequence[str]) -> None:
    """Say how much of the input `--skip-bad` has left out, if any."""
    if skipped:
        counted = count_of(len(skipped), "record or file", "records or files")
        say(f"Skipped {counted} that could not be read.")


def show_metrics(metrics: dict[str, Any], warnings: Sequence[str] = ()) -> None:
    """Print a table for each breakdown of the scores, then the overall scores and the warnings."""
    for key, by_name in metrics.items():
        if key.startswith("per_") and isinstance(by_name, dict) and by_name:
            _show_breakdown(key.removeprefix("per_"), by_name)
    seeds, rows = metrics.get("seeds", {}), []
    for name, value in metrics.items():
        if isinstance(value, float):
            spread = [seeds.get(name, {}).get(key, "") for key in ("mean", "std")] if seeds else []
            rows.append([name, value, _interval(metrics, name), *spread])
    header = ["metric", "value", "95% interval", *(["mean of seeds", "deviation"] if seeds else [])]
    table(header, rows)
    for warning in warnings:
        say_warning(warning)


def _show_breakdown(kind: str, by_name: dict[str, dict[str, Any]]) -> None:
    """Show the scores of each label, of each attribute, or of the like."""
    columns = [column for column in COLUMNS if any(column in row for row in by_name.values())]
    rows = (
        [name, *(scores.get(column, "") for column in columns), _interval(scores, "f1")]
        for name, scores in by_name.items()
    )
    table([kind, *columns, "95% interval"], rows)


def _interval(scores: dict[str, Any], name: str) -> str:
    bounds = scores.get("intervals", {}).get(name)
    return "{:.4f} to {:.4f}".format(*bounds) if bounds else ""


def show_document(document: geistmed.Document) -> None:
    """Print a prediction: its labels, or its marked text with its entities and relations."""
    (_show_labels if document.entities is None else _show_entities)(document)


def _show_labels(document: geistmed.Document) -> None:
    chosen = document.labels if document.labels is not None else (document.label,)
    ranked = sorted((document.scores or {}).items(), key=lambda item: -item[1])
    table(
        ["label", "score", "predicted"],
        (
            [label, float(value), "yes" if label in chosen else ""]
            for place, (label, value) in enumerate(ranked)
            if place < TOP_LABELS or label in chosen
        ),
    )
    if document.evidence:
        rows = (
            [label, passage["score"], document.text[passage["start"] : passage["end"]]]
            for label, passages in document.evidence.items()
            for passage in passages
        )
        table(["label", "share", "evidence"], rows)


def _show_entities(document: geistmed.Document) -> None:
    text, entities = document.text, document.entities or ()
    colours = dict(zip(sorted({entity.label for entity in entities}), cycle(COLOURS)))
    line, end = Text(), 0
    for entity in sorted(entities, key=lambda span: (span.start, -span.end)):
        if entity.start >= end:  # those within others are in the table
            marked = f"[{text[entity.start : entity.end]} {entity.label}]"  # also without colour
            line += plain(text[end : entity.start])
            line.append_text(plain(marked, f"bold {colours[entity.label]}"))
            end = entity.end
    say(line + plain(text[end:]))
    names = sorted({name for entity in entities for name in entity.attributes})
    if any(entity.score is not None for entity in entities):
        table(
            ["text", "label", "start", "end", "score", *names],
            (
                [entity.text, entity.label, entity.start, entity.end, entity.score]
                + [str(entity.attributes.get(name, "")) for name in names]
                for entity in entities
            ),
        )
    if document.relations:
        placed = [f"{entity.text} ({entity.start})" for entity in entities]  # a text may recur
        table(
            ["head", "relation", "tail", "score"],
            (
                [placed[link.head], link.label, placed[link.tail], link.score or ""]
                for link in document.relations
            ),
        )
