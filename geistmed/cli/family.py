"""The commands that make the family's models: converting, pretraining and fine-tuning."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from typing import Any

import geistmed
from geistmed.cli.command import LABELS, PATIENTS, Panel
from geistmed.cli.inference import show_metrics
from geistmed.cli.output import say, say_warning, table
from geistmed.cli.publishing import PushingSettings, pushing
from geistmed.errors import GeistmedError, count_of

CONVERTING = Panel("The model family: converting")
PRETRAINING = Panel("The model family: pretraining")
FINETUNING = Panel("The model family: fine-tuning")

SHOWN_CHARACTERS = 60


@CONVERTING.command("convert SOURCE OUT", without=LABELS + PATIENTS)
def convert(settings: geistmed.ConvertSettings) -> object:
    """Turn a BERT or RoBERTa checkpoint into a model for long documents."""
    result = geistmed.convert(settings)
    say(f"Wrote a {result.architecture} for {result.max_length:,} tokens to {result.out}.")
    say(f"Largest difference from the source's outputs: {result.max_difference:.1e}")
    if calibration := result.calibration:
        say(
            f"Held-out masked-word loss: {calibration.loss_in_windows:.3f} in windows, "
            f"{calibration.loss_with_far_heads:.3f} with far heads (standard error of the "
            f"difference {calibration.standard_error:.3f}). "
            f"Far heads kept: {calibration.far_heads}."
        )
    for note in result.notes:
        say(note)
    return result


@CONVERTING.command("export MODEL OUT", without=LABELS + PATIENTS)
def export(settings: geistmed.ExportSettings) -> object:
    """Write a model for ONNX Runtime, or a Longformer as a stock checkpoint."""
    result = geistmed.export(settings)
    kind = "an ONNX model" if settings.to.lower() == "onnx" else "a stock Longformer"
    say(f"Wrote {kind} to {result.out}.")
    say(f"Largest difference from the model's outputs in fp32: {result.max_difference:.1e}")
    if result.agreement is not None:
        say(f"In int8, {result.agreement:.1%} of the predictions agree with the model's.")
    for note in result.notes:
        say(note)
    return result


@PRETRAINING.command("pretrain MODEL CORPUS...", without=LABELS)
def pretrain(settings: geistmed.PretrainSettings, afterwards: PushingSettings) -> object:
    """Train a model further on your own text, with whole-word masking."""
    with pushing(afterwards.push, settings.out):
        result = geistmed.pretrain(settings)
    table(("source", "use", "documents", "words", "tokens"), map(astuple, result.sources))
    if result.perplexity is not None:
        say(
            f"Validation perplexity: {result.perplexity_before:.2f} before, "
            f"{result.perplexity:.2f} after {count_of(result.steps, 'step')}."
        )
    say(f"Wrote the model to {result.out}.")
    return result


@dataclass(frozen=True)
class RecipeSettings:
    """Which recipe `recipe` prints.

    Attributes:
        name: default, long-documents, geistbert, medbert-phase1, medbert-phase2, or a file.
    """

    name: str = "default"


@PRETRAINING.command("recipe [NAME]")
def recipe(settings: RecipeSettings) -> object:
    """Print a pretraining recipe, as a file to copy and change."""
    from geistmed.pretraining.recipes import load_recipe

    result = load_recipe(settings.name)
    say(result.to_toml())
    return result


@PRETRAINING.command("corpus clean CORPUS...", without=LABELS + PATIENTS)
def clean(settings: geistmed.CleanSettings) -> object:
    """Drop short texts, and on request rare characters and sentences that are not prose."""
    result = geistmed.clean(settings)
    say(f"Wrote {result.kept:,} of {count_of(result.documents, 'document')} to {result.out}.")
    rows = [
        ("short documents", result.short_documents),
        ("rare characters", result.rare_characters),
        ("sentences without a stop word", result.sentences_without_stop_word),
    ]
    table(("removed", "count"), rows)
    if rare := result.removed_characters:
        shown = " ".join(repr(letter)[1:-1] for letter in rare[:SHOWN_CHARACTERS])
        rest = " and more, which --json lists" if len(rare) > SHOWN_CHARACTERS else ""
        say(f"Rare characters: {shown}{rest}")
    return result


@PRETRAINING.command("corpus dedup CORPUS...", without=LABELS + PATIENTS)
def dedup(settings: geistmed.DedupSettings) -> object:
    """Remove near-duplicates, keeping the first."""
    result = geistmed.dedup(settings)
    say(f"Wrote {result.kept:,} of {count_of(result.documents, 'document')} to {result.out}.")
    say(f"Removed {result.duplicates:,} near-duplicates (method: {result.method}).")
    if against := settings.against:
        names = ", ".join(map(str, against)) if isinstance(against, list) else against
        say(f"Removed {result.like_against:,} that resemble {names}.")
    if result.pairs:
        say(f"Listed the pairs in {result.pairs}.")
    return result


@PRETRAINING.command("tokenizer train CORPUS...", without=LABELS)
def train_tokenizer(settings: geistmed.TrainTokenizerSettings) -> object:
    """Learn a cased vocabulary, for pretraining from scratch."""
    result = geistmed.train_tokenizer(settings)
    say(f"Wrote a {result.kind} tokenizer of {result.vocab_size:,} pieces to {result.out}.")
    say(f"Fertility on this corpus: {result.fertility:.3f}")
    return result


@PRETRAINING.command("tokenizer extend MODEL CORPUS...", without=LABELS)
def extend_tokenizer(settings: geistmed.ExtendTokenizerSettings) -> object:
    """Add a corpus's pieces to a model, as real subwords."""
    result = geistmed.extend_tokenizer(settings)
    before, after = result.fertility_before, result.fertility_after
    say(f"Wrote a model with {count_of(result.added, 'new piece')} to {result.out}.")
    say(f"Fertility on this corpus: {before:.3f} before, {after:.3f} after")
    say("The new pieces are untrained: run `geistmed pretrain` on this model next.")
    return result


@PRETRAINING.command("fertility CORPUS...", without=LABELS + PATIENTS)
def fertility(settings: geistmed.FertilitySettings) -> object:
    """Compare how many pieces tokenizers make of a word."""
    result = geistmed.fertility(settings)
    measured = result.tokenizers
    say(f"{count_of(result.words, 'word')} in {count_of(result.documents, 'document')}.")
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
    table((*header, "characters per token", "over 512", "over 8,192"), rows)
    if len(corpora := measured[0].by_corpus) > 1:
        by_corpus = [
            (name, *(f"{tokenizer.by_corpus[name]:.3f}" for tokenizer in measured))
            for name in corpora
        ]
        table(("corpus", *(tokenizer.name for tokenizer in measured)), by_corpus)
    for tokenizer in measured:
        if tokenizer.worst_words:
            say(f"Frequent words that {tokenizer.name} splits worst:")
            words = [
                (word.word, word.count, " ".join(word.pieces)) for word in tokenizer.worst_words
            ]
            table(("word", "count", "pieces"), words)
    if result.plot:
        say(f"Drew {result.plot}.")
    return result


@FINETUNING.command("finetune MODEL")
def finetune(settings: geistmed.FinetuneSettings, afterwards: PushingSettings) -> object:
    """Train a model to find entities or to label documents."""
    with pushing(afterwards.push, settings.out):
        result = geistmed.finetune(settings)
    _show_training(result, "model")
    return result


@FINETUNING.command("search MODEL", without=("folds", "report_to"))
def search(settings: geistmed.SearchSettings, afterwards: PushingSettings) -> object:
    """Fine-tune with many rates, batch sizes and warm-ups, and keep the best model."""
    with pushing(afterwards.push, settings.out):
        result = geistmed.search(settings)
    table(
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
    say(f"Trial {result.settings['best_trial']} did best on the validation data.")
    _show_training(result, "model")
    return result


@FINETUNING.command("baseline")
def baseline(settings: geistmed.BaselineSettings) -> object:
    """Train TF-IDF with a linear model: the score that an encoder has to beat."""
    result = geistmed.baseline(settings)
    _show_training(result, "baseline")
    return result


def _show_training(result: Any, noun: str) -> None:
    """Print a training's scores, on which data they were measured, and where its model is."""
    if result.folds:
        say("Cross-validation on the training data:")
        rows = ([name, spread["mean"], spread["std"]] for name, spread in result.folds.items())
        table(["metric", "mean of folds", "deviation"], rows)
    if result.scored_on:
        say(f"Scores on the {result.scored_on} data:")
        show_metrics(result.metrics, result.warnings)
    if result.scored_on == "validation":
        say("The model was chosen on this data. For scores to report, give --test.")
    seed = f" of seed {result.settings['seed']}" if "seeds" in result.settings else ""
    say(f"Wrote the {noun}{seed} to {result.out}.")


@FINETUNING.command("distill TEACHER CORPUS...", without=("lora",))
def distill(settings: geistmed.DistillSettings) -> object:
    """Train a smaller, faster model to predict what a fine-tuned one does, on unlabelled text."""
    result = geistmed.distill(settings)
    if result.teacher_metrics:
        say("The teacher's scores on the test data:")
        overall = result.teacher_metrics.items()
        show_metrics({name: value for name, value in overall if not name.startswith("per_")})
        say("The student's scores on the test data, and its figures on held-out text:")
    show_metrics(result.metrics, result.warnings)
    kept, present = result.settings["layers"], result.settings["teacher_layers"]
    counted = count_of(kept if settings.width else present, "layer")
    shape = f"{counted} of width {settings.width}" if settings.width else f"{kept} of {counted}"
    say(f"Wrote the student, with {shape}, to {result.out}.")
    return result


def _report_failed_runs(result: geistmed.BenchmarkResult) -> None:
    if result.failures:
        advice = "The other runs are stored, and --resume tries the failed ones again."
        raise GeistmedError("\n".join([*result.failures, advice]))


@FINETUNING.command("benchmark SUITE MODELS...", after=_report_failed_runs)
def benchmark(settings: geistmed.BenchmarkSettings) -> object:
    """Fine-tune and score several models on a suite of tasks, and write the table."""
    from geistmed.cards.markdown import duration
    from geistmed.finetuning.benchmarking import table as written

    result = geistmed.benchmark(settings)
    if settings.dry_run:
        estimate = duration(result.estimated_seconds)
        say(f"All is in order. Runs to do: {result.planned_runs:,}, in roughly {estimate}.")
        return result
    rows = (
        [
            cell.task,
            cell.metric,
            cell.model,
            written.score_text(cell),
            written.difference_text(cell),
        ]
        for cell in result.results
    )
    table(["task", "metric", "model", "mean ± deviation", "minus the first (95% interval)"], rows)
    concerned: dict[tuple[str, str], list[str]] = {}
    for cell in result.results:
        for warning in cell.warnings:
            concerned.setdefault((cell.task, warning), []).append(cell.model)
    for (task, warning), models in concerned.items():
        say_warning(f"{', '.join(models)} on {task}: {warning}")
    files = f"{written.MARKDOWN_FILE}, {written.CSV_FILE} and {written.PLOT_FILE}"
    say(f"Wrote {files} to {result.out}.")
    return result
