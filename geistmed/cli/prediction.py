"""The commands `predict`, `evaluate`, `score` and `compare`."""

import sys
from typing import Annotated

from typer import Argument, Context, Option, Typer

from geistmed.cli import options, output
from geistmed.cli.results import show_document, show_metrics
from geistmed.errors import GeistmedError, count_of

app = Typer()

Gold = Annotated[str, Argument(help="The data with the right labels.")]
Metric = Annotated[
    str | None, Option(help="A published metric: germeval2014, germeval2018 or medbert.")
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
    keep_spans: Annotated[
        bool, Option("--keep-spans", help="Take the input's spans as given, and add attributes.")
    ] = False,
    top: Annotated[
        int | None, Option(metavar="K", help="Give the K likeliest labels, the best first.")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="P", help="Drop the entities, relations and labels that score below P."),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from where an interrupted run for --out stopped.")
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
    if resume and out is None:
        raise GeistmedError("--resume needs --out.")
    from geistmed.inference import predict as library

    if text is not None:
        library.check_threshold(threshold)
        inference = options.settings(library.InferenceSettings, context)
        document = inference.load(model, keep_spans=keep_spans, top=top)(text, text_pair)
        document = library.apply_threshold(document, threshold)
        return output.say_json(document.to_dict()) if json else show_document(document)
    settings = options.settings(library.PredictSettings, context)
    if out is None:
        predictions, count = library.Predictions(settings), 0
        for document in predictions.stream():
            # JSON Lines is UTF-8 whatever the locale is, so it is written as bytes.
            sys.stdout.buffer.write(f"{document.to_json()}\n".encode())
            count += 1
        sys.stdout.buffer.flush()
        if predictions.skipped:
            output.stderr.print(f"Predicted {count:,}, and skipped {len(predictions.skipped):,}.")
        return None
    result = library.predict(settings)
    if json:
        return output.say_json(result)
    output.say(f"Wrote {count_of(result.documents, 'prediction')} to {result.out}.")
    if result.skipped:
        skipped = count_of(len(result.skipped), "record or file", "records or files")
        output.say(f"Skipped {skipped} that could not be read or written.")


@app.command()
@options.sharing(options.Windows, options.Computing, options.Labelled)
def evaluate(
    context: Context,
    model: options.Model,
    data: Annotated[
        list[str], Argument(help="Labelled data, or any corpus for a masked language model.")
    ],
    metric: Metric = None,
    report: Annotated[
        str | None, Option(metavar="FILE", help="Write an HTML page with scores and errors.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Score a fine-tuned model on labelled data, or give a language model's perplexity."""
    from geistmed import EvaluateSettings, evaluate

    result = evaluate(options.settings(EvaluateSettings, context))
    if json:
        return output.say_json(result)
    output.say(f"Scores on {count_of(result.documents, 'document')}:")
    show_metrics(result.metrics, result.warnings)
    if result.report:
        output.say(f"Wrote {result.report}, which holds text from the data.")


@app.command()
@options.sharing(options.Labelled)
def score(
    context: Context,
    gold: Gold,
    predicted: Annotated[str, Argument(help="The same texts with predicted labels.")],
    task: options.Task,
    metric: Metric = None,
    json: options.Json = False,
) -> None:
    """Score predictions from any system, without a model."""
    from geistmed import ScoreSettings, score

    result = score(options.settings(ScoreSettings, context))
    if json:
        return output.say_json(result)
    output.say(f"Scores on {count_of(result.documents, 'document')}:")
    show_metrics(result.metrics, result.warnings)


@app.command()
@options.sharing(options.Labelled)
def compare(
    context: Context,
    gold: Gold,
    predicted: Annotated[
        list[str], Argument(help="Two or more predictions. The others are set against the first.")
    ],
    task: options.Task,
    group_column: options.GroupColumn = None,
    json: options.Json = False,
) -> None:
    """Say whether systems differ by more than noise."""
    from geistmed import CompareSettings, compare

    result = compare(options.settings(CompareSettings, context))
    if json:
        return output.say_json(result)
    gains: list[tuple[object, str]] = [("", "")]  # The first prediction is the reference.
    for difference in result.differences:
        low, high = difference.interval
        gains.append((difference.f1, f"{low:+.4f} to {high:+.4f}"))
    output.table(
        ["prediction", "micro F1", "minus the first", "95% interval"],
        ([name, f1, *gain] for name, f1, gain in zip(predicted, result.f1, gains, strict=True)),
    )
    for difference in result.differences:
        output.say(difference.verdict)
