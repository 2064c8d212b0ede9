"""What `anonymize` and `extract` do alike: check a corpus, choose the hardware, and run a model."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from geistmed import progress
from geistmed.clinical.workers import Workers, free_memory, usable_cores
from geistmed.data.document import Document
from geistmed.data.locations import Data, describe
from geistmed.errors import GeistmedError
from geistmed.hub.locate import locate
from geistmed.inference.predictor import task_of
from geistmed.inference.resuming import Journal
from geistmed.inference.screening import ScreenedDocuments, Skip
from geistmed.outputs import PathLike

log = logging.getLogger(__name__)

# A core's rough time for a character: without a model, and for a layer times its width squared.
PLAIN_SECONDS, MODEL_SECONDS = 5e-6, 1e-10
# The work that pays for the start of a worker, and for that of torch.
SECONDS_FOR_A_WORKER, SECONDS_FOR_TORCH = 2, 10
WORKER_BYTES = 700_000_000  # besides the weights, which take twice their size while they load
GPU_PARCEL_CHARACTERS = 1_000_000
MIN_BF16_WIDTH = 256  # as in `training.hardware`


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
        characters = 0

        def measure(document: Document) -> None:
            nonlocal characters
            check(document)
            characters += sum(map(len, document.texts))

        self._documents = ScreenedDocuments(read, measure, skip_bad)
        self.total, self.skipped = self._documents.count(), self._documents.skipped
        self._characters = characters
        if not self.total:
            empty = f"There are no documents in {describe(data)}."
            raise GeistmedError(" ".join([empty, *self.skipped[:1]]))

    def plan(
        self, model: PathLike | None, workers: int | None, device: str, precision: str = "auto"
    ) -> Plan:
        """Settle what the user has left open. The device and the precision ignore `workers`."""
        seconds, memory, uses_torch = self._characters * PLAIN_SECONDS, WORKER_BYTES, False
        if model is None:
            device = "cpu"
        else:
            located = locate(model)
            config = task_of(located)[1]
            width = getattr(config, "hidden_size", 0)
            size = getattr(config, "num_hidden_layers", 0) * width**2
            seconds += self._characters * size * MODEL_SECONDS
            memory += 2 * sum(file.stat().st_size for file in located.folder.glob("*model*"))
            if located.graph:
                device, precision = _for_ready_model(device, precision, width, seconds)
                uses_torch = precision.lower() == "bf16"
            elif uses_torch := not hasattr(config, "runtime"):
                device = _fastest_device() if device.lower() == "auto" else device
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


def _for_ready_model(device: str, precision: str, width: int, seconds: float) -> tuple[str, str]:
    """Choose for the whole run. By itself, each process would change over at another document."""
    may_use_torch = seconds >= SECONDS_FOR_TORCH and find_spec("torch")
    if device.lower() == "auto":
        device = _fastest_device() if may_use_torch else "cpu"
    if precision.lower() == "auto" and device.lower() == "cpu":
        precision = "bf16" if may_use_torch and width >= MIN_BF16_WIDTH and _has_bf16() else "fp32"
    return device, precision


def _fastest_device() -> str:
    """Linux shows that it has no GPU much sooner than torch is imported."""
    drivers = (Path("/dev", name) for name in ("nvidiactl", "kfd", "dxg"))
    if sys.platform == "linux" and not any(map(Path.exists, drivers)):
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _has_bf16() -> bool:
    if sys.platform == "linux":
        return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    import torch

    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
