"""GermEval 2014: a number, a token, and the tags of an outer and an inner level."""

from collections.abc import Iterator
from pathlib import Path

from geistmed.data.layout.token_rows import read_sentences, require_layout
from geistmed.outputs import PathLike


def read_levels(file: PathLike) -> Iterator[tuple[list[str], list[list[str]]]]:
    """For each sentence its tokens, and for each column of tags those tags as they are written."""
    path = Path(file)
    layout = require_layout(path)
    for sentence in read_sentences(path, layout, layout.tags):
        yield sentence.tokens, sentence.levels
