"""A model's folder: which kind of model it holds, and which files make that up.

Nothing else in the folder is ever published. Asking imports neither torch nor transformers.
"""

import hashlib
import json
import os
import re
import shutil
import time
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from safetensors import SafetensorError, safe_open

from geistmed.cards.legal import legal_files
from geistmed.errors import GeistmedError, check_format_version
from geistmed.outputs import PathLike, cache_folder

TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
GRAPH, GRAPH_DATA = "model.onnx", "model.onnx.data"  # an export's; the second only past 2 GB
# The key of `config.json` that marks a folder which torch does not run, and its kinds: an ONNX
# export, or a model with no network at all.
RUNTIME, ONNX, NO_NETWORK = "geistmed_runtime", "onnx", "baseline"
# The key of `config.json` under which a model lists the `settings` and `files` of its task.
TASK_STATE = "geistmed_task_state"
# Folders that were stored without that list hold at most these.
UNLISTED_STATE = {
    "settings": ["label_thresholds", "longest_span", "blend", "code_priors"],
    "files": ["lexical.safetensors"],
}
OPTIONAL = (
    GRAPH_DATA,
    "special_tokens_map.json",
    "adapter/adapter_config.json",
    "adapter/adapter_model.safetensors",
    "adapter/config.json",
)
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
SHARD = re.compile(r"model-\d+-of-\d+\.safetensors")
SIBLING = re.compile(r"^\s*from \.(\w+) import", re.MULTILINE)
SECONDS_TO_SETTLE = 2  # Within a tick of its file system's clock, a file can change unmarked.


@dataclass(frozen=True)
class Located:
    """A model's folder on this machine, with its id and commit if it came from the Hub."""

    name: str  # as the user gave it: for messages, never for anything that is published
    folder: Path
    hub_id: str | None = None
    revision: str | None = None
    graph: Path | None = None  # of a ready model: runs the folder's weights without torch

    @property
    def is_cached(self) -> bool:
        """Whether the folder is the Hub's or a ready model's in a cache, which nothing may edit."""
        return bool(self.hub_id) or self.folder.resolve().parent == cached_models().resolve()


def cached_models() -> Path:
    """Return the folder in which the ready models are kept whole."""
    return cache_folder() / "models"


def model_files(folder: Path) -> list[str]:
    """List a model's weights, tokenizer, code, adapter, licences and task files, and check each."""
    names = ["config.json", *_weights_and_tokenizer(folder), *_modelling_code(folder)]
    names += [name for name in OPTIONAL if (folder / name).is_file()] + legal_files(folder)
    for name in names:
        check_whole(folder / name)
    for name in task_files(folder):
        # A task picks its own formats, so an ending such as .bin or .json says nothing here.
        if _require(folder / name).suffix == ".safetensors":
            check_whole(folder / name)
        names.append(name)
    return list(dict.fromkeys(names))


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


def file_digest(file: PathLike) -> str:
    """Identify a file by its content. A process reads it once, for as long as it is unchanged."""
    status = os.stat(file)
    changed = max(status.st_mtime, status.st_ctime)
    read = _digest if time.time() - changed > SECONDS_TO_SETTLE else _digest.__wrapped__
    return read(os.path.realpath(file), status.st_ino, status.st_size, changed)


@lru_cache
def _digest(file: str, *version: float) -> str:
    with open(file, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def check_size(folder: Path, sizes: dict[str, int]) -> None:
    """Refuse a file of another size than was recorded, for formats without a check of their own."""
    for name, size in sizes.items():
        if (actual := _require(folder / name).stat().st_size) != size:
            raise GeistmedError(f"{folder / name} is damaged: {actual:,} bytes and not {size:,}.")


def task_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of a model's config that its task stored, with the list of them."""
    names = [*config.get(TASK_STATE, UNLISTED_STATE)["settings"], TASK_STATE]
    return {name: config[name] for name in names if name in config}


def task_files(folder: Path) -> list[str]:
    """List the files that a model's task stored beside its weights."""
    if not (state := _json_entry(folder / "config.json", TASK_STATE)):
        return [name for name in UNLISTED_STATE["files"] if (folder / name).is_file()]
    for name in state["files"]:  # a config may be a stranger's
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise GeistmedError(f"{folder / 'config.json'} names {name}, outside the model.")
    return state["files"]


def copy_task_files(source: Path, folder: Path) -> None:
    """Give a model that is made from the one in `source` the files of its task."""
    for name in task_files(source):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_require(source / name), folder / name)


def is_weights_or_part(name: str) -> bool:
    """Say whether an earlier model's file of this name would pass for part of a new model."""
    parts = (*OPTIONAL, *UNLISTED_STATE["files"], WEIGHTS, INDEX, GRAPH)
    return name in parts or bool(SHARD.fullmatch(name))


def _require(file: Path) -> Path:
    if not file.is_file():
        raise GeistmedError(f"{file} is missing.")
    return file


def _json_entry(file: Path, key: str) -> dict[str, Any]:
    check_whole(file)
    return json.loads(file.read_bytes()).get(key, {})


def _weights_and_tokenizer(folder: Path) -> list[str]:
    runtime = _json_entry(folder / "config.json", RUNTIME)
    if runtime.get("kind") == NO_NETWORK:
        return []
    if runtime:
        check_size(folder, runtime["sizes"])
        return [*TOKENIZER, GRAPH]
    if (folder / WEIGHTS).exists() or not (folder / INDEX).exists():
        return [*TOKENIZER, WEIGHTS]
    shards = set(_json_entry(folder / INDEX, "weight_map").values())
    return [*TOKENIZER, INDEX, *sorted(filter(SHARD.fullmatch, shards))]


def _modelling_code(folder: Path) -> list[str]:
    """List the modules that the config names, and those that they import."""
    targets = _json_entry(folder / "config.json", "auto_map").values()
    named = {target.partition(".")[0] for target in targets}
    modules = sorted(filter(str.isidentifier, named))
    for module in modules:  # The list grows with what each module imports.
        imported = SIBLING.findall(_require(folder / f"{module}.py").read_text("utf-8"))
        modules += sorted(set(imported) - set(modules))
    return [f"{module}.py" for module in modules]


FORMAT_VERSION = 1


class PlainConfig(SimpleNamespace):
    """The config of a model that transformers does not run, with the members that tasks use."""

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "PlainConfig":
        id2label = {int(index): name for index, name in settings["id2label"].items()}
        return cls(**settings | {"id2label": id2label})

    @property
    def num_labels(self) -> int:
        return len(self.id2label)

    @property
    def label2id(self) -> dict[str, int]:
        return {name: index for index, name in self.id2label.items()}

    def update(self, settings: dict[str, Any]) -> None:
        vars(self).update(settings)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def read_config_file(located: Located) -> dict[str, Any]:
    """Read `config.json`, with the `model_type` that early checkpoints such as gbert-base lack."""
    try:
        settings = json.loads((located.folder / "config.json").read_bytes())
    except FileNotFoundError:
        raise GeistmedError(f"{located.name} has no config.json, so it is no model.") from None
    except ValueError as error:
        raise GeistmedError(f"{located.name}: config.json is damaged ({error}).") from error
    if "model_type" not in settings:
        import transformers

        family = (settings.get("architectures") or ["Bert"])[0].split("For")[0]
        config_class = getattr(transformers, family.removesuffix("Model") + "Config", None)
        settings["model_type"] = getattr(config_class, "model_type", family)
    return settings


def plain_config(located: Located) -> PlainConfig | None:
    """Read the config of an export or of a model without a network. Any other model gives None."""
    if RUNTIME not in (settings := read_config_file(located)):
        return None
    check_format_version(settings[RUNTIME].get("format_version"), FORMAT_VERSION, located.name)
    return PlainConfig.of(settings | {"runtime": settings[RUNTIME]})


def write_plain_config(folder: Path, settings: dict[str, Any], kind: str, **details: Any) -> None:
    """Write the `config.json` of an export or of a model without a network."""
    runtime = {"kind": kind, "format_version": FORMAT_VERSION, **details}
    text = json.dumps(settings | {RUNTIME: runtime}, indent=2, ensure_ascii=False)
    (folder / "config.json").write_text(text + "\n", "utf-8")
