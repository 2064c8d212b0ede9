"""Long runs over documents: checking them all first, and resuming after an interruption.

A journal beside the output keeps the costly result of each finished document, such as its spans,
and no text. A resumed run reads the data again, takes those results from the journal, computes
the rest, and writes the whole output anew. No writer therefore needs to know how to append.

The journal is JSON Lines: a header with the model and the options, then one line for each block
of consecutive documents. A last line that a kill has cut short is ignored.
"""

import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Self

from geistmed import progress
from geistmed.cards.history import FILE_NAME as HISTORY_FILE
from geistmed.cards.history import History
from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.errors import GeistmedError, check_format_version, count_of
from geistmed.hub.locate import locate
from geistmed.hub.parts import file_digest
from geistmed.outputs import JOURNAL, PathLike, hidden_beside, open_private, writing

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SECONDS_BETWEEN_SAVES = 1.0
SECONDS_WORTH_KEEPING = 60.0  # A run without `resume` may discard less work than this.
MODEL_ENDINGS = (".json", ".safetensors", ".bin", ".txt", ".model", ".onnx")
CARD_ENDINGS = (".md", ".png")

Skip = Callable[[GeistmedError], None]
Batch = list[tuple[Document, Any]]  # documents that were computed together, with their results
Recode = Callable[[Any, Document], Any]  # turns a document's result into its JSON value, or back


def _unchanged(result: Any, document: Document) -> Any:
    return result


class Corpus:
    """The user's documents that pass a run's checks. Each iteration reads them anew.

    Args:
        read: Reads the documents, and hands each error in a record or a file to its argument.
        check: Raises `GeistmedError` for a document that the run cannot take.
        skip_bad: Whether a bad document is listed in `skipped`, instead of ending the run.

    Attributes:
        total: The number of documents, once `check_all` has counted them.
        characters: The length of their texts.
    """

    def __init__(
        self,
        read: Callable[[Skip], Iterable[Document]],
        check: Callable[[Document], None],
        skip_bad: bool = False,
    ) -> None:
        self._read, self._check, self._skip_bad = read, check, skip_bad
        self.skipped: list[str] = []
        self.total = self.characters = 0

    def __iter__(self) -> Iterator[Document]:
        self.skipped.clear()
        for document in self._read(self._skip):
            try:
                check_text(document)
                self._check(document)
            except GeistmedError as error:
                self._skip(error)
            else:
                yield document

    def _skip(self, error: GeistmedError) -> None:
        if not self._skip_bad:
            raise error
        self.skipped.append(str(error))

    def check_all(self, name: str) -> Self:
        """Read and check all documents once, before any long work. `name` is for messages."""
        readers = logging.getLogger("geistmed.data")
        level = readers.level
        readers.setLevel(logging.ERROR)  # They give their warnings in the run itself.
        try:
            for document in progress.track(self, "Checking"):
                self.total += 1
                self.characters += sum(map(len, document.texts))
        finally:
            readers.setLevel(level)
        if not self.total:
            raise GeistmedError(" ".join([f"{name} holds no documents.", *self.skipped[:1]]))
        return self

    def results(
        self,
        title: str,
        journal: "Journal",
        compute: Callable[[Iterator[Document]], Iterable[Batch]],
        to_json: Recode = _unchanged,
        from_json: Recode = _unchanged,
    ) -> Iterator[tuple[Document, Any]]:
        """Yield each document with its result, which is the journal's where it has one.

        `compute` is called once, with the documents that remain. `to_json` serves only for saving
        a result, and `from_json` only for reading a saved one.
        """
        remaining, done = iter(self), journal.saved_documents
        for document, saved in journal.saved_results(remaining):
            yield document, from_json(saved, document)
        with progress.bar(title, self.total or None, done) as advance:
            for batch in compute(remaining):
                yield from batch
                advance(len(batch), "")
                done += len(batch)
                if done != self.total:  # The last batch would grow if the user added documents.
                    journal.add((document, to_json(new, document)) for document, new in batch)
        for message in self.skipped:
            log.warning("Skipped: %s", message)


class Journal:
    """The saved results of an unfinished run. It is deleted when the `with` block succeeds.

        with Journal(out, resume, {"model": model_digest(model), "top": top}) as journal:
            for document, result in corpus.results("Predicting", journal, compute):
                ...  # Write the outputs, and finish them inside the block.

    Args:
        out: The run's main output, which the caller has claimed. For None, a pipe or a device,
            nothing is saved.
        resume: Whether to go on from an earlier run's journal.
        options: The JSON values that a resumed run must share, by the names of their settings.
    """

    def __init__(self, out: Path | None, resume: bool, options: Mapping[str, Any]) -> None:
        self._out, self._file = out, _journal_file(out) if out else None
        self._options = json.loads(json.dumps(dict(options)))
        self.saved_documents = self._saved_bytes = 0
        self._unsaved: list[tuple[bytes, Any]] = []  # each document's hash, and its result
        self._saved_at = time.monotonic()
        if self._file and self._file.exists():
            self._open(self._file, resume)
        elif resume and not self._file:
            raise GeistmedError("--resume needs --out, with a file or a folder to write.")
        if resume and self.saved_documents:
            log.info("Resuming after %s.", count_of(self.saved_documents, "finished document"))
        elif resume:
            log.info("%s has no unfinished run, so this one starts at the beginning.", out)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, error: object, traceback: object) -> None:
        if self._file and not (error_type and self.saved_documents):
            self._file.unlink(missing_ok=True)
        elif self._file:
            documents = count_of(self.saved_documents, "document")
            notice = f"The work on {documents} is saved. Pass --resume to go on."
            with suppress(OSError):  # The terminal may be closed.
                log.warning("%s", GeistmedError(notice))  # In Python, it names the argument.

    def _open(self, file: Path, resume: bool) -> None:
        records = _records(file)
        header, self._saved_bytes = next(records, ({}, 0))
        if header:
            check_format_version(header.get("format_version"), FORMAT_VERSION, file)
        seconds = 0.0
        for block, end in records:
            self.saved_documents += len(block["results"])
            self._saved_bytes = end
            seconds += block["seconds"]
        if resume and self.saved_documents:
            self._check_options(header["options"])
            return
        if seconds >= SECONDS_WORTH_KEEPING:
            documents = count_of(self.saved_documents, "document")
            raise GeistmedError(
                f"An unfinished run for {self._out} has done {documents}. "
                f"Pass --resume to go on, or delete {file} to start again."
            )
        if self.saved_documents:
            log.info("An unfinished run of less than a minute is discarded.")
        file.unlink()
        self.saved_documents = self._saved_bytes = 0

    def _check_options(self, stored: dict[str, Any]) -> None:
        for name, value in stored.items():
            if value != self._options.get(name):
                flag = f"--{name.replace('_', '-')}"
                was = "another model" if name == "model" else f"another value of {flag}"
                raise self._refusal(f"The unfinished run for {self._out} had {was}.")

    def _refusal(self, difference: str) -> GeistmedError:
        return GeistmedError(
            f"{difference} Undo that change to resume, or delete {self._file} to start again."
        )

    def saved_results(self, documents: Iterator[Document]) -> Iterator[tuple[Document, Any]]:
        """Take the finished documents from the iterator, and yield each with its saved result.

        The very documents that get the results are compared: a file may change between readings.
        """
        if not (self._file and self.saved_documents):
            return
        done = 0
        for block, _ in islice(_records(self._file), 1, None):
            count = len(block["results"])
            finished = list(islice(documents, count))
            if _digest(map(_input_of, finished)) != block["documents"]:
                raise self._refusal(
                    f"The data has changed in the documents {done + 1:,} to {done + count:,}, "
                    "which the unfinished run has done."
                )
            yield from zip(finished, block["results"], strict=True)
            done += count
        self._saved_at = time.monotonic()

    def add(self, batch: Iterable[tuple[Document, Any]]) -> None:
        """Take the next documents with their results as JSON values, and save from time to time.

        A score's last digits depend on the other rows of its batch. Only whole batches are saved,
        so a resumed run forms the same ones as an unbroken run.
        """
        if self._file is None:
            return
        self._unsaved += [(_input_of(document), result) for document, result in batch]
        if (seconds := time.monotonic() - self._saved_at) >= SECONDS_BETWEEN_SAVES:
            inputs, results = zip(*self._unsaved, strict=True)
            block = {"documents": _digest(inputs), "seconds": seconds, "results": results}
            self._save(self._file, block)
            self._unsaved, self._saved_at = [], time.monotonic()

    def _save(self, file: Path, block: dict[str, Any]) -> None:
        header = {"format_version": FORMAT_VERSION, "options": self._options}
        records = [block] if self._saved_bytes else [header, block]
        lines = "".join(json.dumps(record) + "\n" for record in records).encode()
        with writing(file), open(file, "ab", opener=open_private) as stream:
            stream.truncate(self._saved_bytes)  # A kill may have left part of a line.
            stream.write(lines)
            stream.flush()
            os.fsync(stream.fileno())
        self._saved_bytes += len(lines)
        self.saved_documents += len(block["results"])


def model_digest(model: PathLike) -> str:
    """Identify a model by the content of its files. Its place and its card do not count."""
    located = locate(model)
    if located.revision:  # A Hub commit identifies it, however much of it has been downloaded.
        return located.revision
    folder = located.folder
    names = {file.name for file in folder.iterdir() if file.suffix in MODEL_ENDINGS}
    if HISTORY_FILE in names:
        names.update(History.read(folder).files)
    files = (folder / name for name in sorted(names - {HISTORY_FILE}))
    return _digest(
        file_digest(file).encode()
        for file in files
        if file.is_file() and file.suffix not in CARD_ENDINGS
    )


def _journal_file(out: Path) -> Path | None:
    if out.is_dir():
        return out / JOURNAL
    is_pipe_or_device = out.exists() and not out.is_file()
    return None if is_pipe_or_device else hidden_beside(out, JOURNAL)


def _records(file: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield each whole line of a journal, with the offset of its end."""
    with file.open("rb") as stream, suppress(ValueError):
        while (line := stream.readline()).endswith(b"\n"):
            yield json.loads(line), stream.tell()


def _input_of(document: Document) -> bytes:
    """Hash what a run reads of a document. Stored journals depend on this form."""
    spans = [[span.label, span.parts, span.attributes] for span in document.entities or ()]
    fields = [document.id, document.texts, spans, document.meta]
    return hashlib.sha256(json.dumps(fields, default=str).encode()).digest()


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()
