"""Made-up values in the form of the real ones, and the secret key from which they follow.

Each follows from the key, the patient and the real value alone. No other letter of that patient
has a say, so adding letters changes no surrogate.
"""

import codecs
import hmac
import logging
import os
import re
import secrets
import string
import tempfile
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

from geistmed.clinical.deidentification.dates import in_case_of, shift_dates
from geistmed.clinical.deidentification.findings import Finding
from geistmed.clinical.deidentification.patterns import PARTICLES, TITLE
from geistmed.clinical.deidentification.words import name_words
from geistmed.data.names import cities, first_names, given_names, surnames
from geistmed.data.view import View, spelling_key
from geistmed.errors import GeistmedError, check_format_version
from geistmed.outputs import PathLike, writing

log = logging.getLogger(__name__)

PREFIX, FORMAT_VERSION = "geistmed-key-", 1
RANDOM_BYTES = 32
SHORTEST_PASSPHRASE = 16
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

TITLES = ("Dr.", "Dr. med.", "PD Dr.", "Prof. Dr.", "Prof. Dr. med.")
# Whole weeks keep the weekdays. Far from whole years, a shift changes day, month and year each,
# also where one of them stands alone. Stored keys depend on this list and its order.
SHIFTS = [-days for days in range(7 * 53, 7 * 53 * 4, 7) if 45 < days % 365 < 320]

_NAME_PIECE = re.compile(rf"({TITLE.pattern}|\b(?:Herrn?|Frau)\b)|([^\W\d_]+)( ?)|\d")
_KEPT_PREFIX = {
    "phone": r"[^\w+]*(?:(?:\+|00) ?4[139]\W*0?|0)?",
    "zip": r"\D*",
    "id": r"(?:[A-Z]{2}(?=\d\d.{14}))?",  # the country of an IBAN
}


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
    """Return the key in a file, which is made if it is absent. Without a file, a new key."""
    new_key = f"{PREFIX}{FORMAT_VERSION} {secrets.token_hex(RANDOM_BYTES)}".encode()
    if file is None:
        return new_key
    path = Path(file).expanduser()
    if not path.exists():
        _write_once(path, new_key + b"\n")
    return _parse(path.read_bytes(), path)


def _write_once(file: Path, content: bytes) -> None:
    # The file appears whole, and never replaces a key that another process has just made.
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
    # A secret that the user wrote has no form to check, so its very bytes are the key.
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


class Surrogates:
    """The surrogates of one patient."""

    def __init__(self, patient_hash: PatientHash) -> None:
        self._hash = patient_hash
        self._days = Random(self._hash("days")).choice(SHIFTS)

    def __call__(self, text: str, findings: Sequence[Finding]) -> list[str | None]:
        """Return a surrogate for each finding, or None where only its label is safe."""
        sure = [finding for finding in findings if finding.is_sure]
        spans = [(finding.start, finding.end) for finding in sure if finding.label == "DATE"]
        dates = dict(zip(spans, shift_dates(text, spans, self._days), strict=True))
        names = {
            spelling_key(word)
            for finding in sure
            if finding.label == "NAME"
            for word in name_words(text[finding.start : finding.end])
        }
        surrogates: list[str | None] = []
        for finding in findings:
            old = text[finding.start : finding.end]
            if finding.label == "DATE" or not finding.is_sure:
                new = dates.get((finding.start, finding.end))
            else:
                new = self._value(finding.label, old, names)
            surrogates.append(new if new and new != old else None)
        return surrogates

    def _value(self, label: str, old: str, names: Collection[str]) -> str | None:
        key = spelling_key(old)
        match label:
            case "NAME":
                return _NAME_PIECE.sub(partial(self._name_piece, names), View(old).text).strip()
            case "NAME_TITLE":
                return self._choose("title", key)
            case "CITY":
                return in_case_of(old, self._choose("city", key))
            case "STREET":
                road, number = re.split(r"(?=\d)|\Z", old, maxsplit=1)
                new = self._choose("street", spelling_key(road), partial(_faked, "street_name"))
                return f"{new} {self._scrambled('zip', number) or ''}".strip()
            case "EMAIL":
                return self._choose("email", key, partial(_faked, "safe_email"))
            case "PHONE" | "ZIP" | "ID":
                return self._scrambled(label.lower(), old)
        return None

    def _choose(self, kind: str, old: str, make: Callable[[Random], str] | None = None) -> str:
        """Draw from the pool of this kind, or with `make`, until the value is not the old one."""
        for attempt in count():
            random = Random(self._hash(kind, old, str(attempt)))
            new = make(random) if make else random.choice(_pool(kind))
            if spelling_key(new) != old:
                break
        return new

    def _name_piece(self, names: Collection[str], piece: re.Match[str]) -> str:
        kept, word, space = piece.groups()
        if not word or (word.lower() in PARTICLES and spelling_key(word) not in names):
            return kept or ""
        if word == "s":  # of "Berg's"
            return piece[0]
        key, ending = spelling_key(word), ""
        if key.endswith("s") and key[:-1] in names:
            key, ending = key[:-1], "s"
        kind = "initial" if len(word) == 1 else _sexes().get(key, "surname")
        return in_case_of(word, self._choose(kind, key) + ending) + space

    def _scrambled(self, kind: str, text: str) -> str | None:
        """Put other digits and letters in the same places. A country's prefix stays."""
        prefix = re.match(_KEPT_PREFIX[kind], text)
        start = prefix.end() if prefix else 0
        if not (old := re.sub(r"[\W_]", "", text[start:])):
            return None

        def make(random: Random) -> str:
            alphabets = [
                string.digits if sign.isdigit() else string.ascii_uppercase for sign in old
            ]
            alphabets[0] = alphabets[0][1:]  # no leading zero
            return "".join(map(random.choice, alphabets))

        signs = iter(self._choose(kind, old.casefold(), make))
        rest = re.sub(r"[^\W_]", lambda sign: in_case_of(sign[0], next(signs)), text[start:])
        return text[:start] + rest


@cache
def _faker() -> Any:
    from faker import Faker

    return Faker("de_DE")


def _faked(method: str, random: Random) -> str:
    _faker().seed_instance(random.random())
    return str(getattr(_faker(), method)())


@cache
def _pool(kind: str) -> list[str]:
    pools = {
        "surname": surnames(),
        "city": cities(),
        "initial": string.ascii_uppercase,
        "title": TITLES,
    }
    return sorted(pools[kind] if kind in pools else given_names(kind))


@cache
def _sexes() -> dict[str, str]:
    """Return "female" or "male" for the spelling key of each common first name."""
    female = given_names("female")
    names = sorted(first_names())
    return {spelling_key(name): "female" if name in female else "male" for name in names}
