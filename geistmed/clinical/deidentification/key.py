"""The secret from which surrogates, date shifts and pseudonyms follow."""

import codecs
import hmac
import logging
import os
import re
import secrets
import tempfile
from pathlib import Path

from geistmed.errors import GeistmedError, check_format_version
from geistmed.outputs import PathLike, writing

log = logging.getLogger(__name__)

PREFIX, FORMAT_VERSION = "geistmed-key-", 1
RANDOM_BYTES = 32
SHORTEST_PASSPHRASE = 16
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class PatientHash:
    """Keyed hashes of a patient's values. Stored keys depend on their exact form."""

    def __init__(self, key: bytes, patient: str) -> None:
        # Without a group column, the patient is the whole text, which must be hashed only once.
        self._start = hmac.new(key, patient.encode(), "sha256")

    def __call__(self, *parts: str) -> str:
        digest = self._start.copy()
        digest.update("".join(f"\0{part}" for part in parts).encode())
        return digest.hexdigest()


def load_key(file: PathLike | None) -> bytes:
    """Returns the key in a file, which is made if it is absent. Without a file, a new key."""
    new_key = f"{PREFIX}{FORMAT_VERSION} {secrets.token_hex(RANDOM_BYTES)}".encode()
    if file is None:
        return new_key
    path = Path(file).expanduser()
    if not path.exists():
        _write_once(path, new_key + b"\n")
    return _parse(path.read_bytes(), path)


def _write_once(file: Path, content: bytes) -> None:
    """The file appears whole, and never replaces a key that another process has just made."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with writing(file), tempfile.TemporaryDirectory(prefix=".key-", dir=file.parent) as folder:
        scratch = Path(folder, "key")
        scratch.touch(0o600)
        with scratch.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        try:
            os.link(scratch, file)
        except FileExistsError:
            return
        except OSError:  # a file system without hard links
            scratch.rename(file)
    log.info("Made the key %s. Keep it with the originals.", file)


def _parse(content: bytes, file: Path) -> bytes:
    is_utf_16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf_16 else "utf-8-sig", errors="replace").strip()
    if not text:
        raise GeistmedError(f"{file} is empty. Restore the key, or name a new file.")
    if PREFIX not in text and not PREFIX.startswith(text):
        return _passphrase(content, file)
    if version := re.match(rf"{PREFIX}(\d+)", text):
        check_format_version(version[1], FORMAT_VERSION, file)
    if not re.fullmatch(rf"{PREFIX}{FORMAT_VERSION} [0-9a-f]{{{2 * RANDOM_BYTES}}}", text):
        raise GeistmedError(
            f"The key in {file} is cut short or changed, and would give other pseudonyms. "
            "Restore it from a copy, or name a new file."
        )
    return text.encode()


def _passphrase(content: bytes, file: Path) -> bytes:
    """A secret that the user wrote has no form to check, so its very bytes are the key."""
    if content.startswith(_BYTE_ORDER_MARKS):
        log.warning(
            "%s begins with a byte-order mark, which counts as part of the secret. If an editor "
            "has added it, remove it, or the pseudonyms will differ from earlier ones.",
            file,
        )
    if len(content.strip()) < SHORTEST_PASSPHRASE:
        log.warning(
            "The key is so short that it can be guessed. Name a new file to get a long one."
        )
    return content.strip()
