"""`geistmed predict`."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geistmed import progress
from geistmed.checkpoints.locate import locate
from geistmed.claims import claiming
from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.data.formats import WriteSettings
from geistmed.data.locations import input_paths
from geistmed.data.reading import ReadSettings, read_documents, source_files
from geistmed.data.writing import Output
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike
from geistmed.prediction.predictor import Predictor, check_options, task_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class InferenceSettings(ReadSettings):
    device: str = "auto"
    precision: str = "auto"
    max_length: int | None = None
    truncate: bool = False

    def load(self, model: PathLike, **more: Any) -> Predictor:
        return Predictor(
            model,
            device=self.device,
            precision=self.precision,
            max_length=self.max_length,
            truncate=self.truncate,
            **more,
        )


@dataclass(frozen=True)
class PredictSettings(InferenceSettings, WriteSettings):
    model: PathLike
    data: PathLike | Sequence[PathLike]
    out: PathLike
    skip_bad: bool = False
    keep_spans: bool = False  # add attributes to the input's spans, and find none
    top: int | None = None  # the likeliest labels in order, in place of those over the threshold

    @property
    def sources(self) -> Sequence[PathLike]:
        return [self.data] if isinstance(self.data, str | os.PathLike) else self.data


@dataclass(frozen=True)
class PredictResult:
    out: Path
    documents: int
    cut_tokens: int  # what `truncate` left unread
    skipped: list[str]  # what is wrong with each record or file that `skip_bad` went past


@contextmanager
def _quiet_readers() -> Iterator[None]:
    readers = logging.getLogger("geistmed.data")
    level = readers.level
    readers.setLevel(logging.ERROR)
    try:
        yield
    finally:
        readers.setLevel(level)


class Predictions:
    """Checks all the data, then loads the model. The predictions are made as they are taken."""

    def __init__(self, settings: PredictSettings, output: Output | None = None) -> None:
        self.settings, self.output = settings, output
        self.total: int | None = None
        self.skipped: list[str] = []
        files = [source_files(source) for source in settings.sources]
        self.task, _ = task_of(locate(settings.model, weights=False))
        check_options(self.task, settings.keep_spans, settings.top)
        if output:
            output.require(self.task.field)
        if all(files):  # reading files twice costs little beside predicting; a download would not
            with _quiet_readers():  # they say it all again
                self.total = sum(1 for _ in self._documents())
            if not self.total:
                names = ", ".join(map(str, settings.sources))
                raise GeistmedError(
                    " ".join([f"There are no documents in {names}.", *self.skipped[:1]])
                )
        self.predictor = settings.load(
            settings.model, keep_spans=settings.keep_spans, top=settings.top
        )

    def _skip(self, error: GeistmedError) -> None:
        if not self.settings.skip_bad:
            raise error
        self.skipped.append(str(error))

    def _documents(self) -> Iterator[Document]:
        self.skipped.clear()
        task = self.task.name if self.settings.keep_spans else None
        for source in self.settings.sources:
            for document in read_documents(source, self.settings, task, skip=self._skip):
                try:
                    check_text(document)
                    self.task.check(document)
                    if self.output:
                        self.output.writer.check(document)
                    yield document
                except GeistmedError as error:
                    self._skip(error)

    def __iter__(self) -> Iterator[Document]:
        yield from progress.track(
            self.predictor.stream(self._documents()), "Predicting", self.total
        )
        for message in self.skipped:
            log.warning("Skipped: %s", message)


@claiming()
def predict(settings: PredictSettings) -> PredictResult:
    """Write a prediction for every document."""
    output = Output(settings.out, settings, input_paths(*settings.sources))
    predictions = Predictions(settings, output)
    count = output.write(predictions)
    return PredictResult(output.path, count, predictions.predictor.cut_tokens, predictions.skipped)
