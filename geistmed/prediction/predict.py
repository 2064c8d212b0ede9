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
from geistmed.claims import claim_file, claiming
from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.data.locations import input_paths
from geistmed.data.reading import ReadSettings, read_documents, source_files
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike, staged_file
from geistmed.prediction.predictor import Predictor, find_task
from geistmed.tasks.task import Task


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
class PredictSettings(InferenceSettings):
    model: PathLike
    data: PathLike | Sequence[PathLike]
    out: PathLike


@dataclass(frozen=True)
class PredictResult:
    out: Path
    documents: int
    cut_tokens: int  # what `truncate` left unread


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


def start_predicting(
    model: PathLike, data: Sequence[PathLike], settings: InferenceSettings
) -> tuple[Predictor, Iterator[Document]]:
    """Check all the data, then load the model. The predictions are made as they are taken."""
    files = [source_files(source) for source in data]
    task, _ = task_of(model)

    def documents() -> Iterator[Document]:
        return (document for source in data for document in read_documents(source, settings))

    total = None
    if all(files):  # reading files twice costs little beside predicting; a download would not
        total = 0
        with _quiet_readers():  # they say it all again
            for document in documents():
                check_text(document)
                task.check(document)
                total += 1
        if not total:
            raise GeistmedError(f"There are no documents in {', '.join(map(str, data))}.")
    predictor = settings.load(model)
    return predictor, progress.track(predictor.stream(documents()), "Predicting", total)


@claiming()
def predict(settings: PredictSettings) -> PredictResult:
    """Write a prediction for every document, as JSON Lines."""
    given = settings.data
    data = [given] if isinstance(given, str | os.PathLike) else given
    out, count = claim_file(settings.out, input_paths(*data)), 0
    predictor, predictions = start_predicting(settings.model, data, settings)
    with staged_file(out) as stream:
        for document in predictions:
            stream.write(document.to_json() + "\n")
            count += 1
    return PredictResult(out, count, predictor.cut_tokens)
