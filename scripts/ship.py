"""Make a model that `geistmed build` wrote a file of the package.

    python scripts/ship.py NAME FOLDER

Only what the model adds to its source is kept, in half precision, and a graph without weights.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from peft import PeftConfig
from safetensors.torch import load_file, save_file

from geistmed.cards.history import History
from geistmed.conversions.onnx.export import export_bare_graph
from geistmed.hub import ready
from geistmed.hub.locate import locate
from geistmed.hub.models import load_config, load_model
from geistmed.hub.parts import WEIGHTS, Located, file_digest
from geistmed.hub.ready import BARE_GRAPH, NARROW_WEIGHTS, SOURCE_FILE

ADAPTER_WEIGHTS = "adapter/adapter_model.safetensors"
Weights = dict[str, torch.Tensor]


def ship(built: Path, out: Path, source: str | None = None) -> None:
    """`source` names the encoder that the model was built from, if its history does not."""
    history = History.read(built)
    source = source or f"{history.ancestors[-1].hub_id}@{history.ancestors[-1].revision}"
    located = locate(source)
    shutil.rmtree(out, ignore_errors=True)
    for name in set(history.files) - {WEIGHTS}:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(built / name, out / name)

    if ADAPTER_WEIGHTS in history.files:
        rounds = sum(bool(step.settings.get("lora")) for step in history.steps)
        file, own = ADAPTER_WEIGHTS, _one_adapter(built, located, rounds, out / "adapter")
    else:
        weights = load_file(built / WEIGHTS).items()
        file, own = NARROW_WEIGHTS, {n: w for n, w in weights if "word_embeddings" not in n}
    save_file({n: w.half().contiguous() for n, w in own.items()}, out / file, {"format": "pt"})
    about = {
        "source": source,
        "source_checksum": file_digest(located.folder / WEIGHTS),
        "own_checksums": {file: file_digest(out / file)},
    }
    (out / SOURCE_FILE).write_text(json.dumps(about, indent=2) + "\n", "utf-8")


def ship_graph(name: str) -> None:
    """Trace a shipped model as its users get it. Without a graph, it predicts with torch."""
    export_bare_graph(Located(name, ready.assembled(name)), ready.SHIPPED / name / BARE_GRAPH)


def _one_adapter(built: Path, source: Located, rounds: int, folder: Path) -> Weights:
    """Join the adapters of all rounds of training. Their ranks add up, so nothing is lost."""
    settings = PeftConfig.from_pretrained(folder)
    settings.r = settings.lora_alpha = rank = settings.r * rounds
    settings.base_model_name_or_path, settings.revision = source.hub_id, source.revision
    settings.save_pretrained(folder)

    config = load_config(Located(built.name, built))
    before = load_model(source, config, "AutoModelForTokenClassification")[0].state_dict()
    after, adapter = load_file(built / WEIGHTS), load_file(built / ADAPTER_WEIGHTS)
    for name in [name for name in adapter if ".lora_A" in name]:
        adapted = name.removeprefix("base_model.model.").replace(".lora_A", "")
        left, sizes, right = torch.svd_lowrank(after[adapted] - before[adapted], q=rank)
        adapter[name] = (right * sizes.sqrt()).T
        adapter[name.replace(".lora_A", ".lora_B")] = left * sizes.sqrt()
    return adapter


if __name__ == "__main__":
    ship(Path(sys.argv[2]), ready.SHIPPED / sys.argv[1])
    ship_graph(sys.argv[1])
