"""The files that make up a model. Nothing else in its folder is ever published."""

import json
import re
from pathlib import Path

from geistmed.errors import GeistmedError

REQUIRED = ("config.json", "tokenizer.json", "tokenizer_config.json")
OPTIONAL = (
    "special_tokens_map.json",
    "adapter/adapter_config.json",
    "adapter/adapter_model.safetensors",
    "adapter/config.json",
)
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
SHARD = re.compile(r"model-\d+-of-\d+\.safetensors")
SIBLING = re.compile(r"^\s*from \.(\w+) import", re.MULTILINE)


def model_files(folder: Path) -> list[str]:
    """The weights, the tokenizer, the modelling code and the adapter, relative to `folder`."""
    names = [*REQUIRED, *_weights(folder), *_code(folder)]
    for name in names:
        _require(folder / name)
    return names + [name for name in (*OPTIONAL, "LICENSE") if (folder / name).is_file()]


def is_weights_or_part(name: str) -> bool:
    """Whether an earlier model's file of this name would be mistaken for part of a new one."""
    return name in (*OPTIONAL, WEIGHTS, INDEX) or bool(SHARD.fullmatch(name))


def _require(file: Path) -> Path:
    if not file.is_file():
        raise GeistmedError(f"{file} is missing, and the model cannot load without it.")
    return file


def _values(file: Path, key: str) -> set[str]:
    try:
        return set(json.loads(_require(file).read_bytes()).get(key, {}).values())
    except (json.JSONDecodeError, UnicodeDecodeError, AttributeError) as error:
        raise GeistmedError(f"{file} is damaged ({error}).") from error


def _weights(folder: Path) -> list[str]:
    if (folder / WEIGHTS).exists() or not (folder / INDEX).exists():
        return [WEIGHTS]
    return [INDEX, *sorted(filter(SHARD.fullmatch, _values(folder / INDEX, "weight_map")))]


def _code(folder: Path) -> list[str]:
    """The modules that the config names, and those that they import."""
    named = {target.partition(".")[0] for target in _values(folder / "config.json", "auto_map")}
    modules = sorted(filter(str.isidentifier, named))
    for module in modules:  # which grows on the way
        imported = SIBLING.findall(_require(folder / f"{module}.py").read_text("utf-8"))
        modules += sorted(set(imported) - set(modules))
    return [f"{module}.py" for module in modules]
