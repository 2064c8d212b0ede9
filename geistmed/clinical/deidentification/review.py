"""Measuring what stays of the identifiers that people have marked in `--gold` letters."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from geistmed.clinical.deidentification.anonymizer import Anonymized, Anonymizer
from geistmed.clinical.deidentification.findings import LABELS, Finding, common_label
from geistmed.clinical.deidentification.settings import AnonymizeSettings
from geistmed.data.document import Document
from geistmed.data.formats import Annotation, ReadSettings
from geistmed.data.locations import input_paths
from geistmed.data.reading import read_documents
from geistmed.errors import GeistmedError

# None of these leads to a person by itself. Any other label may, such as a site's own.
INDIRECT_IDENTIFIERS = frozenset(LABELS) - {"NAME", "ID", "PHONE", "EMAIL", "STREET"}


@dataclass(frozen=True)
class StayedSpan:
    """A marked span that stayed, whole or in part.

    Attributes:
        document: The gold document's number.
        text: The span as it is marked.
        stayed: What is left of it, with "…" for each replaced part.
        is_direct: Whether it counts as a direct identifier that the document keeps.
    """

    document: int
    start: int
    end: int
    label: str
    text: str
    stayed: str
    is_direct: bool


@dataclass(frozen=True)
class Stayed:
    """How much of some marked spans was not replaced. A span counts if any part of it stayed."""

    spans: int
    spans_stayed: int
    characters: int
    characters_stayed: int
    share_stayed: float


@dataclass(frozen=True)
class Leaks(Stayed):
    """What stayed of all marked spans, and how much other text was replaced.

    Attributes:
        by_kind: The same counts for each gold label.
        by_document: The same for each gold document, by its number, since an id may be a name.
        documents_with_direct_identifier: How many documents keep most of the characters of a
            name, id, telephone number, e-mail address, street, or span with an unknown label.
        stayed: The spans that stayed, in the order of the gold documents. They are identifiers.
    """

    by_kind: dict[str, Stayed]
    by_document: dict[str, Stayed]
    other_characters: int
    other_replaced: int
    share_other_replaced: float
    documents_with_direct_identifier: int
    stayed: list[StayedSpan]

    def summary(self) -> str:
        """Return the main figures in words."""
        return (
            f"Of {self.spans:,} marked spans, {self.spans_stayed:,} stayed whole or in part, with "
            f"{self.share_stayed:.1%} of the marked characters. "
            f"{self.share_other_replaced:.2%} of the other text was replaced. "
            f"{self.documents_with_direct_identifier:,} of {len(self.by_document):,} documents "
            "keep most of a direct identifier: a name, id, telephone number, e-mail address, "
            "street, or span with an unknown label."
        )


def _stayed(counts: Counter[str]) -> Stayed:
    names = ("spans", "spans_stayed", "characters", "characters_stayed")
    share = counts["characters_stayed"] / max(counts["characters"], 1)
    return Stayed(**{name: counts[name] for name in names}, share_stayed=share)


class LeakCounter:
    """The sum of the leaks of gold documents, added one at a time. White space is not counted."""

    def __init__(self) -> None:
        self._kinds: dict[str, Counter[str]] = defaultdict(Counter)
        self._documents: dict[int, Counter[str]] = {}
        self._stayed: list[StayedSpan] = []

    def add(self, number: int, gold: Document, findings: Sequence[Finding]) -> None:
        visible = np.array([not character.isspace() for character in gold.text], dtype=bool)
        stayed, marked = visible.copy(), np.zeros_like(visible)
        for finding in findings:
            stayed[finding.start : finding.end] = False
        counts = self._documents[number] = Counter()
        for entity in gold.entities or ():
            offsets = np.concatenate([np.arange(*part) for part in entity.parts])
            marked[offsets] = True
            size, left = int(visible[offsets].sum()), int(stayed[offsets].sum())
            counts.update(spans=1, spans_stayed=int(left > 0))
            self._kinds[entity.label].update(
                spans=1, spans_stayed=int(left > 0), characters=size, characters_stayed=left
            )
            is_direct = common_label(entity.label) not in INDIRECT_IDENTIFIERS and 2 * left > size
            counts["direct"] |= is_direct
            if left:
                is_gone = visible[offsets] & ~stayed[offsets]
                rest = "".join(
                    "\0" if gone else gold.text[at]
                    for at, gone in zip(offsets, is_gone, strict=True)
                )
                rest = re.sub(r"\0(\s*\0)*", "…", rest)
                self._stayed.append(
                    StayedSpan(
                        number, entity.start, entity.end, entity.label, entity.text, rest, is_direct
                    )
                )
        other = visible & ~marked
        counts.update(
            characters=int((marked & visible).sum()),
            characters_stayed=int((marked & stayed).sum()),
            other=int(other.sum()),
            other_replaced=int((other & ~stayed).sum()),
        )

    def result(self) -> Leaks:
        total = sum(self._documents.values(), Counter[str]())
        return Leaks(
            **vars(_stayed(total)),
            by_kind={label: _stayed(self._kinds[label]) for label in sorted(self._kinds)},
            by_document={
                str(number): _stayed(self._documents[number]) for number in sorted(self._documents)
            },
            other_characters=total["other"],
            other_replaced=total["other_replaced"],
            share_other_replaced=total["other_replaced"] / max(total["other"], 1),
            documents_with_direct_identifier=total["direct"],
            stayed=sorted(self._stayed, key=lambda span: (span.document, span.start)),
        )


class Gold:
    """The gold documents. Each is measured as its copy in the corpus was treated, or else anew."""

    def __init__(self, settings: AnonymizeSettings) -> None:
        self._use_spans, self._counter = settings.use_spans, LeakCounter()
        self._waiting: dict[str, list[tuple[int, Document]]] = defaultdict(list)
        if settings.gold is not None:
            is_corpus = set(input_paths(settings.gold)) <= set(input_paths(settings.corpus))
            reading = settings if is_corpus else ReadSettings(group_column=settings.group_column)
            for number, document in enumerate(
                read_documents(settings.gold, reading, Annotation("entities")), 1
            ):
                meta = dict(document.meta)
                if settings.group_column:  # Without that column, it is a patient of its own.
                    meta.setdefault(settings.group_column, f"gold document {number}")
                self._waiting[document.text].append((number, replace(document, meta=meta)))

    def add(self, anonymized: Anonymized) -> None:
        for number, document in self._waiting.pop(anonymized.original.text, ()):
            self._counter.add(number, document, anonymized.findings[0])

    def finish(self, anonymizer: Anonymizer) -> Leaks:
        rest = [copies[0][1] for copies in self._waiting.values()]
        if rest and self._use_spans:
            raise GeistmedError(f"{rest[0].origin} is not in the corpus, so it has no spans there.")
        for anonymized in anonymizer.run(rest) if rest else ():
            self.add(anonymized)
        return self._counter.result()
