"""What `pretrain` is asked to do, and the recipe that this amounts to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from geistmed.data.corpora import corpus_sources
from geistmed.data.locations import Data, Source
from geistmed.errors import GeistmedError, count_of, require_positive
from geistmed.outputs import PathLike
from geistmed.pretraining.recipes import Recipe, load_recipe
from geistmed.training.settings import TrainingSettings

# Layers and width, as in the BERT family.
SIZES = {"tiny": (2, 128), "small": (4, 512), "base": (12, 768), "large": (24, 1024)}


@dataclass(frozen=True)
class PretrainSettings(TrainingSettings):
    """What `pretrain` trains, on which text, and how. A setting that is given beats the recipe's.

    Example:
        >>> PretrainSettings("deepset/gbert-base", ["letters", "guidelines.jsonl"], "adapted")

    Attributes:
        model: The model to start from: a folder or a Hub id.
        corpus: Files, folders, globs or Hub datasets.
        out: The folder to write.
        dev: Validation text. By default, a sample of the corpus is held out.
        recipe: default, long-documents, geistbert, medbert-phase1, medbert-phase2, or a file.
        steps: The number of optimizer steps. The warm-up scales with it.
        max_length: The tokens in a row.
        masking: What is masked together: words, spaces or tokens.
        packing: sentences fills each row, and documents gives each document its own.
        weights: A corpus's share of the rows, one for each corpus. By default, its size.
        from_scratch: Train a new tiny, small, base or large model with the model's tokenizer.
        streaming: Tokenize while training, and store no text.
        cache: The folder for tokenized corpora.
        fsdp: Shard the model over the GPUs.
    """

    model: PathLike
    corpus: Data
    out: PathLike
    dev: Data | None = None
    recipe: PathLike = "default"
    steps: int | None = None
    masking: str | None = None
    packing: str | None = None
    weights: Sequence[float] = ()
    from_scratch: str | None = None
    streaming: bool = False
    cache: PathLike | None = None
    fsdp: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(steps=self.steps)
        for weight in self.weights:
            require_positive(weight=weight)
        if not self.sources:
            raise GeistmedError("Give at least one corpus.")
        if self.weights and len(self.weights) != len(self.sources):
            raise GeistmedError(
                f"There are {count_of(len(self.sources), 'corpus', 'corpora')} and "
                f"{count_of(len(self.weights), 'weight')}. "
                "Give one --weight for each corpus, in the same order."
            )
        if self.from_scratch not in (None, *SIZES):
            raise GeistmedError(f"--from-scratch must be one of {', '.join(SIZES)}.")
        if self.from_scratch and self.lora:
            raise GeistmedError(
                "--lora adapts a trained model, so it cannot go with --from-scratch."
            )

    @cached_property
    def sources(self) -> list[Source]:
        """The corpora that are mixed. Letters that are named one by one count as one."""
        return corpus_sources(self.corpus, join_letters=not self.weights)

    def overridden_recipe(self) -> Recipe:
        """Load the recipe, and put in the settings that the user has given."""
        recipe = load_recipe(self.recipe)
        names = ("batch_size", "max_length", "masking", "packing")
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        return replace(recipe, **given, lr=self.lr or (recipe.lora_lr if self.lora else recipe.lr))
