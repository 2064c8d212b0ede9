"""The commands `build` and `letters`."""

from typing import Annotated

from typer import Argument, Context, Option, Typer

from geistmed.cli import options, output

app = Typer()


@app.command()
@options.sharing(options.Computing, options.Labelled)
def build(
    context: Context,
    name: Annotated[
        str, Argument(help="deid for identifiers, or findings for diagnoses, drugs and values.")
    ],
    out: options.OutFolder,
    source: Annotated[
        str, Option(metavar="MODEL", help="The encoder to start from.")
    ] = "deepset/gbert-base",
    train: Annotated[
        str | None, Option(metavar="DATA", help="Labelled letters of your own, to learn from too.")
    ] = None,
    layers: Annotated[
        int | None, options.training("Train so many of the encoder's first layers.")
    ] = None,
    epochs: Annotated[int | None, options.training("Passes over the letters.")] = None,
    seed: Annotated[int, options.training("The same seed gives the same result.")] = 0,
    resume: Annotated[
        bool, options.training("Go on from the last checkpoint in --out.", "--resume")
    ] = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Train a ready model anew, to add your own letters or to start from another encoder."""
    from geistmed import BuildSettings, build

    result = build(options.settings(BuildSettings, context))
    if json:
        return output.say_json(result)
    output.say(f"Built the {name} model from {result.letters:,} letters. It is in {result.out}.")


@app.command()
@options.sharing(options.Writing)
def letters(
    context: Context,
    out: Annotated[str, Option(metavar="PATH", help="The file or folder to write.")],
    layer: Annotated[
        str, Option(help="deid for identifiers, or findings for drugs and diagnoses.")
    ] = "deid",
) -> None:
    """Write the labelled letters that come with geistmed. They are model-written."""
    from geistmed import example_letters
    from geistmed.claims import claiming
    from geistmed.data.formats import WriteSettings
    from geistmed.data.writing import Output

    documents = example_letters(layer)
    with claiming():
        count = Output(out, options.settings(WriteSettings, context), ()).write(documents)
    output.say(f"Wrote {count:,} model-written and model-labelled letters to {out}.")
