"""The tables of a study, which grow on the disk with each letter."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from geistmed.clinical.extraction.letter import Finding, Letter, diagnoses, drugs, number_and_unit
from geistmed.clinical.extraction.variables import LABELS, Variable, strongest
from geistmed.data.document import Document, Entity
from geistmed.data.groups import group_name
from geistmed.data.layout.columns import META
from geistmed.data.readers.study import OTHER_ATTRIBUTE
from geistmed.data.sheets import SEVERAL, Table, as_text
from geistmed.data.workbooks import cells_needed
from geistmed.errors import listed
from geistmed.spool import Spool

log = logging.getLogger(__name__)

Row = dict[str, Any]

_ATTRIBUTES = "status medication_list factuality family"
_OF_A_SPAN = "start end score code candidates"
COLUMNS = {
    "diagnoses": "text status code name second_code has_subcodes evidence",
    "medication": "text status dose frequency code name evidence",
    "measurements": "text value number unit evidence",
    "variables": "",
    "patients": "",
    "mentions": f"span text label {_ATTRIBUTES} belongs_to {_OF_A_SPAN} evidence",
    "letters": "text",
}
_OWN_NAMES = {"document", "patient", "fragments", *" ".join(COLUMNS.values()).split()}


@dataclass(frozen=True)
class LetterRows:
    """What one letter adds to the tables, without the columns that all its rows share.

    Attributes:
        rows: The rows of each table that the letter fills by itself.
        values: Each variable's value, for every label that it may turn out to be of.
        marked: For each variable, the labels of the spans that it matches.
    """

    rows: dict[str, list[Row]]
    values: dict[str, Row]
    marked: dict[str, list[str]]

    @classmethod
    def of(cls, letter: Letter, variables: Sequence[Variable]) -> "LetterRows":
        findings = {"DIAGNOSIS": diagnoses(letter), "DRUG": drugs(letter)}
        rows = {
            "diagnoses": [_diagnosis_row(letter, finding) for finding in findings["DIAGNOSIS"]],
            "medication": [_finding_row(letter, finding) for finding in findings["DRUG"]],
            "measurements": list(_measurement_rows(letter)),
            "mentions": list(_mention_rows(letter)),
        }
        values, marked = {}, {}
        for variable in variables:
            by_spans, by_terms = variable.values(letter, findings)
            by_spans = {label: value for label, value in by_spans.items() if value != ""}
            values[variable.name], marked[variable.name] = by_terms | by_spans, list(by_spans)
        return cls(rows, values, marked)


class Tables:
    """A study's tables, which take letters one by one, and can be read after `finish`."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self._variables = variables
        self._taken = _OWN_NAMES | {variable.name for variable in variables}
        self.rows = {name: Spool[Row]() for name in COLUMNS}
        self._undecided = Spool[tuple[Row, Row]]()  # each letter's values for every label
        self._votes: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, document: Document, patient: str, found: LetterRows) -> None:
        shared = {"document": document.id, "patient": patient}
        for name, value in document.meta.items():
            if name != "patient" or as_text(value) != patient:
                shared[META + name if name in self._taken else name] = as_text(value)
        for name, rows in (found.rows | {"letters": [{"text": document.text}]}).items():
            self.rows[name].extend(row | shared for row in rows)
        for name, labels in found.marked.items():
            self._votes[name].update(labels)
        self._undecided.append((shared, found.values))

    def finish(self) -> None:
        """Fill in the variables. Only now is it known what each is of, where no label says so."""
        labels = {variable.name: self._label(variable) for variable in self._variables}
        patients, unmatched = dict[str, Row](), set(labels)
        for shared, by_label in self._undecided:
            values = {name: by_label[name][label] for name, label in labels.items()}
            unmatched -= {name for name, value in values.items() if value != ""}
            self.rows["variables"].append(shared | values)
            if key := group_name(shared["patient"]):
                row = shared | values
                patients[key] = _after(patients[key], row, labels) if key in patients else row
        if unmatched:
            log.warning(
                "No letter has these variables: %s. Check their matches.", listed(unmatched)
            )
        self.rows["patients"].extend(patients.values())
        if not patients:
            self.rows.pop("patients").close()

    def _label(self, variable: Variable) -> str:
        votes = self._votes[variable.name]
        label = variable.label or max(LABELS, key=lambda label: votes[label])
        if len(votes) > 1 and not variable.label:
            message = "The variable '%s' matches %s, and is taken as %s. A column `label` chooses."
            log.warning(message, variable.name, " and ".join(sorted(votes)), label)
        return label

    def table(self, name: str) -> Table:
        names = [v.name for v in self._variables] if name in ("variables", "patients") else []
        widths = dict.fromkeys(["document", "patient", *names, *COLUMNS[name].split()], 1)
        for row in self.rows[name]:
            for column, cell in row.items():
                needed = cells_needed(cell) if isinstance(cell, str) and cell[1000:] else 1
                widths[column] = max(widths.get(column, 1), needed)
        rows = ([row.get(column, "") for column in widths] for row in self.rows[name])
        return Table(list(widths), list(widths.values()), rows)

    def close(self) -> None:
        self._undecided.close()
        for spool in self.rows.values():
            spool.close()


def _after(patient: Row, letter: Row, labels: dict[str, str]) -> Row:
    """Return a patient's row after a further letter. Other columns stay where all agree."""
    row = {name: cell for name, cell in patient.items() if letter.get(name) == cell}
    for name, label in labels.items():
        latest = letter[name] if letter[name] != "" else patient[name]
        row[name] = strongest(label, (patient[name], latest)) if label == "DIAGNOSIS" else latest
    documents = patient["document"] + SEVERAL + letter["document"]
    return row | {"document": documents, "patient": patient["patient"]}


def _finding_row(letter: Letter, finding: Finding) -> Row:
    span, coded = finding.decisive.span, finding.coded
    return finding.details | {
        "text": finding.text,
        "status": finding.status,
        "code": coded.code or "",
        "name": coded.code_name or "",
        "evidence": letter.evidence(span),
    }


def _diagnosis_row(letter: Letter, finding: Finding) -> Row:
    coded = finding.coded
    return _finding_row(letter, finding) | {
        "second_code": coded.second_code or "",
        "has_subcodes": as_text(coded.has_subcodes) if coded.code else "",
    }


def _measurement_rows(letter: Letter) -> Iterator[Row]:
    for mention in letter.labelled("MEASUREMENT"):
        for value in mention.texts("VALUE"):
            number, unit = number_and_unit(value, letter.text)
            yield {
                "text": mention.span.text,
                "value": " ".join(value.split()),
                "number": "" if number is None else number,
                "unit": unit,
                "evidence": letter.evidence(mention.span),
            }


def _mention_rows(letter: Letter) -> Iterator[Row]:
    heads = defaultdict(list)
    for relation in sorted(letter.prediction.relations):
        heads[relation.tail].append(str(relation.head + 1))
    for index, mention in enumerate(letter.mentions):
        span, original = mention.span, _in_original(letter, mention.span)
        row: Row = {
            name if name in _ATTRIBUTES.split() else OTHER_ATTRIBUTE + name: as_text(value)
            for name, value in span.attributes.items()
            if value
        }
        row |= {"fragments": as_text(original.fragments)} if span.fragments else {}
        yield row | {
            "span": index + 1,
            "text": original.covered(letter.document.text),
            "label": span.label,
            "status": mention.status,
            "belongs_to": SEVERAL.join(heads[index]),
            "start": original.start,
            "end": original.end,
            "score": "" if span.score is None else round(span.score, 3),
            "code": span.code or "",
            "candidates": SEVERAL.join(f"{c.code} {c.name}" for c in span.candidates),
            "evidence": letter.evidence(span),
        }


def _in_original(letter: Letter, span: Entity) -> Entity:
    start, end = letter.page.original_span(span.start, span.end)
    fragments = tuple(letter.page.original_span(*part) for part in span.fragments)
    return replace(span, start=start, end=end, fragments=fragments)
