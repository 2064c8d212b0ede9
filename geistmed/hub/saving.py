"""Writing a model's folder, with its weights, tokenizer, history and card."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from geistmed.cards.card import write_card
from geistmed.cards.history import History
from geistmed.cards.privacy import forget_paths
from geistmed.errors import GeistmedError
from geistmed.hub.models import drop_task_settings, max_tokens, saved_head, task_for
from geistmed.hub.parts import SIBLING
from geistmed.modeling.configuration import LongConfig

OUR_MODULE = re.compile(r"^(\s*)from geistmed\.modeling\.(\w+) import", re.MULTILINE)


def save_model(
    folder: Path,
    model: Any,
    tokenizer: Any,
    history: History,
    state_dict: dict[str, Any] | None = None,
) -> None:
    """Write a model with its tokenizer, its history and its card."""
    config = model.config
    config.architectures = [type(model).__name__]
    task = task_for(config)
    if saved_head(config) == "AutoModelForMaskedLM":  # pretraining has replaced any task's head
        drop_task_settings(config)
    history.remote_code = isinstance(config, LongConfig)
    if not history.remote_code:
        # The source's own code was never run or copied, so nothing may point to it.
        vars(config).pop("auto_map", None)
        vars(config).pop("custom_pipelines", None)
    tokenizer.model_max_length = history.max_length = max_tokens(model)
    model.save_pretrained(folder, state_dict=state_dict)
    tokenizer.save_pretrained(folder)
    if history.remote_code:
        _make_standalone(folder)
    configs = [folder / "config.json", folder / "tokenizer_config.json"]
    for file in (*configs, *folder.glob("adapter/*config.json")):
        forget_paths(file)

    history.model_class = type(model).__name__
    history.task = task.name if task else None
    history.parameters = model.num_parameters()
    history.forget_paths()
    write_card(folder, history)


def _make_standalone(folder: Path) -> None:
    """Copy in the modules that a plugin's architecture imports from geistmed.

    Its models then load as ours do, with neither the plugin nor geistmed installed.
    """
    needed_modules: list[str] = []
    for file in folder.glob("*.py"):
        code = file.read_text("utf-8")
        if imported := [module for _, module in OUR_MODULE.findall(code)]:
            needed_modules += sorted(set(imported) - set(needed_modules))
            file.write_text(OUR_MODULE.sub(r"\1from .\2 import", code), "utf-8")
    for module in needed_modules:  # The list grows with what each module imports.
        file = folder / f"{module}.py"
        code = files("geistmed.modeling").joinpath(file.name).read_text("utf-8")
        if file.exists() and file.read_text("utf-8") != code:
            raise GeistmedError(
                f"This architecture's plugin must rename its {file.name}: a model's folder also "
                "gets geistmed's module of that name."
            )
        file.write_text(code, "utf-8")
        needed_modules += sorted(set(SIBLING.findall(code)) - set(needed_modules))
