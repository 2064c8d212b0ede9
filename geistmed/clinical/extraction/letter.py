"""A letter with what the model found in it, and the sentence or line of each place."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field

from geistmed.data.document import Document, Entity
from geistmed.data.readers.study import FACTUALITIES, STATUSES
from geistmed.data.sentences import sentence_starts
from geistmed.data.view import Page

MAX_CONTEXT = 250  # characters to each side, for text without punctuation
WRAPPED_LINE = 40  # from so many characters on, a line may end only because it is full


def status_of(entity: Entity) -> str:
    """Returns a drug's or diagnosis's status, also from a model that knows only `factuality`."""
    said = entity.attributes
    if entity.label not in STATUSES or said.get("status") in STATUSES[entity.label]:
        return str(said.get("status", "")) if entity.label in STATUSES else ""
    if entity.label == "DRUG":
        return "not_taken" if said.get("factuality") == "negative" else "current"
    denials = (status for status, word in FACTUALITIES.items() if said.get("factuality") == word)
    return "family" if said.get("family") else next(denials, "present")


@dataclass(eq=False)
class Mention:
    """A span of the page, with its status and the spans that belong to it, such as its doses."""

    span: Entity
    status: str
    parts: list[Entity] = field(default_factory=list)

    def texts(self, label: str) -> list[str]:
        return [part.text for part in self.parts if part.label == label]


class Letter:
    """A user's document, and the prediction for its page. Offsets are the page's, unless named."""

    def __init__(self, document: Document, prediction: Document) -> None:
        self.document, self.prediction = document, prediction.edit_entities(sort=True)
        self.page, self.text = Page(document.text), prediction.text
        spans = self.prediction.entities or ()
        self.mentions = [Mention(span, status_of(span)) for span in spans]
        for relation in sorted(self.prediction.relations, key=lambda relation: relation.tail):
            self.mentions[relation.head].parts.append(spans[relation.tail])
        starts = {0, *sentence_starts(self.text), *_line_starts(self.text), len(self.text)}
        self._starts = sorted(starts)

    def labelled(self, label: str) -> list[Mention]:
        return [mention for mention in self.mentions if mention.span.label == label]

    def sentence(self, start: int, end: int) -> tuple[int, int]:
        """Returns the start and end of the sentence or line that holds a stretch of the page."""
        first = self._starts[bisect_right(self._starts, start) - 1]
        last = self._starts[bisect_right(self._starts, end - 1)]
        return max(first, start - MAX_CONTEXT), min(last, end + MAX_CONTEXT)

    def evidence(self, span: Entity) -> str:
        """Returns a span's sentence or line, as the user's text has it."""
        start, end = self.page.original_span(*self.sentence(span.start, span.end))
        return self.document.text[start:end].strip()


def _line_starts(text: str) -> Iterator[int]:
    """Yields where a line or a list's entry begins, unless it goes on with a wrapped sentence."""
    for line in re.finditer(r"(.*)\n(?=(.?))", text):
        is_open = line[2].islower() or re.search(r"(,| [a-zäöü][a-zäöüß]+)\Z", line[1][-30:])
        if len(line[1]) < WRAPPED_LINE or not (is_open and line[2].isalpha()):
            yield line.end()
    yield from (bullet.start() for bullet in re.finditer("•", text))
