"""Which mentions are of one condition or drug, and how it stands when the whole letter is read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

from scipy.cluster.hierarchy import DisjointSet

from geistmed.clinical.extraction.letter import Letter, Mention
from geistmed.data.document import Entity
from geistmed.data.readers.study import STATUSES
from geistmed.data.view import spelling_key
from geistmed.data.writers.rows import SEVERAL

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
    """Returns a name's words, without what inflection and spelling change."""
    words = set()
    for word in set(re.findall(r"[^\W_]+|[/+]", name.casefold())) - _FILLERS:
        side = next((side for side, forms in _SIDES.items() if re.fullmatch(forms, word)), None)
        stem = re.sub(r"(?<=[a-z]{4})(e[mnrs]?|n)\Z", "", spelling_key(word)) or word
        words.add(side or re.sub("[cz]", "k", stem))
    return frozenset(words)


def _abridges(short: Mention, long: Mention) -> bool:
    """Tells whether `short` may refer to `long`, as "Diabetes" does to "Diabetes Typ 2"."""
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
    """Groups mentions with the same words, or the same code and side, in the order of the text."""
    same, first_with = DisjointSet(mentions), dict[object, Mention]()
    for mention in mentions:
        words, code = _words(mention.span.text), mention.span.code
        for key in (words, (code, words.intersection(_SIDES)) if code else words):
            same.merge(mention, first_with.setdefault(key, mention))
    for alias in aliases:
        same.merge(*alias)

    def groups() -> list[list[Mention]]:
        members = defaultdict(list)
        for mention in mentions:
            members[same[mention]].append(mention)
        return list(members.values())

    distinct = {(_words(m.span.text), m.status): m for m in mentions}.values()
    for group in groups():
        longer = {same[m] for m in distinct if all(_abridges(short, m) for short in group)}
        if len(longer) == 1:  # Of several, the short name could mean any.
            same.merge(longer.pop(), group[0])
    return groups()


def diagnoses(letter: Letter) -> list[Finding]:
    """Returns a letter's conditions. A relative's stays apart, and a denied one is left out."""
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
    """Yields the drugs that stand in one sentence, or at the starts of successive lines."""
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
    """Returns which medication the heading above a list names, if it names one."""
    above = letter.text[max(first.span.start - MAX_ENTRY, 0) : first.span.start]
    heading = _HEADING.search(above)
    named = [place for place, words in _PLACES.items() if heading and words.search(heading[0])]
    return named[0] if len(named) == 1 else None


def drugs(letter: Letter) -> list[Finding]:
    """Returns a letter's drugs, as they stand at its end."""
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
    """Returns the mention that decides, and the status that follows from it."""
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
    """Returns where the discharge medication ends, if it claims to be complete, and else 0."""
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
    """Returns the last dose or frequency, or all of a drug that one list has several times."""
    having = [mention for mention in in_time if mention.texts(label)]
    latest = (mention for mention in having if list_of[mention] is list_of[having[-1]])
    parts = [part for mention in latest for part in mention.parts if part.label == label]
    old = {a for a, b in pairwise(parts) if _CHANGED_TO.fullmatch(letter.text, a.end, b.start)}
    return SEVERAL.join(dict.fromkeys(part.text for part in parts if part not in old))
