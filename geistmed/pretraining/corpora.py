"""Corpora -> rows for training and validation, through the cache or as a stream."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np

from geistmed import progress
from geistmed.cards.history import DataRecord
from geistmed.data.corpora import keyed_texts
from geistmed.data.reading import ReadSettings, hub_dataset_id, source_files, source_name
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike
from geistmed.pretraining.cache import Cache, digest
from geistmed.pretraining.mixing import CachedRows, Rows, StreamedRows
from geistmed.pretraining.survey import Survey, survey
from geistmed.training.packing import Counts, Packer

log = logging.getLogger(__name__)

STREAM_SURVEY = 2000  # the documents of a stream that are checked, and sampled for validation


@dataclass(frozen=True)
class Part:
    """What one source gives to training, or to validation."""

    source: PathLike
    role: str
    fingerprint: str
    counts: Counts

    def record(self) -> DataRecord:
        name, counts = source_name(self.source), self.counts
        sizes, hub_id = (counts.documents, counts.tokens), hub_dataset_id(self.source)
        return DataRecord(self.role, name, *sizes, self.fingerprint, hub_id)


class Corpus:
    """One source. Making this reads it once, unless the cache knows its files as they are."""

    def __init__(self, source: PathLike, settings: ReadSettings, cache: Cache | None) -> None:
        self.source, self.settings, self.cache = source, settings, cache
        files = [(file.resolve(), file.stat()) for file in source_files(source)]
        self.bytes = sum(stat.st_size for _, stat in files)
        if cache is None:
            self.survey = survey(islice(keyed_texts(source, settings), STREAM_SURVEY), source)
        elif not files:
            self.survey = self._survey()
        else:
            stamps = [(file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in files]
            key: list[object] = [str(source), stamps, settings.format, settings.text_column]
            key += [settings.delimiter, settings.header, settings.group_column]
            self.survey = Survey(**cache.note(key, lambda: asdict(self._survey())))

    @cached_property
    def fingerprint(self) -> str:
        whole = self.survey.fingerprint
        return whole if self.cache else digest(whole, self.bytes)[:16]

    def _survey(self) -> Survey:
        texts = keyed_texts(self.source, self.settings)
        return survey(progress.track(texts, f"Reading {source_name(self.source)}"), self.source)

    def _pack(
        self, packer: Packer, held: set[int], aside: bool, counts: Counts
    ) -> Iterator[list[int]]:
        texts = keyed_texts(self.source, self.settings)
        if self.cache:
            title = f"Tokenizing {source_name(self.source)}"
            texts = progress.track(texts, title, self.survey.documents)
        elif aside:
            texts = islice(texts, STREAM_SURVEY)
        yield from packer((text for key, text in texts if (key in held) == aside), counts)
        if not (counts.rows or aside):
            raise GeistmedError(f"{self.source} is empty: its text gives no tokens.")

    def rows(self, packer: Packer, held: Sequence[int], aside: bool = False) -> Rows:
        """The rows of the texts that are not `held` out or, if `aside`, of those that are."""
        make = partial(self._pack, packer, set(held), aside)
        if self.cache is None:
            return StreamedRows(make, packer.length, Counts())
        key = [self.fingerprint, packer.fingerprint, held, aside]
        return CachedRows(self.cache.rows(key, packer.vocabulary, make))


@dataclass
class Prepared:
    training: list[Rows]
    weights: list[float]
    validation: list[np.ndarray]
    parts: list[Part]


def prepare(
    corpora: Sequence[Corpus], dev: Corpus | None, weights: Sequence[float], packer: Packer
) -> Prepared:
    prepared = Prepared([], list(weights), [], [])
    for corpus in corpora:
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
