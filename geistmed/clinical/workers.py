"""Spreading the work on documents over processes, with results that do not depend on their number.

The documents are cut into parcels by their lengths alone. A model so forms the same batches, and
gives the same scores, whichever process gets a parcel.

A worker is this module, run by a new interpreter, and talks to one thread of its parent through
its standard streams. `multiprocessing` would run the user's script again in each worker, and its
pools neither end with a killed parent nor stay silent at Ctrl-C.
"""

import logging
import os
import pickle
import subprocess
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from logging.handlers import QueueHandler
from queue import SimpleQueue
from threading import Thread
from typing import Any, Self, TypeVar

from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.grouping import groups_of
from geistmed.hub.locate import locate
from geistmed.inference.backend import SECONDS_FOR_TORCH, core_seconds, ready_hardware
from geistmed.inference.predictor import task_of
from geistmed.machine import fastest_device, free_memory, usable_cores
from geistmed.outputs import PathLike

# Enough to fill a CPU's batches, and so few that no worker waits long for the last one.
PARCEL_CHARACTERS = 8_000
GPU_PARCEL_CHARACTERS = 1_000_000
PARCELS_AHEAD = 4  # for each worker, so that one long document does not hold up the others
PATTERN_SECONDS = 5e-6  # a core's rough time for a character, besides the model's
SECONDS_FOR_A_WORKER = 2  # the work that pays for starting one without torch
WORKER_BYTES = 700_000_000  # besides the weights, which take twice their size while they load

Result = TypeVar("Result")
Item = tuple[Document, *tuple[Any, ...]]  # a document, and further arguments for the work on it


@dataclass(frozen=True)
class Plan:
    """Where the model of a run computes, and in how many processes."""

    device: str
    precision: str
    processes: int

    @classmethod
    def of(
        cls,
        model: PathLike | None,
        characters: int,
        workers: int | None,
        device: str,
        precision: str = "auto",
    ) -> Self:
        """Settle what the user has left open. The device and the precision ignore `workers`."""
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
        return cls(device, precision, workers or 1)

    def start(self, job: object) -> "Workers":
        """Return the workers for a job, whose model takes this device and this precision."""
        return Workers(job, self.processes, GPU_PARCEL_CHARACTERS if _is_gpu(self.device) else None)


def _is_gpu(device: str) -> bool:
    return device.lower() not in ("auto", "cpu")


class Workers:
    """Processes that each hold a copy of a job, and run its methods on documents.

        with Workers(job, 4) as workers:
            for document, result in workers.map(Job.method, items): ...

    The methods see the documents without their `meta`, which may hold any object of the user's.
    Several maps can run at once, one reading from the other.

    Args:
        job: An object that can be pickled, and that loads its model when it first needs it.
        count: The number of processes, which share the cores. With 1, this process does the work.
        parcel_characters: How much text a process gets at once.
    """

    def __init__(self, job: object, count: int = 1, parcel_characters: int | None = None) -> None:
        self._job, self._count = job, count
        self._parcel_characters = parcel_characters or PARCEL_CHARACTERS
        self._processes: list[_Process] = []
        self._idle = SimpleQueue[_Process]()
        self._threads = ThreadPoolExecutor(count)
        self._logged = set[str]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            process.close()

    def map(
        self, method: Callable[..., Result], items: Iterable[Item]
    ) -> Iterator[tuple[Document, Result]]:
        """Yield each item's document with `method(job, *item)`, in order."""
        return chain.from_iterable(self._run(partial(_on_each, method), items))

    def map_parcels(
        self, method: Callable[..., Iterable[Result]], documents: Iterable[Document]
    ) -> Iterator[list[tuple[Document, Result]]]:
        """Yield each parcel's documents with their results from `method(job, parcel)`, in order."""
        return self._run(partial(_on_all, method), zip(documents))

    def _run(
        self, work: Callable[[Any, list[Item]], list[Result]], items: Iterable[Item]
    ) -> Iterator[list[tuple[Document, Result]]]:
        sent = deque[tuple[list[Document], Future[Any]]]()
        for parcel in groups_of(items, _size, self._parcel_characters):
            documents = [item[0] for item in parcel]
            bare: list[Item] = [(replace(item[0], meta={}), *item[1:]) for item in parcel]
            if self._count == 1:
                yield list(zip(documents, work(self._job, bare), strict=True))
                continue
            self._start()
            sent.append((documents, self._threads.submit(self._ask, pickle.dumps((work, bare)))))
            # What is finished is passed on at once, so that it is counted and saved.
            while sent and (len(sent) >= PARCELS_AHEAD * self._count or sent[0][1].done()):
                yield self._receive(*sent.popleft())
        while sent:
            yield self._receive(*sent.popleft())

    def _start(self) -> None:
        if not self._processes:
            job, threads = pickle.dumps(self._job), max(usable_cores() // self._count, 1)
            for _ in range(self._count):
                self._processes.append(_Process(job, threads))
                self._idle.put(self._processes[-1])

    def _ask(self, request: bytes) -> Any:
        process = self._idle.get()
        try:
            return process.ask(request)
        finally:
            self._idle.put(process)

    def _receive(
        self, documents: list[Document], answer: Future[Any]
    ) -> list[tuple[Document, Any]]:
        while not answer.done():  # On Windows, Ctrl-C interrupts no wait.
            wait([answer], timeout=0.5)
        results, records = answer.result()
        for record in records:
            if record.msg not in self._logged:  # Each worker says the same as it loads the model.
                self._logged.add(record.msg)
                logging.getLogger(record.name).log(record.levelno, "%s", record.msg)
        if isinstance(results, Exception):
            raise results
        return list(zip(documents, results, strict=True))


def _size(item: Item) -> int:
    # Even an empty text counts, so that no parcel grows without bounds.
    return 1 + sum(map(len, item[0].texts))


def _on_each(method: Callable[..., Result], job: object, parcel: list[Item]) -> list[Result]:
    return [method(job, *item) for item in parcel]


def _on_all(
    method: Callable[..., Iterable[Result]], job: object, parcel: list[Item]
) -> list[Result]:
    return list(method(job, [item[0] for item in parcel]))


class _Process:
    """The parent's end of one worker. Ctrl-C does not reach the worker: its parent ends it."""

    def __init__(self, job: bytes, threads: int) -> None:
        self._unsent = job
        limits = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
        environment = os.environ | dict.fromkeys(limits, str(threads))
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        environment["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
        self._popen: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def ask(self, request: bytes) -> Any:
        try:
            self._popen.stdin.write(self._unsent + request)
            self._popen.stdin.flush()
            self._unsent = b""
            return pickle.load(self._popen.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.kill()
            raise GeistmedError(
                f"A worker process has ended unexpectedly, with the status {self._popen.wait()}. "
                "If memory ran out, lower --workers. With 1, no further process is started."
            ) from None

    def kill(self) -> None:
        self._popen.kill()

    def close(self) -> None:
        with suppress(OSError):  # Part of a request may be left, which nobody reads.
            self._popen.stdin.close()
        self._popen.stdout.close()
        self._popen.wait()


def _serve(parent: int) -> None:
    """Read the job, and then answer each request with its results, or its error, and the log."""
    requests, answers = sys.stdin.buffer, os.dup(1)
    os.dup2(2, 1)  # What a library prints must not get among the answers.
    Thread(target=_end_with, args=(parent,), daemon=True).start()
    log, logger = SimpleQueue[logging.LogRecord](), logging.getLogger("geistmed")
    logger.addHandler(QueueHandler(log))
    logger.setLevel(logging.INFO)
    # These errors say that the parent has gone.
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError), open(answers, "wb") as stream:
        job = pickle.load(requests)
        while True:
            work, parcel = pickle.load(requests)
            try:
                results = work(job, parcel)
            except Exception as error:
                if not isinstance(error, GeistmedError):  # A traceback is not pickled.
                    error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                results = error
            stream.write(pickle.dumps((results, [log.get() for _ in range(log.qsize())])))
            stream.flush()


def _end_with(parent: int) -> None:
    """End this process once its parent is killed, also in the middle of a long document."""
    import psutil  # which a run in one process does without

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
