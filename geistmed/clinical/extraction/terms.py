"""Finding a variable's term in a letter, and its status where the model marked nothing."""

import re

from geistmed.clinical.extraction.letter import Letter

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


def _spelled(word: str) -> str:
    plain = re.sub("(?<=[aou])e", "", word.casefold()).translate(_PLAIN)
    return re.sub(r"ss|.", lambda part: _SPELLINGS.get(part[0], re.escape(part[0])), plain)


def term_pattern(term: str) -> re.Pattern[str]:
    """Matches a term inflected and within compounds, but an abbreviation only as a whole word."""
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
    """Returns the status, as of a diagnosis, that the words of its clause give a term."""
    first, last = letter.sentence(start, end)
    before, after = _NEW_CLAUSE.split(letter.text[first:start])[-1], letter.text[end:last]
    if not re.search(r"\b(oder|bzw|noch)\b", before + after):  # Else commas part a list's items.
        before = before.rpartition(", ")[2]
    for status, (leading, trailing) in _CUES.items():
        if re.search(rf"(?i)(?<!\w)({leading})(?!\w)", before) or re.match(trailing, after, re.I):
            return status
    return "present"
