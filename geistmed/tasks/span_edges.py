"""Words that join spans, and that a model therefore takes for their edges when it is unsure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from geistmed.data.document import Document, Entity
from geistmed.tasks.scored_words import word_spans

# A fixed list, so that no word of the training text gets into a model's config.
JOINING = (":", ";", ",", "am", "an", "bei", "der", "des", "im", "in", "mit", "oder", "und", "von")


def unseen_edges(documents: Iterable[Document]) -> dict[str, list[str]]:
    """List the joining words that no span has as its "first" word, and those none has "last"."""
    seen: dict[str, set[str]] = {"first": set(), "last": set()}
    for document in documents:
        for entity in document.entities or ():
            text = document.text[entity.start : entity.end]
            words = [text[start:end] for start, end in word_spans(text)]
            seen["first"].update(words[:1])
            seen["last"].update(words[-1:])
    return {edge: [word for word in JOINING if word not in seen[edge]] for edge in seen}


def without_edges(text: str, span: Entity, unseen: Mapping[str, Sequence[str]]) -> Entity:
    """Take such words off a span, as the colon of ": 1-0-0". One word always stays."""
    if span.fragments or not unseen:
        return span
    words = [(span.start + a, span.start + b) for a, b in word_spans(text[span.start : span.end])]
    for place, edge in ((0, "first"), (-1, "last")):
        while len(words) > 1 and text[slice(*words[place])] in unseen[edge]:
            del words[place]
    return replace(span, start=words[0][0], end=words[-1][1]) if words else span
