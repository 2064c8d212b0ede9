"""Which kind of model a folder holds. Asking imports neither torch nor transformers."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from geistmed.errors import GeistmedError, check_format_version
from geistmed.hub.parts import RUNTIME, Located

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
