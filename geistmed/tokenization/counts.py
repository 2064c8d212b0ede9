"""The word counts that pieces are learned from. The privacy rule lives here."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tokenizers import Tokenizer, decoders, models

MIN_WORD_COUNT = 20
MIN_CHARACTER_COUNT = 3

# No word crosses the edge of a chunk, so each different chunk has to be split only once.
_CHUNK = re.compile(r" ?\S+|\s+(?!\S)|\s")
_HELD_CHUNKS = 1_000_000
_BYTE_LEVEL_SPACE = "Ġ"


@dataclass(frozen=True)
class Counts:
    words: dict[str, int]  # the frequent ones, as the tokenizer's model gets them
    characters: list[str]  # the frequent ones, from all of the text


def _chunks(texts: Iterable[str]) -> Iterator[tuple[str, int]]:
    held = Counter[str]()
    for text in texts:
        held.update(_CHUNK.findall(text))
        if len(held) > _HELD_CHUNKS:
            yield from held.items()
            held.clear()
    yield from held.items()


def count_words(
    backend: Tokenizer,
    texts: Iterable[str],
    min_word_count: int = MIN_WORD_COUNT,
    min_character_count: int = MIN_CHARACTER_COUNT,
) -> Counts:
    """Count what `backend` takes for words, and forget the rare ones."""
    normalize, split = backend.normalizer.normalize_str, backend.pre_tokenizer.pre_tokenize_str
    words, characters = Counter[str](), Counter[str]()
    for chunk, count in _chunks(texts):
        normal = normalize(chunk)
        for character in normal:
            characters[character] += count
        for word, _ in split(normal):
            words[word] += count

    is_byte_level = isinstance(backend.model, models.BPE)
    space = _BYTE_LEVEL_SPACE if is_byte_level else " "
    spell = decoders.ByteLevel().decode if is_byte_level else "".join
    common = {character for character, count in characters.items() if count >= min_character_count}

    def is_frequent(word: str) -> bool:
        bare = word.removeprefix(space)  # with or without a space before it, it is one word
        return words[bare] + words[space + bare] >= min_word_count

    frequent = sorted(filter(is_frequent, words))
    kept = {word: words[word] for word in frequent if common.issuperset(spell([word]))}
    return Counts(kept, sorted(common))
