"""A letter with what the model found in it, and how each condition and drug stands at its end."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

from geistmed.data.document import Document, Entity
from geistmed.data.readers.study import FACTUALITIES, STATUSES
from geistmed.data.sheets import SEVERAL
from geistmed.data.view import Page, spelling_key
from geistmed.data.words import sentence_starts

MAX_CONTEXT = 250  # characters to each side, for text without punctuation
WRAPPED_LINE = 40  # from so many characters on, a line may end only because it is full

NUMBER = r"\d+(?:[.,']\d+)*"
_VALUE = re.compile(
    rf"(?:[<>=≤≥~]|ca\.|\s)*(?P<number>[-+]? ?{NUMBER})(?:\s*/\s*\d+)?(?P<unit>.*)", re.DOTALL
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
_DECIMAL_COMMA = re.compile(r"\d,\d")

FEWEST_OF_A_WHOLE_LIST = 3  # fewer drugs may be advice on top of what the patient takes
MAX_ENTRY = 120  # characters between two drugs of a list

_FILLERS = {"der", "des", "die", "das", "im", "in", "am", "von", "vom", "mit"}
_SIDES = {"left": "li|link(s|e.?)|linksseitig.*", "right": "re|recht(s|e.?)|rechtsseitig.*"}
_COMBINED = {"/", "+", "komp", "plus", "hkt", "duo"}  # as `_words` spells them
# The signs around a second name, as in "Metoprolol (Beloc zok®)".
_BEFORE_ALIAS, _AFTER_ALIAS = (
    re.compile(r"[ ®]*[(\[{] ?"),
    re.compile(r"( [^\W\d]+){0,2}[ ®]*[)\]}]"),
)
_CHANGED_TO = re.compile(r"[^.,;\n]{0,20}?\bauf ")  # between an old dose and the new one
_NEXT_ENTRY = re.compile(r"[^\n]*\n+\W*(\d+\W*)?")
_WHOLE_LIST = re.compile(r"(?i)entlass|austritt|verlegung")
_HEADING = re.compile(r"(?i)[^\n.]{0,30}(medik|therapie)[^\n.]{0,30}[:\n][\W\d]*\Z")
_PLACES = {"admission": re.compile(r"(?i)aufnahme|eintritt"), "discharge": _WHOLE_LIST}
_REST_GOES_ON = re.compile(
    r"(?i)\b(übrige|sonstige|restliche|bisherige|häusliche|gewohnte|haus|dauer|vor)\w* ?medika\w+"
    r"[^.:\n]{0,50}(unverändert|weiter|fort|beibehalt|wie bisher)"
    r"|(zusätzlich zu|fortführung|weiterführung)[^.:\n]{0,30}medika"
)


def status_of(entity: Entity) -> str:
    """Return a drug's or diagnosis's status, also from a model that knows only `factuality`."""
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
        """Return the start and end of the sentence or line that holds a stretch of the page."""
        first = self._starts[bisect_right(self._starts, start) - 1]
        last = self._starts[bisect_right(self._starts, end - 1)]
        return max(first, start - MAX_CONTEXT), min(last, end + MAX_CONTEXT)

    def evidence(self, span: Entity) -> str:
        """Return a span's sentence or line, as the user's text has it."""
        start, end = self.page.original_span(*self.sentence(span.start, span.end))
        return self.document.text[start:end].strip()


def _line_starts(text: str) -> Iterator[int]:
    """Yield where a line or a list's entry begins, unless it goes on with a wrapped sentence."""
    for line in re.finditer(r"(.*)\n(?=(.?))", text):
        is_open = line[2].islower() or re.search(r"(,| [a-zäöü][a-zäöüß]+)\Z", line[1][-30:])
        if len(line[1]) < WRAPPED_LINE or not (is_open and line[2].isalpha()):
            yield line.end()
    yield from (bullet.start() for bullet in re.finditer("•", text))


def number_and_unit(value: str, letter: str) -> tuple[int | float | None, str]:
    """Read a value. Of `120/80` it takes the first number, and of a range or titre none.

    A dot before three digits groups thousands if the rest of the letter or the zeros show that.
    """
    if not (match := _VALUE.fullmatch(value)):
        return None, ""
    digits, unit = re.sub("[ ']", "", match["number"]), " ".join(match["unit"].split())
    if further := re.match(rf"(-|:|bis) ?{NUMBER} ?", unit):
        return None, unit[further.end() :]
    if _GROUPED.fullmatch(digits.partition(",")[0]):
        if not (digits.endswith("00") or _DECIMAL_COMMA.search(letter)):
            return None, unit
        digits = digits.replace(".", "")
    try:
        number = float(digits.replace(",", "."))
    except ValueError:
        return None, unit
    return int(number) if number.is_integer() else number, unit


@dataclass
class Finding:
    """A condition or drug of a letter. `decisive` is the mention that its status goes back to."""

    mentions: list[Mention]
    decisive: Mention
    status: str
    details: dict[str, str] = field(default_factory=dict)
    names: Sequence[Mention] = ()  # the decisive one, with any that stands in brackets beside it

    @property
    def text(self) -> str:
        first, *others = (" ".join(m.span.text.split()) for m in self.names or [self.decisive])
        return " ".join([first, *(f"({other})" for other in others)])

    @property
    def coded(self) -> Entity:
        """The span with the most exact code. Where none has one, the decisive span."""
        spans = (mention.span for mention in (self.decisive, *self.mentions))
        return max(spans, key=lambda span: len(span.code or ""))


@lru_cache(maxsize=4096)
def _words(name: str) -> frozenset[str]:
    """Return a name's words, without what inflection and spelling change."""
    words = set()
    for word in set(re.findall(r"[^\W_]+|[/+]", name.casefold())) - _FILLERS:
        side = next((side for side, forms in _SIDES.items() if re.fullmatch(forms, word)), None)
        stem = re.sub(r"(?<=[a-z]{4})(e[mnrs]?|n)\Z", "", spelling_key(word)) or word
        words.add(side or re.sub("[cz]", "k", stem))
    return frozenset(words)


def _abridges(short: Mention, long: Mention) -> bool:
    """Tell whether `short` may refer to `long`, as "Diabetes" does to "Diabetes Typ 2"."""
    words, more = _words(short.span.text), _words(long.span.text)
    codes = {span.code[:3] for span in (short.span, long.span) if span.code}
    if not words < more or len(codes) > 1:
        return False
    if short.span.label == "DRUG":
        return not (more - words) & _COMBINED
    order = STATUSES["DIAGNOSIS"]  # "Hypertonie" does not affirm a denied "pulmonale Hypertonie"
    return order.index(short.status) >= order.index(long.status)


def _groups(
    mentions: Sequence[Mention], aliases: Iterable[tuple[Mention, Mention]] = ()
) -> list[list[Mention]]:
    """Group mentions with the same words, or the same code and side, in the order of the text."""
    leader, first_with = {mention: mention for mention in mentions}, dict[object, Mention]()
    members = {mention: [mention] for mention in mentions}  # by their leader

    def join(one: Mention, other: Mention) -> None:
        if leader[one] is not leader[other]:
            small, large = sorted((leader[one], leader[other]), key=lambda m: len(members[m]))
            leader.update(dict.fromkeys(members[small], large))
            members[large] += members.pop(small)

    def groups() -> list[list[Mention]]:
        in_order = defaultdict(list)
        for mention in mentions:
            in_order[leader[mention]].append(mention)
        return list(in_order.values())

    for mention in mentions:
        words, code = _words(mention.span.text), mention.span.code
        for key in (words, (code, words.intersection(_SIDES)) if code else words):
            join(mention, first_with.setdefault(key, mention))
    for alias in aliases:
        join(*alias)
    distinct = {(_words(m.span.text), m.status): m for m in mentions}.values()
    for group in groups():
        longer = {leader[m] for m in distinct if all(_abridges(short, m) for short in group)}
        if len(longer) == 1:  # Of several, the short name could mean any.
            join(longer.pop(), group[0])
    return groups()


def diagnoses(letter: Letter) -> list[Finding]:
    """Return a letter's conditions. A relative's stays apart, and a denied one is left out."""
    mentions = letter.labelled("DIAGNOSIS")
    own = [mention for mention in mentions if mention.status != "family"]
    affirmed = (m for m in mentions if m.span.attributes.get("factuality") != "negative")
    inherited = [mention for mention in affirmed if mention.status == "family"]
    findings = [_diagnosis(group) for group in _groups(own) + _groups(inherited)]
    return sorted(findings, key=lambda finding: finding.mentions[0].span)


def _diagnosis(group: list[Mention]) -> Finding:
    status = min((mention.status for mention in group), key=STATUSES["DIAGNOSIS"].index)
    if status == "suspected":  # which the letter may go on to rule out
        status = [m.status for m in group if m.status in ("suspected", "absent")][-1]
    deciding = [mention for mention in group if mention.status == status]
    fullest = max(deciding, key=lambda mention: len(_words(mention.span.text)))
    return Finding(group, fullest, status)


def _lists(letter: Letter, mentions: Sequence[Mention]) -> Iterator[list[Mention]]:
    """Yield the drugs that stand in one sentence, or at the starts of successive lines."""
    entries = list(mentions[:1])
    for before, mention in pairwise(mentions):
        gap = letter.text[before.span.end : mention.span.start]
        is_in_sentence = mention.span.start < letter.sentence(*before.span.parts[-1])[1]
        if len(gap) > MAX_ENTRY or not (is_in_sentence or _NEXT_ENTRY.fullmatch(gap)):
            yield entries
            entries = []
        entries.append(mention)
    yield from filter(None, [entries])


def _announced(letter: Letter, first: Mention) -> object:
    """Return which medication the heading above a list names, if it names one."""
    above = letter.text[max(first.span.start - MAX_ENTRY, 0) : first.span.start]
    heading = _HEADING.search(above)
    named = [place for place, words in _PLACES.items() if heading and words.search(heading[0])]
    return named[0] if len(named) == 1 else None


def drugs(letter: Letter) -> list[Finding]:
    """Return a letter's drugs, as they stand at its end."""
    mentions = letter.labelled("DRUG")
    place: dict[Mention, object] = {}
    list_of: dict[Mention, list[Mention]] = {}
    for entries in _lists(letter, mentions):
        # The model may not see the heading from a long list's later entries.
        known = announced = _announced(letter, entries[0])
        for entry in entries:
            known = announced or entry.span.attributes.get("medication_list") or known
            place[entry], list_of[entry] = known, entries

    aliases = [
        (name, alias)
        for name, alias in pairwise(mentions)
        if _BEFORE_ALIAS.fullmatch(letter.text, name.span.end, alias.span.start)
        and _AFTER_ALIAS.match(letter.text, alias.span.end)
    ]
    twin = {**dict(aliases), **{alias: name for name, alias in aliases}}
    groups = _groups(mentions, aliases)
    list_end = _end_of_whole_list(letter, groups, place)
    findings = []
    for group in groups:
        in_time = sorted(group, key=lambda m: (place[m] != "admission", place[m] == "discharge"))
        decisive, status = _last_word(in_time, place[in_time[-1]] == "discharge")
        if status == "given" and place[decisive] == "discharge":
            status = "current"
        if status == "current" and place[decisive] != "discharge" and decisive.span.end < list_end:
            status = "stopped" if place[in_time[0]] == "admission" else "given"
        alike = [m for m in in_time if m.status == decisive.status or status == "stopped"]
        details = {
            label.lower(): _latest(letter, label, alike, list_of) for label in ("DOSE", "FREQUENCY")
        }
        names = sorted({decisive, twin.get(decisive, decisive)}, key=lambda m: m.span)
        findings.append(Finding(group, decisive, status, details, names))
    return findings


def _last_word(in_time: Sequence[Mention], is_at_discharge: bool) -> tuple[Mention, str]:
    """Return the mention that decides, and the status that follows from it."""
    last = in_time[-1]
    allergies = [mention for mention in in_time if mention.status == "allergy"]
    if allergies and not (is_at_discharge and last.status == "current"):
        return allergies[0], "allergy"
    taken = [mention for mention in in_time if mention.status != "not_taken"]
    if last.status != "not_taken" or not taken:
        return last, last.status
    return (last, "stopped") if taken[-1].status == "current" else (taken[-1], taken[-1].status)


def _end_of_whole_list(
    letter: Letter, groups: Sequence[list[Mention]], place: dict[Mention, object]
) -> int:
    """Return where the discharge medication ends, if it claims to be complete, and else 0."""
    final = [m.span for m in place if place[m] == "discharge" and m.status == "current"]
    if not final:
        return 0
    start = max(final[0].start - MAX_ENTRY, 0)
    is_whole = (
        len(final) >= FEWEST_OF_A_WHOLE_LIST
        or any({"admission", "discharge"} <= {place[m] for m in group} for group in groups)
        or _WHOLE_LIST.search(letter.text, start, final[0].start)
    )
    return final[-1].end if is_whole and not _REST_GOES_ON.search(letter.text, start) else 0


def _latest(
    letter: Letter, label: str, in_time: Sequence[Mention], list_of: dict[Mention, list[Mention]]
) -> str:
    """Return the last dose or frequency, or all of a drug that one list has several times."""
    having = [mention for mention in in_time if mention.texts(label)]
    latest = (mention for mention in having if list_of[mention] is list_of[having[-1]])
    parts = [part for mention in latest for part in mention.parts if part.label == label]
    old = {a for a, b in pairwise(parts) if _CHANGED_TO.fullmatch(letter.text, a.end, b.start)}
    return SEVERAL.join(dict.fromkeys(part.text for part in parts if part not in old))
