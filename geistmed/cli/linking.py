"""The command `link`."""

import os
from typing import Annotated

from typer import Argument, Context, Option, Typer

from geistmed.cli import options, output
from geistmed.errors import count_of

app = Typer()


@app.command()
@options.sharing(options.Labelled, options.Writing)
def link(
    context: Context,
    data: Annotated[list[str], Argument(help="Documents with spans, such as predict writes.")],
    terminology: Annotated[
        list[str],
        Option(
            metavar="LABEL=FILE",
            help="The codes for the spans of a label. Give one or more. "
            "FILE:code=COLUMN:name=COLUMN names a table's columns.",
        ),
    ],
    out: Annotated[str, Option(metavar="PATH", help="The file or folder to write.")],
    top: Annotated[int, Option(metavar="K", help="Give each span K candidates.")] = 5,
    coded: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="Further documents whose coded spans serve as synonyms."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Give each span a code from your own terminology, such as ICD-10-GM or ATC."""
    from geistmed import LinkSettings, link

    # In `--terminology A=a.csv B=b.csv`, the parser takes the second pair for data.
    pairs = [name for name in data[1:] if "=" in name and not os.path.exists(name)]
    settings = options.settings(
        LinkSettings,
        context,
        data=[name for name in data if name not in pairs],
        terminology=[*terminology, *pairs],
        coded=coded or None,
    )
    result = link(settings)
    if json:
        return output.say_json(result)
    counts = (result.linked, result.kept, result.ambiguous, result.unmatched)
    output.table(
        ("label", "given a code", "had a code", "several are equally near", "none is sure"),
        [(label, *(count[label] for count in counts)) for label in result.linked],
    )
    output.say(f"Wrote {count_of(result.documents, 'document')} to {result.out}.")
