"""People's names in a `View`, by the words around them and by common first names.

The lists are model-written.
"""

import re
from collections.abc import Iterator
from functools import cache

from geistmed.corpus.rules import STOP_WORDS
from geistmed.data.document import Entity
from geistmed.data.names import first_names, surnames

CAPITAL = "[{}]".format("".join(x for x in map(chr, range(0x250)) if x.isupper()))
PARTICLES = frozenset(
    "von vom van de del della di da du dos le la zu zur zum ter ten der den al el bin ibn".split()  # noqa: SIM905
)

_DEGREE = (
    r"(?:Dres|Drs|Dra|Dr|DR|DDr|Prof|PROF|Professor(?:in)?|Priv|Doz|PD|Prim|Dipl|Mag|Univ|Ass"
    r"|OA|OÄ|DGK[SP])"
)
_FIELD = (
    r"(?:med|MED|dent|vet|rer|nat|pol|habil|phil|mult|univ|univers|Psych|Ing|Med|apl|[aA]?o"
    r"|h\. ?c|a)"
)
TITLE = re.compile(
    rf"\b(?:(?:apl|[aA]?o)\. ?|Universitäts(?=p))?(?:{_DEGREE}|professor)\b\.?"
    rf"(?:[ -]?(?:{_DEGREE}|{_FIELD})\b\.?){{0,7}}"
)
_ROLE = (
    r"(?:Kolleg(?:e|in|en)|\w{0,12}(?:[aA]rzt|[äÄ]rztin)|Doktor|Patient(?:in|en)?|Schwester"
    r"|Pfleger(?:in)?)"
)
_ADDRESS = re.compile(
    rf"\b(?:Herrn?\b|HERRN?\b|Frau\b|FRAU\b|Hrn?\.|Fr\.|Familie\b)(?: {_ROLE}\b)?"
)
_FORM_FIELD = re.compile(
    r"\b(?i:(?:vor|nach|familien|geburts|patienten)?name|patient(?:in)?|pat\.|betrifft|betr\.) ?:"
    r"|\b(?:geb\.|geborene|gez\.)"
)
_RELATION = re.compile(
    rf"\b(?:{_ROLE}\b|Pat\.|(?:Sohn|Tochter|Ehefrau|Ehemann|Mutter|Vater|Bruder|Enkel(?:in)?)\b)"
)
_NOT_ADDRESS = re.compile(r"(?:\b(?:[sm]?eine[rnm]?|die|junge[nr]?|ältere[nr]?)|hrige[nr]?) \Z")
_BIRTH = re.compile(
    r"[ ,(]{1,3}(?:\*|(?i:geb\.?|geboren|geburtsdatum|geb\.-?dat\w*\.?)[ :]{0,3}(?:am)?)[ :]{0,3}\d"
)
_GREETING = re.compile(r"\bGr(?:ü|ue|u)(?:ß|ss)(?:en?)?\b,?")
_SIGNATURES = 300  # characters after a greeting

_WORD = rf"(?:[dDoO]'|[ae]l-)?{CAPITAL}[^\W\d_]{{1,30}}(?:(?:- ?|')[^\W\d_]{{2,30}}){{0,3}}\b"
_INITIAL = rf"(?:{CAPITAL}|Ch|Th|Ph)\.(?:-{CAPITAL}\.)?"
_PART = re.compile(rf"(?:[ _]|(?<=\.)|\.(?={CAPITAL}))?(?P<part>{_INITIAL}|{_WORD}|[a-z]{{2,5}}\b)")
_START = re.compile(rf"(?<![\w-])(?:{_INITIAL}|{_WORD})")
_BEFORE_BIRTH = re.compile(
    rf"(?<![\w-])(?:{_WORD},? (?:(?:{'|'.join(PARTICLES)}) ){{0,2}}){{0,3}}{_WORD}\Z"
)

_NOUNS = """
    herr herrn frau familie name vorname nachname patient patienten pat kollege kollegen doktor
    sohn tochter mutter vater bruder schwester pfleger facharzt leiter direktor vorstand station
    zimmer abt praxis tel telefon fax mail datum alter geb geboren wohnhaft betrifft anlage seite
    nachrichtlich sehr werte werter liebe lieber anbei bitte danach heute aktuell zuletzt weiterhin
    insgesamt fieber husten angst blut wasser stuhl urin kontakt hilfe zeit ruhe besuch durst
    appetit schwindel erbrechen atemnot luftnot beschwerden medikamente tabletten antibiotika
    insulin ibuprofen paracetamol aspirin novalgin metformin morbus zeichen test verlauf labor
    status procedere prozedere aufnahme termin konsil ambulanz institut innere ärztlicher ärztliche
    leitender leitende ltd fä fa md phd mba msc kvnr iban id nr piz ct mrt ekg op montag dienstag
    mittwoch donnerstag freitag samstag sonntag januar februar märz april juni juli september
    oktober november dezember einheiten
"""
_NOUN = re.compile(
    r"(?:\w{3}ung(?:en)?|[kh]eit(?:en)?|tion(?:en)?|sion|ologie|pathie|graphie|grafie|skopie|tomie"
    r"|urgie|iatrie|therapie|itis|\w{4}ose|nese|krise|ämie|zinom|syndrom|befund|bericht|brief"
    r"|schmerz(?:en)?|arzt|ärztin|patientin|kollegin|leiterin|torin|klinik(?:um)?|krankenhaus"
    r"|zentrum|medizin|datum|nummer|stra(?:ß|ss)e|\w{3}str|gasse|\w{3}platz|\w{3}weg|allee|pril"
    r"|olol|statin|parin|cillin|zyten)\Z"
)


@cache
def _nouns() -> frozenset[str]:
    return STOP_WORDS | frozenset(_NOUNS.split())


def is_first_name(word: str) -> bool:
    return word.partition("-")[0].title() in first_names()


def is_name_word(word: str) -> bool:
    """In doubt it is: a lost noun costs less than a name that stays."""
    if TITLE.fullmatch(word):
        return False
    is_noun = word.lower() in _nouns() or _NOUN.search(word.lower())
    return not is_noun or word.title() in surnames()


def _name_from(text: str, place: int, is_field: bool = False) -> tuple[int, int] | None:
    """First names, initials and particles, and then a surname; or "surname, first name"."""
    start = end = None
    others: list[str] = []  # the words that are no first names
    words, leads_on = 0, True
    while words < 6 and (found := _PART.match(text, place)):
        part, place = found["part"], found.end()
        if part.lower() in PARTICLES and (part.islower() or part.isupper() or not words):
            # After a surname, "von" and "der" are mostly just German.
            if not leads_on and part in STOP_WORDS and (part != "von" or others[-1] in surnames()):
                break
            start, leads_on = found.start("part") if start is None else start, True
            continue
        is_initial, is_first = part.endswith("."), is_first_name(part)
        if part.islower() or not (is_initial or is_name_word(part)):
            break
        if not leads_on:  # what came before may have been a rare first name
            is_label = text[place : place + 1] == ":" and not is_first
            if is_initial or is_label or words > 2 or (others[-1] in surnames() and not is_first):
                break
        start, end, words = found.start("part") if start is None else start, place, words + 1
        others += [] if is_initial or is_first else [part]
        leads_on = is_initial or (is_first and (not others or words > 2))
        if words == 1 and (after := _PART.match(text, place + 1)) and text[place] == ",":
            is_sure = is_field or part.isupper() or is_first_name(after["part"])
            if is_sure and after["part"][0].isupper() and is_name_word(after["part"]):
                place, leads_on = place + 1, True
        after = _PART.match(text, place) if is_initial and words == 1 else None
        if after and after["part"].lower() in STOP_WORDS and after["part"] not in PARTICLES:
            break  # "Herr M. Der Befund"
    return None if start is None or end is None else (start, end)


def _cued(text: str) -> Iterator[Entity]:
    for title in TITLE.finditer(text):
        name = _name_from(text, title.end())
        if name or "Dr" in title[0] or "Prof" in title[0]:
            yield Entity(*title.span(), "NAME_TITLE")
        if name and (name[1] - name[0] > 2 or "." in title[0]):
            yield Entity(*name, "NAME")
            is_plural = title[0].startswith(("Drs", "Dres")) and text.startswith(" und ", name[1])
            if is_plural and (other := _name_from(text, name[1] + 4)):
                yield Entity(*other, "NAME")
    for cue in (_ADDRESS, _FORM_FIELD, _RELATION):
        for found in cue.finditer(text):
            if not (name := _name_from(text, found.end(), cue is _FORM_FIELD)):
                continue
            first, *more = text[name[0] : name[1]].replace(",", " ").split()
            is_weak = cue is _RELATION or _NOT_ADDRESS.search(
                text, max(found.start() - 9, 0), found.start()
            )
            if (
                not is_weak
                or is_first_name(first)
                or first in surnames()
                or (more and "Pat" in found[0])
            ):
                yield Entity(*name, "NAME")


def _before_births(text: str) -> Iterator[Entity]:
    for birth in _BIRTH.finditer(text):
        if found := _BEFORE_BIRTH.search(text, max(birth.start() - 120, 0), birth.start()):
            start, count = None, 0
            for word in reversed(list(_START.finditer(text, *found.span()))):
                if not is_name_word(word[0]) or (count > 1 and not is_first_name(word[0])):
                    break
                start, count = word.start(), count + 1
            if start is not None:
                yield Entity(start, birth.start(), "NAME")


def _uncued(text: str) -> Iterator[Entity]:
    """A common first name and a further name; or in a signature, any two."""
    greetings, done = [found.end() for found in _GREETING.finditer(text)], 0
    for found in _START.finditer(text):
        while greetings and found.start() > greetings[0] + _SIGNATURES:
            del greetings[0]
        is_signed = bool(greetings) and found.start() > greetings[0]
        is_signed = is_signed and (found[0].endswith(".") or found.start() == greetings[0] + 1)
        is_listed = text.startswith(", ", found.end()) and found[0] in surnames()
        if found.start() < done or not (is_signed or is_listed or is_first_name(found[0])):
            continue
        if (name := _name_from(text, found.start())) and name[1] > found.end():
            done = name[1]
            yield Entity(*name, "NAME")


def find_people(text: str) -> Iterator[Entity]:
    yield from _cued(text)
    yield from _before_births(text)
    yield from _uncued(text)
