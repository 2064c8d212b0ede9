"""Keeps what was fitted to a terminology in the user's cache, as arrays and JSON."""

import hashlib
import json
import logging
import os
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from geistmed.clinical.linking.matching import Matcher, fit_matcher
from geistmed.clinical.linking.tables import TerminologyFile
from geistmed.clinical.linking.terminology import read_terminology
from geistmed.outputs import cache_folder

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_KEPT = 8  # terminologies. Each edit of a file of synonyms makes a new one.
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def _key(sources: Sequence[TerminologyFile]) -> str:
    """Hashes the files and this package, so that no change to a rule can meet an old fit."""
    package = sorted(files(__package__).iterdir(), key=lambda file: file.name)
    contents = [file.read_bytes() for file in package if file.name.endswith((".py", ".toml"))]
    for path, *columns in sources:
        contents += [path.read_bytes(), repr((path.suffixes, columns)).encode()]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in contents)).hexdigest()


def _save(fitted: dict[str, Any], file: Path) -> None:
    lists = {name: value for name, value in fitted.items() if isinstance(value, list)}
    arrays: dict[str, Any] = {"lists": np.frombuffer(json.dumps(lists).encode(), np.uint8)}
    for name, value in fitted.items():
        if isinstance(value, csr_matrix):
            arrays |= {f"{name}.{part}": getattr(value, part) for part in _SPARSE_PARTS}
        elif name not in lists:
            arrays[name] = value
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:  # two runs may fit at once
        np.savez(Path(scratch, file.name), **arrays)
        Path(scratch, file.name).replace(file)
    for old in sorted(file.parent.glob("*.npz"), key=os.path.getmtime)[:-_KEPT]:
        old.unlink(missing_ok=True)


def _load(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        fitted = dict(np.load(stream, allow_pickle=False))
    for name in {key.partition(".")[0] for key in fitted if "." in key}:
        *parts, shape = (fitted.pop(f"{name}.{part}") for part in _SPARSE_PARTS)
        fitted[name] = csr_matrix(tuple(parts), tuple(shape))
    with suppress(OSError):
        file.touch()  # those used longest ago are deleted first
    lists: dict[str, Any] = json.loads(fitted.pop("lists").tobytes())
    return fitted | lists


def cached_matcher(sources: Sequence[TerminologyFile]) -> Matcher:
    """Returns the matcher of some files. Only the first call for their content reads and fits."""
    file = cache_folder() / f"terminologies-{FORMAT_VERSION}" / f"{_key(sources)[:32]}.npz"
    with suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):  # none, or damaged
        return Matcher(**_load(file))
    fitted = fit_matcher(read_terminology(sources))
    try:
        _save(fitted, file)
    except OSError as error:
        message = "The terminology cannot be cached (%s). Set GEISTMED_CACHE to a folder of yours."
        log.warning(message, error)
    return Matcher(**fitted)
