"""`geistmed.json`: the steps that made a model.

It is published with the model, so it holds no text from the data and no local path.
"""

import json
import os
import platform
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from huggingface_hub import metadata_load

from geistmed.errors import GeistmedError

FILE_NAME = "geistmed.json"
FORMAT_VERSION = 1


@dataclass
class DataRecord:
    role: str  # "train", "validation" or "test"
    name: str
    documents: int
    tokens: int
    fingerprint: str


def installed_versions() -> dict[str, str]:
    packages = ("geistmed", "torch", "transformers")
    return {name: found.version for name in packages for found in metadata.distributions(name=name)}


def describe_cpu() -> str:
    return f"{platform.machine()} CPU, {os.cpu_count()} cores"


@dataclass
class Step:
    command: str
    settings: dict[str, Any]
    metrics: dict[str, Any]
    seconds: float
    data: list[DataRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    hardware: str = field(default_factory=describe_cpu)
    date: str = field(default_factory=lambda: datetime.now(UTC).date().isoformat())
    versions: dict[str, str] = field(default_factory=installed_versions)


@dataclass
class History:
    format_version: int = FORMAT_VERSION
    base_model: str | None = None  # the nearest ancestor on the Hub
    base_revision: str | None = None
    license: str | None = None
    language: list[str] = field(default_factory=list)
    model_class: str = ""
    max_length: int = 0
    mask_token: str | None = None
    steps: list[Step] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "History":
        file = folder / FILE_NAME
        try:
            stored = json.loads(file.read_bytes())
            version = stored["format_version"]
            if version <= FORMAT_VERSION:
                steps = [
                    Step(**{**step, "data": [DataRecord(**entry) for entry in step["data"]]})
                    for step in stored["steps"]
                ]
                return cls(**{**stored, "steps": steps})
        except (ValueError, KeyError, TypeError) as error:
            raise GeistmedError(
                f"{file} is damaged ({error!r}). Restore it, or delete it to start a new history."
            ) from error
        raise GeistmedError(f"{file} has the newer format version {version}. Upgrade geistmed.")

    @classmethod
    def inherit(cls, folder: Path, hub_id: str | None, revision: str | None) -> "History":
        """The history that a model made from the one in `folder` starts with."""
        if (folder / FILE_NAME).exists():
            history = cls.read(folder)
        else:
            card = folder / "README.md"
            stated = (metadata_load(card) if card.exists() else None) or {}
            language = stated.get("language") or []
            languages = language if isinstance(language, list) else [language]
            # YAML reads Norwegian, `no`, as False.
            codes = ["no" if code is False else str(code) for code in languages]
            history = cls(license=stated.get("license"), language=codes)
        if hub_id:
            history.base_model, history.base_revision = hub_id, revision
        return history

    def write(self, folder: Path) -> None:
        text = json.dumps(asdict(self), indent=2, ensure_ascii=False)
        (folder / FILE_NAME).write_text(text + "\n", encoding="utf-8")
