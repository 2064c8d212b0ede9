"""A model's history, `geistmed.json`, which records the steps that made the model.

The file is published with the model, so it holds no text from the data and no local path.
"""

import hashlib
import json
import logging
import os
import platform
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from geistmed.cards.legal import digest, legal_files
from geistmed.cards.privacy import without_folders
from geistmed.cards.readme import Readme
from geistmed.data.locations import is_hub_id
from geistmed.errors import GeistmedError, check_format_version, count_of
from geistmed.outputs import staged_file

log = logging.getLogger(__name__)

FILE_NAME = "geistmed.json"
FORMAT_VERSION = 1


@dataclass
class DataRecord:
    """The name and size of a data set that a step has read."""

    role: str  # "train", "validation", "test" or "calibration"
    name: str
    documents: int
    tokens: int
    fingerprint: str
    hub_id: str | None = None  # what the card lists under `datasets`
    source_fingerprint: str | None = None  # of the training data before a part was held out

    def __post_init__(self) -> None:
        # A local source is named without its folder, so only the Hub's names have a slash.
        if "/" in self.name and is_hub_id(self.name):
            self.hub_id = self.name


def installed_versions() -> dict[str, str]:
    packages = ("geistmed", "torch", "transformers")
    return {
        name: distribution.version
        for name in packages
        for distribution in metadata.distributions(name=name)
    }


def describe_cpu() -> str:
    return f"{platform.machine()} CPU, {count_of(os.cpu_count() or 1, 'core')}"


@dataclass
class Step:
    """One command that changed the model, with its settings and what it measured."""

    command: str
    settings: dict[str, Any]
    metrics: dict[str, Any]
    seconds: float
    data: list[DataRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    hardware: str = field(default_factory=describe_cpu)
    date: str = field(default_factory=lambda: datetime.now(UTC).date().isoformat())
    versions: dict[str, str] = field(default_factory=installed_versions)
    warnings: list[str] = field(default_factory=list)  # reasons not to believe `metrics`
    folds: dict[str, Any] = field(default_factory=dict)  # each metric's spread in cross-validation


@dataclass
class Ancestor:
    """A model on the Hub that this one descends from."""

    hub_id: str
    revision: str | None
    steps: int  # how many of the history's steps it had been through


@dataclass
class Example:
    """The card's short code, the invented `text` that it reads, and what it printed."""

    code: str  # It is stored to tell whether `output` is current, and is never run from here.
    text: str
    output: str


@dataclass
class BenchmarkScore:
    """What the model scored on one task of a benchmark, after it was fine-tuned for that task."""

    task: str  # the suite's name for it
    metric: str
    mean: float
    std: float | None
    seeds: int
    compared_with: str | None = None  # the benchmark's first model, named without a path
    difference: float | None = None
    interval: list[float] | None = None  # of the difference
    warnings: list[str] = field(default_factory=list)


@dataclass
class History:
    """Everything that a model's card is written from."""

    format_version: int = FORMAT_VERSION
    repo_id: str | None = None  # where this very model is published
    ancestors: list[Ancestor] = field(default_factory=list)  # the oldest first
    license: str | list[str] | None = None
    license_name: str | None = None
    license_link: str | None = None
    language: list[str] = field(default_factory=list)
    model_class: str = ""
    remote_code: bool = False
    runtime: str | None = None  # "onnx" or "baseline", where transformers does not run it
    task: str | None = None
    parameters: int = 0
    max_length: int = 0
    steps: list[Step] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # what geistmed wrote, and so may replace
    labels: list[str] = field(default_factory=list)
    example: Example | None = None
    benchmark: list[BenchmarkScore] = field(default_factory=list)
    legal_files: dict[str, str] = field(default_factory=dict)  # the source's, with their digests
    # Their contents, on the way from the source's folder to the new one. They are not stored here.
    inherited_files: dict[str, bytes] = field(default_factory=dict, init=False, repr=False)

    @property
    def steps_since_base_model(self) -> list[Step]:
        """The steps after the nearest ancestor on the Hub, or all steps if there is none."""
        return self.steps[self.ancestors[-1].steps :] if self.ancestors else self.steps

    @property
    def base_model(self) -> str | None:
        """The nearest ancestor on the Hub, if any of its weights live on in this model."""
        is_new = any(step.settings.get("from_scratch") for step in self.steps_since_base_model)
        return self.ancestors[-1].hub_id if self.ancestors and not is_new else None

    def trained_length(self, limit: int) -> int:
        """Return the window length of the last step if that trained for the task, else `limit`."""
        steps = [step for step in self.steps if step.settings.get("to") != "onnx"]
        if steps and steps[-1].settings.get("task") and "max_length" in steps[-1].settings:
            return min(steps[-1].settings["max_length"], limit)
        return limit

    def identity(self, steps: int) -> str:
        """Identify the model as it was after so many steps, wherever its folder is now.

        A step's duration, to the microsecond, tells two runs of one command apart.
        """
        runs = [(step.command, step.date, step.seconds) for step in self.steps[:steps]]
        return hashlib.sha256(json.dumps(runs).encode()).hexdigest()[:32]

    def add_ancestor(self, ancestor: Ancestor) -> None:
        """Enter an ancestor, in place of any other name for the model after the same steps."""
        others = [other for other in self.ancestors if other.steps != ancestor.steps]
        self.ancestors = sorted([*others, ancestor], key=lambda other: other.steps)

    @classmethod
    def read(cls, folder: Path) -> "History":
        """Read the history in a model's folder."""
        file = folder / FILE_NAME
        try:
            stored = json.loads(file.read_bytes())
            check_format_version(stored["format_version"], FORMAT_VERSION, file)
            stored["ancestors"] = [_build(Ancestor, entry) for entry in stored.get("ancestors", [])]
            for step in stored["steps"]:
                step["data"] = [_build(DataRecord, entry) for entry in step["data"]]
            stored["steps"] = [_build(Step, step) for step in stored["steps"]]
            stored["benchmark"] = [
                _build(BenchmarkScore, entry) for entry in stored.get("benchmark", [])
            ]
            if stored.get("example"):
                stored["example"] = _build(Example, stored["example"])
            return _build(cls, stored)
        except GeistmedError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise GeistmedError(
                f"{file} is damaged ({error!r}). Restore it, or delete it to start a new history."
            ) from error

    @classmethod
    def inherit(cls, folder: Path, hub_id: str | None, revision: str | None) -> "History":
        """Return the history that a model made from the one in `folder` starts with."""
        history = cls.read(folder) if (folder / FILE_NAME).exists() else cls()
        try:
            history.adopt_terms(Readme.read(folder).metadata)
        except GeistmedError as error:
            log.warning("%s Its licence and language are not carried over.", error)
        if parent := hub_id or history.repo_id:
            history.add_ancestor(Ancestor(parent, revision, len(history.steps)))
        child = replace(history, repo_id=None, files=[], labels=[], example=None, benchmark=[])
        contents = {name: (folder / name).read_bytes() for name in legal_files(folder)}
        child.legal_files = {name: digest(content) for name, content in contents.items()}
        child.inherited_files = contents
        return child

    def adopt_terms(self, stated: dict[str, Any]) -> None:
        """Take the licence and language from a card's metadata, where people set and edit them."""
        if stated.get("license"):
            self.license = stated["license"]
            self.license_name = stated.get("license_name")
            self.license_link = stated.get("license_link")
        if (language := stated.get("language")) is not None:
            codes = language if isinstance(language, list) else [language]
            # YAML reads Norwegian, `no`, as False.
            self.language = ["no" if code is False else str(code) for code in codes]

    def forget_paths(self) -> None:
        """Cut every local path down to its last part."""
        for score in self.benchmark:
            score.compared_with = without_folders(score.compared_with)
        for step in self.steps:
            step.settings = without_folders(step.settings)
            for record in step.data:
                record.name = without_folders(record.name)

    def to_json(self) -> str:
        stored = asdict(self)
        del stored["inherited_files"]
        return json.dumps(stored, indent=2, ensure_ascii=False) + "\n"

    def write(self, folder: Path) -> None:
        with staged_file(folder / FILE_NAME) as stream:
            stream.write(self.to_json())


def _build(record_class: Any, stored: dict[str, Any]) -> Any:
    """Skip unknown keys, so that a later release can add some without a new format version."""
    known = record_class.__annotations__
    return record_class(**{key: value for key, value in stored.items() if key in known})
