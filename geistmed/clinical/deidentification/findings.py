"""A finding is a span to replace. Findings have one set of labels, whoever found them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from geistmed.data.view import View

# Each label, with the names that models, annotators and tables have for it. The first match counts.
_SYNONYMS = {
    "NAME_TITLE": "TIT(LE|EL)",
    "EMAIL": "MAIL",
    "URL": "URL|WEBSITE|HOMEPAGE",
    "ZIP": "ZIP|PLZ|POST(AL|LEIT|_?CODE)",
    "STREET": "STREET|STRA(SS|ß)E|AD+RESS|ANSCHRIFT",
    "HOSPITAL": "HOSP|KLINIK|KRANKENHAUS",
    "ORGANIZATION": "(^|_)ORG($|_|ANI[SZ])",
    "COUNTRY": "COUNTRY|(^|GEBURTS)LAND$",
    "CITY": "CITY|STADT|(^|WOHN|GEBURTS)ORT$|^LOC(ATION)?$",
    "DATE": "DAT(E|UM)|GEBURT(?!SNAME)|^DOB$",
    "PHONE": "PHONE|FAX|^TEL|HANDY|MOBIL(E|NUMMER)?$",
    "AGE": "^(AGE|ALTER)($|_)",
    "PROFESSION": "PROFESSION|BERUF|OCCUPATION",
    "ID": "(^|[_ -])ID$|^ID($|_|NUM)|NUMMER|NUMBER|NR$|IBAN|USER",
    "NAME": "NAME|^PER(SON)?$|PATIENT|DOCTOR|ARZT",
}
LABELS = tuple(_SYNONYMS)
DOUBT = "doubt"  # a word that the model puts a little below its threshold, and that stays
# Full-width signs, the letters of mathematics that pass for bold or italic, and foreign digits.
_VARIANT = re.compile(r"[\uff01-\uff5e\U0001d400-\U0001d7ff]|[^\D0-9]")
# Raised digits and letters, and digits in circles, count as part of a word, and so would hide it.
_RAISED = r"[¹²³\u02b0-\u02b8\u02e1-\u02e3\u1d2c-\u1d61\u1d9c-\u1dbf\u2070-\u207f]"
_POWER = rf"(?:(?<![^\W\d])[cdkmµμ]?m|(?<!\d)10){_RAISED}+"  # as in "kg/m²" and "10⁹/l"
_FOOTNOTE = re.compile(rf"(?P<power>{_POWER})|{_RAISED}|[\u2460-\u249b\u2776-\u2793]")


@dataclass(frozen=True)
class Finding:
    """A span of a text that is to be replaced.

    Attributes:
        found_by: "input", "known", "always", "model", "pattern", "repeat" or `DOUBT`.
        is_sure: Whether it is surely what its label says. Only then may a surrogate replace it.
        score: The model's probability that it is an identifier, if the model found it.
    """

    start: int
    end: int
    label: str
    found_by: str
    is_sure: bool = True
    score: float | None = None


@lru_cache(maxsize=1024)
def common_label(label: str) -> str:
    """Return the one of `LABELS` that a label or a column's name means, or else the label."""
    matching = (name for name, sign in _SYNONYMS.items() if re.search(sign, label, re.IGNORECASE))
    return next(matching, label)


def plain(text: str) -> str:
    """Spell digits, letters and signs as a German keyboard does, and blank the marks of footnotes.

    Offsets stay.
    """

    def usual(sign: re.Match[str]) -> str:
        return str(int(sign[0])) if sign[0].isdecimal() else unicodedata.normalize("NFKC", sign[0])

    return _FOOTNOTE.sub(lambda mark: mark["power"] or " ", _VARIANT.sub(usual, text))


def in_original(view: View, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Move findings from the offsets of a view to those of its original text."""
    for finding in findings:
        start, end = view.original_span(finding.start, finding.end)
        yield replace(finding, start=start, end=end)


def merge(text: str, findings: Sequence[Finding]) -> list[Finding]:
    """Join findings that overlap, and the words of a name, and return them in order.

    A sure finding names what is joined before a doubtful one does, and then the earliest listed.
    """
    groups: list[list[int]] = []
    end = 0
    for index in sorted(range(len(findings)), key=lambda index: findings[index].start):
        finding = findings[index]
        if groups and (
            finding.start < end or _continues_name(text, findings[groups[-1][-1]], end, finding)
        ):
            groups[-1].append(index)
        else:
            groups.append([index])
        end = max(end, finding.end)
    return [_joined(text, [findings[index] for index in sorted(group)]) for group in groups]


def _continues_name(text: str, previous: Finding, end: int, finding: Finding) -> bool:
    are_names = previous.label == finding.label == "NAME" and finding.found_by != "input"
    return are_names and View(text[end : finding.start]).text in ("", " ", "-")


def _joined(text: str, parts: Sequence[Finding]) -> Finding:
    # The whole is sure if sure parts with its label cover all of its letters and digits.
    naming = max(parts, key=lambda part: part.is_sure)
    start, end = min(part.start for part in parts), max(part.end for part in parts)
    doubted = {offset for offset in range(start, end) if text[offset].isalnum()}
    for part in parts:
        if part.is_sure and part.label == naming.label:
            doubted.difference_update(range(part.start, part.end))
    score = max((part.score for part in parts if part.score is not None), default=None)
    return replace(
        naming, start=start, end=end, is_sure=naming.is_sure and not doubted, score=score
    )
