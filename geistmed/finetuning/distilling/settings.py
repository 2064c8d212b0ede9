"""The settings of `distill`."""

from dataclasses import dataclass

from geistmed.data.locations import Data
from geistmed.errors import GeistmedError, require_positive
from geistmed.outputs import PathLike
from geistmed.training.settings import TrainingSettings


@dataclass(frozen=True)
class DistillSettings(TrainingSettings):
    """Which model `distill` makes smaller, and on which text.

    In Python, `corpus` may also be strings, and all data may be documents, dicts or a table in
    memory. It also takes the keywords of `TrainingSettings` but `lora`, such as `lr` and `resume`,
    and those of `ReadSettings`, such as `text_column`.

    Example:
        >>> DistillSettings("tagger", "letters/", "small-tagger", test="test.jsonl")

    Attributes:
        teacher: A fine-tuned model: a folder or a Hub id.
        corpus: Text without labels, like that which the student is to read: files, folders, globs
            or Hub datasets.
        out: The folder to write.
        layers: The student's layers. By default it has a third of the teacher's.
        width: Make a narrow student of this width, such as 192, with three layers by default. It
            keeps only the teacher's word vectors, so it is far faster and needs far more text.
        train: Labelled data, whose labels the student learns too.
        test: Labelled data on which both models are scored.
        epochs: The passes over the corpus. By default, a small corpus gets more.
        max_length: The tokens in one window. By default as in the teacher's training.
        lora: Not for a student, which has to change all of its layers.
    """

    teacher: PathLike
    corpus: Data
    out: PathLike
    layers: int | None = None
    train: Data | None = None
    test: Data | None = None
    epochs: int | None = None
    width: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(layers=self.layers, epochs=self.epochs)
        if self.lora:
            raise GeistmedError("A student has to change all of its layers. Leave out --lora.")
