"""Cutting a text at the edges of its marked spans, for the macro `marked` of the pages."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from geistmed.data.document import Entity

CONTEXT = 60  # characters to each side of an entity


@dataclass(frozen=True)
class Piece:
    """A stretch of text that has the same marks throughout."""

    text: str
    kind: str  # "" or a class of `mark` in the frame's style, such as "missed" or "both"
    tags: list[tuple[str, str]]  # the kind and label of each entity that ends here
    depth: int = 0  # how many different spans lie over it


def stretches(text: str, entities: Sequence[Entity]) -> list[tuple[int, int]]:
    """Return the start and end of the text around sorted entities, joined where they meet."""
    joined: list[tuple[int, int]] = []
    for entity in entities:
        start, end = max(entity.start - CONTEXT, 0), min(entity.end + CONTEXT, len(text))
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def passage(text: str, start: int, end: int, kinds: dict[Entity, str]) -> list[Piece]:
    """Cut at every entity's edges, since gold and predicted spans may overlap in any way."""
    beginning: dict[int, list[tuple[Entity, int]]] = defaultdict(list)  # with the part's end
    for entity in kinds:
        for first, last in entity.parts:
            if first < end and last > start:
                beginning[max(first, start)].append((entity, min(last, end)))
    ends = (last for parts in beginning.values() for _, last in parts)
    pieces, open_parts = [Piece("… " if start else "", "", [])], list[tuple[Entity, int]]()
    for left, right in pairwise(sorted({start, end, *beginning, *ends})):
        open_parts = [part for part in open_parts if part[1] > left] + beginning[left]
        covering = sorted({entity for entity, _ in open_parts})
        present = {kinds[entity] for entity in covering}
        wrong = present - {"right"}
        kind = "both" if len(wrong) == 2 else min(wrong or present, default="")
        ending = (entity for entity in covering if min(entity.end, end) == right)
        tags = [(kinds[entity], entity.label) for entity in ending]
        depth = len({entity.parts for entity in covering})
        pieces.append(Piece(text[left:right], kind, tags, depth))
    return [*pieces, Piece(" …" if end < len(text) else "", "", [])]
