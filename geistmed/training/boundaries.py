"""Finding where words begin from token ids alone, so that rows need no offsets."""

import json
import logging
import re
from typing import Any

import numpy as np

from geistmed.data.words import is_word_character
from geistmed.errors import GeistmedError

log = logging.getLogger(__name__)

UNITS = ("words", "spaces", "tokens")

# What stands at the edge of a token. GLUE holds on to any neighbour; LEAD is a token that is one
# space, and belongs to the word after it; WALL is a special token.
GAP, LETTER, SIGN, GLUE, LEAD, WALL = range(6)
# A character has at most this many bytes, and so at most this many tokens.
CHARACTER_BYTES = 4


def _joins(unit: str) -> np.ndarray:
    """Tabulate whether two tokens share a word, by the kinds of the edges at which they meet."""
    joins = np.zeros((6, 6), dtype=bool)
    if unit != "tokens":
        joins[LETTER, LETTER] = joins[GLUE, :] = joins[:, GLUE] = True
        joins[LEAD, [LETTER, SIGN]] = True
    if unit == "spaces":
        joins[np.ix_([LETTER, SIGN], [LETTER, SIGN])] = True
    joins[WALL, :] = joins[:, WALL] = False
    return joins


def _edge(character: str) -> int:
    return GAP if character.isspace() else LETTER if is_word_character(character) else SIGN


def _text_edges(piece: bytes) -> tuple[int, int]:
    text = piece.decode(errors="replace") or " "
    return _edge(text[0]), LEAD if text == " " else _edge(text[-1])


def _wordpiece_edges(piece: str, prefix: str, unit: str) -> tuple[int, int]:
    if piece.startswith(prefix) and piece != prefix:
        return GLUE, GAP
    if unit == "spaces" and len(piece) == 1:
        return GLUE if piece in ".,;:!?)]}%“-/" else GAP, GLUE if piece in "([{„-/" else GAP
    return GAP, GAP


def _byte_alphabet() -> dict[str, int]:
    """Map byte-level BPE's characters to bytes. Invisible bytes are written from U+0100 on."""
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    visible = {chr(byte): byte for byte in range(256) if byte not in hidden}
    return visible | {chr(256 + index): byte for index, byte in enumerate(hidden)}


def _piece_bytes(vocabulary: dict[str, int], pipeline: str) -> dict[int, bytes]:
    if '"ByteLevel"' in pipeline:
        alphabet = _byte_alphabet()
        return {
            index: bytes(alphabet.get(character, 0x20) for character in piece)
            for piece, index in vocabulary.items()
        }
    if not any(piece.startswith("▁") for piece in vocabulary):
        raise GeistmedError(
            "This tokenizer does not mark where words begin. Use one with WordPiece, byte-level "
            "BPE or SentencePiece."
        )
    return {
        index: bytes.fromhex(piece[3:5])
        if re.fullmatch("<0x[0-9A-F]{2}>", piece)
        else piece.replace("▁", " ").encode()
        for piece, index in vocabulary.items()
    }


class WordBoundaries:
    """A table of which neighbouring tokens of one tokenizer belong to the same word.

    The `unit` is "words" (punctuation stands alone), "spaces" (space to space) or "tokens".
    """

    def __init__(self, tokenizer: Any, unit: str = "words") -> None:
        if unit not in UNITS:
            raise GeistmedError(f"Masking must be one of {', '.join(UNITS)}, and not '{unit}'.")
        backend = tokenizer.backend_tokenizer
        vocabulary = backend.get_vocab(with_added_tokens=False)
        size = max(backend.get_vocab().values()) + 1
        self.joins = _joins(unit)
        self.pieces: dict[int, bytes] = {}
        edges = np.full((size, 2), GAP, dtype=np.int8)  # added tokens stay whole words
        self.is_partial = np.zeros(size, dtype=bool)

        if type(backend.model).__name__ == "WordPiece":
            prefix = backend.model.continuing_subword_prefix
            piece_edges = [_wordpiece_edges(piece, prefix, unit) for piece in vocabulary]
            edges[list(vocabulary.values())] = piece_edges
            if unit == "spaces":
                log.warning("WordPiece ids hold no spaces, so they are inferred from punctuation.")
        elif unit != "tokens":
            pipeline = json.dumps(json.loads(backend.to_str())["pre_tokenizer"])
            self.pieces = _piece_bytes(vocabulary, pipeline)
            edges[list(self.pieces)] = [_text_edges(piece) for piece in self.pieces.values()]
            partial = ["\ufffd" in piece.decode(errors="replace") for piece in self.pieces.values()]
            self.is_partial[list(self.pieces)] = partial

        added = backend.get_added_tokens_decoder()
        special = {index for index, token in added.items() if token.special}
        special.update(tokenizer.all_special_ids)
        self.is_special = np.isin(np.arange(size), list(special))
        edges[self.is_special] = WALL
        if self.pieces and tokenizer.unk_token_id is not None:
            edges[tokenizer.unk_token_id] = LETTER  # an unknown letter does not end its word
        self.first, self.last = edges.T.copy()

    def starts(self, ids: np.ndarray) -> np.ndarray:
        """Say for each of a run of ids whether it begins a word."""
        starts = np.ones(len(ids), dtype=bool)
        pairs = self.last.take(ids[:-1]) * len(self.joins) + self.first.take(ids[1:])
        starts[1:] = ~self.joins.take(pairs)
        if self.pieces:
            partial = self.is_partial[ids]
            for place in (np.flatnonzero(partial[:-1] | partial[1:]) + 1).tolist():
                starts[place] = self._starts_by_bytes(ids, place)
        return starts

    def _starts_by_bytes(self, ids: np.ndarray, place: int) -> bool:
        """Decide by the whole character, beside a token that holds only part of one."""
        last, first = self.last[ids[place - 1]], self.first[ids[place]]
        if self.is_partial[ids[place - 1]]:
            before = ids[max(place - CHARACTER_BYTES, 0) : place]
            last = _text_edges(self._bytes_of(before))[1]
        if self.is_partial[ids[place]]:
            after = self._bytes_of(ids[place : place + CHARACTER_BYTES])
            first = GLUE if 0x80 <= after[0] < 0xC0 else _text_edges(after)[0]
        return not self.joins[last, first]

    def _bytes_of(self, ids: np.ndarray) -> bytes:
        return b"".join(self.pieces.get(index, b" ") for index in ids)
