"""A fine-tuned model, ready to predict."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from geistmed import plugins
from geistmed.cards.history import FILE_NAME, History
from geistmed.checkpoints.locate import Located, locate
from geistmed.checkpoints.models import (
    check_length,
    check_vocabulary,
    load_config,
    load_model,
    max_tokens,
    saved_head,
)
from geistmed.checkpoints.tokenizer import load_tokenizer
from geistmed.data.document import Document
from geistmed.errors import GeistmedError, require_positive
from geistmed.outputs import PathLike
from geistmed.prediction.inference import compute_logits
from geistmed.runtime.hardware import Hardware
from geistmed.tasks.encoding import Cuts, DocumentEncoder, Encoded
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)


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


def _trained_length(located: Located, model: Any) -> int | None:
    """The windows that the head and its thresholds were fitted to, unless more has happened."""
    steps = History.read(located.folder).steps if (located.folder / FILE_NAME).exists() else []
    if steps and steps[-1].command == "finetune" and "max_length" in steps[-1].settings:
        return min(steps[-1].settings["max_length"], max_tokens(model))
    return None


class Predictor:
    """A fine-tuned model, loaded once: `Predictor("model")("Frau Berg kam am 3.4.2024.")`.

    A text longer than `max_length`, by default that of the model's training, is read in
    overlapping windows, or with `truncate` in the first only.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        device: str = "auto",
        precision: str = "auto",
        max_length: int | None = None,
        truncate: bool = False,
    ) -> None:
        require_positive(max_length=max_length)
        self._hardware = Hardware.choose(device, precision)
        located = locate(model)
        config = load_config(located)
        self._task = find_task(config, located.name)
        self._model, fresh = load_model(located, config, self._task.auto_class)
        if fresh:
            raise GeistmedError(f"{located.name} lacks the weights of its head ({min(fresh)}).")
        self._model.to(self._hardware.kind)
        tokenizer = load_tokenizer(located)
        check_vocabulary(self._model, tokenizer)
        length = check_length(self._model, max_length or _trained_length(located, self._model))
        self._encoder = DocumentEncoder(tokenizer, length, truncate)
        self._cut_tokens = 0

    @property
    def task(self) -> str:
        return self._task.name

    @property
    def cut_tokens(self) -> int:
        """How many tokens `truncate` has left unread so far."""
        return self._cut_tokens

    def __call__(self, text: str, text_pair: str | None = None) -> Document:
        [document] = self.stream([Document("1", text, text_pair, origin="The text")])
        return document

    def stream(self, documents: Iterable[Document | str]) -> Iterator[Document]:
        """Predictions in the order given, in memory that does not grow with their number."""
        if isinstance(documents, str):
            raise GeistmedError("`stream` takes several texts. For one, call the predictor itself.")
        cuts = Cuts("input")
        encoded = (self._encode(given, number) for number, given in enumerate(documents, 1))
        for one, logits in compute_logits(self._model, self._encoder, encoded, self._hardware):
            cuts.add(one)
            self._cut_tokens += one.cut
            yield self._task.decode(one, logits, self._model.config)
        if cuts.tokens:
            log.warning("%s", cuts.describe())

    def _encode(self, given: Document | str, number: int) -> Encoded:
        document = (
            Document(str(number), given)
            if isinstance(given, str)
            else Document(
                given.id, given.text, given.text_pair, origin=given.origin, meta=given.meta
            )
        )
        self._task.check(document)
        return self._encoder(document)
