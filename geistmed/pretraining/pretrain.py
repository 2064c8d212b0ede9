"""`geistmed pretrain`."""

import logging
from dataclasses import asdict, dataclass, replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

from transformers import set_seed

from geistmed.cards.history import History, Step
from geistmed.claims import claim_folder, claiming
from geistmed.data.locations import describe, input_paths
from geistmed.errors import count_of
from geistmed.hub.locate import locate
from geistmed.hub.models import check_length, check_vocabulary, max_tokens
from geistmed.hub.parts import Located
from geistmed.hub.replacing import staged_model
from geistmed.hub.saving import save_model
from geistmed.hub.tokenizer import load_tokenizer, warn_if_umlauts_are_lost
from geistmed.inference.card_example import add_example
from geistmed.pretraining import recipes
from geistmed.pretraining.corpora import Corpus, Part, Prepared, prepare
from geistmed.pretraining.job import PretrainJob
from geistmed.pretraining.masked_model import load_masked_model, new_masked_model, untrained_tokens
from geistmed.pretraining.rows import Cache, digest
from geistmed.pretraining.settings import PretrainSettings
from geistmed.processes import holding_signals, process_rank
from geistmed.training.checkpoints import (
    Checkpoints,
    began_with,
    began_without,
    check_output,
    remove_checkpoints,
    weights_fingerprint,
)
from geistmed.training.hardware import Hardware
from geistmed.training.job import Schedule
from geistmed.training.loop import train
from geistmed.training.lora import add_lora, save_adapter
from geistmed.training.masking import Masker
from geistmed.training.packing import Packer
from geistmed.training.sharding import check_sharding, whole_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceCounts:
    """How much of one corpus served for the role "train" or "validation"."""

    source: str
    role: str
    documents: int
    words: int
    tokens: int


@dataclass(frozen=True)
class PretrainResult:
    """What `pretrain` has made.

    Example:
        >>> print(f"Perplexity fell from {result.perplexity_before} to {result.perplexity}.")

    Attributes:
        out: The model's folder.
        steps: The number of optimizer steps.
        perplexity_before: The validation perplexity at the start, or None without validation text.
        perplexity: The same at the end.
        sources: The size of each corpus. Of a stream, only the part that was read counts.
    """

    out: Path
    steps: int
    perplexity_before: float | None
    perplexity: float | None
    sources: list[SourceCounts]


@claiming()
def pretrain(settings: PretrainSettings) -> PretrainResult:
    """Train a masked language model on a corpus, from a checkpoint or from scratch.

    Args:
        settings: The starting model, the corpus, the output folder and the recipe.

    Example:
        >>> result = pretrain(PretrainSettings("deepset/gbert-base", "letters", "adapted"))
        >>> result.perplexity < result.perplexity_before
        True
    """
    inputs = input_paths(*settings.sources, settings.dev)
    out = claim_folder(settings.out, True, inputs, settings.model)
    check_output(out, settings)
    recipe = settings.overridden_recipe()
    if settings.resume and recipe.batch_size is None:  # another release may have chosen it
        recipe = replace(recipe, batch_size=began_with(out, "batch_size"))
    hardware = Hardware.choose(settings.device, settings.precision)
    check_sharding(settings.fsdp, hardware)

    located = locate(settings.model, weights=not settings.from_scratch)
    tokenizer = load_tokenizer(located)
    warn_if_umlauts_are_lost(tokenizer, located.name)
    masker = Masker(tokenizer, recipe.mask_probability, recipe.masking)
    history = History.inherit(located.folder, located.hub_id, located.revision)
    if settings.from_scratch:  # of all that went before, only the vocabulary lives on
        steps = [step for step in history.steps if step.command.startswith("tokenizer")]
        history = History(steps=steps)
    # A run that began with its new weights frozen must go on so.
    frozen = settings.resume and began_without(out, "trains new weights")
    new_tokens = None if frozen else untrained_tokens(history, tokenizer)
    start = partial(_start, settings, located, tokenizer, recipe, new_tokens)
    model = start()
    training_hardware = hardware.fastest_for(model)
    default_length = min(max_tokens(model), recipes.LENGTHS[recipe.packing])
    length = check_length(model, recipe.max_length or default_length)

    packer = Packer(tokenizer, length, recipe.packing)
    data = _prepare(settings, packer)
    recipe, schedule = _plan(replace(recipe, max_length=length), settings, data)
    chosen = {name: value for name, value in asdict(recipe).items() if name != "lora_lr"} | {
        "lora": settings.lora,
        "seed": settings.seed,
        "from_scratch": settings.from_scratch,
        "weights": list(settings.weights) or None,
        "streaming": settings.streaming,
    }
    log.info(
        "%s of %s of up to %s tokens, rate %g, on %s.",
        count_of(schedule.steps, "step"),
        count_of(schedule.batch_size, "row"),
        f"{length:,}",
        recipe.lr,
        training_hardware.describe(),
    )
    identity = chosen | {
        "data": [[part.role, part.fingerprint] for part in data.parts],
        "vocabulary": digest(sorted(tokenizer.get_vocab().items()))[:16],
        "model": weights_fingerprint(model),
    }
    checkpoints = Checkpoints(out, identity if frozen else identity | {"trains new weights": True})

    def complete(checkpoint: Path) -> None:
        tokenizer.save_pretrained(checkpoint)
        history.write(checkpoint)

    job = PretrainJob(
        data, masker, recipe, schedule, hardware, settings.seed, len(tokenizer), complete
    )
    with holding_signals():  # the loop stops at one, and a finished run is saved in spite of one
        trainer = train(job, model, settings, training_hardware, checkpoints, settings.fsdp)
        model = whole_model(trainer, model, start)
        if process_rank() == 0:
            history.steps.append(_record(job, settings, chosen, training_hardware))
            with staged_model(out) as scratch:
                if settings.lora:
                    model = save_adapter(model, scratch, located.hub_id)
                save_model(scratch, model, tokenizer, history)
            remove_checkpoints(out)
            add_example(out)

    curve = job.state["curve"]
    before, after = (curve[0][1], curve[-1][1]) if curve else (None, None)
    if curve and curve[-1][1] > curve[0][1]:
        log.warning("Validation perplexity rose. Try fewer --steps or a lower --lr.")
    return PretrainResult(out, schedule.steps, before, after, list(map(_counts, data.parts)))


def _record(
    job: PretrainJob, settings: PretrainSettings, chosen: dict[str, Any], hardware: Hardware
) -> Step:
    """Describe the finished run for the model's history."""
    metrics, name = {}, str(settings.recipe).lower()
    if curve := job.state["curve"]:
        metrics = {"perplexity_before": curve[0][1], "perplexity": curve[-1][1], "curve": curve}
    metrics["tokens_seen"] = job.state["tokens"]
    chosen = {"recipe": name if name in recipes.RECIPES else "custom", **chosen}
    records, seconds = [part.record() for part in job.data.parts], job.state["seconds"]
    return Step("pretrain", chosen, metrics, seconds, records, hardware=hardware.describe())


def _start(
    settings: PretrainSettings,
    located: Located,
    tokenizer: Any,
    recipe: recipes.Recipe,
    new_tokens: range | None,
) -> Any:
    """Return the model that the run starts from, which is the same at every call."""
    set_seed(settings.seed)
    if settings.from_scratch:
        return new_masked_model(tokenizer, settings.from_scratch, recipe.max_length, recipe.dropout)
    model, fresh = load_masked_model(located, recipe.dropout)
    check_vocabulary(model, tokenizer)
    if not settings.lora:
        return model
    return add_lora(model) if new_tokens is None else add_lora(model, fresh, new_tokens)


def _prepare(settings: PretrainSettings, packer: Packer) -> Prepared:
    cache = None if settings.streaming else Cache(settings.cache)
    corpora = [Corpus(source, settings, cache) for source in settings.sources]
    dev = Corpus(settings.dev, settings, cache) if settings.dev else None
    data = prepare(corpora, dev, settings.weights, packer)
    for part in map(_counts, data.parts):
        if part.documents:  # a stream is counted as it is read
            sizes = map(
                count_of, (part.documents, part.words, part.tokens), ("document", "word", "token")
            )
            log.info("%s (%s): %s, %s, %s", part.source, part.role, *sizes)
    if cache:
        log.info("The tokenized text is kept in %s.", cache.folder)
    return data


def _counts(part: Part) -> SourceCounts:
    counts = part.counts
    return SourceCounts(
        describe(part.source), part.role, counts.documents, counts.words, counts.tokens
    )


def _plan(
    recipe: recipes.Recipe, settings: PretrainSettings, data: Prepared
) -> tuple[recipes.Recipe, Schedule]:
    """Return the recipe with nothing left open, and its schedule."""
    assert recipe.max_length is not None
    length = recipe.max_length
    rows = sum(source.counts.rows for source in data.training)  # 0 for streams
    given_steps = settings.steps or recipe.steps
    batch_size = recipe.batch_size or recipes.default_batch_size(length, rows, given_steps)
    default_steps = ceil(recipes.PASSES * rows / batch_size) or recipes.MAX_STEPS
    steps = given_steps or min(default_steps, recipes.MAX_STEPS)
    recipe = replace(recipe.with_steps(steps), batch_size=batch_size)

    # Whole documents seldom fill a row.
    row_tokens = sum(source.counts.tokens for source in data.training) // rows if rows else length
    step_tokens = batch_size * max(row_tokens, 1)
    # Up to 20 points for the plot, as long as they take under a tenth of the time.
    validation_tokens = sum(map(len, data.validation))
    validate_every = max(ceil(steps / 20), ceil(3 * validation_tokens / step_tokens))
    warmup = recipe.warmup_steps or 0
    return recipe, Schedule(steps, warmup, batch_size, length, validate_every, recipe.decay_power)
