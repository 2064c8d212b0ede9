"""`geistmed convert`: a BERT or RoBERTa checkpoint becomes a model for long documents."""

import copy
import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from geistmed import architectures, plugins
from geistmed.cards.history import History, Step
from geistmed.claims import claim_folder, claiming
from geistmed.conversions.calibration import WAS_STORED, Calibration, open_far_heads
from geistmed.conversions.compare import largest_difference
from geistmed.conversions.long_sources import GeistmedSource
from geistmed.conversions.settings import ConvertSettings
from geistmed.conversions.sources import OFFSETS, POSITIONS, Source, Weights
from geistmed.data.locations import input_paths
from geistmed.errors import GeistmedError
from geistmed.hub.locate import locate
from geistmed.hub.models import load_config, load_model, saved_head
from geistmed.hub.parts import Located, copy_task_files, read_config_file, task_settings
from geistmed.hub.replacing import staged_model
from geistmed.hub.saving import save_model
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.modeling.farsight import GeistmedFarsightConfig
from geistmed.modeling.layers import StartsAtZero
from geistmed.training.hardware import Hardware

log = logging.getLogger(__name__)

DEFAULT_ARCHITECTURE = "farsight"
DEFAULT_LENGTH = 8192
DEFAULT_WINDOW = 512
MAX_LENGTH = 2**18
DECODER = "cls.predictions.decoder.weight"
WORD_EMBEDDINGS = "bert.embeddings.word_embeddings.weight"


@dataclass(frozen=True)
class ConvertResult:
    """What `convert` wrote, and how closely it matches its source.

    Attributes:
        out: The folder that was written.
        architecture: The model's family, such as "farsight".
        max_length: The longest document that the model reads at once, in tokens.
        max_difference: The largest difference from the source's outputs, on inputs that both read.
        notes: Where the model differs from its source on purpose, in sentences.
        calibration: The held-out losses with and without far heads, if any were calibrated.

    Example:
        >>> result = convert(ConvertSettings("deepset/gbert-base", "long-model"))
        >>> result.architecture, result.max_length
        ('farsight', 8192)
    """

    out: Path
    architecture: str
    max_length: int
    max_difference: float
    notes: list[str]
    calibration: Calibration | None = None


@claiming()
def convert(settings: ConvertSettings) -> ConvertResult:
    """Turn a BERT or RoBERTa checkpoint into a model for long documents.

    The model keeps the source's trained head, labels and tokenizer. Its outputs are compared with
    the source's, and nothing is written if they differ by more than rounding explains.

    Args:
        settings: The source, the folder to write, and the kind of model.

    Example:
        >>> result = convert(ConvertSettings("deepset/gbert-base", "long-model", max_length=4096))
        >>> model = transformers.AutoModel.from_pretrained(result.out)
    """
    started = time.monotonic()
    inputs = input_paths(settings.calibrate)
    out = claim_folder(settings.out, settings.overwrite, inputs, settings.source)
    hardware = Hardware.choose(settings.device)
    if settings.to:
        plugins.load("architectures", settings.to)  # a wrong name fails before any download
    located = locate(settings.source)
    source = _find_source(located)
    if settings.to and source.architecture not in (None, settings.to):
        raise GeistmedError(
            f"{located.name} is a {source.architecture} and can only stay one. "
            f"For a {settings.to}, convert the BERT or RoBERTa model that it came from."
        )
    architecture = source.architecture or settings.to or DEFAULT_ARCHITECTURE
    config_class = plugins.load("architectures", architecture)
    is_farsight = issubclass(config_class, GeistmedFarsightConfig)
    if settings.asks_for_far_heads and not is_farsight:
        raise GeistmedError("--calibrate and --far-heads are for a farsight model: --to farsight.")
    history = History.inherit(located.folder, located.hub_id, located.revision)
    tokenizer = load_tokenizer(located)

    original, auto_class, weights = _load_source(located)
    weights = source.weights(original.config, weights)
    period = source_length = len(weights[POSITIONS])
    if isinstance(source, GeistmedSource):
        source_length = original.config.max_position_embeddings
    fields = source.settings(original.config, auto_class) | task_settings(original.config.to_dict())
    fields["max_position_embeddings"] = _max_length(settings, source_length)
    fields["position_period"] = period
    fields |= _window_fields(settings, fields, period, config_class.tiles_positions)
    fields["add_pooler"] = "bert.pooler.dense.weight" in weights
    decoder = weights.get(DECODER, weights[WORD_EMBEDDINGS])
    fields["tie_word_embeddings"] = torch.equal(decoder, weights[WORD_EMBEDDINGS])
    if is_farsight:
        fields["sep_token_id"] = tokenizer.sep_token_id
    try:
        config = config_class(**fields)
    except ValueError as error:
        raise GeistmedError(str(error)) from error
    model = _build_model(config, auto_class, weights)

    difference = largest_difference(original, model, source.probes(original.config, source_length))
    notes, max_length = source.notes(original.config), config.max_position_embeddings
    recorded = {
        "source_type": original.config.model_type,
        "architecture": architecture,
        "max_length": max_length,
        "window": config.attention_window,
        "full_attention_limit": config.full_attention_limit,
    }
    step = Step("convert", recorded, {"max_difference": difference}, 0.0, [], notes)
    calibration = None
    if is_farsight:
        calibration = open_far_heads(model, tokenizer, settings, hardware, step)
    step.seconds = time.monotonic() - started
    history.steps.append(step)
    with staged_model(out) as scratch:
        copy_task_files(located.folder, scratch)
        save_model(scratch, model, tokenizer, history)
    if calibration and calibration.stored:  # of this run, and so not for the model's card
        notes = [*notes, WAS_STORED]
    return ConvertResult(out, architecture, max_length, difference, notes, calibration)


def _find_source(located: Located) -> Source:
    model_type = read_config_file(located)["model_type"]
    if architecture := architectures.name_of(model_type):
        return GeistmedSource(architecture=architecture)
    if model_type not in plugins.find("sources"):
        raise GeistmedError(
            f"{located.name} is a '{model_type}' model, which cannot be converted. The supported "
            f"sources are {', '.join(plugins.find('sources'))} and geistmed's own models."
        )
    return plugins.load("sources", model_type)


def _load_source(located: Located) -> tuple[Any, str, Weights]:
    """Return the source with its trained head, that head's Auto class, and all trained weights."""
    config = load_config(located)
    auto_class = saved_head(config)
    # A head's class may leave out a pooler that the checkpoint has.
    model, untrained = load_model(located, copy.deepcopy(config), "AutoModel", must_run=False)
    weights = {
        f"bert.{key}": value for key, value in model.state_dict().items() if key not in untrained
    }
    if auto_class == "AutoModel":
        if not config.architectures[0].endswith("Model"):
            log.warning("The head of %s has no counterpart here.", config.architectures[0])
        return model, auto_class, weights

    with_head, untrained = load_model(located, config, auto_class, must_run=False)
    if untrained:
        log.warning("%s holds no trained head, so only its encoder is converted.", located.name)
        return model, "AutoModel", weights
    prefix = f"{with_head.base_model_prefix}."
    head = {
        key: value for key, value in with_head.state_dict().items() if not key.startswith(prefix)
    }
    return with_head, auto_class, weights | head


def _max_length(settings: ConvertSettings, source_length: int) -> int:
    if settings.max_length is None:
        return max(DEFAULT_LENGTH, source_length)
    if not source_length <= settings.max_length <= MAX_LENGTH:
        raise GeistmedError(
            f"--max-length must be between the source's {source_length} tokens and {MAX_LENGTH}, "
            f"and not {settings.max_length}."
        )
    return settings.max_length


def _window_fields(
    settings: ConvertSettings, present: dict[str, Any], period: int, tiles_positions: bool
) -> dict[str, Any]:
    """Return the config's fields for the window. A source that has a window keeps it."""
    if "attention_window" in present:
        trained = present["attention_window"]
        in_every_layer = [settings.window] * present["num_hidden_layers"]
        if settings.window is not None and trained not in (settings.window, in_every_layer):
            raise GeistmedError(f"This model's window is {trained}, and stays. Leave out --window.")
        return {}

    window = settings.window
    if window is None:
        window = min(DEFAULT_WINDOW, period - period % 2)
    if window > period and tiles_positions:
        log.warning(
            "A window of %d sees some of the source's %d positions twice. Long documents will "
            "do badly until the model is pretrained on them.",
            window,
            period,
        )
    elif window == 0 and settings.to == "nystromformer":
        log.warning("With no window, long documents will do badly until it is pretrained on them.")
    return {"attention_window": window, "full_attention_limit": period}


def _build_model(config: Any, auto_class: str, weights: Weights) -> Any:
    """Return the long model with the source's weights, and with its new modules at zero."""
    with torch.device("meta"):
        model = getattr(transformers, auto_class).from_config(config, trust_remote_code=False)
    prefix = "bert." if auto_class == "AutoModel" else ""
    if OFFSETS in weights:
        weights[OFFSETS] = _lengthen_offsets(weights[OFFSETS], config)
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(path, recurse=False):
            if isinstance(module, StartsAtZero):
                weights.setdefault(prefix + name, torch.zeros(parameter.shape))
    # Strict, so that nothing is left random and nothing trained is left out.
    state = {key.removeprefix(prefix): value for key, value in weights.items()}
    model.load_state_dict(state, strict=True, assign=True)
    model.tie_weights()
    return model


def _lengthen_offsets(offsets: torch.Tensor, config: Any) -> torch.Tensor:
    """Keep the trained position offsets, and repeat them in step with the tiled rows."""
    period = config.position_period
    length = period + len(offsets) - 1
    position = torch.arange(period - 1, config.max_position_embeddings)
    position = torch.where(position < length, position, position % (length // period * period))
    return offsets[(position - period + 1).clamp(min=0)]
