"""Telling whether a model has seen the documents that it is scored on.

A model carries only the fingerprint of each corpus as a whole. Anything that could recognise a
dozen test letters in a corpus, however noisy, could also recognise a dozen letters of one patient,
so nothing finer may travel with the weights. The hashes of single documents stay in a register in
the cache of the user who pretrained, under the corpus's fingerprint.

A register is a file of 8 bytes for each document, in the corpus's order. Its folder's name holds
the format version.
"""

import hashlib
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from geistmed.cards.history import History
from geistmed.data.corpora import text_key
from geistmed.data.document import Document, fingerprint
from geistmed.errors import count_of, listed
from geistmed.outputs import cache_folder

log = logging.getLogger(__name__)

REGISTERS = "pretrained-on-1"
KEY_BYTES = 8
KEYS_AT_ONCE = 4_000_000
SEEN_SHARE = 0.9  # of a document's characters, where the corpus holds it in parts
# A text file that is a corpus is read as its paragraphs, or else as its lines.
SPLITTERS = (re.compile(r"\n\s*\n"), re.compile(r"\n"))
_NO_LETTER = re.compile(r"[\W_]+")

Parts = list[tuple[int, int]]  # the key and the length of each part of a text


def _letters(text: str) -> str:
    """Keep only letters and digits, which cleaning or splitting into tokens leaves as they are."""
    return _NO_LETTER.sub("", unicodedata.normalize("NFKC", text).casefold())


class Register:
    """The hashes of the documents in one corpus. Only its owner can read it."""

    def __init__(self, corpus_fingerprint: str) -> None:
        # A history may be a stranger's, so its fingerprints are not trusted as file names.
        self.file = cache_folder() / REGISTERS / f"{text_key(corpus_fingerprint):016x}"

    @property
    def documents(self) -> int:
        return self.file.stat().st_size // KEY_BYTES if os.path.isfile(self.file) else 0

    def recording(self, texts: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """Pass on a corpus's keyed texts, and note each one.

        Every pass writes the same bytes to the same places, so processes need no lock, and a pass
        that stops early leaves a true beginning.
        """
        try:
            for folder in (self.file.parents[1], self.file.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
            descriptor = os.open(self.file, flags, 0o600)
        except OSError as error:
            log.warning(
                "%s cannot be written (%s), so test texts that are in this corpus will go "
                "unnoticed. Set GEISTMED_CACHE to a folder of your own.",
                self.file.parent,
                error.strerror,
            )
            yield from texts
            return
        with open(descriptor, "wb", buffering=0) as stream:
            for key, text in texts:
                stream.write(text_key(_letters(text)).to_bytes(KEY_BYTES, "little"))
                yield key, text

    def holds(self, keys: np.ndarray) -> set[int]:
        """Return those of the keys that are registered, in bounded memory."""
        held: set[int] = set()
        for start in range(0, self.documents, KEYS_AT_ONCE):
            stored = np.fromfile(self.file, "<u8", KEYS_AT_ONCE, offset=start * KEY_BYTES)
            held.update(keys[np.isin(keys, stored)].tolist())
        return held


def _divisions(text: str) -> list[Parts]:
    """List the ways in which a corpus may hold a text: whole, or in parts."""
    ways = [[text], *(splitter.split(text) for splitter in SPLITTERS)]
    return [
        [(text_key(letters), len(letters)) for letters in map(_letters, parts) if letters]
        for parts in ways
    ]


def _count_registered(registers: Iterable[Register], texts: Sequence[list[Parts]]) -> int:
    keys = np.array([key for ways in texts for parts in ways for key, _ in parts], np.uint64)
    held = set[int]().union(*(register.holds(keys) for register in registers))

    def is_seen(parts: Parts) -> bool:
        seen = sum(length for key, length in parts if key in held)
        return seen > 0 and seen >= SEEN_SHARE * sum(length for _, length in parts)

    return sum(any(map(is_seen, ways)) for ways in texts)


def pretraining_overlaps(history: History, documents: Iterable[Document]) -> list[str]:
    """Warn if any of the test documents were in a corpus that the model was pretrained on."""
    corpora = {
        record.fingerprint: record.name
        for step in history.steps
        for record in step.data
        if step.command == "pretrain" and record.role == "train"
    }
    if not corpora:
        return []
    texts, as_corpus = [], hashlib.sha256()  # the fingerprint of a corpus of just these texts
    for document in documents:
        if (text := "\n\n".join(filter(None, document.texts))).strip():
            texts.append(_divisions(text))
            as_corpus.update(text_key(text).to_bytes(KEY_BYTES))
    if as_corpus.hexdigest()[:16] in corpora:
        seen = len(texts)
    else:
        registers = {corpus: Register(corpus) for corpus in corpora}
        if unknown := [corpora[corpus] for corpus in corpora if not registers[corpus].documents]:
            log.info(
                "The test texts cannot be looked up in %s: the model was pretrained on that by "
                "another user or on another machine, or the cache was deleted.",
                listed(unknown),
            )
        seen = _count_registered(registers.values(), texts)
    warning = (
        f"{seen:,} of {count_of(len(texts), 'test text was', 'test texts were')} in the model's "
        "pretraining corpus, which can flatter scores."
    )
    return [warning] if seen else []


def training_overlaps(history: History, documents: Sequence[Document]) -> list[str]:
    """Warn if the labelled documents are the very ones that the model was fine-tuned on."""
    known = {
        stored
        for step in history.steps
        for record in step.data
        if record.role == "train"
        for stored in (record.fingerprint, record.source_fingerprint)
    }
    if fingerprint(documents) in known:
        return ["The model was trained on this very data, which flatters scores."]
    return []
