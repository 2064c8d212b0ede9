"""`corpus`."""

from typing import Annotated, Any

from typer import Context, Option, Typer

from geistmed.cli import options, output

app = Typer()
group = Typer(no_args_is_help=True, help="Clean, deduplicate or anonymize a corpus.")
app.add_typer(group, name="corpus")

Out = Annotated[str, Option(metavar="FILE", help="The JSON Lines file to write.")]

SHOWN_CHARACTERS = 60


@group.command()
@options.sharing(options.Reading)
def clean(
    context: Context,
    corpus: options.Corpus,
    out: Out,
    min_length: Annotated[int, Option(help="Drop texts of fewer characters. 0 drops none.")] = 100,
    min_character_count: Annotated[
        int, Option(help="Remove characters that are seen less often. 0 removes none.")
    ] = 3,
    require_stop_word: Annotated[
        bool,
        Option(
            "--require-stop-word",
            help="Drop sentences with no German stop word, such as 'Z.n. Hüft-TEP links.'",
        ),
    ] = False,
    json: options.Json = False,
) -> None:
    """Drop short texts and rare characters."""
    from geistmed.corpus.clean import CleanSettings, clean

    result = clean(options.settings(CleanSettings, context))
    if json:
        return output.say_json(result)
    output.say(f"Wrote {result.kept:,} of {result.documents:,} documents to {result.out}.")
    rows = [
        ("short documents", result.short_documents),
        ("rare characters", result.rare_characters),
        ("sentences without a stop word", result.sentences_without_stop_word),
    ]
    output.table(("removed", "count"), rows)
    if rare := result.removed_characters:
        shown = " ".join(repr(letter)[1:-1] for letter in rare[:SHOWN_CHARACTERS])
        rest = " and more, which --json lists" if len(rare) > SHOWN_CHARACTERS else ""
        output.say(f"Rare characters: {shown}{rest}")


@group.command()
@options.sharing(options.Reading)
def dedup(
    context: Context,
    corpus: options.Corpus,
    out: Out,
    threshold: Annotated[float, Option(help="The highest cosine similarity that stays.")] = 0.75,
    method: Annotated[
        str, Option(help="exact, minhash, or auto, which is exact up to 20,000 documents.")
    ] = "auto",
    against: Annotated[
        list[str] | None,
        Option(metavar="CORPUS", help="Also remove what resembles this test set. Repeatable."),
    ] = None,
    pairs: Annotated[
        str | None, Option(metavar="FILE", help="List what was removed, and why, as CSV.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Remove near-duplicates, keeping the first."""
    from geistmed.corpus.dedup import DedupSettings, dedup

    result = dedup(options.settings(DedupSettings, context, against=against or ()))
    if json:
        return output.say_json(result)
    output.say(f"Wrote {result.kept:,} of {result.documents:,} documents to {result.out}.")
    output.say(f"Removed {result.duplicates:,} near-duplicates (method: {result.method}).")
    if against:
        output.say(f"Removed {result.like_against:,} that resemble {', '.join(against)}.")
    if result.pairs:
        output.say(f"Listed the pairs in {result.pairs}.")


@group.command()
@options.sharing(options.Labelled)
def anonymize(
    context: Context,
    corpus: options.Corpus,
    out: Out,
    model: Annotated[
        str | None, Option(help="An entity model. Without one, only patterns apply.")
    ] = None,
    review: Annotated[
        str | None,
        Option(metavar="FILE", help="List each replacement as CSV. It holds the identifiers."),
    ] = None,
    leave: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help="Do not replace entities with this label. Repeatable."),
    ] = None,
    keep_ids: Annotated[
        bool, Option("--keep-ids", help="Copy the ids, unchecked, instead of numbering anew.")
    ] = False,
    keep_labels: Annotated[
        bool, Option("--keep-labels", help="Copy the documents' class labels, unchecked.")
    ] = False,
    replace: Annotated[
        str, Option(help="labels, or surrogates: made-up names and numbers, and shifted dates.")
    ] = "labels",
    key: Annotated[
        str | None,
        Option(metavar="FILE", help="A secret that makes runs repeat. It is made where absent."),
    ] = None,
    group_column: options.GroupColumn = None,
    known: Annotated[
        str | None,
        Option(metavar="FILE", help="A table of each patient's names, dates and numbers."),
    ] = None,
    found: Annotated[
        str | None,
        Option(metavar="FILE", help="Write the originals with the findings as spans, to correct."),
    ] = None,
    use_spans: Annotated[
        bool, Option("--use-spans", help="Replace the input's own spans, and apply no patterns.")
    ] = False,
    gold: Annotated[
        str | None, Option(metavar="DATA", help="Texts with marked identifiers: report what stays.")
    ] = None,
    device: options.Device = "auto",
    max_length: Annotated[
        int | None, Option(help="The most tokens that the model reads at once.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Replace names, dates and other identifiers. This guarantees nothing.

    It will miss some, and a text can identify a person without any of them.
    Have people check the result, and treat it as patient data until they have.
    """
    from geistmed.corpus.anonymize import AnonymizeSettings, anonymize

    result = anonymize(options.settings(AnonymizeSettings, context, leave=leave or ()))
    if json:
        return output.say_json(result)
    output.say(f"Wrote {result.documents:,} documents to {result.out}.")
    output.table(("replaced", "count"), list(result.replaced.items()))
    if result.review:
        output.say(f"Listed them in {result.review}, which holds the identifiers.")
    if found:
        output.say(f"Marked them in {found}, which holds the originals.")
    if result.gold:
        _show_leaks(result.gold)
    output.say("This guarantees nothing: have people check the result.")


def _show_leaks(leaks: Any) -> None:
    for title, rows in (("kind", leaks.by_kind), ("gold document", leaks.by_document)):
        output.table(
            (title, "spans", "stayed, whole or in part", "characters that stayed"),
            (
                (x, own.spans, own.spans_stayed, f"{own.share_stayed:.1%}")
                for x, own in rows.items()
            ),
        )
    output.say(
        f"Of {leaks.spans:,} marked spans, {leaks.spans_stayed:,} stayed whole or in part, with "
        f"{leaks.share_stayed:.1%} of the marked characters. "
        f"{leaks.share_other_replaced:.2%} of the other text was replaced."
    )
