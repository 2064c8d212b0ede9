"""Reducing a span or a terminology's name to the words that say what it means."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from importlib.resources import files

_VOCABULARY = tomllib.loads((files(__package__) / "vocabulary.toml").read_text(encoding="utf-8"))
_ABBREVIATIONS: dict[str, str] = _VOCABULARY["abbreviations"]
# Short ones, and those that are words too, count only in their own case.
_ABBREVIATIONS |= {
    short.lower(): long
    for short, long in _ABBREVIATIONS.items()
    if len(short) > 2 and short not in ("ALL", "ALS")
}
_WORDING = [(re.compile(pattern), usual) for pattern, usual in _VOCABULARY["wording"].items()]
# A pattern can only match a text that holds one of its runs of letters.
_CLUES = [
    (clue, index)
    for index, (pattern, _) in enumerate(_WORDING)
    for clue in re.findall(r"(?<!\\)[a-z]{4,}(?![?*])", pattern.pattern)
]

_SHORT_WORD = re.compile(r"\b(?:D\.m\.|\w{1,6}\b\.?)")
_LATIN_INITIAL = re.compile(r"\b([AMNV])\. ?(?=[a-z]{4})")
_LATIN = {"A": "Arteria ", "M": "Musculus ", "N": "Nervus ", "V": "Vena "}
# A level of the spine, such as `LWK 5` or `C5/6`, says no more than its region. `C2` is alcohol.
_LEVEL = re.compile(
    r"\b(?:([HBLS])WK? ?\d\d?|(C|Th|L)(?:\d\d?(?=/)|[3-9]|(?<!C)\d\d?))"
    r"(?:[/-][A-Za-z ]{0,4}\d\d?)*\b"
)
_REGIONS = {"H": "HWS", "C": "HWS", "B": "BWS", "Th": "BWS", "L": "LWS", "S": "Kreuzbein"}
_TOKEN = re.compile(r"nicht(?=\w{5})|\w+|[(),;:]")
_LINE_END_HYPHEN = re.compile(r"-\s*\n\s*")
_SPELLINGS = {"ä": "ae", "ö": "oe", "ü": "ue", "é": "e", "è": "e", "\N{SOFT HYPHEN}": ""}
_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "v": "5"}
_NUMBER_WORDS = {"ein": "1", "zwei": "2", "drei": "3"}
# What a letter says around a diagnosis or a drug: status, route, schedule, date and tumour stage.
_CIRCUMSTANCES = re.compile(
    r"\b(?:[vz]\. ?[an]\.|(?:verdacht auf|zustand nach)\b|[ips]\.[vocm]\.)"
    r"|\b\d(?:-\d){2,3}\b|\b(?:\d\d?[./])+\d{2,4}\b(?! ?[mμ]?g)"
    r"|\b[ycp]*t[0-4x][a-c]?(?= [ycp]*n[0-3x])|\b[cp]?[nm][0-3x]\b|\b[cp]t\d\w?"
)
# A dose, or an ordinal such as that of a rib. Both become a word that ends in `_`.
_DOSE = re.compile(r"(\d+)[.,/]?(\d*) ?(?:[mμ]?g|ml|i\.?e\.?|mmol|%|\.(?= ?(?!grad)[a-z]))(?!\w)")
# What a classification says of its own structure.
_RESIDUAL = re.compile(
    r"\b(?:(?:erreger|lokalisation|teil|art|typ|stadium|grad|ursache) )?"
    r"(?:nicht )?naeher bezeichnet\w*|anderenorts nicht klassifiziert\w*"
    r"|\bo\.n\.a\.|\ba\.n\.k\.|\bnicht als .*? bezeichnet"
)
_FILLERS = frozenset(
    """der die das des dem den einer eines einem eine und oder in im am an auf von vom zu zur zum
    als sowie ed""".split()  # noqa: SIM905
)
# Words that only decide between entries that are otherwise alike: sides, doses and forms.
_DETAIL = re.compile(
    r"(link|recht)(s|e[nmrs]?|sseitig\w*)|li|re|\d\d\w*|\w*_|sonstige\w?|bereich|hoehe"
    r"|(bekannt|gering\w*|deutlich|ausgepraegt|ausgedehnt|diskret|beginnend)(e\w?)?"
    r"|metastasiert\w*|retard|tbl|(film)?tabletten?|kps|kapseln?|tropfen"
    r"|ratiopharm|hexal|stada|sandoz|mepha"
)
# Words that qualify another: adjectives by their endings, and nouns that fit almost any disease.
# The adjectives that choose a chapter of ICD-10 are none.
_QUALIFIER = re.compile(
    r"(?!traumatisch)(\w{2,}(isch|lich|aer|iert|(?<!kan|bit)al)|akut)(e[nmrs]?)?"
    r"|(?!gutart|boesart)(\w{2,}(ig|iv|oes|end|ell|il|(?<!m)ent|ant)|schwer|leicht|klein|gross)e[nmrs]?"
    r"|(?!angeboren|.*zyst)(\w{0,6}ge|v?er)\w{2,}(t|en)e[nmrs]?"
    r"|krankheit(en)?|syndrom|stoerung(en)?|grad(es)?|stadium|typ|form(en)?|malignom|metastase"
)
_DETAIL_WEIGHT, _QUALIFIER_WEIGHT, _ASIDE_WEIGHT = 0.05, 0.4, 0.5
_CAUSES = frozenset(("bei", "nach", "unter", "durch", "infolge", "aufgrund"))
_ASIDE_STARTS = _CAUSES | {"mit", "(", ",", ";"}
_ENDING = re.compile(r"(?<=\w{4})(?:isch|i?al)?(?:e[nmrs]?|ums?|us|a|s)?$|(?<=^\w{3})e[ns]?$")
_SHORTEST_PART = 4
_SOUNDS = [
    (re.compile(pattern), sound)
    for pattern, sound in [
        ("([aou])e", r"\1"),  # so that a plural with an umlaut is its singular
        ("ph", "f"),
        ("th", "t"),
        ("y", "i"),
        ("c(?!h)|z", "k"),
        (r"(\D)\1", r"\1"),
    ]
]

ABSENT = "-"  # marks a word that follows `ohne` or `nicht`, which must not match the plain word
CAUSE = ">"  # marks the noun after `bei` or `durch`, so that `A bei B` is not `B bei A`


def plain(text: str) -> str:
    """Return a text without what typing varies: case, spacing and the spelling of umlauts."""
    text = unicodedata.normalize("NFKC", text).casefold()
    for letter, spelling in _SPELLINGS.items():
        text = text.replace(letter, spelling)
    return " ".join(_LINE_END_HYPHEN.sub("", text).split())


@lru_cache(maxsize=2**18)
def stem_of(word: str) -> str:
    """Drop a word's ending and unify Latin and German spellings: `Ulcus` is `Ulkus`."""
    if numeral := re.fullmatch(r"(iv|i{1,3}|\d+)[a-c]?", word):
        return _ROMAN.get(numeral[1], numeral[1])
    if word in _NUMBER_WORDS or word[0].isdecimal() or len(word) <= 2:
        return _NUMBER_WORDS.get(word, word)
    word = _ENDING.sub("", word)
    for pattern, sound in _SOUNDS:
        word = pattern.sub(sound, word)
    return word


def _expand(match: re.Match[str]) -> str:
    word = match[0]
    return _ABBREVIATIONS.get(word) or _ABBREVIATIONS.get(word.rstrip("."), word)


@lru_cache(maxsize=2**18)
def _weight(word: str) -> float:
    if _DETAIL.fullmatch(word):
        return _DETAIL_WEIGHT
    if word == "beidseits":  # unlike one side, it often has a code of its own
        return 3 * _DETAIL_WEIGHT
    return _QUALIFIER_WEIGHT if _QUALIFIER.fullmatch(word) else 1.0


@lru_cache(maxsize=2**18)
def _rules_for(word: str) -> list[int]:
    return [index for clue, index in _CLUES if clue in word]


def reworded(text: str, first_rule: int = 0) -> str:
    """Apply the wording rules in order. To save time, it tries only those that may match."""
    for index in sorted({index for word in text.split() for index in _rules_for(word)}):
        pattern, usual = _WORDING[index]
        if index >= first_rule and (changed := pattern.sub(usual, text)) != text:
            return reworded(changed, index + 1)
    return text


def weighted_stems(text: str, is_span: bool) -> dict[str, float]:
    """Return a text's stems. In a span, those after `bei`, `mit` or a comma weigh less."""
    text = _LATIN_INITIAL.sub(lambda match: _LATIN[match[1]], unicodedata.normalize("NFC", text))
    if is_span:
        text = _LEVEL.sub(lambda match: _REGIONS[match[1] or match[2]], text)
    text = plain(_SHORT_WORD.sub(_expand, text))
    text = _DOSE.sub(r"\1_\2_", _RESIDUAL.sub(" ", _CIRCUMSTANCES.sub(" ", text))).strip()
    stems: dict[str, float] = {}
    factor, negation, is_cause = 1.0, "", False
    for word in _TOKEN.findall(reworded(text)):
        if word in ("ohne", "nicht"):
            negation = word
        elif word in _ASIDE_STARTS or word in "):":
            negation, is_cause = "", word in _CAUSES
            factor = _ASIDE_WEIGHT if is_span and stems and word not in "):" else factor
        elif negation and word not in _FILLERS:
            stems.setdefault(ABSENT + stem_of(word), 2 * _DETAIL_WEIGHT)
            negation = "" if negation == "nicht" else negation
        elif word not in _FILLERS:
            stems.setdefault(stem_of(word), factor * _weight(word))
            if is_cause and _weight(word) == 1:
                stems[CAUSE + stem_of(word)], is_cause = _DETAIL_WEIGHT, False
    return stems


def name_variants(name: str) -> list[str]:
    """Spell out a classification's brackets: `(...)` may be left out, and `[...]` is a synonym."""
    if not re.search(r"[(\[]", name):
        return [name]
    without_synonyms = re.sub(r"\[.*?\]", " ", name)
    variants = [without_synonyms, re.sub(r"(?<!\w)\(.*?\)", " ", without_synonyms)]
    if synonym := re.fullmatch(r"([^\[]*)\[([^\]]*)\]\s*(?:, nicht näher bezeichnet)?", name):
        # After a long name, one word in brackets only stands for that name's last word.
        before = synonym[1].split()
        is_whole = len(before) <= 2 or " " in synonym[2] or synonym[2].isupper()
        if len(synonym[2]) > 2:  # two letters mean many things
            variants.append(synonym[2] if is_whole else " ".join([*before[:-1], synonym[2]]))
    return list(dict.fromkeys(variants))


class Lexicon:
    """The stems of a terminology, by which compounds are split and typing errors are corrected."""

    def __init__(self, stems: Iterable[str]) -> None:
        self._stems = {stem for stem in stems if stem.isalpha()}
        self._by_deletion: dict[str, str | None] = {}  # None where several stems share a key
        for stem in self._stems:
            for key in _deletions(stem):
                self._by_deletion[key] = None if key in self._by_deletion else stem

    def corrected(self, stem: str) -> str:
        """Mend an unknown stem in which a letter is missing, added or moved, if one way does.

        Another letter is no typing error: `Adrenalin` is not `Adrenalon`.
        """
        if stem in self._stems:
            return stem
        similar = {self._by_deletion[key] for key in _deletions(stem) if key in self._by_deletion}
        known = (similar.pop() if len(similar) == 1 else None) or stem
        return known if len(known) != len(stem) or sorted(known) == sorted(stem) else stem

    def parts(self, stem: str) -> list[str]:
        """Split a compound. One that is unknown needs only one known part: `Varusgonarthrose`."""
        cuts = range(_SHORTEST_PART, len(stem) - _SHORTEST_PART + 1) if stem.isalpha() else ()
        splits = [[_ENDING.sub("", stem[:cut]), stem[cut:]] for cut in cuts]
        # A stem has no double letters, so two parts may share one: `Milzzyste`.
        shared = [[stem[:cut], stem[cut - 1 :]] for cut in range(_SHORTEST_PART, len(stem) - 2)]
        for first, last in splits + shared:
            if first in self._stems and last in self._stems:
                return [*self.parts(first), *self.parts(last)]
        for split in splits if stem not in self._stems else ():
            if any(part in self._stems and len(part) > _SHORTEST_PART for part in split):
                return split
        return [stem]


def _deletions(stem: str) -> set[str]:
    """Return a long stem, and its spellings with one letter less. The first letter stays."""
    if len(stem) < 8 or not stem.isalpha():
        return set()
    return {stem[:place] + stem[place + 1 :] for place in range(1, len(stem) + 1)}
