"""The command `predict`, which writes a fine-tuned model's prediction for every document."""

import logging
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from geistmed.claims import claiming
from geistmed.data.document import Candidate, Document, Entity, Relation
from geistmed.data.formats import ReadSettings, WriteSettings
from geistmed.data.locations import Data, as_sources, describe, hub_source, input_paths
from geistmed.data.reading import read_documents
from geistmed.data.writing import Output
from geistmed.errors import GeistmedError, count_of
from geistmed.hub.locate import locate
from geistmed.inference.backend import ready_hardware
from geistmed.inference.predictor import Predictor, check_options, task_of
from geistmed.inference.resuming import Batch, Corpus, Journal, Skip, model_digest
from geistmed.outputs import PathLike

log = logging.getLogger(__name__)

PASSED_ON = ("id", "text", "text_pair", "meta")  # to a prediction, unless a plugin changes them

Predicted = tuple[Document, int]  # a prediction, and the tokens that `truncate` left unread for it


@dataclass(frozen=True, kw_only=True)
class InferenceSettings(ReadSettings):
    """How to run a fine-tuned model.

    Attributes:
        device: auto, cpu, cuda or mps.
        precision: auto, fp32 or bf16. With auto, a CPU that has bf16 uses it.
        max_length: Tokens in one window, by default as in the model's training. A longer text is
            read in several.
        truncate: Read only each text's first window, and say what was cut.
    """

    device: str = "auto"
    precision: str = "auto"
    max_length: int | None = None
    truncate: bool = False

    def load(self, model: PathLike, **options: Any) -> Predictor:
        """Load a model with these settings, and any other `options` of `Predictor`."""
        return Predictor(
            model,
            device=self.device,
            precision=self.precision,
            max_length=self.max_length,
            truncate=self.truncate,
            **options,
        )


@dataclass(frozen=True)
class PredictSettings(InferenceSettings, WriteSettings):
    """The arguments of `predict`.

        PredictSettings("tagger", "letters", "entities.jsonl", threshold=0.9, resume=True)

    `data` may also be texts, dicts, `Document`s, a DataFrame or a Dataset.

    Attributes:
        model: A model's folder, a Hub id as NAME or NAME@REVISION, or the ready deid or findings.
        data: Files, folders, globs or Hub datasets.
        out: The file or folder to write. Its ending, or --out-format, chooses the format.
        skip_bad: Go past documents that cannot be read, and list them.
        keep_spans: Take the input's spans as given, and predict only what is said of them.
        top: Give this many of the likeliest labels, the best first.
        threshold: Drop the entities, relations and labels that score below this.
        resume: Go on from where an interrupted run for the same --out stopped.
    """

    model: PathLike
    data: Data
    out: PathLike
    skip_bad: bool = False
    keep_spans: bool = False
    top: int | None = None
    threshold: float | None = None
    resume: bool = False


@dataclass(frozen=True)
class PredictResult:
    """What `predict` has written.

        print(f"{result.documents} predictions are in {result.out}.")

    Attributes:
        out: The file or folder with the predictions.
        documents: The number of documents in it.
        cut_tokens: The number of tokens that `truncate` left unread.
        skipped: What is wrong with each record or file that `skip_bad` went past.
    """

    out: Path
    documents: int
    cut_tokens: int
    skipped: list[str]


@claiming()
def predict(settings: PredictSettings) -> PredictResult:
    """Write a prediction for every document. To get predictions in memory, use `Predictor`.

        result = predict(PredictSettings("tagger", ["Frau Berg hat Fieber."], "entities.jsonl"))
        result.documents  # 1

    Args:
        settings: The model, the data, the output and the options.
    """
    output = Output(settings.out, settings, input_paths(settings.data))
    predictions = Predictions(settings, output)
    with Journal(output.path, settings.resume, _options_to_keep(settings)) as journal:
        count = output.write(predictions.stream(journal))
    return PredictResult(output.path, count, predictions.cut_tokens, predictions.skipped)


def _options_to_keep(settings: PredictSettings) -> dict[str, Any]:
    """List what a resumed run must share with the one before it.

    How the documents are read is free, since the journal compares the documents themselves. So is
    how they are written, since a format's limit may be what ended the run.
    """
    free = {"data", "out", "skip_bad", "resume"}
    free |= {field.name for field in (*fields(ReadSettings), *fields(WriteSettings))}
    names = [field.name for field in fields(settings) if field.name not in free]
    options = {name: getattr(settings, name) for name in names}
    return options | {"model": model_digest(settings.model)}


class Predictions:
    """The predictions for some data. All of it is checked here, before the model is loaded."""

    def __init__(self, settings: PredictSettings, output: Output | None = None) -> None:
        check_threshold(settings.threshold)
        located = locate(settings.model, weights=False)
        self._settings, (self._task, config) = settings, task_of(located)
        check_options(self._task, settings.keep_spans, settings.top)
        if output:
            output.require(self._task.field)
        self._corpus = Corpus(self._read, self._task.check, settings.skip_bad)
        self.skipped, self.cut_tokens = self._corpus.skipped, 0
        # Reading files twice costs little beside predicting, but a second download would not.
        is_download = any(map(hub_source, as_sources(settings.data)))
        if not is_download:
            self._corpus.check_all(describe(settings.data))
        if located.graph:  # chosen by all of the data, so that a resumed run chooses the same
            characters = sys.maxsize if is_download else self._corpus.characters
            device, precision = ready_hardware(
                config, characters, settings.device, settings.precision
            )
            self._settings = replace(settings, device=device, precision=precision)

    def stream(self, journal: Journal | None = None) -> Iterator[Document]:
        """Yield the predictions in order. The `journal` saves them, and supplies earlier ones."""
        journal = journal or Journal(None, resume=False, options={})
        results = self._corpus.results("Predicting", journal, self._batches, _to_json, _from_json)
        for _, (prediction, cut_tokens) in results:
            self.cut_tokens += cut_tokens
            yield apply_threshold(prediction, self._settings.threshold)

    def _read(self, skip: Skip) -> Iterator[Document]:
        task = self._task.name if self._settings.keep_spans else None
        for source in as_sources(self._settings.data):
            yield from read_documents(source, self._settings, task, skip=skip)

    def _batches(self, documents: Iterator[Document]) -> Iterator[Batch]:
        """Yield the predictions in batches. One ends where the model has read nothing ahead."""
        settings, cut_before, waiting = self._settings, 0, deque[Document]()
        if self.cut_tokens:  # The predictor reports only what it cuts itself.
            log.warning(
                "Truncation cut %s before the interruption.", count_of(self.cut_tokens, "token")
            )

        def watched() -> Iterator[Document]:
            for document in documents:
                waiting.append(document)
                yield document

        predictor = settings.load(settings.model, keep_spans=settings.keep_spans, top=settings.top)
        batch: Batch = []
        for prediction in predictor.stream(watched()):
            batch.append((waiting.popleft(), (prediction, predictor.cut_tokens - cut_before)))
            cut_before = predictor.cut_tokens
            if not waiting:
                yield batch
                batch = []


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise GeistmedError(f"--threshold must be from 0 to 1, and not {threshold}.")


def apply_threshold(prediction: Document, threshold: float | None) -> Document:
    """Drop what is scored below `threshold`. A relation also goes with either of its entities."""
    if threshold is None:
        return prediction

    def is_sure(score: float | None) -> bool:
        return score is None or score >= threshold

    if prediction.entities is not None:
        prediction = prediction.edit_entities(
            entity if is_sure(entity.score) else None for entity in prediction.entities
        )
    unsure = {label for label, score in (prediction.scores or {}).items() if not is_sure(score)}
    sure_labels = [label for label in prediction.labels or () if label not in unsure]
    return replace(
        prediction,
        relations=tuple(relation for relation in prediction.relations if is_sure(relation.score)),
        label=None if prediction.label in unsure else prediction.label,
        labels=None if prediction.labels is None else tuple(sure_labels),
        evidence={
            label: passages
            for label, passages in prediction.evidence.items()
            if label not in unsure
        },
    )


def _to_json(predicted: Predicted, document: Document) -> dict[str, Any]:
    """Reduce a prediction to what a journal stores, which is nothing of the input."""
    prediction, cut_tokens = predicted
    result = prediction.to_dict()
    for name in PASSED_ON:
        if getattr(prediction, name) == getattr(document, name):
            result.pop(name, None)
    for entity in result.get("entities", ()):
        entity.pop("text", None)
    return result | {"cut_tokens": cut_tokens}


def _from_json(result: dict[str, Any], document: Document) -> Predicted:
    """Rebuild the prediction for `document` from what a journal has stored."""
    prediction = replace(
        document,
        **{name: result[name] for name in PASSED_ON if name in result},
        entities=tuple(map(_entity, result["entities"])) if "entities" in result else None,
        relations=tuple(Relation(**relation) for relation in result.get("relations", ())),
        label=result.get("label"),
        labels=tuple(result["labels"]) if "labels" in result else None,
        scores=result.get("scores"),
        evidence=result.get("evidence", {}),
    )
    return prediction, result["cut_tokens"]


def _entity(stored: dict[str, Any]) -> Entity:
    arguments = dict(stored)
    arguments["fragments"] = tuple(map(tuple, stored.get("fragments", ())))
    arguments["candidates"] = tuple(Candidate(**entry) for entry in stored.get("candidates", ()))
    return Entity(**arguments)
