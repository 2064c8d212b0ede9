"""The official metrics of the GermEval shared tasks of 2014 and 2018."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from geistmed.data.document import Entity
from geistmed.tasks.scores import Counts, Figures, Tally, ratio, without_macro


class Chunk(NamedTuple):
    label: str
    level: int  # 0 is the outer
    start: int  # characters
    end: int
    changes: tuple[tuple[int, str], ...] = ()  # where the type changes within it, and to what


def chunks_of_tags(tokens: Sequence[str], levels: Sequence[Sequence[str]]) -> set[Chunk]:
    """Offsets are into the tokens joined by spaces.

    Unlike in CoNLL's scoring, an `I` of another type starts no chunk but spoils the one it is in.
    """
    chunks: list[Chunk] = []
    for level, tags in enumerate(levels):
        start, before = 0, "O"
        for token, tag in zip(tokens, tags, strict=True):
            end, label = start + len(token), tag[2:]
            if tag[0] in "IEL" and before[0] in "BI":
                change = () if label == before[2:] else ((start, label),)
                chunks[-1] = chunks[-1]._replace(end=end, changes=chunks[-1].changes + change)
            elif tag != "O":
                chunks.append(Chunk(label, level, start, end))
            start, before = end + 1, tag
    return set(chunks)


def chunks_of_entities(entities: Iterable[Entity]) -> set[Chunk]:
    """An entity inside another is on the inner level; of two with one span, the second is."""
    chunks, reach = set(), 0
    for entity in sorted(dict.fromkeys(entities), key=lambda span: (span.start, -span.end)):
        chunks.add(Chunk(entity.label, int(entity.end <= reach), entity.start, entity.end))
        reach = max(reach, entity.end)
    return chunks


def tally_2014(gold: Sequence[set[Chunk]], predicted: Sequence[set[Chunk]]) -> Tally:
    """The strict metric, over both levels, and the outer level's rates beside it."""

    def outer(side: Sequence[set[Chunk]]) -> list[set[Chunk]]:
        return [{chunk for chunk in chunks if chunk.level == 0} for chunks in side]

    others = {"outer_": Counts(outer(gold), outer(predicted))}
    return Tally(Counts(gold, predicted), others=others, revise=without_macro)


def tally_2018(tally: Tally) -> Tally:
    """Macro precision, macro recall, and as F1 their harmonic mean rather than the mean F1."""

    def official(figures: Figures) -> Figures:
        precision, recall = figures["macro_precision"], figures["macro_recall"]
        f1 = ratio(2 * precision * recall, precision + recall)
        return figures | {"f1": f1, "precision": precision, "recall": recall}

    return replace(tally, revise=official)
