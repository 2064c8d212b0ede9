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
        str | None, Option(metavar="DIR", help="Keep the model here, and not in the cache.")
    ] = None,
    source: Annotated[str, Option(help="The encoder to start from.")] = "deepset/gbert-base",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Build the model that finds identifiers, and de-identify a letter with it."""
    from geistmed.clinical.demo.run import DemoSettings, run_demo

    result = run_demo(options.settings(DemoSettings, context))
    if json:
        return output.say_json(vars(result) | {"letter": result.letter.to_dict()})
    output.say("The identifiers in a model-written letter that the model has not seen:\n")
    show_document(result.letter)
    output.say("The same letter with made-up values in their place:\n")
    output.say(result.anonymized)
    option = f" --model {result.out}" if out or source != DemoSettings.source else ""
    output.say(f"The model is kept in {result.out}. To use it on your own letters, run:")
    output.say(f"geistmed corpus anonymize LETTERS --out anonymized.jsonl{option}")
