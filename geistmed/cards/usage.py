"""What a model is for, and the short code with which its card shows that."""

import json
from dataclasses import dataclass
from pathlib import Path

from geistmed import plugins
from geistmed.cards.history import Example, History
from geistmed.cards.task_card import TaskCard
from geistmed.cards.templating import render

# An invented sentence with something in it for most clinical models.
SENTENCE = "Frau Berg aus Köln nimmt seit 3.4.24 Ramipril 5 mg bei Hypertonie."
PLACEHOLDER = "MODEL"  # stands in the code of a model that has no repo id

# For the ending of a model's class, the Hub's name for what the model does, and the card's.
HEADS = {
    "ForMaskedLM": ("fill-mask", "masked language model"),
    "ForSequenceClassification": ("text-classification", "text classifier"),
    "ForTokenClassification": ("token-classification", "token classifier"),
    "ForQuestionAnswering": ("question-answering", "question-answering model"),
    "ForMultipleChoice": ("multiple-choice", "multiple-choice model"),
    "": ("feature-extraction", "text encoder"),
}
FINE_TUNE_IT = "Fine-tune it for a task such as named-entity recognition or classification."
PURPOSES = {
    "fill-mask": f"{FINE_TUNE_IT} As it is, it fills in masked words.",
    "feature-extraction": f"{FINE_TUNE_IT} As it is, it gives a vector for each token.",
    "text-classification": "It assigns labels to whole documents.",
    "token-classification": "It finds spans in a text and labels them.",
    "question-answering": "It finds the answer to a question in a text.",
    "multiple-choice": "It picks one of several answers.",
}


@dataclass(frozen=True)
class Usage:
    """How a model is used, as far as its history and its task tell.

    Attributes:
        head: The ending of its Auto class, such as "ForMaskedLM".
        pipeline: The Hub's name for what it does.
        kind: The card's name for such a model.
        main_scores: The keys of the scores that its task is judged by.
        needs_pair: It reads two texts.
    """

    history: History
    head: str
    pipeline: str
    kind: str
    task_card: TaskCard
    main_scores: tuple[str, ...]
    needs_pair: bool

    @classmethod
    def of(cls, history: History) -> "Usage":
        head = next(ending for ending in HEADS if history.model_class.endswith(ending))
        pipeline, kind = HEADS[head]
        task = plugins.load_all("tasks").get(history.task or "")
        if not task:
            return cls(history, head, pipeline, kind, TaskCard(), (), False)
        if not history.model_class:
            task = task.without_network()
        pipeline, kind = task.card.pipeline or pipeline, task.card.kind or kind
        main_scores = task.card.main_scores or (task.metric,)
        return cls(history, head, pipeline, kind, task.card, main_scores, task.needs_pair)

    @property
    def purpose(self) -> str:
        """A sentence on what the model is for."""
        return self.task_card.purpose or PURPOSES.get(self.pipeline, "")

    @property
    def architecture(self) -> str | None:
        """The long-document architecture that the model was last converted to, if any."""
        names = (step.settings.get("architecture") for step in reversed(self.history.steps))
        return next(filter(None, names), None)

    @property
    def needs_plugin(self) -> bool:
        return bool(self.history.task) and self.history.task not in plugins.BUILT_IN["tasks"]

    @property
    def example(self) -> Example | None:
        """The stored example, unless the code that printed it has changed since."""
        stored = self.history.example
        return stored if stored and stored.code == self.shown_code() else None

    @property
    def runs_in_pipeline(self) -> bool:
        """Whether transformers' `pipeline`, and so the Hub's widget, gives the model's answer.

        For a task it does not: it cuts long texts, and knows no thresholds or ways of decoding.
        """
        is_plain = not (self.history.task or self.history.runtime)
        return is_plain and self.head in ("ForMaskedLM", "")

    @property
    def category(self) -> str | None:
        """Where the Hub lists the model. Outputs that only geistmed decodes belong nowhere."""
        return None if self.history.task and not self.task_card.standalone_code else self.pipeline

    @property
    def widget_text(self) -> str | None:
        """The input of the Hub's widget, with the model's own mask token."""
        return self.example.text if self.example and self.runs_in_pipeline else None

    def shown_code(self, name: str = PLACEHOLDER) -> str:
        """Return the card's short code. It is empty for a head that geistmed cannot decode."""
        trust = ", trust_remote_code=True" if self.history.remote_code else ""
        return self._code(json.dumps(name), predictor_options="", pipeline_options=trust)

    def local_code(self, folder: Path) -> str:
        """Return the same code for a folder here. It uses the CPU, and no code from the folder."""
        return self._code(
            repr(str(folder)),
            predictor_options=', device="cpu", precision="fp32"',
            pipeline_options=', device="cpu", trust_remote_code=False',
        )

    def _code(self, name_literal: str, **options: str) -> str:
        values = {"usage": self, "name_literal": name_literal, "sentence": SENTENCE}
        return render("example.py.jinja", **values, **options).strip()
