"""The settings of `fertility`, `tokenizer train` and `tokenizer extend`."""

from collections.abc import Sequence
from dataclasses import dataclass

from geistmed.data.formats import ReadSettings
from geistmed.data.locations import Data
from geistmed.outputs import PathLike

MIN_WORD_COUNT = 20
MIN_CHARACTER_COUNT = 3


@dataclass(frozen=True)
class FertilitySettings(ReadSettings):
    """The arguments of `fertility`.

        FertilitySettings("letters", ["deepset/gbert-base", "vocabulary"], plot="fertility.png")

    Attributes:
        corpus: Files, folders, globs or Hub datasets.
        tokenizers: The tokenizers to compare, each a folder or a Hub id.
        plot: Draw the result, as .png, .svg or .pdf.
    """

    corpus: Data
    tokenizers: PathLike | Sequence[PathLike]
    plot: PathLike | None = None


@dataclass(frozen=True, kw_only=True)
class LearningSettings(ReadSettings):
    """Which words a vocabulary is learned from.

    Attributes:
        min_word_count: Learn only from words that this many documents share, or this many patients
            where a column names them. That keeps names out of the vocabulary.
        min_character_count: A character that occurs less often is left out.
        overwrite: Replace what the output holds.
    """

    min_word_count: int = MIN_WORD_COUNT
    min_character_count: int = MIN_CHARACTER_COUNT
    overwrite: bool = False

    @property
    def thresholds(self) -> dict[str, int]:
        return {
            "min_word_count": self.min_word_count,
            "min_character_count": self.min_character_count,
        }


@dataclass(frozen=True)
class TrainTokenizerSettings(LearningSettings):
    """The arguments of `train_tokenizer`.

        TrainTokenizerSettings("letters", "vocabulary", kind="bpe", vocab_size=20_000)

    Attributes:
        corpus: Files, folders, globs or Hub datasets.
        out: The folder to write.
        kind: wordpiece, or bpe for byte-level BPE.
        vocab_size: The most pieces to have, special tokens included.
    """

    corpus: Data
    out: PathLike
    kind: str = "wordpiece"
    vocab_size: int = 30_000


@dataclass(frozen=True)
class ExtendTokenizerSettings(LearningSettings):
    """The arguments of `extend_tokenizer`.

        ExtendTokenizerSettings("deepset/gbert-base", "letters", "extended", pieces=1000)

    Attributes:
        model: A model folder or a Hub id. Its tokenizer is WordPiece or byte-level BPE.
        corpus: Files, folders, globs or Hub datasets.
        out: The folder to write.
        pieces: The most pieces to add.
    """

    model: PathLike
    corpus: Data
    out: PathLike
    pieces: int = 3000
