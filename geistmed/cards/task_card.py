"""What a task contributes to a model's card."""

from dataclasses import dataclass

MICRO_AVERAGES = "Precision, recall and F1 are micro averages unless they say macro."


@dataclass(frozen=True)
class TaskCard:
    """A task's sentences and code for the card. They are Markdown, written by the task's author.

    Attributes:
        kind: What such a model is called, such as "named-entity recognizer".
        method: A paragraph on how the model works.
        pipeline: The Hub's name for what it does, if that does not follow from its head.
        standalone_code: Python that predicts with transformers alone. It may use `tokenizer`,
            `model`, and `read(*texts)`. That reads in geistmed's windows, and returns the words as
            [first token, start, end], and the logits of each window, or of each token for a token
            classifier. The card folds it away below its short code, which uses `Predictor`.
        standalone_note: How that code differs from `geistmed predict`, if it does.
        printing_code: Python that prints the `document` that the `Predictor` has returned. It
            is run once on an invented sentence, and the card shows what it printed.
        scoring: How the scores are to be read.
        limits: What users must know of such a model's limits.
        purpose: A sentence on what the model is for, if that does not follow from `pipeline`.
        main_scores: The keys of the scores that the card leads with, if not the task's `metric`.
    """

    kind: str = ""
    method: str = ""
    pipeline: str = ""
    standalone_code: str = ""
    standalone_note: str = ""
    printing_code: str = "print(document.to_json())"
    scoring: str = ""
    limits: tuple[str, ...] = ()
    purpose: str = ""
    main_scores: tuple[str, ...] = ()
