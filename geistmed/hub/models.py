"""Loading a checkpoint's config and weights, checking them, and mending some stock encoders."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from geistmed import plugins
from geistmed.errors import GeistmedError, count_of
from geistmed.hub.parts import RUNTIME, Located, read_config_file, task_settings
from geistmed.modeling.configuration import AUTO_CLASSES, LongConfig

USUAL_TOKENS = 512  # for an encoder whose positions have no limit


def load_config(located: Located) -> Any:
    """Load a model's config, and refuse any model that geistmed cannot run as an encoder."""
    settings = read_config_file(located)
    kind = settings["model_type"]
    if RUNTIME in settings:
        raise GeistmedError(
            f"{located.name} is an export or a baseline, which can only predict. Give a model "
            "with an encoder's weights."
        )
    if kind not in transformers.CONFIG_MAPPING:
        raise GeistmedError(
            f"{located.name} is a '{kind}' model. Install the package that provides that kind: "
            "geistmed runs no code from a model's folder."
        )
    if settings.get("is_decoder"):
        raise GeistmedError(f"{located.name} is a decoder; only encoders work.")
    try:
        return transformers.CONFIG_MAPPING[kind].from_dict(settings)
    except ValueError as error:
        raise GeistmedError(f"{located.name}: {error}") from error


def saved_head(config: Any) -> str:
    """Return the Auto class of the head that a checkpoint was saved with."""
    saved = (config.architectures or ["ForMaskedLM"])[0].replace("ForPreTraining", "ForMaskedLM")
    matches = (auto for auto, ending in AUTO_CLASSES.items() if saved.endswith(ending))
    return next(matches, "AutoModel")


def task_for(config: Any) -> Any:
    """Return the task that a model was fine-tuned for, by geistmed or another tool, or None."""
    head, name = saved_head(config), getattr(config, "finetuning_task", None)
    if name in plugins.find("tasks") and (task := plugins.load("tasks", name)).auto_class == head:
        return task
    tasks = plugins.load_all("tasks").values()
    return next((task for task in tasks if task.auto_class == head and task.adopts(config)), None)


def drop_task_settings(config: Any) -> None:
    """Remove what a task stored in a config, for a model that gets another head."""
    for name in task_settings(vars(config)):
        delattr(config, name)


def keep_first_layers(config: Any, layers: int) -> None:
    """Change a config so that loading a model with it leaves out the later layers."""
    present = config.num_hidden_layers
    if layers > present:
        raise GeistmedError(
            f"The model has {count_of(present, 'layer')}, so --layers cannot be {layers}."
        )
    for name, value in list(vars(config).items()):
        if isinstance(value, list) and len(value) == present and name != "architectures":
            setattr(config, name, value[:layers])  # a setting with one value for each layer
    config.num_hidden_layers = layers


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence the warnings of transformers, for calls whose results geistmed checks itself."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)


def load_model(
    located: Located, config: Any, auto_class: str, must_run: bool = True
) -> tuple[Any, set[str]]:
    """Return the model in fp32, and the names of the head and pooler weights that it lacked.

    `must_run` refuses a model that cannot read geistmed's batches, before any work is spent on it.
    """
    try:
        with quiet_transformers():
            model, report = getattr(transformers, auto_class).from_pretrained(
                located.folder,
                config=config,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                trust_remote_code=False,
            )
    except Exception as error:  # each format of weights has its own for a damaged file
        reason = str(error).strip().partition("\n")[0]
        if reason.startswith("Unrecognized configuration class"):
            raise GeistmedError(
                f"{located.name} is a '{config.model_type}' model, for which transformers has no "
                f"{auto_class}. Choose another encoder."
            ) from error
        raise GeistmedError(f"The weights of {located.name} do not load: {reason}") from error
    fresh = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    if unfit := sorted(key for key in fresh if key.startswith(prefix) and "pooler" not in key):
        raise GeistmedError(
            f"The weights of {located.name} do not fit its config.json: {unfit[0]} and "
            f"{len(unfit) - 1} more are missing or have another shape."
        )
    if not isinstance(config, LongConfig):
        check_positions(model, located.name)
        mend(model)
        if must_run:
            with quiet_transformers():
                check_runs(model, located.name)
    return model, fresh


def max_tokens(model: Any) -> int:
    """Return the longest input. The RoBERTa family's positions start after its padding index."""
    positions = getattr(model.config, "max_position_embeddings", 0)
    if positions <= 0:
        return USUAL_TOKENS
    if isinstance(model.config, LongConfig):
        return positions
    padding = getattr(position_table(model), "padding_idx", None)
    return positions - (0 if padding is None else padding + 1)


def check_length(model: Any, wanted: int | None) -> int:
    """Return the row length to use, which is the model's limit unless a shorter one is wanted."""
    limit = max_tokens(model)
    if wanted is not None and wanted > limit:
        raise GeistmedError(
            f"Rows of {wanted} tokens are too long for this model, which reads {limit}. "
            "Lower --max-length, or lengthen the model with `geistmed convert`."
        )
    return wanted or limit


def check_vocabulary(model: Any, tokenizer: Any) -> None:
    """Refuse a tokenizer with more tokens than the model has embeddings."""
    if len(tokenizer) > model.config.vocab_size:
        raise GeistmedError(
            f"The tokenizer has {len(tokenizer)} tokens, but the model only "
            f"{model.config.vocab_size}. Use the tokenizer that the model was trained with."
        )


def encoder_layers(model: Any) -> list[Any]:
    """Return an encoder's layers. Whatever a family calls them, it keeps them in a list."""
    modules = model.base_model.modules()
    stacks = (module for module in modules if isinstance(module, torch.nn.ModuleList))
    return [layer for stack in stacks for layer in stack]


# The attention classes that convolve over padding too, each with the part whose output they take.
CONVOLVED = {"ConvBertSelfAttention": "conv_out_layer", "NystromformerSelfAttention": "value"}
TRIAL_LENGTHS = (7, 4)


def mend(model: Any) -> None:
    """Give a Longformer its global token, and keep padding out of convolutions."""
    if "global_attention_mask" in signature(model.base_model.forward).parameters:
        model.base_model.register_forward_pre_hook(_first_token_is_global, with_kwargs=True)
    for module in model.modules():
        if part := CONVOLVED.get(type(module).__name__):
            padding = _ZeroPadding()
            module.register_forward_pre_hook(padding.in_inputs)
            module.get_submodule(part).register_forward_hook(padding.in_outputs)


def _first_token_is_global(_: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Make the first token global, as in our models. Most stock Longformer heads would not."""
    if kwargs.get("global_attention_mask") is None:
        mask = torch.zeros_like(args[0] if args else kwargs["input_ids"])
        mask[:, 0] = 1
        kwargs["global_attention_mask"] = mask


class _ZeroPadding:
    """Hooks that show a convolution zeros after a padded row's end, as after an unpadded one's."""

    is_real: Tensor | None = None  # (rows, tokens, 1), only while the attention runs

    def in_inputs(self, _: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        hidden, mask, *others = args  # the mask is additive: (rows, 1, queries, keys)
        self.is_real = None if mask is None else mask[:, 0, 0, :, None] == 0
        return (hidden if self.is_real is None else hidden * self.is_real, mask, *others)

    def in_outputs(self, _: nn.Module, args: tuple[Any, ...], outputs: Tensor) -> Tensor:
        is_real, self.is_real = self.is_real, None
        return outputs if is_real is None else outputs * is_real


def check_runs(model: Any, name: str) -> None:
    """Refuse an encoder that cannot read a padded batch of token ids, by trying one."""
    config = model.config
    if config.model_type == "nystromformer" and (
        config.num_landmarks != config.segment_means_seq_len
    ):
        raise GeistmedError(
            f"{name} is a stock Nyströmformer, which reads only rows of exactly "
            f"{config.segment_means_seq_len} tokens. Run `geistmed convert` on it, and use the "
            "result, which reads any length."
        )
    if reason := trial_failure(model):
        raise GeistmedError(
            f"{name} is a '{config.model_type}' model that cannot read a batch of plain text "
            f"({reason}). Choose another encoder."
        )


def trial_failure(model: Any) -> str | None:
    """Run a model on a short padded batch, and return why that failed, if it did."""
    mask = (torch.arange(max(TRIAL_LENGTHS)) < torch.tensor(TRIAL_LENGTHS)[:, None]).long()
    mask = mask.to(model.device)
    try:
        # Some encoders draw random numbers even here, which must not move a seeded run.
        with torch.no_grad(), torch.random.fork_rng([]):
            model(input_ids=mask * (model.config.vocab_size - 1), attention_mask=mask)
    except Exception as error:  # each class fails in its own way
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None


def check_positions(model: Any, name: str) -> None:
    """Refuse a model that got a table of positions, though its config asks for another kind.

    transformers ignores that setting in BERT's class, and would compute something else than was
    trained. A class without such a table, as ModernBERT's, has its own kind whatever it says.
    """
    kind = getattr(model.config, "position_embedding_type", None) or "absolute"
    if kind != "absolute" and position_table(model) is not None:
        raise GeistmedError(
            f"{name} has relative positions ({kind}), which transformers no longer computes for "
            f"a '{model.config.model_type}' model."
        )


def position_table(model: Any) -> Any:
    """Return the embeddings of absolute positions, or None."""
    return getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
