"""The bundled letters. Their files mark entities as `[text](LABEL)`, and part letters by `---`."""

import re
from importlib.resources import files

from geistmed.data.document import Document, Entity


def _parse(name: str, marked: str) -> Document:
    text, *parts = re.split(r"\[([^\[\]]+)\]\(([A-Z]+)\)", marked.strip())
    entities = []
    for mention, label, after in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        entities.append(Entity(len(text), len(text) + len(mention), label))
        text += mention + after
    return Document(name, text, entities=tuple(entities))


def read_letters(part: str) -> list[Document]:
    """`part` is "train", "dev" or "unseen"."""
    content = files("geistmed.demo").joinpath(f"letters/{part}.txt").read_text("utf-8")
    return [_parse(f"{part}-{n}", one) for n, one in enumerate(content.split("\n---\n"), 1)]
