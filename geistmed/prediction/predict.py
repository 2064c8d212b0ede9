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
from geistmed.checkpoints.models import load_config
from geistmed.claims import claiming
from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.data.formats import WriteSettings
from geistmed.data.locations import input_paths
from geistmed.data.reading import ReadSettings, read_documents, source_files
from geistmed.data.writing import Output
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike
from geistmed.prediction.predictor import Predictor, find_task
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class InferenceSettings(ReadSettings):
    device: str = "auto"
    precision: str = "auto"
    max_length: int | None = None
    truncate: bool = False

    def load(self, model: PathLike) -> Predictor:
        return Predictor(
            model,
            device=self.device,
            precision=self.precision,
            max_length=self.max_length,
            truncate=self.truncate,
        )


@dataclass(frozen=True)
class PredictSettings(InferenceSettings, WriteSettings):
    model: PathLike
    data: PathLike | Sequence[PathLike]
    out: PathLike
    skip_bad: bool = False

    @property
    def sources(self) -> Sequence[PathLike]:
        return [self.data] if isinstance(self.data, str | os.PathLike) else self.data


@dataclass(frozen=True)
class PredictResult:
    out: Path
    documents: int
    cut_tokens: int  # what `truncate` left unread
    skipped: list[str]  # what is wrong with each record or file that `skip_bad` went past


def task_of(model: PathLike) -> tuple[Task, Any]:
    """A model's task and config, without its weights, so that the data can be checked first."""
    located = locate(model, weights=False)
    config = load_config(located)
    return find_task(config, located.name), config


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
        self.task, _ = task_of(settings.model)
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
        self.predictor = settings.load(settings.model)

    def _skip(self, error: GeistmedError) -> None:
        if not self.settings.skip_bad:
            raise error
        self.skipped.append(str(error))

    def _documents(self) -> Iterator[Document]:
        self.skipped.clear()
        for source in self.settings.sources:
            for document in read_documents(source, self.settings, skip=self._skip):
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
