"""The command `extract`."""

from typing import Annotated

from typer import Argument, Context, Option, Typer

from geistmed.cli import options, output
from geistmed.errors import count_of

app = Typer()


@app.command()
@options.sharing(options.Reading, options.Computing)
def extract(
    context: Context,
    data: Annotated[list[str], Argument(help="The letters: files, folders or globs.")],
    out: Annotated[str, Option(metavar="PATH", help="A workbook (.xlsx), or a folder for CSV.")],
    terminology: Annotated[
        list[str] | None,
        Option(metavar="LABEL=FILE", help="The codes for DIAGNOSIS or DRUG. It may be repeated."),
    ] = None,
    variables: Annotated[
        str | None, Option(metavar="FILE", help="A table with the columns variable and match.")
    ] = None,
    group_column: Annotated[
        str | None, Option(help="The patient's column, or `folder` if each has a folder.")
    ] = None,
    model: Annotated[
        str | None, Option(help="A model of your own. Else the ready model `findings`.")
    ] = None,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Go past documents that cannot be read, and list them.")
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="Go on from where an interrupted run for --out stopped.")
    ] = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Make a study's tables of diagnoses, drugs and measurements from letters or reports."""
    from geistmed import ExtractSettings, extract

    result = extract(options.settings(ExtractSettings, context))
    if json:
        return output.say_json(result)
    output.table(("table", "rows"), result.rows.items())
    output.say(f"Wrote the tables of {count_of(result.documents, 'letter')} to {result.out}.")
    if result.skipped:
        skipped = count_of(len(result.skipped), "record or file", "records or files")
        output.say(f"Skipped {skipped} that could not be read.")
