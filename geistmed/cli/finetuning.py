"""`finetune`, `search` and `baseline`."""

from typing import Annotated, Any

from typer import Context, Option, Typer

from geistmed.cli import options, output
from geistmed.cli.publishing import Push, pushing
from geistmed.cli.results import show_training

app = Typer()


Train = Annotated[str, Option(metavar="DATA", help="The labelled data to learn from.")]
Folds = Annotated[
    int | None, options.training("Also cross-validate on the training data, in this many folds.")
]


class Splits:
    dev: Annotated[
        str | None, Option(metavar="DATA", help="Validation data. A tenth of --train unless given.")
    ] = None
    test: Annotated[str | None, Option(metavar="DATA", help="Data to score the result on.")] = None
    min_label_count: Annotated[
        int, options.training("Learn only labels with this many training examples.")
    ] = 1
    group_column: options.GroupColumn = None


class Finetuning(Splits):
    epochs: Annotated[int | None, options.training("The most passes over the training data.")] = (
        None
    )
    warmup: Annotated[
        float | None, options.training("The share of steps in which the rate rises.")
    ] = None
    seeds: Annotated[
        int, options.training("Train with this many seeds, for the mean and the spread.")
    ] = 1
    layers: Annotated[
        int | None, options.training("Keep only the first so many layers, for a faster model.")
    ] = None
    augment: Annotated[
        bool,
        options.training(
            "Show a tagger other mentions and newly cut passages in every epoch.",
            "--augment/--no-augment",
        ),
    ] = True
    validate: Annotated[
        bool,
        options.training(
            "Keep the best epoch. Without it, learn from all of --train, and keep the last.",
            "--validate/--no-validate",
        ),
    ] = True


@app.command()
@options.sharing(Finetuning, options.Training, options.Windows, options.Labelled)
def finetune(
    context: Context,
    model: options.Model,
    task: options.Task,
    train: Train,
    out: options.OutFolder,
    folds: Folds = None,
    push: Push = None,
    report_to: options.ReportTo = None,
    json: options.Json = False,
) -> None:
    """Train a model to find entities or to label documents."""
    from geistmed import FinetuneSettings, finetune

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
    from geistmed import SearchSettings, search

    settings = options.settings(SearchSettings, context)
    with pushing(push, out):
        result = search(settings)
    if json:
        return output.say_json(result)
    output.table(
        ["trial", "rate", "batch size", "warm-up", "state", result.settings["search_metric"]],
        (
            [
                trial.number,
                f"{trial.lr:g}",
                trial.batch_size,
                f"{trial.warmup:g}",
                trial.state,
                "" if trial.value is None else trial.value,
            ]
            for trial in result.trials
        ),
    )
    output.say(f"Trial {result.settings['best_trial']} did best on the validation data.")
    _show(result)


@app.command()
@options.sharing(Splits, options.Labelled)
def baseline(
    context: Context,
    task: Annotated[str, Option(help="classify or multilabel.")],
    train: Train,
    out: options.OutFolder,
    folds: Folds = None,
    seed: Annotated[int, options.training("The same seed gives the same splits.")] = 0,
    resume: Annotated[bool, options.training("Go on with unfinished folds.", "--resume")] = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Train TF-IDF with a linear model: the score that an encoder has to beat."""
    from geistmed import BaselineSettings, baseline

    result = baseline(options.settings(BaselineSettings, context))
    if json:
        return output.say_json(result)
    show_training(result)
    output.say(f"Wrote the baseline to {result.out}.")


def _show(result: Any) -> None:
    show_training(result)
    seed = f" of seed {result.settings['seed']}" if "seeds" in result.settings else ""
    output.say(f"Wrote the model{seed} to {result.out}.")
