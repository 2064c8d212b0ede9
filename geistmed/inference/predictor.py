"""A fine-tuned model, ready to predict. Only the back end that runs it imports torch."""

import logging
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from types import ModuleType
from typing import Any, overload

from geistmed import plugins
from geistmed.data.document import Document, Entity
from geistmed.data.formats import ReadSettings
from geistmed.data.reading import as_documents
from geistmed.errors import GeistmedError, require_positive
from geistmed.hub.locate import locate
from geistmed.hub.page import sees_the_page
from geistmed.hub.parts import NO_NETWORK, Located, PlainConfig, plain_config, read_config_file
from geistmed.inference.backend import Backend, BackendOptions, Logits, without_network
from geistmed.outputs import PathLike
from geistmed.tasks.encoding import Cuts, DocumentEncoder, Encoded
from geistmed.tasks.tags import words_between
from geistmed.tasks.task import Task

log = logging.getLogger(__name__)


def task_of(located: Located) -> tuple[Task, Any]:
    """Return a model's task and config, for which its weights need not be there."""
    if located.graph:
        ready = PlainConfig.of(read_config_file(located))
        return plugins.load("tasks", ready.finetuning_task), ready
    if config := plain_config(located):
        if not config.finetuning_task:
            raise GeistmedError(f"{located.name} is an encoder alone. Export a fine-tuned model.")
        task = plugins.load("tasks", config.finetuning_task)
        return task.without_network() if config.runtime["kind"] == NO_NETWORK else task, config
    return _torch_backend(located).task_and_config(located)


def _open_backend(located: Located, config: Any, task: Task, options: BackendOptions) -> Backend:
    if task.auto_class is None:
        return without_network(located, options)
    if isinstance(config, PlainConfig):
        from geistmed.inference import onnx_backend

        if not located.graph:
            return onnx_backend.open_export(located, config, options)
        if options.allow_plain_cpu:
            return onnx_backend.open_ready(located, config, task, options)
    return _torch_backend(located).open_backend(located, task, options)


def _torch_backend(located: Located) -> ModuleType:
    try:
        from geistmed.inference import torch_backend
    except ModuleNotFoundError as error:
        raise GeistmedError(
            f"{located.name} needs {error.name}. Install that, or use the model's ONNX export."
        ) from error
    return torch_backend


def check_options(
    task: Task, keep_spans: bool, top: int | None, min_probability: float | None = None
) -> dict[str, Any]:
    """Return the decoding options that are set, and refuse any that the task does not have."""
    require_positive(top=top, min_probability=min_probability)
    if min_probability is not None and min_probability > 1:
        raise GeistmedError(f"--min-probability must be at most 1, and not {min_probability}.")
    given = {"keep_spans": keep_spans, "top": top, "min_probability": min_probability}
    options = {name: value for name, value in given.items() if value}
    for name in options.keys() - task.decode_options:
        tasks = plugins.load_all("tasks").values()
        able = " or ".join(other.name for other in tasks if name in other.decode_options)
        raise GeistmedError(
            f"--{name.replace('_', '-')} needs a model of the task {able}, and not {task.name}."
        )
    return options


class Predictor:
    """A fine-tuned model, loaded once, that predicts texts in memory.

    By default, a ready model runs in ONNX Runtime, which starts at once. It hands large inputs to
    torch where a GPU or bf16 makes that faster.

    Args:
        model: A model's folder, Hub id or ready name. It may be an ONNX export or a baseline.
        device: "auto", "cpu", "cuda" or "mps".
        precision: "auto", "fp32" or "bf16".
        max_length: The tokens in one window, by default as in the model's training. A longer text
            is read in overlapping windows.
        truncate: Read only the first window of each text.
        keep_spans: Give each document's own spans their attributes, and find no new ones.
        top: Give the likeliest so many labels in their order, whatever their scores.
        min_probability: Have a tagger mark each word that is at least so likely to be in an entity.

    Example:
        >>> predictor = Predictor("tagger")
        >>> [(entity.text, entity.label) for entity in predictor("Frau Berg kam heute.").entities]
        [('Berg', 'NAME_PATIENT')]
        >>> documents = list(predictor.stream(data_frame, text_column="letter"))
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
        min_probability: float | None = None,
    ) -> None:
        require_positive(max_length=max_length)
        located = locate(model)
        task, self._config = task_of(located)
        self._decode_options = check_options(task, keep_spans, top, min_probability)
        self._task, self._keep_spans, self._cut_tokens = task.opened(located.folder), keep_spans, 0
        options = BackendOptions(device, precision, max_length, truncate)
        self._backend = _open_backend(located, self._config, task, options)

    @property
    def task(self) -> str:
        """The name of the model's task."""
        return self._task.name

    @property
    def cut_tokens(self) -> int:
        """How many tokens `truncate` has left unread so far."""
        return self._cut_tokens

    @property
    def sees_the_page(self) -> bool:
        """Whether the model was trained to read line breaks, tabs and words in capitals."""
        encoder = self._backend.encode
        return isinstance(encoder, DocumentEncoder) and sees_the_page(encoder.tokenize.backend)

    @overload
    def __call__(self, text: str, text_pair: str | None = None) -> Document: ...
    @overload
    def __call__(self, text: list[str], text_pair: list[str] | None = None) -> list[Document]: ...
    def __call__(self, text: Any, text_pair: Any = None) -> Document | list[Document]:
        """Predict one text or one pair of texts. Lists of them give a list."""
        if isinstance(text, str):
            [document] = self.stream([Document("1", text, text_pair, origin="The text")])
            return document
        if not isinstance(text, list | tuple):
            raise GeistmedError("`text` must be a string or a list. For a table, call `stream`.")
        if text_pair is None:
            return list(self.stream(text))
        if not isinstance(text_pair, list | tuple) or len(text_pair) != len(text):
            raise GeistmedError("`text_pair` must be a list with one string for each text.")
        pairs = enumerate(zip(text, text_pair, strict=True), 1)
        return list(self.stream(Document(str(n), *pair, origin=f"Text {n}") for n, pair in pairs))

    def stream(
        self, documents: Iterable[Any], *, text_column: str | None = None
    ) -> Iterator[Document]:
        """Yield predictions in the order given, in memory that does not grow with their number.

        Args:
            documents: Strings, dicts or `Document`s, a DataFrame, or a `datasets.Dataset`. A
                string is always a text, never a path.
            text_column: The column that holds the text, if that is not evident.
        """
        rows = [documents] if isinstance(documents, str) else documents
        given = as_documents(rows, ReadSettings(text_column=text_column))
        return (
            self._task.decode(encoded, logits, self._config, **self._decode_options)
            for encoded, logits in self._outputs(map(self._without_labels, given))
        )

    def for_scoring(self, gold: Iterable[Document]) -> Iterator[Document]:
        """Yield predictions for labelled documents, in the form that the task's scores take."""
        for encoded, logits in self._outputs(gold):
            yield self._task.decode_for_scoring(encoded, logits, self._config)

    def with_doubts(
        self, documents: Iterable[Document], share: float = 1, min_span_score: float | None = None
    ) -> Iterator[tuple[Document, list[Entity]]]:
        """Yield predictions with what falls short of the threshold, for callers that know more.

        Beside a tagger's prediction stand the words that reach only a `share` of `min_probability`.
        A span model's prediction itself holds every span from `min_span_score`, with its relations.
        """
        config, threshold = copy(self._config), self._decode_options.get("min_probability")
        if min_span_score is not None:
            config.min_span_score = min_span_score
        for encoded, logits in self._outputs(documents):
            document = self._task.decode(encoded, logits, config, **self._decode_options)
            if threshold:
                yield document, words_between(encoded, logits, config, share * threshold, threshold)
            else:
                yield document, []

    def _outputs(self, documents: Iterable[Document]) -> Iterator[Logits]:
        cuts = Cuts("input")
        for encoded, logits in self._backend.compute(map(self._encode, documents)):
            cuts.add(encoded)
            self._cut_tokens += encoded.cut
            yield encoded, logits
        if cuts.tokens:
            log.warning("%s", cuts.describe())

    def _encode(self, document: Document) -> Encoded:
        self._task.check(document)
        return self._backend.encode(document)

    def _without_labels(self, given: Document) -> Document:
        # The input's own labels must not pass for predictions.
        plain = Document(
            given.id, given.text, given.text_pair, origin=given.origin, meta=given.meta
        )
        if not self._keep_spans:
            return plain
        if given.entities is None:
            raise GeistmedError(
                f"{given.origin or given.id} has no spans for --keep-spans to keep."
            )
        return replace(plain, entities=given.entities, relations=given.relations)
