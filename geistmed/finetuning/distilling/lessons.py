"""What a student learns from: each window with the teacher's outputs for it."""

from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from geistmed import progress
from geistmed.data.document import Document
from geistmed.finetuning.distilling.teacher import Teacher
from geistmed.spool import Spool
from geistmed.tasks.encoding import Encoded, Window

TEMPERATURE = 2.0  # softer probabilities also show which wrong answers the teacher finds close

# Compares the student's logits with the teacher's. Both are (positions, outputs); the result is
# summed over the positions, which are tokens or whole windows.
Divergence = Callable[[Tensor, Tensor], Tensor]


def softmax_divergence(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the KL divergence for outputs of which exactly one is right."""
    given, wanted = ((logits / TEMPERATURE).log_softmax(-1) for logits in (student, teacher))
    return TEMPERATURE**2 * functional.kl_div(given, wanted, reduction="sum", log_target=True)


def sigmoid_divergence(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the mean KL divergence of outputs that each say yes or no."""
    given, wanted = (
        torch.stack([logits, torch.zeros_like(logits)], -1) for logits in (student, teacher)
    )
    return softmax_divergence(given, wanted) / student.shape[-1]


def logit_distance(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the mean Huber loss, since equal logits give equal probabilities in any task."""
    return functional.huber_loss(student, teacher, reduction="sum") / student.shape[-1]


@dataclass(frozen=True)
class Lesson:
    """One training row.

    Attributes:
        logits: The teacher's outputs: for the window, or for each of its tokens.
        target: The task's own target, if the window has labels.
        target_weight: The factor of the task's loss, which depends on the whole optimizer step.
    """

    window: Window
    logits: np.ndarray
    target: np.ndarray | None
    target_weight: float = 0.0


class Lessons:
    """Has the teacher read each text once, and keeps the resulting lessons on disk.

    The default loss of a task tells how its logits become probabilities. A task with a loss of its
    own may combine them in any way, so its student matches the logits. To learn which of them
    matter, it also gets the teacher's predictions as labels.

    Attributes:
        lengths: The tokens of each lesson's window.
        divergence: The loss between the student's and the teacher's outputs.
    """

    divergence: Divergence

    def __init__(self, teacher: Teacher, spool: Spool[Lesson]) -> None:
        self.teacher, self._spool, self.lengths = teacher, spool, array("i")

    def __getitem__(self, index: int) -> Lesson:
        return self._spool[index]

    def __len__(self) -> int:
        return len(self.lengths)

    def add(
        self,
        network: Any,
        documents: Iterable[Document],
        count: int,
        labelled: bool = False,
        returns_predictions: bool = False,
    ) -> list[Document]:
        """Run the teacher's network over `count` documents, and append a lesson for each window.

        The teacher's predictions are returned only on request, since a large corpus's would not
        fit into memory.
        """
        predictions, outputs = [], self.teacher.outputs(network, documents)
        for encoded, logits in progress.track(outputs, "Asking the teacher", count):
            if returns_predictions:
                predictions.append(self.teacher.task.decode(encoded, logits, self.teacher.config))
            if not self.lengths:
                self.divergence = self._choose_divergence(encoded, logits)
            targets: list[Any] = [None] * len(logits)
            if labelled:
                targets = self.teacher.task.targets(encoded, self.teacher.class_ids)
            elif self.teacher.task.has_own_loss:
                targets = self._predicted_targets(encoded, logits)
            for window, outputs_of_window, target in zip(
                encoded.windows, logits, targets, strict=True
            ):
                length = len(window.input_ids)
                is_by_token = outputs_of_window.ndim > 1
                unpadded = outputs_of_window[:length] if is_by_token else outputs_of_window[None]
                self._spool.append(Lesson(window, unpadded.astype(np.float16), target))
                self.lengths.append(length)
        return predictions

    def _predicted_targets(self, encoded: Encoded, logits: list[np.ndarray]) -> list[np.ndarray]:
        task = self.teacher.task
        predicted = task.decode(encoded, logits, self.teacher.config)
        return task.targets(replace(encoded, document=predicted), self.teacher.class_ids)

    def _choose_divergence(self, encoded: Encoded, logits: list[np.ndarray]) -> Divergence:
        if self.teacher.task.has_own_loss:
            return logit_distance
        target = self._predicted_targets(encoded, logits)[0]
        return sigmoid_divergence if target.dtype.kind == "f" else softmax_divergence
