"""Where several runs keep what they have finished, until the best becomes the model."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from geistmed.checkpoints.parts import check_whole
from geistmed.claims import claim_folder
from geistmed.data.locations import input_paths
from geistmed.errors import GeistmedError
from geistmed.finetuning.finetune_job import trained_weights
from geistmed.finetuning.settings import FinetuneSettings
from geistmed.outputs import remove_files, staged_file, writing
from geistmed.processes import process_rank
from geistmed.training.checkpoints import (
    START_ANEW,
    check_identity,
    check_output,
    own_checkpoints,
    remove_checkpoints,
)

FOLDER = "unfinished-runs"
STATE, STUDY = "state.json", "study.db"
RUN = re.compile(r"(seed|trial|fold)-\d+")
FORMAT_VERSION = 1


def claim_out(settings: FinetuneSettings, several: bool) -> Path:
    """Refuse a folder that holds something other than the work to be resumed."""
    inputs = input_paths(settings.train, settings.dev, settings.test)
    folder = claim_folder(settings.out, True, inputs, settings.model)
    has_runs = (folder / FOLDER).is_dir()
    has_other = bool(own_checkpoints(folder)) and not has_runs if several else has_runs
    if has_other and settings.resume:
        raise GeistmedError(
            f"{folder} holds the unfinished work of another kind of command. Repeat the original "
            f"command, or {START_ANEW}"
        )
    if not has_runs:
        check_output(folder, settings)
    elif not (settings.resume or settings.overwrite):
        raise GeistmedError(
            f"{folder} holds unfinished runs. Pass --resume to go on, or --overwrite to drop them."
        )
    return folder


def clear(out: Path) -> None:
    """Remove all unfinished work."""
    if process_rank() == 0:
        remove_checkpoints(out)
        _remove_runs(out / FOLDER)
        remove_files(out, [f"{FOLDER}/{name}" for name in (STUDY, f"{STUDY}-journal", STATE)])
        with suppress(OSError):
            (out / FOLDER).rmdir()


def _remove_runs(folder: Path, finished: str | None = None, best: str | None = None) -> None:
    """The checkpoints of the `finished` run or of all, and the weights of all but the `best`."""
    for path in folder.glob("*"):
        if RUN.fullmatch(path.name) and finished in (None, path.name):
            remove_checkpoints(path)
            with suppress(OSError):
                path.rmdir()
        elif RUN.fullmatch(path.stem) and path.suffix == ".safetensors" and path.stem != best:
            path.unlink()


class Workspace:
    """`identity` is all that decides the results. Only the first process writes."""

    def __init__(self, out: Path, identity: dict[str, Any], resume: bool) -> None:
        self.folder, self.identity = out / FOLDER, json.loads(json.dumps(identity))
        self.resume = resume
        self.finished: dict[str, Any] = {}
        self.folds: dict[str, Any] = {}
        if not resume:
            clear(out)
        elif (self.folder / STATE).exists():
            self._read()

    def _read(self) -> None:
        try:
            stored = json.loads((self.folder / STATE).read_bytes())
            is_newer = stored["format_version"] > FORMAT_VERSION
            if not is_newer:
                before, self.finished = stored["identity"], stored["finished"]
                self.folds = stored.get("folds", {})
        except (ValueError, KeyError, TypeError) as error:
            raise GeistmedError(f"{self.folder / STATE} is damaged: {START_ANEW}") from error
        if is_newer:
            raise GeistmedError(f"{self.folder} was written by a newer geistmed. Upgrade it.")
        check_identity(self.folder, before, self.identity)

    def write(self) -> None:
        if process_rank() == 0:
            content = {"identity": self.identity, "finished": self.finished, "folds": self.folds}
            with staged_file(self.folder / STATE) as stream:
                json.dump({"format_version": FORMAT_VERSION, **content}, stream)

    def checkpoints(self, name: str) -> tuple[Path, bool]:
        """A run's folder, and whether there is anything to resume from."""
        return self.folder / name, self.resume and bool(own_checkpoints(self.folder / name))

    def keep(self, name: str, model: Any) -> None:
        """Call before the run is recorded as finished, so that the best always has weights."""
        if process_rank() == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            with writing(self.folder):
                save_file(trained_weights(model), self.folder / f"{name}.safetensors")

    def weights(self, name: str) -> dict[str, Tensor]:
        check_whole(self.folder / f"{name}.safetensors")
        return load_file(self.folder / f"{name}.safetensors")

    def tidy(self, finished: str, best: str | None) -> None:
        """Call after the run is recorded. The disk then holds one run's weights."""
        if process_rank() == 0:
            _remove_runs(self.folder, finished, best)
