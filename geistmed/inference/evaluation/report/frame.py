"""What the HTML pages share. They hold patients' text, so they have no script and no link."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined

from geistmed.claims import claim_file, is_model_folder
from geistmed.data.document import Entity
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike, staged_file


def write_page(file: Path, template: str, *, private: bool = False, **values: Any) -> None:
    """Stream a page whose `template` extends `frame.html.jinja`. All values are escaped."""
    templates = Environment(
        loader=FunctionLoader(lambda name: files(__package__).joinpath(name).read_text("utf-8")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with staged_file(file, private) as stream:
        stream.writelines(templates.from_string(template).generate(values))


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


def claim_report(report: PathLike, inputs: Iterable[Path]) -> Path:
    """Claim the report's file, which must lie in no model's folder."""
    file = Path(report)
    for folder in (*(file.parent.resolve() / file.name).parents, *file.resolve().parents):
        if is_model_folder(folder):
            raise GeistmedError(
                f"{file} would be inside the model folder {folder}. The report holds text from "
                "the data, and models get shared, so write it elsewhere."
            )
    return claim_file(file, inputs)
