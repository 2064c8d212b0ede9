"""`pretrain` and `recipe`."""

from dataclasses import astuple
from typing import Annotated

from typer import Argument, Context, Option, Typer

from geistmed.cli import options, output
from geistmed.cli.publishing import Push, pushing
from geistmed.errors import count_of

app = Typer()

RECIPE = "default, long-documents, geistbert, medbert-phase1, medbert-phase2, or a file."


@app.command()
@options.sharing(options.Training, options.Reading)
def pretrain(
    context: Context,
    model: options.Model,
    corpus: options.Corpus,
    out: options.OutFolder,
    dev: Annotated[
        str | None, Option(metavar="CORPUS", help="Validation text. Else some is held out.")
    ] = None,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help=RECIPE)] = "default",
    from_scratch: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help="Train a new tiny, small, base or large model with MODEL's tokenizer.",
        ),
    ] = None,
    steps: Annotated[int | None, options.training("Optimizer steps. Warm-up scales along.")] = None,
    max_length: Annotated[int | None, options.training("Tokens in a row.")] = None,
    packing: Annotated[
        str | None, options.training("Fill rows with sentences, or give documents one each.")
    ] = None,
    masking: Annotated[str | None, options.training("words, spaces or tokens.")] = None,
    fsdp: Annotated[bool, options.training("Shard the model over the GPUs.", "--fsdp")] = False,
    group_column: options.GroupColumn = None,
    report_to: options.ReportTo = None,
    push: Push = None,
    weight: Annotated[
        list[float] | None, options.reading("A corpus's share of the rows; one for each corpus.")
    ] = None,
    streaming: Annotated[
        bool, options.reading("Tokenize while training, and store no text.", "--streaming")
    ] = False,
    cache: Annotated[str | None, options.reading("The folder for tokenized corpora.")] = None,
    json: options.Json = False,
) -> None:
    """Train a model further on your own text, with whole-word masking."""
    from geistmed import PretrainSettings, pretrain

    settings = options.settings(PretrainSettings, context, weights=weight or ())
    with pushing(push, out):
        result = pretrain(settings)
    if json:
        return output.say_json(result)
    rows = map(astuple, result.sources)
    output.table(("source", "use", "documents", "words", "tokens"), rows)
    if result.perplexity is not None:
        output.say(
            f"Validation perplexity: {result.perplexity_before:.2f} before, "
            f"{result.perplexity:.2f} after {count_of(result.steps, 'step')}."
        )
    output.say(f"Wrote the model to {result.out}.")


@app.command()
def recipe(
    name: Annotated[str, Argument(help=RECIPE)] = "default", json: options.Json = False
) -> None:
    """Print a pretraining recipe, as a file to copy and change."""
    from geistmed.pretraining.recipes import load_recipe

    chosen = load_recipe(name)
    output.say_json(chosen) if json else output.say(chosen.to_toml())
