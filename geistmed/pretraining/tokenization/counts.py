"""Counting the words that pieces are learned from, and keeping rare words out of them.

A vocabulary gets published. A word is therefore judged by how many documents or patients hold it,
so that a name does not enter it however often one letter repeats the name.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from tokenizers import Tokenizer, decoders, models

from geistmed.pretraining.tokenization.settings import MIN_CHARACTER_COUNT, MIN_WORD_COUNT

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
