"""A document as a notebook shows it: the text with its entities marked."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from html import escape
from itertools import pairwise
from typing import Any

# The classes keep Jupyter from reading the text between two dollar signs as a formula.
_PAGE = '<div class="tex2jax_ignore mathjax_ignore" style="line-height:1.9">{}</div>'
_PARAGRAPH = '<p style="white-space:pre-wrap">{}</p>'


def _colour(label: str) -> str:
    """Return a translucent colour, which suits dark themes and lets overlapping spans blend."""
    return f"hsla({zlib.crc32(label.encode()) % 360},80%,55%,0.35)"


def _tag(entity: dict[str, Any]) -> str:
    """Return the small print after an entity, with its label, code and attributes."""
    words = [entity["label"], entity.get("code")]
    for name, value in entity.get("attributes", {}).items():
        words.append(name if value is True else f"{name}={value}")
    style = f"background:{_colour(entity['label'])};font-weight:bold;padding:0 .3em"
    return f'<sub style="{style}">{escape(" ".join(filter(None, words)))}</sub>'


def _marked_pieces(text: str, entities: list[dict[str, Any]]) -> Iterator[str]:
    """Cut the text at every span's edges, and mark each piece once for each open span."""
    opening: dict[int, list[str]] = defaultdict(list)
    closing: dict[int, list[str]] = defaultdict(list)
    tags: dict[int, list[str]] = defaultdict(list)
    for entity in entities:
        tags[entity["end"]].append(_tag(entity))
        for start, end in entity.get("fragments") or [(entity["start"], entity["end"])]:
            if start < end:
                opening[start].append(entity["label"])
                closing[end].append(entity["label"])
    open_labels: list[str] = []
    for start, end in pairwise(sorted({0, len(text), *opening, *closing})):
        open_labels += opening[start]
        piece = escape(text[start:end])
        for label in dict.fromkeys(open_labels):
            piece = f'<mark style="background:{_colour(label)};color:inherit">{piece}</mark>'
        yield piece + "".join(tags[end])
        for label in closing[end]:
            open_labels.remove(label)


def marked_html(document: dict[str, Any]) -> str:
    """Return the HTML for a document in its JSON form. All that comes from it is escaped."""
    entities = document.get("entities", [])
    classes = filter(None, [document.get("label"), *document.get("labels", ())])
    links = (
        f"{entities[link['head']].get('text')} → {link['label']} → "
        f"{entities[link['tail']].get('text')}"
        for link in document.get("relations", ())
    )
    paragraphs = [
        f"<b>{escape(str(document['id']))}</b> {escape(', '.join(classes))}",
        "".join(_marked_pieces(document["text"], entities)),
        escape(document.get("text_pair", "")),
        escape("\n".join(links)),
    ]
    return _PAGE.format("".join(map(_PARAGRAPH.format, filter(None, paragraphs))))
