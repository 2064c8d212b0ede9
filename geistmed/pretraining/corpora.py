"""Turning corpora into rows for training and validation, through the cache or as a stream."""

import hashlib
import heapq
import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property, partial
from itertools import islice

import numpy as np

from geistmed import progress
from geistmed.cards.history import DataRecord
from geistmed.data.corpora import keyed_texts, text_key
from geistmed.data.formats import ReadSettings
from geistmed.data.locations import Data, describe, hub_dataset_id, source_files, source_name
from geistmed.errors import GeistmedError
from geistmed.inference.evaluation.exposure import Register
from geistmed.outputs import PathLike
from geistmed.pretraining.rows import Cache, Rows, StreamedRows, digest
from geistmed.training.packing import CorpusSize, Packer

log = logging.getLogger(__name__)

VALIDATION_SHARE = 0.05
VALIDATION_CHARACTERS = 150_000  # about 32,000 tokens: a minute for a base model on two cores


@dataclass(frozen=True)
class Survey:
    """What a first pass has found, which checks that a corpus reads and identifies it."""

    fingerprint: str
    documents: int
    held: list[int]  # the keys for validation, which a text shares with its copies or its patient


def survey(texts: Iterable[tuple[int, str]], source: PathLike) -> Survey:
    """Read keyed texts once. Those with the smallest keys are a random sample to hold out."""
    digest, documents, characters = hashlib.sha256(), 0, 0
    sizes: dict[int, int] = {}  # the characters under each key that is held
    largest_first: list[int] = []
    held_characters, ceiling = 0, 2**64

    def release_largest_key() -> int:
        nonlocal held_characters
        key = -heapq.heappop(largest_first)
        held_characters -= sizes.pop(key)
        return key

    for key, text in texts:
        for distinct_key in dict.fromkeys([text_key(text), key]):  # the text's and the patient's
            digest.update(distinct_key.to_bytes(8))
        documents, characters = documents + 1, characters + len(text)
        if key < ceiling and len(text) <= VALIDATION_CHARACTERS:
            if key not in sizes:
                heapq.heappush(largest_first, -key)
            sizes[key] = sizes.get(key, 0) + len(text)
            held_characters += len(text)
            while held_characters > VALIDATION_CHARACTERS:
                ceiling = release_largest_key()
    if not documents:
        raise GeistmedError(f"{source} is empty: it holds no text.")

    # A small corpus gives up one text, unless that is most of it.
    while held_characters > characters * (VALIDATION_SHARE if len(sizes) > 1 else 0.5):
        release_largest_key()
    return Survey(digest.hexdigest()[:16], documents, sorted(sizes))


STREAM_SURVEY = 2000  # the documents of a stream that are checked, and sampled for validation


@dataclass(frozen=True)
class Part:
    """What one source gives to training, or to validation."""

    source: Data
    role: str
    fingerprint: str
    counts: CorpusSize

    def record(self) -> DataRecord:
        name, hub_id = source_name(self.source), hub_dataset_id(self.source)
        sizes = self.counts.documents, self.counts.tokens
        return DataRecord(self.role, name, *sizes, self.fingerprint, hub_id)


class Corpus:
    """One source of text. It is read once here, unless the cache knows its files as they are."""

    def __init__(self, source: Data, settings: ReadSettings, cache: Cache | None) -> None:
        self.source, self.settings, self.cache = source, settings, cache
        self._register_while_reading = False
        files = [(file.resolve(), file.stat()) for file in source_files(source)]
        self.bytes = sum(stat.st_size for _, stat in files)
        if cache is None:
            first_texts = islice(keyed_texts(source, settings), STREAM_SURVEY)
            self.survey = survey(first_texts, describe(source))
        elif not files:
            self.survey = self._survey()
        else:
            stamps = [
                (file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in files
            ]
            # The kind of source matters: a file that is named among others is not split.
            key = [describe(source), type(source).__name__, stamps]
            key += [getattr(settings, field.name) for field in fields(ReadSettings)]
            self.survey = Survey(**cache.note(key, lambda: asdict(self._survey())))

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the texts. Of a stream only the first are read, so its size counts too."""
        surveyed = self.survey.fingerprint
        return surveyed if self.cache else digest(surveyed, self.bytes)[:16]

    def _survey(self) -> Survey:
        texts = keyed_texts(self.source, self.settings)
        title = f"Reading {source_name(self.source)}"
        return survey(progress.track(texts, title), describe(self.source))

    def register(self) -> None:
        """Note which texts the model is trained on, so that a test on them can be flagged."""
        register = Register(self.fingerprint)
        if self.cache is None:
            self._register_while_reading = True
        elif register.documents < self.survey.documents:
            texts = register.recording(keyed_texts(self.source, self.settings))
            title = f"Registering {source_name(self.source)}"
            deque(progress.track(texts, title, self.survey.documents), maxlen=0)

    def _pack(
        self, packer: Packer, held: set[int], aside: bool, counts: CorpusSize
    ) -> Iterator[list[int]]:
        texts = keyed_texts(self.source, self.settings)
        if self.cache:
            title = f"Tokenizing {source_name(self.source)}"
            texts = progress.track(texts, title, self.survey.documents)
        elif aside:
            texts = islice(texts, STREAM_SURVEY)
        elif self._register_while_reading:
            texts = Register(self.fingerprint).recording(texts)
        yield from packer((text for key, text in texts if (key in held) == aside), counts)
        if not (counts.rows or aside):
            raise GeistmedError(f"{describe(self.source)} is empty: its text gives no tokens.")

    def rows(self, packer: Packer, held: Sequence[int], aside: bool = False) -> Rows:
        """Pack the texts that are not `held` out or, with `aside`, those that are."""
        make = partial(self._pack, packer, set(held), aside)
        if self.cache is None:
            return StreamedRows(make, packer.length, CorpusSize())
        key = [self.fingerprint, packer.fingerprint, held, aside]
        return self.cache.rows(key, packer.vocabulary, make)


@dataclass
class Prepared:
    """The rows of each corpus with their weights, and the rows for validation."""

    training: list[Rows]
    weights: list[float]
    validation: list[np.ndarray]
    parts: list[Part]


def prepare(
    corpora: Sequence[Corpus], dev: Corpus | None, weights: Sequence[float], packer: Packer
) -> Prepared:
    """Pack the corpora. Without `dev`, a sample of each is held out for validation."""
    prepared = Prepared([], list(weights), [], [])
    for corpus in corpora:
        corpus.register()
        rows = corpus.rows(packer, [] if dev else corpus.survey.held)
        prepared.training.append(rows)
        prepared.parts.append(Part(corpus.source, "train", corpus.fingerprint, rows.counts))
    for corpus in [dev] if dev else [corpus for corpus in corpora if corpus.survey.held]:
        rows = corpus.rows(packer, []) if dev else corpus.rows(packer, corpus.survey.held, True)
        prepared.validation += rows.in_order()
        prepared.parts.append(Part(corpus.source, "validation", corpus.fingerprint, rows.counts))
    if not prepared.validation:
        log.warning("The corpus has too few documents to hold any out. Pass --dev to validate.")

    if not weights:  # in proportion to size, which for a stream only its files tell
        sizes = [
            rows.counts.rows or corpus.bytes
            for rows, corpus in zip(prepared.training, corpora, strict=True)
        ]
        prepared.weights = [float(size) for size in sizes] if all(sizes) else [1.0] * len(sizes)
    return prepared
