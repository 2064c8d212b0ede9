"""Loading a checkpoint's config and weights, and the checks that go with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from geistmed import plugins
from geistmed.errors import GeistmedError, count_of
from geistmed.hub.kinds import read_config_file
from geistmed.hub.parts import RUNTIME, Located, task_settings
from geistmed.hub.stock_encoders import check_positions, check_runs, mend, position_table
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
