"""What the tasks with a lexical model share."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from geistmed.data.document import Document
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.lexical import LEXICAL_LIMIT, Lexical, count_features
from geistmed.tasks.task import Task


class LexicalTask(Task):
    """A task whose state is a lexical model."""

    def __init__(self, lexical: Lexical | None = None) -> None:
        self.lexical = lexical

    @property
    def fitted(self) -> Lexical:
        assert self.lexical is not None, "the task has been neither trained nor opened"
        return self.lexical

    def save(self, folder: Path) -> None:
        self.fitted.write(folder)

    def opened(self, folder: Path) -> Self:
        return type(self)(Lexical.read(folder))

    def lexical_logits(self, document: Document) -> np.ndarray:
        return self.fitted.logits(count_features(["\n".join(document.texts)]))[0]


class Baseline(LexicalTask):
    """A task's form in which the lexical model stands in for the network."""

    auto_class: str | None = None
    learner = "geistmed.finetuning.learners.baseline:BaselineLearner"

    def __init__(self, lexical: Lexical | None = None) -> None:
        super().__init__(lexical)
        method = "It is a linear model on the TF-IDF of hashed character n-grams."
        self.card = replace(
            self.card, method=method, pipeline="text-classification", limits=(LEXICAL_LIMIT,)
        )

    def decode(
        self,
        encoded: Encoded,
        logits: Sequence[np.ndarray],
        config: Any,
        *args: Any,
        **options: Any,
    ) -> Document:
        logits = logits or [self.lexical_logits(encoded.document)]
        return super().decode(encoded, logits, config, *args, **options)  # type: ignore[safe-super]
