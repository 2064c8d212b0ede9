"""The command `corpus anonymize`."""

from typing import Annotated, Any

from typer import Context, Option, Typer

from geistmed.cli import options, output
from geistmed.cli.corpus import group
from geistmed.errors import count_of

app = Typer()  # The command joins the group `corpus`, so this module adds none at the top.

FINDING, REPLACING, CHECKING = "Finding identifiers", "Replacing and keeping", "Checking the result"


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


def _file(panel: str, text: str) -> Any:
    return _option(panel, text, metavar="FILE")


class Finding:
    """The options that say what counts as an identifier."""

    model: Annotated[
        str | None,
        _option(FINDING, "An entity model. Else the ready one, deid."),
    ] = None
    patterns_only: Annotated[
        bool, _option(FINDING, "Use no model. Most names and places stay.", "--patterns-only")
    ] = False
    min_probability: Annotated[
        float | None, _option(FINDING, "Replace a word from this probability.", metavar="P")
    ] = None
    known: Annotated[
        str | None, _file(FINDING, "A table of each patient's names, dates and numbers.")
    ] = None
    always: Annotated[
        str | None, _file(FINDING, "Staff, wards and towns that always go, one on each line.")
    ] = None
    never: Annotated[str | None, _file(FINDING, "Words that stay, one on each line.")] = None
    use_spans: Annotated[
        bool, _option(FINDING, "Replace the input's own spans, and search none.", "--use-spans")
    ] = False
    device: options.Device = "auto"
    max_length: Annotated[
        int | None, _option(FINDING, "The most tokens that the model reads at once.")
    ] = None


class Replacing:
    """The options that say what the output holds."""

    replace: Annotated[
        str, _option(REPLACING, "labels, or surrogates: made-up values and shifted dates.")
    ] = "labels"
    key: Annotated[
        str | None, _file(REPLACING, "A secret that makes runs repeat. It is made where absent.")
    ] = None
    leave: Annotated[
        list[str] | None,
        _option(REPLACING, "Do not replace this label. Repeatable.", metavar="LABEL"),
    ] = None
    keep_ids: Annotated[
        bool, _option(REPLACING, "Copy the ids, unchecked, in place of numbers.", "--keep-ids")
    ] = False
    keep_labels: Annotated[
        bool, _option(REPLACING, "Copy the documents' class labels, unchecked.", "--keep-labels")
    ] = False
    keep_column: Annotated[
        list[str] | None,
        _option(REPLACING, "Copy this column, unchecked. Repeatable.", metavar="NAME"),
    ] = None


class Checking:
    """The options with which people can check a run."""

    review: Annotated[
        str | None, _file(CHECKING, "List each replacement as CSV. It holds the identifiers.")
    ] = None
    report: Annotated[
        str | None, _file(CHECKING, "Write an HTML page of the run and the marked originals.")
    ] = None
    found: Annotated[
        str | None, _file(CHECKING, "Write the originals with the findings as spans, to correct.")
    ] = None
    gold: Annotated[
        str | None,
        _option(CHECKING, "Texts with marked identifiers: list what stays.", metavar="DATA"),
    ] = None


@group.command()
@options.sharing(Finding, Replacing, Checking, options.Labelled)
def anonymize(
    context: Context,
    corpus: options.Corpus,
    out: Annotated[
        str,
        Option(metavar="PATH", help="A JSON Lines file, or FOLDER/ for a file for each letter."),
    ],
    group_column: options.GroupColumn = None,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Leave out documents that cannot be read, and list them.")
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="Go on where an interrupted run stopped.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Replace names, dates and other identifiers. This guarantees nothing.

    It will miss some, and a text can identify a person without any of them.
    Have people check the result, and treat it as patient data until they have.
    """
    from geistmed import AnonymizeSettings, anonymize

    lists = {name: context.params[name] or () for name in ("leave", "keep_column")}
    settings = options.settings(AnonymizeSettings, context, **lists)
    result = anonymize(settings)
    if json:
        return output.say_json(result)
    output.say(f"Wrote {count_of(result.documents, 'document')} to {result.out}.")
    if result.columns:
        output.say(f"Their other columns are in {result.columns}.")
    if result.skipped:
        skipped = count_of(len(result.skipped), "record or file", "records or files")
        output.say(f"Skipped {skipped} that could not be read.")
    output.table(("replaced", "count"), list(result.replaced.items()))
    if result.review:
        output.say(f"Listed them in {result.review}, which holds the identifiers.")
    if settings.found:
        output.say(f"Marked them in {settings.found}, which holds the originals.")
    if settings.report:
        output.say(f"Wrote the report {settings.report}, which holds the originals.")
    if result.gold:
        _show_leaks(result.gold)
    output.say("This guarantees nothing: have people check the result.")


def _show_leaks(leaks: Any) -> None:
    for title, rows in (("kind", leaks.by_kind), ("gold document", leaks.by_document)):
        output.table(
            (title, "spans", "stayed, whole or in part", "characters that stayed"),
            (
                (name, counts.spans, counts.spans_stayed, f"{counts.share_stayed:.1%}")
                for name, counts in rows.items()
            ),
        )
    if leaks.stayed:
        output.table(
            ("gold document", "offset", "kind", "marked", "what stayed", "direct identifier"),
            (
                (
                    span.document,
                    span.start,
                    span.label,
                    span.text,
                    span.stayed,
                    "yes" * span.is_direct,
                )
                for span in leaks.stayed
            ),
        )
    output.say(leaks.summary())
