"""The files that make up a model. Nothing else in its folder is ever published."""

import json
import re
import zipfile
from pathlib import Path

from safetensors import SafetensorError, safe_open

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
    names += [name for name in (*OPTIONAL, "LICENSE") if (folder / name).is_file()]
    for name in names:
        check_whole(folder / name)
    return names


def check_whole(file: Path) -> None:
    """Refuse a file that is missing, or that a full disk or a broken copy has cut short."""
    try:
        if _require(file).suffix == ".safetensors":
            safe_open(file, "numpy")
        elif file.suffix == ".json":
            json.loads(file.read_bytes())
        elif file.suffix in (".pt", ".pth", ".bin"):
            zipfile.ZipFile(file).close()
    except (SafetensorError, zipfile.BadZipFile, json.JSONDecodeError, UnicodeError) as error:
        raise GeistmedError(f"{file} is damaged ({error}).") from error


def is_weights_or_part(name: str) -> bool:
    """Whether an earlier model's file of this name would be mistaken for part of a new one."""
    return name in (*OPTIONAL, WEIGHTS, INDEX) or bool(SHARD.fullmatch(name))


def _require(file: Path) -> Path:
    if not file.is_file():
        raise GeistmedError(f"{file} is missing.")
    return file


def _values(file: Path, key: str) -> set[str]:
    check_whole(file)
    return set(json.loads(file.read_bytes()).get(key, {}).values())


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
