"""What people check a run with: the leaks on `--gold` letters, and the page of `--report`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import numpy as np

from geistmed.clinical.deidentification.anonymizer import Anonymized, Anonymizer
from geistmed.clinical.deidentification.detector import Detector
from geistmed.clinical.deidentification.findings import LABELS, Finding, common_label
from geistmed.clinical.deidentification.settings import AnonymizeSettings
from geistmed.data.document import Document, Entity
from geistmed.data.formats import Annotation, ReadSettings
from geistmed.data.locations import describe, input_paths, source_files
from geistmed.data.reading import read_documents
from geistmed.errors import GeistmedError
from geistmed.hub.parts import file_digest
from geistmed.inference.evaluation.report.frame import Piece, passage
from geistmed.spool import Spool

# None of these leads to a person by itself. Any other label may, such as a site's own.
INDIRECT_IDENTIFIERS = frozenset(LABELS) - {"NAME", "ID", "PHONE", "EMAIL", "STREET"}

# A browser is slow with more, and nobody reads more.
MOST_LETTERS, MOST_CHARACTERS = 1000, 5_000_000
MOST_OF_A_TEXT = 200_000  # characters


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
        total = _sum(self._documents.values())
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


def _sum(counters: Iterable[Counter[str]]) -> Counter[str]:
    total = Counter[str]()
    for counts in counters:
        total.update(counts)
    return total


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


@dataclass(frozen=True)
class _Letter:
    id: str
    original_id: str
    replaced: int
    doubted: int
    passages: list[list[Piece]]
    unshown: int  # characters


class Report:
    """The page of a run. Its letters wait on disk, since the counts above them are known last."""

    def __init__(self, file: Path, settings: AnonymizeSettings) -> None:
        self._file, self._settings = file, settings
        self._letters, self._characters = Spool[_Letter](), 0
        self._documents, self._doubts = 0, Counter[str]()

    def add(self, anonymized: Anonymized) -> None:
        self._documents += 1
        self._doubts.update(doubt.label for doubts in anonymized.doubts for doubt in doubts)
        if len(self._letters) < MOST_LETTERS and self._characters < MOST_CHARACTERS:
            self._letters.extend([letter := _letter(anonymized)])
            self._characters += sum(map(len, anonymized.original.texts)) - letter.unshown

    def write(
        self,
        detector: Detector,
        model_checksum: str | None,
        replaced: dict[str, int],
        skipped: int,
        leaks: Leaks | None,
    ) -> None:
        from geistmed.inference.evaluation.report.frame import write_page

        settings = self._settings
        facts = {
            "Data": describe(settings.corpus),
            "Documents": f"{self._documents:,}" + f", and {skipped:,} skipped" * bool(skipped),
            "Finished": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %z}",
            "geistmed": version("geistmed"),
            "Model": "none",
        }
        if detector.model and model_checksum:
            facts["Model"] = str(settings.model or Path(detector.model).name)
            facts["Model's checksum"] = model_checksum
        write_page(
            self._file,
            files(__package__).joinpath("report.html.jinja").read_text("utf-8"),
            private=True,
            facts=facts,
            options=_options(settings, detector.min_probability),
            counts=[
                (label, replaced.get(label, 0), self._doubts[label])
                for label in replaced | self._doubts
            ],
            leaks=leaks,
            most=MOST_LETTERS,
            letters=self._letters,
            documents=self._documents,
        )

    def close(self) -> None:
        self._letters.close()


def _options(settings: AnonymizeSettings, min_probability: float | None) -> dict[str, str]:
    """Return the options that were given, and the defaults that decide the result."""
    options = {"replace": settings.replace}
    if min_probability:
        options["min_probability"] = str(min_probability)
    for field in fields(settings):
        name, value = field.name, getattr(settings, field.name)
        if value is None or name in ("corpus", "model", "report", "workers"):
            continue
        if name in ("known", "always", "never", "gold"):  # A list decides as much as the model.
            checksums = (f", SHA-256 {file_digest(file)[:16]}" for file in source_files(value))
            options[name] = describe(value) + "".join(checksums)
        elif value != field.default:
            is_several = isinstance(value, list | tuple)
            options[name] = (
                ", ".join(value) if is_several else "yes" if value is True else str(value)
            )
    return {f"--{name.replace('_', '-')}": value for name, value in options.items()}


def _letter(anonymized: Anonymized) -> _Letter:
    texts, passages = anonymized.original.texts, []
    for text, findings, replacements, doubts in zip(
        texts, anonymized.findings, anonymized.replacements, anonymized.doubts, strict=True
    ):
        kinds = dict.fromkeys(map(_tagged, findings, replacements), "replaced")
        kinds |= {_tagged(doubt, f"{doubt.label}?"): "doubt" for doubt in doubts}
        passages.append(passage(text, 0, min(len(text), MOST_OF_A_TEXT), kinds))
    return _Letter(
        anonymized.result.id,
        anonymized.original.id,
        replaced=sum(map(len, anonymized.findings)),
        doubted=sum(map(len, anonymized.doubts)),
        passages=passages,
        unshown=sum(max(len(text) - MOST_OF_A_TEXT, 0) for text in texts),
    )


def _tagged(finding: Finding, tag: str) -> Entity:
    score = "" if finding.score is None else f" ({finding.score:.2f})"
    return Entity(finding.start, finding.end, tag + score)
