"""A study's variables: the file that defines them, and their values in a letter."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from geistmed.clinical.extraction.letter import NUMBER, Finding, Letter, Mention, number_and_unit
from geistmed.clinical.linking.link import Linker
from geistmed.data.formats import ReadSettings
from geistmed.data.layout.columns import fold
from geistmed.data.readers import delimited, excel
from geistmed.data.readers.study import STATUSES
from geistmed.data.streams import suffix_of
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike

log = logging.getLogger(__name__)

LABELS = ("DIAGNOSIS", "DRUG", "MEASUREMENT")
Variables = PathLike | Mapping[str, str | Sequence[str]]
Value = str | int | float

_CODE = r"([A-Z]\d\d(?:\.\d\d?|[A-Z]{1,2}(?:\d\d)?)?)(?:\.?[-!+†%]|\.X|\.)*"  # of ICD or ATC
_CODES = re.compile(rf"{_CODE}(?: ?(?:-|\u2013|BIS) ?(?:{_CODE}|(\d\d)))?")
_MATCH = re.compile(r"\w(?:[^,;|\r\n\0*]|(?<=\d),(?=\d))*")  # A cell may list several.
_AS_DRUG = {"present": "current", "past": "stopped", "family": ""}  # the others are not taken
_AROUND_A_NAME = re.compile(r"(?i)\(.*\)|serum|wert|spiegel|score|\bim\b|^s-|\W")
_FOLLOWING_VALUE = re.compile(rf"[ \t:=]+([<>]? ?{NUMBER})")

_ENDING = "(?:e[mnrs]?|[ns])?"
_SPELLINGS = {"a": "(?:ae?|ä)", "o": "(?:oe?|ö)", "u": "(?:ue?|ü)", "ss": "(?:ss|ß)", "k": "[ckz]"}
_PLAIN = str.maketrans("äöücz", "aoukk")

# For each status, its cues before the term, and those after it. An earlier status goes first.
_CUES = {
    "family": (r"famili\w+|(mutter|vater|bruder|schwester)(?=:| mit| hatte)", r".*in der familie"),
    "hypothetical": (
        r"frage\w*|zum ausschluss|risik\w+|gefahr|impfung|prophylaxe",
        r"\W?(risiko|gefahr|prophylaxe|impfung|screening)|[^.]*\?",
    ),
    "suspected": (
        r"v\. ?a\.|verdacht|verdächtig|dd|fraglich\w*|möglich\w*|a\. ?e\.|am ehesten",
        r"\W?(verd[aä]cht|suspekt)|[^,]*(nicht (\w+ )?aus(zu|ge)schl|möglich|fraglich)",
    ),
    "absent": (
        r"kein\w*|ohne|weder|ausschluss|ø",
        r"(frei|los)|\w*[:\s]+(nein|☐ ja|[SR]\b)|[^,]*(ausgeschlossen|verneint|\bnicht\b)",
    ),
    "past": (r"z\. ?n\.|zustand nach|st\. ?p\.|status nach", r"[^,]*(ausgeheilt|abgesetzt)"),
}
_NEW_CLAUSE = re.compile(r"(?i);|\b(aber|jedoch|sondern|bei|bekannte\w*)\b")


@dataclass
class Variable:
    """A column of the table `variables`. Without a `label`, it is of whatever it matches."""

    name: str
    label: str = ""
    ranges: list[tuple[str, str]] = field(default_factory=list)
    terms: list[re.Pattern[str]] = field(default_factory=list)

    def values(
        self, letter: Letter, findings: Mapping[str, Sequence[Finding]]
    ) -> tuple[dict[str, Value], dict[str, Value]]:
        """Return for each label the value by the model's spans, and the one by unmarked terms."""
        hits = sorted(hit.span() for term in self.terms for hit in term.finditer(letter.text))

        def within(mention: Mention, start: int, end: int) -> bool:
            return mention.span.start < end and start < mention.span.end

        def matches(mention: Mention) -> bool:
            codes = filter(None, (mention.span.code, mention.span.second_code))
            return any(map(self._covers, codes)) or any(within(mention, *hit) for hit in hits)

        marked = {
            label: strongest(label, (f.status for f in found if any(map(matches, f.mentions))))
            for label, found in findings.items()
        }
        measured = filter(self._names, letter.labelled("MEASUREMENT"))
        values = [value for mention in measured for value in mention.texts("VALUE")]
        bare = [hit for hit in hits if not any(within(m, *hit) for m in letter.mentions)]
        statuses = [status_by_cues(letter, *hit) for hit in bare]
        following = filter(None, (_FOLLOWING_VALUE.match(letter.text, end) for _, end in bare))
        return marked | {"MEASUREMENT": _last_number(values, letter)}, {
            "DIAGNOSIS": strongest("DIAGNOSIS", statuses),
            "DRUG": strongest("DRUG", (_AS_DRUG.get(status, "not_taken") for status in statuses)),
            "MEASUREMENT": _last_number([value[1] for value in following], letter),
        }

    def _covers(self, code: str) -> bool:
        return any(first <= code and code[: len(last)] <= last for first, last in self.ranges)

    def _names(self, measurement: Mention) -> bool:
        # The term must be the whole name, since "Kreatinin-Clearance" is another measurement.
        span = measurement.span
        rests = (term.sub("", span.text) for term in self.terms if term.search(span.text))
        is_named = any(not _AROUND_A_NAME.sub("", rest) for rest in rests)
        return is_named or self._covers(span.code or "")


def strongest(label: str, statuses: Iterable[Value]) -> Value:
    """Return the status that counts among several, or nothing if none sets a variable."""
    given = set(statuses) - {"hypothetical"}
    return next((status for status in STATUSES[label] if status in given), "")


def _last_number(values: Sequence[str], letter: Letter) -> Value:
    numbers = (number_and_unit(value, letter.text)[0] for value in reversed(values))
    return next((number for number in numbers if number is not None), "")


def _file_rows(file: Path) -> Iterator[tuple[str, str, str, str]]:
    """Yield the place of each row, and its variable, match and label."""
    if not file.is_file():
        raise GeistmedError(f"{file}: there is no such file. Check --variables.")
    rows: Iterator[tuple[int, list[str]]]
    if suffix_of(file) in excel.EXCEL.suffixes:
        rows = enumerate(excel.read_sheet(file)[1], 1)
    else:
        rows = delimited.read_rows(file, ReadSettings(text_column="variable"))
    headers = ([fold(cell) for cell in row] for _, row in rows)
    if not (header := next((row for row in headers if {"variable", "match"} <= set(row)), None)):
        raise GeistmedError(f"{file} needs a header with the columns `variable` and `match`.")
    for number, row in rows:
        if any(map(str.strip, row[len(header) :])):
            raise GeistmedError(
                f"{file}, line {number}: there are more cells than columns. Give each match a row."
            )
        cells = dict(zip(header, row, strict=False))
        name, match, label = (cells.get(key, "") for key in ("variable", "match", "label"))
        if (name + match).strip() and list(map(fold, row)) != header:
            yield f"{file}, line {number}", name, match, label


def read_variables(given: Variables, linker: Linker | None) -> list[Variable]:
    """Read and check the definitions, whose codes the `linker`'s terminologies must have."""
    if isinstance(given, Mapping):
        several = {name: [m] if isinstance(m, str) else m for name, m in given.items()}
        rows = [("The variables", name, ";".join(several[name]), "") for name in several]
    elif not (rows := list(_file_rows(Path(given).expanduser()))):
        raise GeistmedError(f"{given} has no variables. Give each match a row below the header.")
    variables: dict[str, Variable] = {}
    codes: list[tuple[str, Variable, str, str]] = []
    for where, *cells in rows:
        name, matches, label = (unicodedata.normalize("NFKC", cell).strip() for cell in cells)
        if not name or not re.search(r"\w", matches):
            raise GeistmedError(f"{where}: a row needs a variable and a match. Complete it.")
        if name in ("document", "patient", "text"):
            raise GeistmedError(f"{where}: the tables have a column '{name}'. Rename the variable.")
        variable = variables.setdefault(fold(name).rstrip("."), Variable(name))
        if label and (label.upper() not in LABELS or variable.label not in ("", label.upper())):
            raise GeistmedError(f"{where}: give '{name}' one label of {', '.join(LABELS)}.")
        variable.label = label.upper() or variable.label
        for match in _MATCH.findall(matches):
            if code := _CODES.fullmatch(match.strip().upper()):
                first, last = code[1], code[2] or (code[1][0] + code[3] if code[3] else code[1])
                if last < first[: len(last)]:
                    raise GeistmedError(f"{where}: {match} is no range. Put the lower code first.")
                variable.ranges.append((first, last))
                codes.append((where, variable, first, last))
            else:
                variable.terms.append(term_pattern(match))
    for where, variable, *ends in sorted(codes, key=lambda code: -len(code[2])):
        _settle_label(where, variable, ends, linker)
    if codes and not linker:
        log.warning("Without a terminology, the variables are found by their terms alone.")
    return list(variables.values())


def _settle_label(where: str, variable: Variable, ends: list[str], linker: Linker | None) -> None:
    # A code tells what its variable is of. The longer come first, as `B01` is in ICD and ATC.

    def knowing(code: str) -> list[str]:
        labels = [variable.label] if variable.label else LABELS
        return [
            x for x in labels if linker and (linker.name(x, code) or linker.has_subcodes(x, code))
        ]

    code, labels = ends[0], knowing(ends[0]) or knowing(ends[1])
    if len(labels) > 1:
        raise GeistmedError(
            f"{where}: {code} is a code for {' and for '.join(labels)}. Say in a column `label` "
            "which is meant."
        )
    if labels:
        variable.label = labels[0]
    elif not variable.terms:
        raise GeistmedError(f"{where}: no --terminology has the code {code}. Give one, or a term.")
    elif linker:
        log.warning("%s: no terminology has the code %s.", where, code)


def _spelled(word: str) -> str:
    plain = re.sub("(?<=[aou])e", "", word.casefold()).translate(_PLAIN)
    return re.sub(r"ss|.", lambda part: _SPELLINGS.get(part[0], re.escape(part[0])), plain)


def term_pattern(term: str) -> re.Pattern[str]:
    """Match a term inflected and within compounds, but an abbreviation only as a whole word."""
    *words, last = re.split(r"[\s-]+", term.strip().strip("-."))

    def is_short(word: str) -> bool:
        return len(word) <= 3 or (len(word) <= 5 and not word[1:].islower())

    def inflected(word: str) -> str:
        stem = re.sub(r"(?i)(?<=\w{4})e[mnrs]?\Z", "", word)
        return re.escape(word) if is_short(word) else _spelled(stem) + _ENDING

    # "Infiltration" and "infiltrativ" are other words than "Infiltrat", and no compounds of it.
    compound = "" if is_short(last) else rf"|{_spelled(last)}(?!ion|iv)(?=\w{{3}})"
    start = r"\b" if is_short([*words, last][0]) else ""
    before = "".join(inflected(word) + r"[\s-]*" for word in words)
    return re.compile(rf"{start}{before}(?:{inflected(last)}(?!\w){compound})", re.IGNORECASE)


def status_by_cues(letter: Letter, start: int, end: int) -> str:
    """Return the status, as of a diagnosis, that the words of its clause give a term."""
    first, last = letter.sentence(start, end)
    before, after = _NEW_CLAUSE.split(letter.text[first:start])[-1], letter.text[end:last]
    if not re.search(r"\b(oder|bzw|noch)\b", before + after):  # Else commas part a list's items.
        before = before.rpartition(", ")[2]
    for status, (leading, trailing) in _CUES.items():
        if re.search(rf"(?i)(?<!\w)({leading})(?!\w)", before) or re.match(trailing, after, re.I):
            return status
    return "present"
