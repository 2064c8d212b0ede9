"""The command `distill`."""

from typing import Annotated

from typer import Argument, Context, Option, Typer

from geistmed.cli import options, output
from geistmed.cli.results import show_metrics
from geistmed.errors import count_of

app = Typer()


class Distilling(options.Training):
    epochs: Annotated[int | None, options.training("Passes over the corpus.")] = None
    max_length: Annotated[
        int | None, Option(help="Tokens in one window. As in the teacher's training unless given.")
    ] = None
    group_column: options.GroupColumn = None
    report_to: options.ReportTo = None
    lora: Annotated[bool, Option("--lora", hidden=True)] = False  # the settings refuse it


@app.command()
@options.sharing(Distilling, options.Labelled)
def distill(
    context: Context,
    teacher: Annotated[str, Argument(help="A fine-tuned model: a folder or a Hub id.")],
    corpus: options.Corpus,
    out: options.OutFolder,
    layers: Annotated[
        int | None, Option(help="The student's layers. A third of the teacher's unless given.")
    ] = None,
    width: Annotated[
        int | None,
        Option(help="Make a narrow student of this width, such as 192. It is far faster."),
    ] = None,
    train: Annotated[
        str | None, Option(metavar="DATA", help="Labelled data, to learn its labels too.")
    ] = None,
    test: Annotated[
        str | None, Option(metavar="DATA", help="Labelled data to score both models on.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Train a smaller, faster model to predict what a fine-tuned one does, on unlabelled text."""
    from geistmed import DistillSettings, distill

    result = distill(options.settings(DistillSettings, context))
    if json:
        return output.say_json(result)
    if result.teacher_metrics:
        output.say("The teacher's scores on the test data:")
        overall = result.teacher_metrics.items()
        show_metrics({name: value for name, value in overall if not name.startswith("per_")})
        output.say("The student's scores on the test data, and its figures on held-out text:")
    show_metrics(result.metrics, result.warnings)
    kept, present = result.settings["layers"], result.settings["teacher_layers"]
    counted = count_of(kept if width else present, "layer")
    shape = f"{counted} of width {width}" if width else f"{kept} of {counted}"
    output.say(f"Wrote the student, with {shape}, to {result.out}.")
