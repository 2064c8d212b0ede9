"""Where several runs keep what they have finished, until the best becomes the model."""

import json
import shutil
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from geistmed.errors import GeistmedError
from geistmed.finetuning.job import trained_weights
from geistmed.outputs import PathLike, check_folder, staged_file
from geistmed.processes import process_rank
from geistmed.training.checkpoints import START_ANEW, Checkpoints, check_identity, check_output
from geistmed.training.settings import TrainingSettings

FOLDER = "unfinished-runs"
STATE = "state.json"
FORMAT_VERSION = 1


def check_out(out: PathLike, settings: TrainingSettings, several: bool) -> Path:
    """Refuse a folder that holds something other than the work to be resumed."""
    folder = Path(out)
    has_runs = (folder / FOLDER).is_dir()
    has_other = any(folder.glob("checkpoint-*")) and not has_runs if several else has_runs
    if has_other and settings.resume:
        raise GeistmedError(
            f"{folder} holds the unfinished work of another kind of command. Repeat the original "
            f"command, or {START_ANEW}"
        )
    if not has_runs:
        return check_output(folder, settings)
    if not (settings.resume or settings.overwrite):
        raise GeistmedError(
            f"{folder} holds unfinished runs. Pass --resume to go on, or --overwrite to drop them."
        )
    return check_folder(folder, overwrite=True)


def clear(out: Path) -> None:
    """Remove all unfinished work."""
    if process_rank() == 0:
        Checkpoints(out, {}).remove()
        if (out / FOLDER).is_dir():
            shutil.rmtree(out / FOLDER)


class Workspace:
    """`identity` is all that decides the results. Only the first process writes."""

    def __init__(self, out: Path, identity: dict[str, Any], resume: bool) -> None:
        self.folder, self.identity = out / FOLDER, json.loads(json.dumps(identity))
        self.resume = resume
        self.finished: dict[str, Any] = {}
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
        except (ValueError, KeyError, TypeError) as error:
            raise GeistmedError(f"{self.folder / STATE} is damaged: {START_ANEW}") from error
        if is_newer:
            raise GeistmedError(f"{self.folder} was written by a newer geistmed. Upgrade it.")
        check_identity(self.folder, before, self.identity)

    def write(self) -> None:
        if process_rank() == 0:
            content = {"identity": self.identity, "finished": self.finished}
            with staged_file(self.folder / STATE) as stream:
                json.dump({"format_version": FORMAT_VERSION, **content}, stream)

    def checkpoints(self, name: str) -> tuple[Path, bool]:
        """A run's folder, and whether there is anything to resume from."""
        return self.folder / name, self.resume and any((self.folder / name).glob("checkpoint-*"))

    def keep(self, name: str, model: Any) -> None:
        """Call before the run is recorded as finished, so that the best always has weights."""
        if process_rank() == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            save_file(trained_weights(model), self.folder / f"{name}.safetensors")

    def weights(self, name: str) -> dict[str, Tensor]:
        return load_file(self.folder / f"{name}.safetensors")

    def tidy(self, finished: str, best: str | None) -> None:
        """Call after the run is recorded. The disk then holds one run's weights."""
        if process_rank() == 0:
            shutil.rmtree(self.folder / finished, ignore_errors=True)
            for file in self.folder.glob("*.safetensors"):
                if file.stem != best:
                    file.unlink()
