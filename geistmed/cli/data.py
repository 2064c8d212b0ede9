"""The command `inspect`, and how it shows its counts and examples."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer

from geistmed.cli import options, output
from geistmed.errors import count_of

if TYPE_CHECKING:
    from geistmed import InspectResult

app = Typer()

MOST_LABELS, MOST_VALUES = 40, 10


@app.command()
@options.sharing(options.Labelled, options.Writing)
def inspect(
    context: Context,
    data: Annotated[str, Argument(help="A file, a folder, a zip, a glob, or hf:OWNER/NAME.")],
    task: Annotated[
        str | None, Option(help="The task whose labels every document must have.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="PATH", help="Write the documents, in any format.")
    ] = None,
    tokenizer: Annotated[
        str | None,
        Option(metavar="NAME", help="A model or tokenizer, to count tokens and not estimate them."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Show what is read from your data, before you train on it."""
    from geistmed import InspectSettings, inspect

    result = inspect(options.settings(InspectSettings, context))
    if json:
        return output.say_json(result)
    _show_counts(result)
    if result.relations:
        output.table(("relation", "count"), list(result.relations.items())[:MOST_LABELS])
    for example in result.examples:
        _show_example(example)
    if result.out:
        output.say(f"\nWrote {result.out}.")


def _show_counts(result: "InspectResult") -> None:
    output.say(f"Documents: {result.documents:,}. Labels: {len(result.labels):,}.")
    labels = list(result.labels.items())
    if labels:
        output.table(("label", "count"), labels[:MOST_LABELS])
    if rest := labels[MOST_LABELS:]:
        rarer = count_of(len(rest), "rarer label is", "rarer labels are")
        output.say(f"{rarer} not shown. --json lists them all.")
    tokens = "tokens" if result.tokenizer else "tokens (estimate)"
    output.table(
        ("length", *result.characters),
        [("characters", *result.characters.values()), (tokens, *result.tokens.values())],
    )
    basis = f"by {result.tokenizer}" if result.tokenizer else "an estimate; --tokenizer counts them"
    output.say(f"Past 512 tokens: {result.share_past_512:.1%} of the documents ({basis}).")
    output.say(f"Without a label: {result.unlabelled:,}. With an empty text: {result.empty:,}.")
    output.say(
        f"Duplicate texts: {result.duplicates:,}, "
        f"{result.conflicting_duplicates:,} of them with other labels."
    )
    if any("entities" in example for example in result.examples):
        output.say(
            f"Spans that overlap another: {result.overlapping_spans:,}. "
            f"Spans that start or end inside a word: {result.spans_inside_words:,}. "
            f"Spans with gaps: {result.spans_with_gaps:,}."
        )
    if result.attributes:
        rows = [
            (attribute, value, count)
            for attribute, counts in result.attributes.items()
            for value, count in list(counts.items())[:MOST_VALUES]
        ]
        output.table(("attribute", "value", "spans"), rows)


def _show_example(example: dict[str, Any]) -> None:
    text = example["text"]
    labels = [f"{span['text']} ({span['label']})" for span in example.get("entities", ())]
    labels += [*example.get("labels", ()), *filter(None, [example.get("label")])]
    output.say(output.plain(f"\nDocument {example['id']}", "bold"))
    lines = {"text": text, "pair": example.get("text_pair"), "labels": ", ".join(labels)}
    for name, line in lines.items():
        if line:
            output.say(f"  {name}: {' '.join(line.split())}")
