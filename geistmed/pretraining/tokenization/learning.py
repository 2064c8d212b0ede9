"""Counting the words that pieces are learned from, and keeping rare words out of them.

A vocabulary gets published. A word is therefore judged by how many documents or patients hold it,
so that a name does not enter it however often one letter repeats the name.
"""

import logging
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models

from geistmed.cards.history import DataRecord
from geistmed.data.corpora import corpus_paths, corpus_sources, read_all
from geistmed.data.document import Document, fingerprint
from geistmed.data.formats import ReadSettings
from geistmed.data.groups import group_of
from geistmed.data.locations import Data, hub_dataset_id, source_name
from geistmed.data.readers import text as plain_text
from geistmed.data.reading import detect_format
from geistmed.data.streams import suffix_of
from geistmed.errors import GeistmedError, require_positive
from geistmed.pretraining.tokenization.meter import FertilityMeter, checked_text, measuring
from geistmed.pretraining.tokenization.settings import (
    MIN_CHARACTER_COUNT,
    MIN_WORD_COUNT,
    LearningSettings,
)
from geistmed.tasks.encoding import PlainTokenizer

log = logging.getLogger(__name__)

# No word crosses the edge of a chunk, so each different chunk has to be split only once.
_CHUNK = re.compile(r" ?\S+|\s+(?!\S)|\s")
_CACHED_CHUNKS = 1_000_000
_BYTE_LEVEL_SPACE = "Ġ"


@dataclass(frozen=True)
class WordCounts:
    words: dict[str, int]  # the occurrences of each widespread word, spelled as the model gets it
    characters: list[str]  # the frequent characters of all words, rare ones included


def count_words(
    backend: Tokenizer,
    texts: Iterable[tuple[Hashable, str]],
    min_word_count: int = MIN_WORD_COUNT,
    min_character_count: int = MIN_CHARACTER_COUNT,
) -> WordCounts:
    """Count what `backend` takes for words, and keep those that have `min_word_count` holders.

    Each text comes with its holder, which stands for its patient or else for the document itself.
    """
    is_byte_level = isinstance(backend.model, models.BPE)
    space = _BYTE_LEVEL_SPACE if is_byte_level else " "
    spell = decoders.ByteLevel().decode if is_byte_level else "".join
    normalize, split = backend.normalizer.normalize_str, backend.pre_tokenizer.pre_tokenize_str

    @lru_cache(_CACHED_CHUNKS)
    def words_of(chunk: str) -> tuple[str, ...]:
        return tuple(word for word, _ in split(normalize(chunk)))

    occurrences, widespread = Counter[str](), set[str]()
    holders: dict[str, tuple[Hashable, ...]] = {}  # of each word that is not yet widespread
    for holder, text in texts:
        words = list(chain.from_iterable(map(words_of, _CHUNK.findall(text))))
        occurrences.update(words)
        # With or without a space before it, a word is the same.
        for word in {word.removeprefix(space) for word in set(words)} - widespread:
            if holder not in (earlier := holders.get(word, ())):
                holders[word] = (*earlier, holder)
                if len(holders[word]) >= min_word_count:
                    widespread.add(word)
                    del holders[word]

    characters = Counter[str]()
    for word, count in occurrences.items():
        for character in spell([word]):
            characters[character] += count
    frequent = {letter for letter, count in characters.items() if count >= min_character_count}
    kept = {
        word: occurrences[word]
        for word in sorted(word for word in occurrences if word.removeprefix(space) in widespread)
        if frequent.issuperset(spell([word]))
    }
    return WordCounts(kept, sorted(frequent))


# Taking a wrong column for the patient can only keep more words out, so the name is enough.
_PATIENT_COLUMN = re.compile(r"(pat(ient(en)?)?|subject)[\W_]?(id|nr|nummer)?|pid", re.IGNORECASE)


class LearningCorpus:
    """A corpus that pieces are learned from, and then measured on."""

    def __init__(self, corpus: Data, settings: LearningSettings) -> None:
        require_positive(**settings.thresholds)
        self._sources, self._settings = corpus_sources(corpus), settings
        self._holders = "documents"  # what `min_word_count` has counted, for messages
        self._remedy = "Give more documents."
        self.paths = corpus_paths(corpus)

    def count(self, backend: Tokenizer) -> WordCounts:
        """Count the words that are in enough documents, or in those of enough patients."""
        counts = count_words(backend, self._held_texts(), **self._settings.thresholds)
        if all(len(word) == 1 for word in counts.words):
            raise GeistmedError(
                f"No word of the corpus is shared by {self.enough_holders}, so there is nothing to "
                f"learn from. {self._remedy} A lower --min-word-count can let names into the "
                "vocabulary."
            )
        return counts

    @property
    def enough_holders(self) -> str:
        """The rule for a word in a message, such as "20 patients"."""
        return f"{self._settings.min_word_count} {self._holders}"

    def warn_if_short(self, learned: int, wanted: int) -> None:
        if learned < wanted:
            log.warning(
                "The words shared by at least %s give only %s of the %s pieces asked for. %s",
                self.enough_holders,
                f"{learned:,}",
                f"{wanted:,}",
                GeistmedError(self._remedy),  # In Python, it names the argument.
            )

    def assess(self, *tokenizers: Any) -> tuple[list[float], list[DataRecord]]:
        """Return each tokenizer's fertility, and each source's record in the last one's tokens."""
        meters = [FertilityMeter("The tokenizer", PlainTokenizer(each)) for each in tokenizers]
        last_meter, records = meters[-1], []
        for source in self._sources:
            documents_before, tokens_before = last_meter.documents, last_meter.tokens.total()
            digest = fingerprint(
                measuring(meters, str(source), read_all([source], self._settings, "Measuring"))
            )
            documents = last_meter.documents - documents_before
            tokens = last_meter.tokens.total() - tokens_before
            name = source_name(source)
            records.append(
                DataRecord("train", name, documents, tokens, digest, hub_dataset_id(source))
            )
        return [meter.result().fertility for meter in meters], records

    def _held_texts(self) -> Iterator[tuple[Hashable, str]]:
        """Yield each text with its patient, or else with the text file that it was cut from.

        Any other text is its own holder. The pieces of a file may all be of one letter.
        """
        is_plain_text = lru_cache(1)(partial(_is_plain_text, self._settings))
        documents = read_all(self._sources, self._settings, "Counting words")
        for number, document in enumerate(documents):
            holder: Hashable = number
            file, is_piece, _ = document.origin.rpartition(", line ")
            if column := self._settings.group_column or _patient_column(document):
                holder, self._holders = group_of(document, column), "patients"
            elif is_piece and not self._settings.format and is_plain_text(file):
                holder = file
                self._remedy = (
                    f"{file} counts as one document, since it does not say where a letter ends. "
                    "Give a file or a row for each letter, or pass --format lines or --format "
                    "blocks if each line or each block is a whole document."
                )
            yield holder, checked_text(document)


def _is_plain_text(settings: ReadSettings, name: str) -> bool:
    if (file := Path(name)).is_file():
        return detect_format(file, settings, None) is plain_text.TEXT
    return suffix_of(file) in plain_text.SUFFIXES  # It lies in a zip.


def _patient_column(document: Document) -> str | None:
    for column, value in document.meta.items():
        if _PATIENT_COLUMN.fullmatch(column) and value is not None and str(value).strip():
            return column
    return None
