"""Opening a teacher, making a student from it, and setting the two side by side."""

import copy
import time
from collections.abc import Iterable, Iterator, Sequence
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
        assert task.auto_class is not None
        self.task, self._auto_class = task.opened(located.folder), task.auto_class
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

    def load(self, layers: int | None = None) -> Any:
        """Load the network, or its first layers. It is not kept, so it takes no memory later."""
        config = copy.deepcopy(self.config)
        if layers:
            keep_first_layers(config, layers)
            if hasattr(config, "attention_probs_dropout_prob"):
                config.attention_probs_dropout_prob = 0.0  # it would rule out the fused kernel
        network, fresh = load_model(self.located, config, self._auto_class)
        if fresh:
            raise GeistmedError(
                f"{self.located.name} lacks the weights of its head ({min(fresh)})."
            )
        return network

    def new_student(self, layers: int, width: int | None) -> Any:
        """Return its first layers with its head, or an untrained network of a narrow `width`."""
        if width:
            return narrow_network(
                self.load(), self._auto_class, width, layers, self.encoder.max_length
            )
        student = self.load(layers)
        # The teacher's word vectors serve as they are, and updating all their rows costs time.
        student.get_input_embeddings().requires_grad_(False)
        return student

    def outputs(self, network: Any, documents: Iterable[Document]) -> Iterator[Logits]:
        """Run the teacher's or a student's network over documents, as `predict` would."""
        return compute_logits(network, self.encoder, map(self.encoder, documents), self.hardware)

    def for_scoring(self, outputs: Iterable[Logits]) -> list[Document]:
        """Decode the outputs for labelled documents."""
        return packed(self.task.decode_for_scoring(*pair, self.config) for pair in outputs)


def side_by_side(
    teacher: Teacher, networks: Sequence[Any], documents: Iterable[Document]
) -> tuple[list[Document], list[Document], float]:
    """Return the teacher's predictions, the student's, and how many times as fast those came.

    The time includes tokenizing and decoding, as a user's would.
    """
    seconds, by_teacher, by_student = [0.0, 0.0], [], []
    for network in networks:  # a first call is slow
        list(teacher.outputs(network, [Document("1", "Kein Befund.")]))
    for turn in groups_of(documents, lambda document: len(document.text), TURN_CHARACTERS):
        predicted = []
        for number, network in enumerate(networks):
            started = time.perf_counter()
            outputs = list(teacher.outputs(network, turn))
            predicted.append([teacher.task.decode(*pair, teacher.config) for pair in outputs])
            seconds[number] += time.perf_counter() - started
        by_teacher += packed(predicted[0])
        by_student += teacher.for_scoring(
            (replace(encoded, document=gold), logits)
            for (encoded, logits), gold in zip(outputs, predicted[0], strict=True)
        )
    return by_teacher, by_student, seconds[0] / seconds[1]
