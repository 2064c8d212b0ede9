"""The passages that calibration learns from, and those that it is measured on."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain, islice, zip_longest
from operator import itemgetter
from typing import Any, NamedTuple

from geistmed.cards.history import DataRecord
from geistmed.data.corpora import read_texts, text_key
from geistmed.data.document import Document, fingerprint
from geistmed.data.reading import ReadSettings, hub_dataset_id, source_name
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike
from geistmed.training.packing import Counts, Packer

SHIPPED = "geistmed's model-written texts"
SURVEYED = 2000  # the documents of a corpus that are looked at
TEXTS = 32  # the long ones among them that are used
HELD_SHARE = 4  # one text in so many is held out

Passage = list[int]


class Bounds(NamedTuple):
    """A passage has more than `least` tokens and at most `most`, but for the one `longest`."""

    least: int
    most: int
    longest: int


@dataclass(frozen=True)
class Passages:
    learning: list[Passage]
    held: list[Passage]
    longest: Passage  # shows whether the biases also hold for more far text
    record: DataRecord


def shipped_texts() -> Iterator[str]:
    for file in files("geistmed.conversions").joinpath("texts").iterdir():
        if file.name.endswith(".txt"):
            yield file.read_text("utf-8")


def choose_passages(
    corpus: PathLike | None, settings: ReadSettings, tokenizer: Any, bounds: Bounds
) -> Passages:
    """No text is both learned from and held out."""
    least, most, longest = bounds
    texts = shipped_texts() if corpus is None else read_texts(corpus, settings)
    # In the order of their hashes: a sample that the order of the files does not sway.
    shuffled = sorted(set(islice(texts, SURVEYED)), key=text_key)
    packer = Packer(tokenizer, most, "documents")
    cut = ([row for row in packer([text], Counts()) if len(row) > least] for text in shuffled)
    used = dict(islice(filter(itemgetter(1), zip(shuffled, cut, strict=True)), TEXTS))
    groups = list(used.values())
    name = SHIPPED if corpus is None else source_name(corpus)
    tokens = sum(len(row) for group in groups for row in group)
    hub_id = None if corpus is None else hub_dataset_id(corpus)
    digest = fingerprint(Document("", text) for text in shuffled)
    record = DataRecord("calibration", name, len(groups), tokens, digest, hub_id)
    if len(groups) == 1:  # a lone text has to serve both after all
        groups = [[row] for row in groups[0]]
    if len(groups) < 2:
        raise GeistmedError(
            f"Calibration needs two texts of more than {least} tokens, and finds {len(groups)} "
            f"in {name}. Give --calibrate long documents, or pass --far-heads 0."
        )
    held = -(-len(groups) // HELD_SHARE)
    whole = next(Packer(tokenizer, longest, "documents")([max(used, key=len)], Counts()))
    return Passages(_in_turns(groups[held:]), _in_turns(groups[:held]), whole, record)


def _in_turns(groups: list[list[Passage]]) -> list[Passage]:
    """Every text's first passage, then every second one, and so on."""
    return list(filter(None, chain.from_iterable(zip_longest(*groups))))
