"""A first pass over a corpus: check that it reads, identify it, and choose what to hold out."""

import hashlib
import heapq
from collections.abc import Iterable
from dataclasses import dataclass

from geistmed.data.corpora import text_key
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike

VALIDATION_SHARE = 0.05
VALIDATION_CHARACTERS = 150_000  # about 32,000 tokens: a minute for a base model on two cores


@dataclass(frozen=True)
class Survey:
    fingerprint: str
    documents: int
    held: list[int]  # the keys for validation, which a text shares with its copies or its patient


def survey(texts: Iterable[tuple[int, str]], source: PathLike) -> Survey:
    """The texts with the smallest keys are held out: a random sample, drawn in bounded memory."""
    digest, documents, characters = hashlib.sha256(), 0, 0
    sizes: dict[int, int] = {}
    largest_first: list[int] = []
    held, ceiling = 0, 2**64

    def release() -> int:
        nonlocal held
        key = -heapq.heappop(largest_first)
        held -= sizes.pop(key)
        return key

    for key, text in texts:
        digest.update(b"".join(x.to_bytes(8) for x in dict.fromkeys([text_key(text), key])))
        documents, characters = documents + 1, characters + len(text)
        if key < ceiling and len(text) <= VALIDATION_CHARACTERS:
            if key not in sizes:
                heapq.heappush(largest_first, -key)
            sizes[key] = sizes.get(key, 0) + len(text)
            held += len(text)
            while held > VALIDATION_CHARACTERS:
                ceiling = release()
    if not documents:
        raise GeistmedError(f"{source} is empty: it holds no text.")

    # A small corpus gives up one text, unless that is most of it.
    while held > characters * (VALIDATION_SHARE if len(sizes) > 1 else 0.5):
        release()
    return Survey(digest.hexdigest()[:16], documents, sorted(sizes))
