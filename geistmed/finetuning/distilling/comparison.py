"""Setting a trained student beside its teacher."""

import copy
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from geistmed.data.document import Document
from geistmed.finetuning.distilling.teacher import Teacher
from geistmed.grouping import groups_of
from geistmed.inference.passes import Logits
from geistmed.tasks.label_scores import packed

TURN_CHARACTERS = 50_000  # the models take turns, so that a busy machine slows both alike


@dataclass(frozen=True)
class Agreement:
    """Both models' predictions for unlabelled text, and how much faster the student made its."""

    by_teacher: list[Document]
    by_student: list[Document]
    speedup: float


class Comparison:
    """Runs a teacher and its student as `predict` would, on the same device and windows."""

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

    def on_unlabelled(self, documents: Iterable[Document]) -> Agreement:
        """Predict with both. The time includes tokenizing and decoding, as a user's would."""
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
        return Agreement(by_teacher, by_student, seconds["teacher"] / seconds["student"])

    def _timed(
        self, name: str, documents: list[Document]
    ) -> tuple[list[Logits], list[Document], float]:
        started = time.perf_counter()
        outputs = list(self.teacher.outputs(self.networks[name], documents))
        predicted = [self.teacher.task.decode(*pair, self.teacher.config) for pair in outputs]
        return outputs, predicted, time.perf_counter() - started
