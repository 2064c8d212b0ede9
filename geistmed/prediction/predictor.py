"""A fine-tuned model, ready to predict. Only a torch model's back end imports torch."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any

from geistmed import plugins
from geistmed.checkpoints.kinds import plain_config
from geistmed.checkpoints.locate import Located, locate
from geistmed.data.document import Document
from geistmed.errors import GeistmedError, require_positive
from geistmed.outputs import PathLike
from geistmed.prediction.backend import Options
from geistmed.tasks.encoding import Cuts, Encoded
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)


def task_of(located: Located) -> tuple[Task, Any]:
    """A model's task and config, for which its weights need not be there."""
    if config := plain_config(located):
        if not config.finetuning_task:
            raise GeistmedError(f"{located.name} is an encoder alone. Export a fine-tuned model.")
        return plugins.load("tasks", config.finetuning_task), config
    try:
        from geistmed.checkpoints.models import load_config
        from geistmed.prediction.torch_backend import find_task
    except ModuleNotFoundError as error:
        raise GeistmedError(
            f"{located.name} needs {error.name}. Install that, or use the model's ONNX export."
        ) from error
    config = load_config(located)
    return find_task(config, located.name), config


def check_options(task: Task, keep_spans: bool, top: int | None) -> None:
    require_positive(top=top)
    if keep_spans and not task.reads_spans:
        raise GeistmedError(f"--keep-spans needs a model of the task spans, and not {task.name}.")
    if top is not None and task.field != "labels":
        raise GeistmedError(f"--top ranks a document's labels, and a {task.name} model has none.")


class Predictor:
    """A fine-tuned model, loaded once: `Predictor("model")("Frau Berg kam am 3.4.2024.")`.

    A text longer than `max_length`, by default that of the model's training, is read in
    overlapping windows, or with `truncate` in the first only. With `top`, the labels are the
    likeliest so many, in that order. With `keep_spans`, a document's own spans get attributes.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        device: str = "auto",
        precision: str = "auto",
        max_length: int | None = None,
        truncate: bool = False,
        keep_spans: bool = False,
        top: int | None = None,
    ) -> None:
        require_positive(max_length=max_length)
        located = locate(model)
        task, self._config = task_of(located)
        check_options(task, keep_spans, top)
        self._task, self._keep_spans, self._cut_tokens = task.opened(located.folder), keep_spans, 0
        kind = getattr(self._config, "runtime", {}).get("kind", "torch")
        self._backend = import_module(f"geistmed.prediction.{kind}_backend").open_backend(
            located, self._config, task, Options(device, precision, max_length, truncate)
        )
        self._config.top_labels = top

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
        for one, logits in self._backend.compute(encoded):
            cuts.add(one)
            self._cut_tokens += one.cut
            found = self._task.decode(one, logits, self._config)
            yield replace(found, entities=found.given) if self._keep_spans else found
        if cuts.tokens:
            log.warning("%s", cuts.describe())

    def _encode(self, given: Document | str, number: int) -> Encoded:
        given = Document(str(number), given) if isinstance(given, str) else given
        spans = given.entities if self._task.reads_spans else None
        if self._keep_spans and spans is None:
            raise GeistmedError(
                f"{given.origin or given.id} has no spans for --keep-spans to keep."
            )
        document = Document(
            given.id, given.text, given.text_pair, spans, origin=given.origin, meta=given.meta
        )
        self._task.check(document)
        return self._backend.encode(document)
