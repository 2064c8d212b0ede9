"""`geistmed predict`, and the same from Python."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geistmed import plugins, progress
from geistmed.checkpoints.locate import locate
from geistmed.checkpoints.models import load_config, load_model, saved_head
from geistmed.checkpoints.tokenizer import load_tokenizer
from geistmed.data.document import Document
from geistmed.data.reading import ReadSettings, read_documents
from geistmed.errors import GeistmedError, require_positive
from geistmed.finetuning.inference import compute_logits
from geistmed.outputs import PathLike, check_file, staged_file
from geistmed.tasks.encoding import DocumentEncoder, Encoded
from geistmed.tasks.task import Task
from geistmed.training.hardware import Hardware
from geistmed.training.starting import check_length, check_vocabulary


def predict_encoded(
    model: Any, task: Task, encoder: DocumentEncoder, encoded: Sequence[Encoded], hardware: Hardware
) -> list[Document]:
    computed = progress.track(
        compute_logits(model, encoder, encoded, hardware), "Predicting", len(encoded)
    )
    return [task.decode(one, logits, model.config) for one, logits in computed]


def find_task(config: Any, name: str) -> Task:
    """The task that a model was fine-tuned for, by us or by others."""
    head = saved_head(config)
    if getattr(config, "finetuning_task", None) in plugins.find("tasks"):
        task = plugins.load("tasks", config.finetuning_task)
        if task.auto_class == head:
            return task
    problem_type = None
    if head == "AutoModelForSequenceClassification":
        guessed = "regression" if config.num_labels == 1 else "single_label_classification"
        problem_type = config.problem_type or guessed
    for task in plugins.load_all("tasks").values():
        if (task.auto_class, task.problem_type) == (head, problem_type):
            return task
    raise GeistmedError(
        f"{name} has no head for any of the tasks {', '.join(plugins.find('tasks'))}. "
        "Train one with `geistmed finetune`."
    )


class Predictor:
    """A fine-tuned model, loaded once: `Predictor("model")("Frau Berg kam am 3.4.2024.")`.

    A text longer than `max_length`, by default the model's own, is read in overlapping windows.
    """

    def __init__(
        self, model: PathLike, *, device: str = "auto", max_length: int | None = None
    ) -> None:
        require_positive(max_length=max_length)
        self._hardware = Hardware.choose(device)
        located = locate(model)
        config = load_config(located)
        self._task = find_task(config, located.name)
        self._model, fresh = load_model(located, config, self._task.auto_class)
        if fresh:
            raise GeistmedError(f"{located.name} lacks the weights of its head ({min(fresh)}).")
        self._model.to(self._hardware.kind)
        tokenizer = load_tokenizer(located)
        check_vocabulary(self._model, tokenizer)
        self._encoder = DocumentEncoder(tokenizer, check_length(self._model, max_length))

    @property
    def task(self) -> str:
        return self._task.name

    def __call__(self, text: str, text_pair: str | None = None) -> Document:
        return next(self.stream([Document("1", text, text_pair)]))

    def stream(self, documents: Iterable[Document | str]) -> Iterator[Document]:
        """Predictions in the order given, in memory that does not grow with their number."""
        encoded = (
            self._encoder(
                Document(str(number), given)
                if isinstance(given, str)
                else Document(given.id, given.text, given.text_pair, origin=given.origin)
            )
            for number, given in enumerate(documents, 1)
        )
        for one, logits in compute_logits(self._model, self._encoder, encoded, self._hardware):
            yield self._task.decode(one, logits, self._model.config)


@dataclass(frozen=True, kw_only=True)
class InferenceSettings(ReadSettings):
    device: str = "auto"
    max_length: int | None = None

    def load(self, model: PathLike) -> Predictor:
        return Predictor(model, device=self.device, max_length=self.max_length)


@dataclass(frozen=True)
class PredictSettings(InferenceSettings):
    model: PathLike
    data: Sequence[PathLike]
    out: PathLike


@dataclass(frozen=True)
class PredictResult:
    out: Path
    documents: int


def stream_predictions(
    model: PathLike, data: Sequence[PathLike], settings: InferenceSettings
) -> Iterator[Document]:
    predictor = settings.load(model)
    documents = (document for source in data for document in read_documents(source, settings))
    return progress.track(predictor.stream(documents), "Predicting")


def predict(settings: PredictSettings) -> PredictResult:
    """Write a prediction for every document, as JSON Lines."""
    out = check_file(settings.out, settings.data)
    count = 0
    with staged_file(out) as stream:
        for document in stream_predictions(settings.model, settings.data, settings):
            stream.write(document.to_json() + "\n")
            count += 1
    return PredictResult(out, count)
