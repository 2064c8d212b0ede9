"""The passages that calibration learns from, and those that it is measured on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from geistmed.cards.history import DataRecord
from geistmed.data.corpora import read_texts, text_key
from geistmed.data.document import Document, fingerprint
from geistmed.data.formats import ReadSettings
from geistmed.data.locations import Data, hub_dataset_id, source_name
from geistmed.errors import GeistmedError
from geistmed.training.packing import CorpusSize, Packer

SHIPPED = "geistmed's model-written texts"
SURVEYED_TEXTS = 2000  # the documents of a corpus that are looked at
USED_TEXTS = 32  # the long ones among them that are used
HELD_OUT_SHARE = 0.25

Passage = list[int]  # token ids


class PassageLengths(NamedTuple):
    """The lengths of passages, in tokens."""

    above: int  # every passage is longer than this
    usual: int  # and at most this long,
    longest: int  # except the one that shows whether the biases hold for more far text


@dataclass(frozen=True)
class Passages:
    """The passages for one calibration, with the record of their corpus for the model's card."""

    learning: list[Passage]
    held_out: list[Passage]
    longest: Passage
    record: DataRecord


def shipped_texts() -> Iterator[str]:
    """Yield the model-written German texts that come with geistmed."""
    for file in files("geistmed.conversions").joinpath("texts").iterdir():
        if file.name.endswith(".txt"):
            yield file.read_text("utf-8")


def choose_passages(
    corpus: Data | None, settings: ReadSettings, tokenizer: Any, lengths: PassageLengths
) -> Passages:
    """Cut a corpus into passages. Each text is either learned from or held out."""
    texts = shipped_texts() if corpus is None else read_texts(corpus, settings)
    # The order of their hashes gives a sample that does not depend on the order of the files.
    shuffled = sorted(set(islice(texts, SURVEYED_TEXTS)), key=text_key)
    packer = Packer(tokenizer, lengths.usual, "documents")
    by_text: dict[str, list[Passage]] = {}
    for text in shuffled:
        if passages := [row for row in packer([text], CorpusSize()) if len(row) > lengths.above]:
            by_text[text] = passages
        if len(by_text) == USED_TEXTS:
            break

    groups = list(by_text.values())
    name = SHIPPED if corpus is None else source_name(corpus)
    tokens = sum(len(passage) for group in groups for passage in group)
    hub_id = None if corpus is None else hub_dataset_id(corpus)
    digest = fingerprint(Document("", text) for text in shuffled)
    record = DataRecord("calibration", name, len(groups), tokens, digest, hub_id)
    if len(groups) == 1:  # a lone text has to serve both purposes after all
        groups = [[passage] for passage in groups[0]]
    if len(groups) < 2:
        raise GeistmedError(
            f"Calibration needs two texts of more than {lengths.above} tokens, and finds "
            f"{len(groups)} in {name}. Give --calibrate long documents, or pass --far-heads 0."
        )
    held_out = math.ceil(len(groups) * HELD_OUT_SHARE)
    long_packer = Packer(tokenizer, lengths.longest, "documents")
    longest = next(long_packer([max(by_text, key=len)], CorpusSize()))
    return Passages(_in_turns(groups[held_out:]), _in_turns(groups[:held_out]), longest, record)


def _in_turns(groups: list[list[Passage]]) -> list[Passage]:
    """Return every text's first passage, then every second one, and so on."""
    return list(filter(None, chain.from_iterable(zip_longest(*groups))))
