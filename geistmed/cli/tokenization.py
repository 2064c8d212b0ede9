"""The commands `fertility`, `tokenizer train` and `tokenizer extend`."""

from typing import Annotated

from typer import Context, Option, Typer

from geistmed.cli import options, output
from geistmed.errors import count_of

app = Typer()
group = Typer(no_args_is_help=True, help="Learn a vocabulary, or add to a model's.")
app.add_typer(group, name="tokenizer")

MinWordCount = Annotated[
    int, Option(help="Learn only from words that this many documents, or patients, share.")
]
MinCharacterCount = Annotated[int, Option(help="A character that is seen less often is left out.")]


@app.command()
@options.sharing(options.Reading)
def fertility(
    context: Context,
    corpus: options.Corpus,
    tokenizers: Annotated[
        list[str],
        Option("--tokenizer", metavar="NAME", help="A folder or a Hub id. Repeat it to compare."),
    ],
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Draw the result, as .png, .svg or .pdf.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Compare how many pieces tokenizers make of a word."""
    from geistmed import FertilitySettings, fertility

    result = fertility(options.settings(FertilitySettings, context))
    if json:
        return output.say_json(result)
    measured = result.tokenizers
    output.say(f"{count_of(result.words, 'word')} in {count_of(result.documents, 'document')}.")
    header = ("tokenizer", "fertility", "95% interval", "words split", "unknown tokens")
    rows = [
        (
            tokenizer.name,
            f"{tokenizer.fertility:.3f}",
            "{:.3f}-{:.3f}".format(*tokenizer.interval) if tokenizer.interval else "",
            f"{tokenizer.split_share:.1%}",
            f"{tokenizer.unknown_rate:.2%}",
            f"{tokenizer.characters_per_token:.2f}",
            f"{tokenizer.over_512:.1%}",
            f"{tokenizer.over_8192:.1%}",
        )
        for tokenizer in measured
    ]
    output.table((*header, "characters per token", "over 512", "over 8,192"), rows)
    if len(corpora := measured[0].by_corpus) > 1:
        by_corpus = [
            (name, *(f"{tokenizer.by_corpus[name]:.3f}" for tokenizer in measured))
            for name in corpora
        ]
        output.table(("corpus", *(tokenizer.name for tokenizer in measured)), by_corpus)
    for tokenizer in measured:
        if tokenizer.worst_words:
            output.say(f"Frequent words that {tokenizer.name} splits worst:")
            words = [
                (word.word, word.count, " ".join(word.pieces)) for word in tokenizer.worst_words
            ]
            output.table(("word", "count", "pieces"), words)
    if result.plot:
        output.say(f"Drew {result.plot}.")


@group.command()
@options.sharing(options.Reading)
def train(
    context: Context,
    corpus: options.Corpus,
    out: options.OutFolder,
    kind: Annotated[str, Option(help="wordpiece, or bpe for byte-level BPE.")] = "wordpiece",
    vocab_size: Annotated[int, Option(help="The most pieces, special tokens included.")] = 30_000,
    min_word_count: MinWordCount = 20,
    min_character_count: MinCharacterCount = 3,
    group_column: options.GroupColumn = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Learn a cased vocabulary, for pretraining from scratch."""
    from geistmed import TrainTokenizerSettings, train_tokenizer

    result = train_tokenizer(options.settings(TrainTokenizerSettings, context))
    if json:
        return output.say_json(result)
    output.say(f"Wrote a {result.kind} tokenizer of {result.vocab_size:,} pieces to {result.out}.")
    output.say(f"Fertility on this corpus: {result.fertility:.3f}")


@group.command()
@options.sharing(options.Reading)
def extend(
    context: Context,
    model: options.Model,
    corpus: options.Corpus,
    out: options.OutFolder,
    pieces: Annotated[int, Option(help="The most pieces to add.")] = 3000,
    min_word_count: MinWordCount = 20,
    min_character_count: MinCharacterCount = 3,
    group_column: options.GroupColumn = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Add a corpus's pieces to a model, as real subwords."""
    from geistmed import ExtendTokenizerSettings, extend_tokenizer

    result = extend_tokenizer(options.settings(ExtendTokenizerSettings, context))
    if json:
        return output.say_json(result)
    before, after = result.fertility_before, result.fertility_after
    output.say(f"Wrote a model with {count_of(result.added, 'new piece')} to {result.out}.")
    output.say(f"Fertility on this corpus: {before:.3f} before, {after:.3f} after")
    output.say("The new pieces are untrained: run `geistmed pretrain` on this model next.")
