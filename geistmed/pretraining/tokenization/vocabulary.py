"""Adding pieces to a tokenizer's own model, so that they are subwords like all others.

Pieces are learned by joining the most frequent neighbours, as BPE does. The trainers of
`tokenizers` take neither word counts nor an existing vocabulary to go on from, and the one for
WordPiece gives another result in every run.
"""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from tokenizers import Tokenizer, models

from geistmed import progress
from geistmed.errors import GeistmedError

Pair = tuple[str, str]


def _join(pieces: Sequence[str], pair: Pair, joined: str) -> list[str]:
    result: list[str] = []
    for piece in pieces:
        if piece == pair[1] and result and result[-1] == pair[0]:
            result[-1] = joined
        else:
            result.append(piece)
    return result


def find_merges(
    counted: Iterable[tuple[Sequence[str], int]], prefix: str = ""
) -> Iterator[tuple[Pair, str]]:
    """Yield each pair to join with the piece that it becomes, until every word is one piece.

    `counted` holds each word's present pieces and its count; `prefix` marks a piece that
    continues a word. Of equally frequent pairs, the first in the alphabet wins.
    """
    words = list(counted)
    totals = Counter[Pair]()
    words_with: defaultdict[Pair, set[int]] = defaultdict(set)
    for index, (pieces, count) in enumerate(words):
        for pair in pairwise(pieces):
            totals[pair] += count
            words_with[pair].add(index)
    queue = [(-total, pair) for pair, total in totals.items()]
    heapq.heapify(queue)

    while queue:
        priority, best = heapq.heappop(queue)
        if totals[best] != -priority:  # A newer entry has the pair's present count.
            continue
        joined = best[0] + best[1].removeprefix(prefix)
        yield best, joined
        changes = Counter[Pair]()
        for index in words_with.pop(best):
            before, count = words[index]
            after = _join(before, best, joined)
            words[index] = after, count
            for pair in pairwise(before):
                changes[pair] -= count
            for pair in pairwise(after):
                changes[pair] += count
                words_with[pair].add(index)
        for pair, change in changes.items():
            totals[pair] += change
            if change and totals[pair]:
                heapq.heappush(queue, (-totals[pair], pair))


def check_kind(backend: Tokenizer, name: str) -> None:
    """Refuse a tokenizer that `add_pieces` cannot extend."""
    model, splitter = backend.model, backend.pre_tokenizer
    is_byte_level = splitter is not None and b'"ByteLevel"' in splitter.__getstate__()
    if isinstance(model, models.WordPiece) and splitter is not None:
        return
    if isinstance(model, models.BPE) and is_byte_level and not model.end_of_word_suffix:
        return
    raise GeistmedError(
        f"{name} has a {type(model).__name__} tokenizer of a kind that cannot be extended. "
        "Only WordPiece (BERT) and byte-level BPE (RoBERTa) can."
    )


def add_pieces(
    backend: Tokenizer, words: Mapping[str, int], wanted: int
) -> tuple[Tokenizer, dict[int, list[int]]]:
    """Return a tokenizer with up to `wanted` more pieces, and the old ids behind each new id."""
    state = json.loads(backend.to_str())
    model = state["model"]
    vocabulary: dict[str, int] = model["vocab"]
    # An added token that the model lacks would be renumbered to follow the new pieces.
    vocabulary |= {token["content"]: token["id"] for token in state["added_tokens"]}
    first_new_id = max(vocabulary.values()) + 1
    replaced: dict[int, list[int]] = {}

    def add(piece: str, *parts: str) -> None:
        if piece not in vocabulary:
            old_ids: list[int] = []
            for part_id in (vocabulary[part] for part in parts):
                old_ids += replaced.get(part_id, [part_id])  # A part may be new itself.
            vocabulary[piece] = first_new_id + len(replaced)
            replaced[vocabulary[piece]] = old_ids

    if model["type"] == "WordPiece":
        for piece in _missing_characters(backend, model, words):
            if len(replaced) < wanted:
                add(piece, model["unk_token"])
        backend = Tokenizer.from_str(json.dumps(state))
    tokenize = backend.model.tokenize
    counted = [([token.value for token in tokenize(word)], count) for word, count in words.items()]
    merged = {tuple(pair) for pair in model.get("merges", ())}
    with progress.bar("Learning pieces", wanted) as advance:
        for pair, piece in find_merges(counted, model.get("continuing_subword_prefix") or ""):
            if len(replaced) == wanted:
                break
            advance(piece not in vocabulary, "")
            add(piece, *pair)
            # It comes last, so that all old merges apply first. A repeat would lose its rank.
            if "merges" in model and pair not in merged:
                merged.add(pair)
                model["merges"].append(pair)
    return Tokenizer.from_str(json.dumps(state)), replaced


def _missing_characters(
    backend: Tokenizer, model: dict[str, Any], words: Mapping[str, int]
) -> Iterator[str]:
    """Yield the characters of the words that WordPiece cannot spell, the most frequent word first.

    One character that WordPiece lacks makes a whole word unknown.
    """
    for word in sorted(words, key=words.__getitem__, reverse=True):
        is_unknown = backend.model.tokenize(word)[0].value == model["unk_token"]
        if is_unknown and len(word) <= model["max_input_chars_per_word"]:
            yield word[0]
            yield from (model["continuing_subword_prefix"] + letter for letter in word[1:])
