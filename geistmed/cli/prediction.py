"""`predict`, `evaluate` and `score`."""

import sys
from itertools import cycle
from typing import Annotated, Any

from rich.text import Text
from typer import Argument, Context, Option, Typer

from geistmed.cli import options, output
from geistmed.data.document import Document
from geistmed.errors import GeistmedError

app = Typer()

COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "red")
TOP_LABELS = 10

Metric = Annotated[
    str | None, Option(help="A shared task's official metric: germeval2014 or germeval2018.")
]


@app.command()
@options.sharing(options.Windows, options.Computing, options.Reading, options.Writing)
def predict(
    context: Context,
    model: options.Model,
    data: Annotated[
        list[str] | None, Argument(help="Files, folders, globs or Hub datasets.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="PATH", help="What to write. Else JSON Lines to stdout.")
    ] = None,
    text: Annotated[str | None, Option(help="Show the prediction for this one text.")] = None,
    text_pair: Annotated[str | None, Option(help="The second text that goes with --text.")] = None,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Go past documents that cannot be read, and list them.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Find entities or labels with a fine-tuned model."""
    if bool(data) == (text is not None):
        raise GeistmedError("Give either the data to read, or one text with --text.")
    if text is None and text_pair is not None:
        raise GeistmedError("--text-pair goes with --text.")
    if text is not None and out is not None:
        raise GeistmedError("--text is shown, not written. Omit --out, or put the text in a file.")
    if out is None and context.params["out_format"] not in (None, "jsonl"):
        raise GeistmedError("--out-format needs --out.")
    if data and json and out is None:
        raise GeistmedError("Without --out, stdout holds JSON Lines already. Omit --json.")
    from geistmed.prediction import predict as library

    if text is not None:
        document = options.settings(library.InferenceSettings, context).load(model)(text, text_pair)
        return output.say_json(document.to_dict()) if json else show_document(document)
    settings = options.settings(library.PredictSettings, context)
    if out is None:
        predictions, count = library.Predictions(settings), 0
        for document in predictions:  # as bytes, since JSON Lines is UTF-8 whatever the locale is
            sys.stdout.buffer.write(f"{document.to_json()}\n".encode())
            count += 1
        sys.stdout.buffer.flush()
        if predictions.skipped:
            output.stderr.print(f"Predicted {count:,}, and skipped {len(predictions.skipped):,}.")
        return None
    result = library.predict(settings)
    if json:
        return output.say_json(result)
    output.say(f"Wrote {result.documents:,} predictions to {result.out}.")
    if result.skipped:
        output.say(f"Skipped {len(result.skipped):,} records or files that could not be read.")


@app.command()
@options.sharing(options.Windows, options.Computing, options.Labelled)
def evaluate(
    context: Context,
    model: options.Model,
    data: Annotated[str, Argument(help="Labelled data.")],
    metric: Metric = None,
    report: Annotated[
        str | None, Option(metavar="FILE", help="Write an HTML page with scores and errors.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Score a fine-tuned model on labelled data."""
    from geistmed.evaluation.evaluate import EvaluateSettings, evaluate

    result = evaluate(options.settings(EvaluateSettings, context))
    if json:
        return output.say_json(result)
    output.say(f"Scores on {result.documents:,} documents:")
    show_metrics(result.metrics)
    if result.report:
        output.say(f"Wrote {result.report}, which holds text from the data.")


@app.command()
@options.sharing(options.Labelled)
def score(
    context: Context,
    gold: Annotated[str, Argument(help="The data with the right labels.")],
    predicted: Annotated[str, Argument(help="The same texts with predicted labels.")],
    task: options.Task,
    metric: Metric = None,
    json: options.Json = False,
) -> None:
    """Score predictions from any system, without a model."""
    from geistmed.evaluation.score import ScoreSettings, score

    result = score(options.settings(ScoreSettings, context))
    if json:
        return output.say_json(result)
    output.say(f"Scores on {result.documents:,} documents:")
    show_metrics(result.metrics)


def show_metrics(metrics: dict[str, Any]) -> None:
    def interval(own: dict[str, Any], name: str) -> str:
        bounds = own.get("intervals", {}).get(name)
        return "{:.4f} to {:.4f}".format(*bounds) if bounds else ""

    if labels := metrics.get("per_label"):
        wanted = ("support", "precision", "recall", "auroc", "token_f1", "f1")
        names = [name for name in wanted if any(name in own for own in labels.values())]
        output.table(
            ["label", *names, "95% interval"],
            (
                [x, *(own.get(n, "") for n in names), interval(own, "f1")]
                for x, own in labels.items()
            ),
        )
    seeds = metrics.get("seeds", {})
    output.table(
        ["metric", "value", "95% interval", *(["mean of seeds", "deviation"] if seeds else [])],
        (
            [name, value, interval(metrics, name)]
            + ([seeds[name]["mean"], seeds[name]["std"]] if seeds else [])
            for name, value in metrics.items()
            if isinstance(value, float)
        ),
    )


def show_document(document: Document) -> None:
    if document.entities is None:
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
        return
    text, entities = document.text, document.entities
    colours = dict(zip(sorted({entity.label for entity in entities}), cycle(COLOURS)))
    line, end = Text(), 0
    for entity in entities:  # brackets too, for where there is no colour
        marked = f"[{text[entity.start : entity.end]} {entity.label}]"
        line += output.plain(text[end : entity.start])
        line.append_text(output.plain(marked, f"bold {colours[entity.label]}"))
        end = entity.end
    output.say(line + output.plain(text[end:]))
    if entities:
        output.table(
            ["text", "label", "start", "end", "score"],
            ([text[e.start : e.end], e.label, e.start, e.end, e.score] for e in entities),
        )
