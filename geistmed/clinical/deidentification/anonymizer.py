"""De-identifying documents from Python. It guarantees nothing."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import tee
from typing import Any

from geistmed.clinical.deidentification.detector import Detector, Findings
from geistmed.clinical.deidentification.findings import (
    DOUBT,
    LABELS,
    Finding,
    common_label,
    in_original,
    merge,
    plain,
)
from geistmed.clinical.deidentification.lists import (
    identifiers_of,
    patient_key,
    read_always,
    read_known,
    read_never,
)
from geistmed.clinical.deidentification.surrogates import PatientHash, Surrogates, load_key
from geistmed.clinical.deidentification.words import (
    Identifiers,
    Names,
    drugs_among,
    is_common_noun,
    name_words,
)
from geistmed.clinical.workers import Workers
from geistmed.data.checks import check_text
from geistmed.data.document import Document
from geistmed.data.formats import ReadSettings
from geistmed.data.groups import group_as_written, group_of
from geistmed.data.locations import Data
from geistmed.data.reading import as_documents
from geistmed.data.view import WORD, View
from geistmed.errors import GeistmedError, listed
from geistmed.outputs import PathLike
from geistmed.spool import spooled

log = logging.getLogger(__name__)

PSEUDONYM_LENGTH = 16
REMEMBERED_PATIENTS = 1000  # whose known values are kept in all their spellings

_Completed = tuple[Document, tuple[Findings, Names]]


@dataclass(frozen=True)
class Anonymized:
    """A document before and after, with what was replaced in each of its texts.

    Attributes:
        replacements: What stands in the place of each finding.
        doubts: The words that stay, though the model puts them close to its threshold.
    """

    original: Document
    findings: Findings
    result: Document
    replacements: list[list[str]]
    doubts: Findings


class Anonymizer:
    """A replacer of names, dates and other identifiers in German clinical text. It will miss some.

        anonymizer = Anonymizer()
        anonymizer("Frau Berg kam am 3.4.2024.")  # "Frau [NAME] kam am [DATE]."

    Args:
        model: An entity model's folder or Hub id. Without one, geistmed's ready model is used.
        patterns_only: Use no model. Most names and places then stay.
        min_probability: The probability of being any identifier from which a word is replaced.
        replace: "labels", or "surrogates" for made-up values and shifted dates.
        key: The file of the secret that makes surrogates and pseudonyms the same in every run. It
            is made if it is absent.
        group_column: The key in a document's `meta` that says which patient it is of.
        known: A table with that column, and each patient's names, dates and numbers.
        always: A list of names, wards and towns that always go, one on each line.
        never: A list of words and phrases that stay, one on each line.
        use_spans: Replace the documents' own entities, and search for no others.
        leave: One or several labels that are not replaced.
        device: "auto", "cpu", "cuda" or "mps".
        max_length: The most tokens that the model reads at once.
    """

    def __init__(
        self,
        model: PathLike | None = None,
        *,
        patterns_only: bool = False,
        min_probability: float | None = None,
        replace: str = "labels",
        key: PathLike | None = None,
        group_column: str | None = None,
        known: Data | None = None,
        always: PathLike | None = None,
        never: PathLike | None = None,
        use_spans: bool = False,
        leave: str | Collection[str] = (),
        device: str = "auto",
        max_length: int | None = None,
    ) -> None:
        if replace.lower() not in ("labels", "surrogates"):
            raise GeistmedError(f"--replace must be labels or surrogates, and not '{replace}'.")
        if known is not None and group_column is None:
            raise GeistmedError("--known needs --group-column, which says whose a document is.")
        if patterns_only and (model is not None or use_spans):
            raise GeistmedError("--patterns-only goes with neither --model nor --use-spans.")
        self._makes_surrogates = replace.lower() == "surrogates"
        self._group_column, self._use_spans = group_column, use_spans
        self._known_rows = None
        if known is not None and group_column is not None:
            self._known_rows = read_known(known, group_column)
        self._known: dict[str, Identifiers] = {}
        self._always, self._never = read_always(always), read_never(never)
        self.detector = Detector(
            model,
            uses_model=model is not None or not (patterns_only or use_spans),
            uses_patterns=not use_spans,
            min_probability=min_probability,
            device=device,
            max_length=max_length,
        )
        self._leave = {leave} if isinstance(leave, str) else set(leave)
        if not use_spans:  # The labels of the documents' spans are not known yet.
            self.check_leave()
        self._key = load_key(key)

    def __call__(self, text: str) -> str:
        """Return one text with its identifiers replaced."""
        [document] = self.stream([text])
        return document.text

    def stream(self, documents: Iterable[Any]) -> Iterator[Document]:
        """Yield new documents in the order given, with numbers for ids and only their texts.

        It takes strings, dicts or Documents, a DataFrame or a `datasets.Dataset`. With a
        `group_column`, all are read before the first is yielded, and `meta` holds the patient's
        pseudonym.
        """
        rows = [documents] if isinstance(documents, str) else documents
        given = as_documents(rows, ReadSettings(group_column=self._group_column))
        return (anonymized.result for anonymized in self.run(given))

    def run(self, documents: Iterable[Document]) -> Iterator[Anonymized]:
        """Do what `stream` does, and also yield the originals and the findings."""
        checked, again = tee(map(self.check, documents))
        return self.rewrite(zip(checked, self.detect(again), strict=True), Workers(self))

    def detect(self, documents: Iterable[Document]) -> Iterator[Findings]:
        """Yield what the model and the patterns find in each document, which is the costly part."""
        return self.detector.detect(documents)

    def check(self, document: Document) -> Document:
        """Return the document, or raise an error if it cannot be de-identified as asked."""
        check_text(document)
        if self._use_spans and (document.entities is None or document.text_pair is not None):
            raise GeistmedError(
                f"{document.origin or 'A document'}: --use-spans needs one text with its spans."
            )
        if self._group_column:
            group_of(document, self._group_column)
        return document

    def check_leave(self, span_labels: Iterable[str] = ()) -> None:
        """Raise an error if a label to leave is none that a finding can have."""
        labels = {*LABELS, *self.detector.model_labels, *span_labels}
        if unknown := self._leave - labels:
            raise GeistmedError(
                f"--leave has the unknown label {listed(unknown)}. The labels are: "
                f"{listed(labels, most=40)}."
            )

    def has_known_row(self, document: Document) -> bool:
        """Say whether the table of known values has a row for the document's patient."""
        return self._patient(document) in (self._known_rows or {})

    def rewrite(
        self, detected: Iterable[tuple[Document, Findings]], workers: Workers
    ) -> Iterator[Anonymized]:
        """Add the other findings to those of the detector, and replace them all."""
        column = self._group_column
        completed = workers.map(
            Anonymizer._complete,
            ((document, findings, self._patient(document)) for document, findings in detected),
        )
        replaced = workers.map(
            Anonymizer._replace,
            (
                (document, *found, group_as_written(document, column) if column else document.text)
                for document, found in (self._with_all_names(completed) if column else completed)
            ),
        )
        for number, (original, new) in enumerate(replaced, 1):
            yield replace(new, original=original, result=replace(new.result, id=str(number)))

    def _patient(self, document: Document) -> str:
        column = self._group_column
        return patient_key(group_of(document, column)) if column else ""

    def _with_all_names(self, completed: Iterable[_Completed]) -> Iterator[_Completed]:
        """Wait for all letters, since a name in a patient's last must also go from the first."""
        names: dict[str, Names] = {}

        def noted() -> Iterator[tuple[Document, Findings]]:
            for document, (findings, learned) in completed:
                names.setdefault(self._patient(document), learned).update(learned)
                yield document, findings

        with spooled(noted()) as waiting:
            for document, findings in waiting:
                yield document, (findings, names[self._patient(document)])
        if self._known_rows is not None and (lacking := names.keys() - self._known_rows.keys()):
            log.warning("%d of %d patients have no row in --known.", len(lacking), len(names))

    def _known_values(self, patient: str) -> Identifiers:
        if patient not in self._known:
            if len(self._known) >= REMEMBERED_PATIENTS:
                self._known.clear()
            self._known[patient] = identifiers_of(
                patient, (self._known_rows or {}).get(patient, ())
            )
        return self._known[patient]

    def _complete(
        self, document: Document, detected: Findings, patient: str
    ) -> tuple[Findings, Names]:
        """Add the input's spans and the listed values, and learn the names that were found."""
        completed, names = [], Names("repeat")
        for text, by_detector in zip(map(plain, document.texts), detected, strict=True):
            view, entities = View(text), document.entities if self._use_spans else None
            findings = [
                *(
                    Finding(*part, span.label, "input")
                    for span in entities or ()
                    for part in span.parts
                ),
                *in_original(view, self._known_values(patient).find(view)),
                *self._spare_listed(text, view, self._spare_drugs(text, view, by_detector)),
                *in_original(view, self._always.find(view)),
            ]
            findings = [
                replace(finding, label=common_label(finding.label))
                for finding in findings
                if self._leave.isdisjoint((finding.label, common_label(finding.label)))
            ]
            _learn_names(text, findings, names)
            completed.append(findings)
        return completed, names

    def _spare_drugs(self, text: str, view: View, findings: list[Finding]) -> list[Finding]:
        # A model can take a drug for the end of a name, but is then rarely sure.
        if not self.detector.rules.knows_clinical_text:
            return findings
        unsure = [found for found in findings if found.found_by == "model" and not found.is_sure]
        others = [found for found in findings if found.found_by != "model" or found.is_sure]
        return [*others, *_spare(drugs_among(text, view, unsure), text, unsure)]

    def _spare_listed(self, text: str, view: View, findings: list[Finding]) -> Iterator[Finding]:
        return _spare(in_original(view, self._never.find(view)), text, findings)

    def _replace(
        self, document: Document, findings: Findings, names: Names, whose: str
    ) -> Anonymized:
        column = self._group_column
        patient_hash = PatientHash(self._key, whose)
        surrogates = Surrogates(patient_hash) if self._makes_surrogates else None
        texts, merged, replacements, doubts = [], [], [], []
        for original, in_text in zip(document.texts, findings, strict=True):
            text = plain(original)
            doubted = [finding for finding in in_text if finding.found_by == DOUBT]
            in_text = [finding for finding in in_text if finding.found_by != DOUBT]
            if not self._use_spans:  # What people have reviewed gains nothing behind their backs.
                in_text += self._repeats(text, names, doubted)
            merged.append(spans := merge(text, in_text))
            values = surrogates(text, spans) if surrogates else [None] * len(spans)
            replacements.append(
                [value or f"[{span.label}]" for span, value in zip(spans, values, strict=True)]
            )
            pieces, position = [], 0
            for span, value in zip(spans, replacements[-1], strict=True):
                pieces += [original[position : span.start], value]
                position = span.end
            texts.append("".join([*pieces, original[position:]]))
            is_replaced = _covered(text, spans)
            doubts.append([doubt for doubt in doubted if not is_replaced[doubt.start]])
        meta = {column: patient_hash("group")[:PSEUDONYM_LENGTH]} if column else {}
        # The result is built anew, so that no other field can bring the original along.
        result = Document("", texts[0], texts[1] if texts[1:] else None, meta=meta)
        return Anonymized(document, merged, result, replacements, doubts)

    def _repeats(self, text: str, names: Names, doubts: list[Finding]) -> Iterator[Finding]:
        """Find the patient's names again. The model says whether "Leber" is the organ."""
        view = View(text)
        repeats = list(in_original(view, names.find(view)))
        if repeats and self.detector.rules.knows_clinical_text:
            is_doubted = _covered(text, doubts)
            repeats = [
                replace(repeat, is_sure=False)
                for repeat in repeats
                if is_doubted[repeat.start] or not is_common_noun(text[repeat.start : repeat.end])
            ]
        return self._spare_listed(text, view, repeats)


def _covered(text: str, findings: Iterable[Finding]) -> bytearray:
    """Mark each character that lies in a finding."""
    covered = bytearray(len(text))
    for finding in findings:
        covered[finding.start : finding.end] = b"\1" * (finding.end - finding.start)
    return covered


def _spare(staying: Iterable[Finding], text: str, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Take what is to stay out of the findings."""
    kept = _covered(text, staying)
    for finding in findings:
        if not any(kept[finding.start : finding.end]) or finding.label in ("EMAIL", "URL"):
            yield finding
            continue
        offsets = range(finding.start, finding.end)
        masked = "".join("\0" if kept[offset] else text[offset] for offset in offsets)
        for rest in re.finditer(r"\w(?:[^\0]*\w)?", masked):
            start, end = finding.start + rest.start(), finding.start + rest.end()
            yield replace(finding, start=start, end=end)


def _learn_names(text: str, findings: Iterable[Finding], names: Names) -> None:
    """Only sure findings teach, since one wrong word would go from all of a patient's letters."""
    for finding in findings:
        mention = text[finding.start : finding.end]
        if not finding.is_sure or finding.found_by in ("known", "always"):
            continue
        if finding.label == "NAME":
            for word in name_words(mention):
                if len(word) > 3 or word.istitle():  # Initials such as "AK" are abbreviations too.
                    names.add(word)
        elif finding.label == "CITY" and WORD.fullmatch(mention):
            names.add(mention, "CITY")
