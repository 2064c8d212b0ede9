"""What `tokenizer train` and `tokenizer extend` share."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tokenizers import Tokenizer

from geistmed.cards.history import DataRecord
from geistmed.data.corpora import corpus_paths, read_all
from geistmed.data.document import fingerprint
from geistmed.data.reading import ReadSettings, hub_dataset_id, source_name
from geistmed.errors import GeistmedError, require_positive
from geistmed.outputs import PathLike
from geistmed.tasks.encoding import PlainTokenizer
from geistmed.tokenization.counts import MIN_CHARACTER_COUNT, MIN_WORD_COUNT, Counts, count_words
from geistmed.tokenization.meter import Meter, checked_texts, measure

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LearningSettings(ReadSettings):
    min_word_count: int = MIN_WORD_COUNT
    min_character_count: int = MIN_CHARACTER_COUNT
    overwrite: bool = False

    @property
    def thresholds(self) -> dict[str, int]:
        return {
            "min_word_count": self.min_word_count,
            "min_character_count": self.min_character_count,
        }


class Material:
    """A corpus that pieces are learned from, and then measured on."""

    def __init__(self, corpus: Sequence[PathLike], settings: LearningSettings) -> None:
        require_positive(**settings.thresholds)
        corpus_paths(corpus)
        self._corpus, self._settings = corpus, settings

    def count(self, backend: Tokenizer) -> Counts:
        texts = checked_texts(read_all(self._corpus, self._settings, "Counting words"))
        counts = count_words(backend, texts, **self._settings.thresholds)
        if all(len(word) == 1 for word in counts.words):
            raise GeistmedError(
                f"No word of the corpus is seen {self._settings.min_word_count} times, so there "
                "is nothing to learn from. Give more text. A lower --min-word-count can let "
                "names into the vocabulary."
            )
        return counts

    def warn_if_short(self, found: int, wanted: int) -> None:
        if found < wanted:
            log.warning(
                "The words seen at least %d times give only %s of the %s pieces asked for. "
                "More text gives more.",
                self._settings.min_word_count,
                f"{found:,}",
                f"{wanted:,}",
            )

    def assess(self, *tokenizers: Any) -> tuple[list[float], list[DataRecord]]:
        """Each tokenizer's fertility, and the corpus's records in the last one's tokens."""
        meters = [Meter("The tokenizer", PlainTokenizer(one)) for one in tokenizers]
        last, records = meters[-1], []
        for source in self._corpus:
            read = partial(read_all, [source], self._settings)
            documents, tokens = last.documents, last.tokens.total()
            measure(meters, str(source), checked_texts(read("Measuring")))
            size = last.documents - documents, last.tokens.total() - tokens
            name, digest = source_name(source), fingerprint(read("Fingerprinting"))
            records.append(DataRecord("train", name, *size, digest, hub_dataset_id(source)))
        return [meter.result().fertility for meter in meters], records
