"""The command `demo`."""

from typing import Annotated

from typer import Context, Option, Typer

from geistmed.cli import options, output
from geistmed.cli.results import show_document

app = Typer()


@app.command()
def demo(
    context: Context,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Build the de-identification model anew, in here.")
    ] = None,
    source: Annotated[
        str, Option(help="Build that model from another encoder.")
    ] = "deepset/gbert-base",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """De-identify a letter with the ready model, and show its tables."""
    from geistmed import DemoSettings, run_demo

    result = run_demo(options.settings(DemoSettings, context))
    if json:
        return output.say_json(vars(result) | {"letter": result.letter.to_dict()})
    output.say("The identifiers in a model-written letter that the model has not seen:\n")
    show_document(result.letter)
    output.say("The same letter with made-up values in their place:\n")
    output.say(result.anonymized)
    output.say("Its tables for a study:")
    for name, rows in result.tables.items():
        if rows:
            output.table((name, *list(rows[0])[1:]), [list(row.values()) for row in rows])
    option = f" --model {result.out}" if out or source != DemoSettings.source else ""
    output.say("For your own letters, run:")
    output.say(f"geistmed corpus anonymize LETTERS --out anonymized.jsonl{option}")
    output.say("geistmed extract LETTERS --out study.xlsx")
