"""Opening a teacher, making a student from it, and setting the two side by side."""

import copy
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from geistmed.data.document import Document
from geistmed.errors import GeistmedError
from geistmed.finetuning.learners.loop import LoopLearner
from geistmed.grouping import groups_of
from geistmed.hub.locate import locate
from geistmed.hub.models import (
    check_length,
    check_vocabulary,
    keep_first_layers,
    load_config,
    load_model,
    max_tokens,
)
from geistmed.hub.narrow import narrow_network
from geistmed.hub.tokenizer import load_tokenizer
from geistmed.inference.backend import Logits, trained_length
from geistmed.inference.torch_backend import compute_logits, find_task
from geistmed.outputs import PathLike
from geistmed.tasks.encoding import DocumentEncoder
from geistmed.tasks.scores import packed
from geistmed.training.checkpoints import weights_fingerprint
from geistmed.training.hardware import Hardware

LAYER_SHARE = 1 / 3

TURN_CHARACTERS = 50_000  # the models take turns, so that a busy machine slows both alike


class Teacher:
    """A fine-tuned model, with all that its student takes over.

    Attributes:
        encoder: Turns a document into windows, by default of the length that it was trained on.
        hardware: The device, in the fastest precision for this model.
        class_ids: The index of each of its outputs, by name.
    """

    def __init__(self, model: PathLike, hardware: Hardware, max_length: int | None) -> None:
        self.located = located = locate(model)
        self.config = load_config(located)
        task = find_task(self.config, located.name)
        if not issubclass(resolve_name(task.learner), LoopLearner):
            raise GeistmedError(
                f"{located.name} cannot be distilled, because its task {task.name} does not train "
                "the encoder. For a smaller model, train it anew with `finetune --layers`."
            )
        self.task = task.opened(located.folder)
        self.class_ids = {name: index for index, name in self.config.id2label.items()}
        self.tokenizer = load_tokenizer(located)

        network = self.load()
        check_vocabulary(network, self.tokenizer)
        self.fingerprint = weights_fingerprint(network)
        self.hardware = hardware.fastest_for(network)
        length = check_length(network, max_length or trained_length(located, max_tokens(network)))
        self.encoder = DocumentEncoder(self.tokenizer, length)

    def student_layers(self, wanted: int | None) -> int:
        """Return the number of layers for a student, which must be less than the teacher's."""
        present = self.config.num_hidden_layers
        layers = wanted or max(round(present * LAYER_SHARE), 1)
        if layers >= present:
            remedy = f"Give --layers {present - 1} or less." if present > 1 else "Use it as it is."
            raise GeistmedError(
                f"A student needs fewer layers than the {present} of {self.located.name}. {remedy}"
            )
        return layers

    def load(self) -> Any:
        """Load the teacher's network. It is not kept, so it takes no memory during training."""
        return self._network(copy.deepcopy(self.config))

    def new_student(self, layers: int) -> Any:
        """Load the teacher's embeddings, its first layers and its head."""
        config = copy.deepcopy(self.config)
        keep_first_layers(config, layers)
        if hasattr(config, "attention_probs_dropout_prob"):
            config.attention_probs_dropout_prob = 0.0  # it would rule out the fused kernel
        student = self._network(config)
        # The teacher's word vectors serve as they are, and updating all their rows costs time.
        student.get_input_embeddings().requires_grad_(False)
        return student

    def new_narrow_student(self, width: int, layers: int) -> Any:
        """Make an untrained narrow network on the teacher's word vectors."""
        assert self.task.auto_class is not None
        length = self.encoder.max_length
        return narrow_network(self.load(), self.task.auto_class, width, layers, length)

    def _network(self, config: Any) -> Any:
        assert self.task.auto_class is not None
        network, fresh = load_model(self.located, config, self.task.auto_class)
        if fresh:
            raise GeistmedError(
                f"{self.located.name} lacks the weights of its head ({min(fresh)})."
            )
        return network

    def outputs(self, network: Any, documents: Iterable[Document]) -> Iterator[Logits]:
        """Run the teacher's or a student's network over documents, as `predict` would."""
        return compute_logits(network, self.encoder, map(self.encoder, documents), self.hardware)


class Comparison:
    """A teacher and its student, run as `predict` would, on the same device and windows."""

    def __init__(self, teacher: Teacher, student: Any) -> None:
        self.teacher = teacher
        twin = copy.deepcopy(student)  # since `hold` may round the weights
        self.networks = {"teacher": teacher.load(), "student": twin}
        for network in self.networks.values():
            teacher.hardware.hold(network)

    def for_scoring(self, name: str, gold: Iterable[Document]) -> list[Document]:
        """Return the "teacher"'s or the "student"'s predictions for labelled documents."""
        return self._for_scoring(self.teacher.outputs(self.networks[name], gold))

    def _for_scoring(self, outputs: Iterable[Logits]) -> list[Document]:
        decode, config = self.teacher.task.decode_for_scoring, self.teacher.config
        return packed(decode(encoded, logits, config) for encoded, logits in outputs)

    def on_unlabelled(
        self, documents: Iterable[Document]
    ) -> tuple[list[Document], list[Document], float]:
        """Return the teacher's predictions, the student's, and how many times as fast those came.

        The time includes tokenizing and decoding, as a user's would.
        """
        seconds = dict.fromkeys(self.networks, 0.0)
        by_teacher, by_student = [], []
        for network in self.networks.values():  # a first call is slow
            list(self.teacher.outputs(network, [Document("1", "Kein Befund.")]))
        for turn in groups_of(documents, lambda document: len(document.text), TURN_CHARACTERS):
            _, gold, teacher_seconds = self._timed("teacher", turn)
            outputs, _, student_seconds = self._timed("student", turn)
            seconds["teacher"] += teacher_seconds
            seconds["student"] += student_seconds
            by_teacher += packed(gold)
            by_student += self._for_scoring(
                (replace(encoded, document=document), logits)
                for (encoded, logits), document in zip(outputs, gold, strict=True)
            )
        return by_teacher, by_student, seconds["teacher"] / seconds["student"]

    def _timed(
        self, name: str, documents: list[Document]
    ) -> tuple[list[Logits], list[Document], float]:
        started = time.perf_counter()
        outputs = list(self.teacher.outputs(self.networks[name], documents))
        predicted = [self.teacher.task.decode(*pair, self.teacher.config) for pair in outputs]
        return outputs, predicted, time.perf_counter() - started
