"""The group `corpus`, with the commands `clean` and `dedup`."""

from typing import Annotated

from typer import Context, Option, Typer

from geistmed.cli import options, output
from geistmed.errors import count_of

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
        int,
        Option(help="Remove characters seen less often. In a small corpus, that changes doses."),
    ] = 0,
    require_stop_word: Annotated[
        bool,
        Option(
            "--require-stop-word",
            help="Drop sentences with no German stop word, such as 'Z.n. Hüft-TEP links.'",
        ),
    ] = False,
    json: options.Json = False,
) -> None:
    """Drop short texts, and on request rare characters and sentences that are not prose."""
    from geistmed import CleanSettings, clean

    result = clean(options.settings(CleanSettings, context))
    if json:
        return output.say_json(result)
    output.say(
        f"Wrote {result.kept:,} of {count_of(result.documents, 'document')} to {result.out}."
    )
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
    from geistmed import DedupSettings, dedup

    result = dedup(options.settings(DedupSettings, context, against=against or None))
    if json:
        return output.say_json(result)
    output.say(
        f"Wrote {result.kept:,} of {count_of(result.documents, 'document')} to {result.out}."
    )
    output.say(f"Removed {result.duplicates:,} near-duplicates (method: {result.method}).")
    if against:
        output.say(f"Removed {result.like_against:,} that resemble {', '.join(against)}.")
    if result.pairs:
        output.say(f"Listed the pairs in {result.pairs}.")
