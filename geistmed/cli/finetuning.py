"""`finetune` and `search`."""

from typing import Annotated, Any

from typer import Context, Option, Typer

from geistmed.cli import options, output
from geistmed.cli.prediction import show_metrics
from geistmed.cli.publishing import Push, pushing

app = Typer()


Train = Annotated[str, Option(metavar="DATA", help="The labelled data to learn from.")]


class Finetuning:
    dev: Annotated[
        str | None, Option(metavar="DATA", help="Validation data. A tenth of --train unless given.")
    ] = None
    test: Annotated[str | None, Option(metavar="DATA", help="Data to score the result on.")] = None
    epochs: Annotated[int | None, options.training("The most passes over the training data.")] = (
        None
    )
    warmup: Annotated[
        float | None, options.training("The share of steps in which the rate rises.")
    ] = None
    min_label_count: Annotated[
        int, options.training("Learn only labels with this many training examples.")
    ] = 1
    seeds: Annotated[
        int, options.training("Train with this many seeds, for the mean and the spread.")
    ] = 1


@app.command()
@options.sharing(Finetuning, options.Training, options.Windows, options.Labelled)
def finetune(
    context: Context,
    model: options.Model,
    task: options.Task,
    train: Train,
    out: options.OutFolder,
    push: Push = None,
    report_to: options.ReportTo = None,
    json: options.Json = False,
) -> None:
    """Train a model to find entities or to label documents."""
    from geistmed.tuning.finetune import FinetuneSettings, finetune

    settings = options.settings(FinetuneSettings, context)
    with pushing(push, out):
        result = finetune(settings)
    if json:
        return output.say_json(result)
    _show(result)


@app.command()
@options.sharing(Finetuning, options.Training, options.Windows, options.Labelled)
def search(
    context: Context,
    model: options.Model,
    task: options.Task,
    train: Train,
    out: options.OutFolder,
    grid: Annotated[str | None, Option(help="Try every point of a grid: geistbert.")] = None,
    trials: Annotated[
        int | None, Option(help="Sample this many settings, and stop poor ones. 20 unless given.")
    ] = None,
    push: Push = None,
    json: options.Json = False,
) -> None:
    """Fine-tune with many rates, batch sizes and warm-ups, and keep the best model."""
    from geistmed.tuning.search import SearchSettings, search

    settings = options.settings(SearchSettings, context)
    with pushing(push, out):
        result = search(settings)
    if json:
        return output.say_json(result)
    output.table(
        ["trial", "rate", "batch size", "warm-up", "state", result.settings["search_metric"]],
        (
            [
                x.number,
                f"{x.lr:g}",
                x.batch_size,
                f"{x.warmup:g}",
                x.state,
                "" if x.value is None else x.value,
            ]
            for x in result.trials
        ),
    )
    output.say(f"Trial {result.settings['best_trial']} did best on the validation data.")
    _show(result)


def _show(result: Any) -> None:
    if result.scored_on:
        output.say(f"Scores on the {result.scored_on} data:")
        show_metrics(result.metrics)
    if result.scored_on == "validation":
        output.say("The model was chosen on this data. For scores to report, give --test.")
    seed = f" of seed {result.settings['seed']}" if "seeds" in result.settings else ""
    output.say(f"Wrote the model{seed} to {result.out}.")
