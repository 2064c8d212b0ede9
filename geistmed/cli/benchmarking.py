"""The command `benchmark`."""

from typing import Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

from geistmed.cli import options, output

app = Typer()


@app.command()
@options.sharing(options.Computing)
def benchmark(
    context: Context,
    suite: Annotated[
        str, Argument(help="A TOML file of tasks, or a shipped suite: medbert or geistbert.")
    ],
    models: Annotated[
        list[str], Argument(help="Model folders or Hub ids. The others are set against the first.")
    ],
    out: options.OutFolder,
    seeds: Annotated[
        int | None, Option(help="Runs for each model and task. Else the suite's, or 3.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="TASK", help="Run only this task. It may be repeated.")
    ] = None,
    data: Annotated[
        str | None, Option(metavar="DIR", help="Where the suite's paths start. Else at its file.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only check the data and models, and estimate the time.")
    ] = False,
    cards: Annotated[
        bool, Option("--cards/--no-cards", help="Add the results to the local models' cards.")
    ] = True,
    resume: Annotated[
        bool, Option("--resume", help="Keep the runs in --out, and do only the missing ones.")
    ] = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Fine-tune and score several models on a suite of tasks, and write the table."""
    from geistmed import BenchmarkSettings, benchmark
    from geistmed.cards.markdown import duration

    result = benchmark(options.settings(BenchmarkSettings, context))
    if json:
        output.say_json(result)
    elif dry_run:
        estimate = duration(result.estimated_seconds)
        output.say(f"All is in order. Runs to do: {result.planned_runs:,}, in roughly {estimate}.")
    else:
        _show(result)
    if result.failures:
        advice = "The other runs are stored, and --resume tries the failed ones again."
        output.fail("\n".join([*result.failures, advice]))
        raise Exit(1)


def _show(result: Any) -> None:
    from geistmed.finetuning.benchmarking import table

    output.table(
        ["task", "metric", "model", "mean ± deviation", "minus the first (95% interval)"],
        (
            [
                cell.task,
                cell.metric,
                cell.model,
                table.score_text(cell),
                table.difference_text(cell),
            ]
            for cell in result.results
        ),
    )
    concerned: dict[tuple[str, str], list[str]] = {}
    for cell in result.results:
        for warning in cell.warnings:
            concerned.setdefault((cell.task, warning), []).append(cell.model)
    for (task, warning), models in concerned.items():
        subject = f"{', '.join(models)} on {task}"
        output.say(output.plain("Warning: ", "yellow") + output.plain(f"{subject}: {warning}"))
    files = f"{table.MARKDOWN_FILE}, {table.CSV_FILE} and {table.PLOT_FILE}"
    output.say(f"Wrote {files} to {result.out}.")
