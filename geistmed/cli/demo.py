"""`demo`."""

from typing import Annotated

from typer import Context, Option, Typer

from geistmed.cli import options, output
from geistmed.cli.prediction import show_document

app = Typer()


@app.command()
def demo(
    context: Context,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Keep the letters and the models here.")
    ] = None,
    source: Annotated[str, Option(help="The model to start from.")] = "deepset/gbert-base",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Convert, adapt and fine-tune a model on bundled letters, then read a long one."""
    from geistmed.demo.run import DemoSettings, run_demo

    result = run_demo(options.settings(DemoSettings, context))
    if json:
        return output.say_json(vars(result) | {"letter": result.letter.to_dict()})
    show_document(result.letter)
    output.say(
        f"Found {len(result.letter.entities or ())} entities in one pass over {result.tokens:,} "
        f"tokens. F1 against the letter's own labels: {result.f1:.2f}."
    )
    output.say("The letters are model-written and model-labelled: an illustration, no benchmark.")
    if result.out:
        output.say(f"The fine-tuned model is in {result.out / 'ner'}.")
