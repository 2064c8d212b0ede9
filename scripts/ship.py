"""Makes a model that `geistmed build` wrote a file of the package.

    python scripts/ship.py NAME FOLDER

Only what the model adds to its source is kept, in half precision.
"""

import json
import shutil
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file

from geistmed.cards.history import History
from geistmed.checkpoints.locate import locate
from geistmed.checkpoints.parts import WEIGHTS
from geistmed.checkpoints.ready import NARROW_WEIGHTS, SHIPPED, SOURCE_FILE, checksum

ADAPTER_WEIGHTS = "adapter/adapter_model.safetensors"


def ship(built: Path, out: Path, source: str | None = None) -> None:
    """`source` names the encoder that the model was built from, if its history does not."""
    history = History.read(built)
    source = source or f"{history.ancestors[-1].hub_id}@{history.ancestors[-1].revision}"
    shutil.rmtree(out, ignore_errors=True)
    for name in set(history.files) - {WEIGHTS}:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(built / name, out / name)

    has_adapter = ADAPTER_WEIGHTS in history.files
    weights = load_file(built / (ADAPTER_WEIGHTS if has_adapter else WEIGHTS))
    own = {name: weight.half() for name, weight in weights.items() if "word_embeddings" not in name}
    file = ADAPTER_WEIGHTS if has_adapter else NARROW_WEIGHTS
    save_file(own, out / file, {"format": "pt"})
    about = {
        "source": source,
        "source_checksum": checksum(locate(source).folder / WEIGHTS),
        "own_checksums": {file: checksum(out / file)},
    }
    (out / SOURCE_FILE).write_text(json.dumps(about, indent=2) + "\n", "utf-8")


if __name__ == "__main__":
    ship(Path(sys.argv[2]), SHIPPED / sys.argv[1])
