"""The secret from which surrogates and pseudonyms follow."""

import logging
import os
import secrets
from pathlib import Path

from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike

log = logging.getLogger(__name__)

FORMAT = "geistmed-key-1"
SHORTEST = 16


def load_key(given: PathLike | None) -> bytes:
    """A file's content, which is made where there is none. Without a file, one for this run."""
    new = f"{FORMAT} {secrets.token_hex(32)}".encode()
    if given is None:
        return new
    if not (file := Path(given)).exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with open(file, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            stream.write(new + b"\n")
        log.info("Made the key %s. Keep it with the originals.", file)
    if not (key := file.read_bytes().strip()):
        raise GeistmedError(f"{file} is empty. Restore the key, or name a new file.")
    if len(key) < SHORTEST:
        log.warning(
            "The key is so short that it can be guessed. Name a new file to get a long one."
        )
    return key
