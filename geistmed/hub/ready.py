"""The ready models, which are files of the package, and their whole copies in the user's cache.

A folder in `geistmed/models/` is a model without the weights that its source has already. It holds
a peft adapter or the weights of a narrow network, and `source.json` names the source. Beside them
lies the model's ONNX graph without any weights, with which it predicts and needs no torch.
"""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from geistmed.errors import GeistmedError
from geistmed.hub.parts import WEIGHTS, Located, cached_models, file_digest
from geistmed.outputs import cache_folder, file_names, staged_file, staged_folder

log = logging.getLogger(__name__)

SHIPPED = Path(__file__).parents[1] / "models"
SOURCE_FILE, NARROW_WEIGHTS, BARE_GRAPH = "source.json", "narrow.safetensors", "graph.onnx"
CHECKSUMS = ".checksums.json"  # of a cached model's files; it is written last


def ready_names() -> list[str]:
    """Return the names of the models that come with the package."""
    return sorted(file.parent.name for file in SHIPPED.glob(f"*/{SOURCE_FILE}"))


def assembled(name: str) -> Path:
    """Return the folder of a ready model, and put it together first if the cache lacks it."""
    return cached(_versioned(name), lambda folder: _assemble(SHIPPED / name, folder))


def graph_for(folder: Path) -> Path | None:
    """Return the graph of the ready model that this folder is, in the package or in the cache.

    A copy of the folder gets none, since its user may have made another model of it.
    """
    name = folder.name.partition("-")[0]
    if not (graph := SHIPPED / name / BARE_GRAPH).is_file():
        return None
    is_ready = folder == graph.parent or (
        folder.name == _versioned(name) and Located(name, folder).is_cached
    )
    return graph if is_ready else None


def _model_files(shipped: Path) -> list[str]:
    return [name for name in file_names(shipped) if name != BARE_GRAPH]


def _versioned(name: str) -> str:
    digests = "".join(file_digest(SHIPPED / name / file) for file in _model_files(SHIPPED / name))
    return f"{name}-{hashlib.sha256(digests.encode()).hexdigest()[:12]}"


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """Return a model's folder in the cache. `make` fills it, unless all its files are as made.

    Damaged weights still load, and would then let identifiers through without any sign.
    """
    folder = cached_models() / name
    if _is_intact(folder):
        return folder
    # The cache also holds the tokenized corpora of pretraining, which must stay private.
    cache_folder().mkdir(0o700, parents=True, exist_ok=True)
    folder.parent.mkdir(exist_ok=True)
    with FileLock(folder.with_name(f"{name}.lock")):  # Other processes wait for this one.
        if not _is_intact(folder):
            if (folder / CHECKSUMS).exists():
                log.warning("The model in %s has changed or is damaged, and is made anew.", folder)
                (folder / CHECKSUMS).unlink()
            make(folder)
            checksums = {file: file_digest(folder / file) for file in file_names(folder)}
            with staged_file(folder / CHECKSUMS) as stream:
                json.dump(checksums, stream)
    return folder


def _is_intact(folder: Path) -> bool:
    try:
        expected = json.loads((folder / CHECKSUMS).read_bytes())
        return WEIGHTS in expected and all(file_digest(folder / n) == expected[n] for n in expected)
    except (OSError, ValueError):
        return False


def _assemble(shipped: Path, folder: Path) -> None:
    from geistmed.hub.download import download

    about = json.loads((shipped / SOURCE_FILE).read_bytes())
    for name, expected in about["own_checksums"].items():
        _require(shipped / name, expected, "Install geistmed again.")
    given = about["source"]
    try:
        source = Located(given, Path(given)) if Path(given).is_dir() else download(given)
    except GeistmedError as error:
        raise GeistmedError(
            f"The ready model {shipped.name} needs its source once. {error} You can also use it "
            f"once on a machine with a network, and copy {folder.parent} from there."
        ) from error
    remedy = f"Delete {source.folder.parents[1]}, so that it is downloaded again."
    _require(source.folder / WEIGHTS, about["source_checksum"], remedy)
    log.info("Putting the model %s together in %s. That happens once.", shipped.name, folder)
    try:
        network = _network(shipped, source)
    except ModuleNotFoundError as error:
        raise GeistmedError(
            f"The ready model {shipped.name} needs {error.name}. Install that, or use an ONNX "
            "export that was made on another machine."
        ) from error
    with staged_folder(folder, file_names(folder)) as scratch:
        network.save_pretrained(scratch)
        for name in set(_model_files(shipped)) - {SOURCE_FILE, NARROW_WEIGHTS}:
            (scratch / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(shipped / name, scratch / name)


def _require(file: Path, expected_checksum: str, remedy: str) -> None:
    if not file.is_file() or file_digest(file) != expected_checksum:
        raise GeistmedError(f"{file} is missing or damaged. {remedy}")


def _network(shipped: Path, source: Located) -> Any:
    import transformers
    from safetensors.torch import load_file

    from geistmed.hub.models import load_config, load_model, saved_head

    config = load_config(Located(shipped.name, shipped))
    if not (shipped / NARROW_WEIGHTS).exists():
        from peft import PeftModel

        base, _ = load_model(source, config, saved_head(config))
        return PeftModel.from_pretrained(base, shipped / "adapter").merge_and_unload()
    network = getattr(transformers, saved_head(config)).from_config(config)
    network.load_state_dict(load_file(shipped / NARROW_WEIGHTS), strict=False)
    wide, _ = load_model(source, load_config(source), "AutoModel")
    network.set_input_embeddings(wide.get_input_embeddings())
    return network
