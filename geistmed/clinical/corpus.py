"""What `anonymize` and `extract` do alike: check a corpus, choose the hardware, and run a model."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from geistmed import progress
from geistmed.clinical.workers import Workers, free_memory, usable_cores
from geistmed.data.document import Document
from geistmed.data.locations import Data, describe
from geistmed.hub.locate import locate
from geistmed.inference.backend import (
    SECONDS_FOR_TORCH,
    core_seconds,
    fastest_device,
    ready_hardware,
)
from geistmed.inference.predictor import task_of
from geistmed.inference.resuming import Journal, ScreenedDocuments, Skip
from geistmed.outputs import PathLike

log = logging.getLogger(__name__)

PATTERN_SECONDS = 5e-6  # a core's rough time for a character, besides the model's
SECONDS_FOR_A_WORKER = 2  # the work that pays for starting one without torch
WORKER_BYTES = 700_000_000  # besides the weights, which take twice their size while they load
GPU_PARCEL_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Plan:
    """Where the model of a run computes, and in how many processes."""

    device: str
    precision: str
    processes: int

    def start(self, job: object) -> Workers:
        """Return the workers for a job, whose model takes this device and this precision."""
        return Workers(job, self.processes, GPU_PARCEL_CHARACTERS if _is_gpu(self.device) else None)


class Corpus:
    """A user's documents, which are all read and checked once before any long work.

    `read`, `check` and `skip_bad` are the arguments of `ScreenedDocuments`.

    Attributes:
        total: The number of documents that pass.
        skipped: What is wrong with each of the others.
    """

    def __init__(
        self,
        data: Data,
        read: Callable[[Skip], Iterable[Document]],
        check: Callable[[Document], None],
        skip_bad: bool,
    ) -> None:
        self._documents = ScreenedDocuments(read, check, skip_bad)
        self.total, self.skipped = self._documents.count(describe(data)), self._documents.skipped

    def plan(
        self, model: PathLike | None, workers: int | None, device: str, precision: str = "auto"
    ) -> Plan:
        """Settle what the user has left open. The device and the precision ignore `workers`."""
        characters = self._documents.characters
        seconds, memory, uses_torch = characters * PATTERN_SECONDS, WORKER_BYTES, False
        if model is None:
            device = "cpu"
        else:
            located = locate(model)
            config = task_of(located)[1]
            seconds += core_seconds(config, characters)
            memory += 2 * sum(file.stat().st_size for file in located.folder.glob("*model*"))
            if located.graph:
                device, precision = ready_hardware(config, characters, device, precision)
                uses_torch = precision == "bf16"
            elif uses_torch := not hasattr(config, "runtime"):
                device = fastest_device() if device.lower() == "auto" else device
        worth = int(seconds // (SECONDS_FOR_TORCH if uses_torch else SECONDS_FOR_A_WORKER))
        if workers is None and worth > 1 and not _is_gpu(device):
            workers = max(min(worth, usable_cores(), free_memory() // memory), 1)
        return Plan(device, precision, workers or 1)

    def results(
        self, title: str, workers: Workers, method: Callable[..., Iterable[Any]], journal: Journal
    ) -> Iterator[tuple[Document, Any]]:
        """Yield each document with the JSON value that the job's method or the journal has for it.

        A journal saves only while every document that it has read has its result. So it is shown
        each parcel when that is finished, and not while the workers read ahead.
        """
        unread, finished = iter(self._documents), deque[Document]()

        def shown() -> Iterator[Document]:
            yield from islice(unread, journal.saved_documents)
            while finished:
                yield finished.popleft()

        def compute(through_journal: Iterator[Document]) -> Iterator[Any]:
            for parcel, results in workers.map_parcels(method, unread):
                finished.extend(parcel)
                deque(islice(through_journal, len(parcel)), maxlen=0)
                yield from results

        results = journal.results(shown(), compute)
        yield from progress.track(results, title, self.total, journal.saved_documents)
        for message in self.skipped:
            log.warning("Skipped: %s", message)


def _is_gpu(device: str) -> bool:
    return device.lower() not in ("auto", "cpu")
