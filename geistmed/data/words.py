"""Where words and German sentences end. `Z.n.`, `Dr.` and `3. Mai` end no sentence."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

# The soft hyphen and the zero-width characters, which may stand inside a word.
INVISIBLE = "\u00ad\u200b\u200c\u200d\u2060\ufeff"


def is_mark(character: str) -> bool:
    """Say whether a character is a combining mark, such as the dots of a decomposed umlaut."""
    return unicodedata.category(character).startswith("M")


@lru_cache(maxsize=1024)
def is_word_character(character: str) -> bool:
    return character.isalnum() or is_mark(character) or character in INVISIBLE


def is_blank(character: str) -> bool:
    return character.isspace() or character in INVISIBLE


def trim(text: str, start: int, end: int) -> tuple[int, int]:
    """Return a span without blanks at its edges, and with the marks of its last letter."""
    while start < end and is_blank(text[start]):
        start += 1
    while start < end and is_blank(text[end - 1]):
        end -= 1
    while start < end < len(text) and is_mark(text[end]):
        end += 1
    return start, end


def _is_in_a_word(text: str, edge: int) -> bool:
    is_inner = 0 < edge < len(text)
    return is_inner and is_word_character(text[edge - 1]) and is_word_character(text[edge])


def cuts_a_word(text: str, start: int, end: int) -> bool:
    """Say whether a span starts or ends inside a word."""
    return _is_in_a_word(text, start) or _is_in_a_word(text, end)


ABBREVIATIONS = frozenset(
    """
    abb abs abt akt allg amb anamn anm ant art aufl ausg az bd bds beids bes betr bez bgbl bsp bspw
    bzgl bzw ca chir chron co dent dez dgl diagn dipl dist dors dr dres drs dt ebd eig einschl
    empf engl entspr et ev evtl exkl fa feb ff fig fr frl geb gegr gem gest ggf ggfs ggü
    gr habil hd hr hrn hrsg ing inkl insb insbes insg jan jh jr kap kath klin koll kontr lat
    lfd li lig lt ltd max med mind mio mrd nat neg nov nr nrn od okt pat path phil pos
    postop priv prof prox präop rd re rer rez rezidiv rn rspr sek sep sept sog spp st stat std
    stellv str supp susp tab tabl tbl tel tgl tr tsd univ urt verd vet vgl vs wg ziff zit zt
    zust zw zzgl
    """.split()  # noqa: SIM905
)


# Closing marks belong to the sentence. So does the white space, for the pieces to add up.
_CANDIDATE = re.compile(r"[.!?…][\"'”“’«»)\]]*\s+|\n\s*\n\s*")  # noqa: RUF001
_LAST_WORD = re.compile(r"[^\W_]*\Z")
_ROMAN = re.compile(r"(?=.)X{0,3}(IX|IV|V?I{0,3})")
_LOOK_BACK = 30


def _ends_sentence(text: str, mark: re.Match[str]) -> bool:
    """Say whether a punctuation mark or a blank line ends a sentence."""
    if mark[0].count("\n") > 1:
        return True
    if text[mark.end() : mark.end() + 1].islower():
        return False
    if not mark[0].startswith(".") or not mark[0][1].isspace():
        return True
    start = max(mark.start() - _LOOK_BACK, 0)
    word = _LAST_WORD.search(text, start, mark.start())
    assert word is not None  # it matches the empty string
    if word[0].isdigit():  # an ordinal or a day and month, unless it closes a figure like 120/80
        before = text[max(word.start() - 1, 0) : word.start()]
        return len(word[0]) > 2 or before in ("/", ",", ":")
    lower = word[0].lower()
    return not (
        len(lower) == 1
        or (lower in ABBREVIATIONS and not word[0].isupper())
        or lower.endswith("str")
        or _ROMAN.fullmatch(word[0])
    )


def sentence_starts(text: str) -> list[int]:
    """List where each sentence but the first begins. A blank line ends one, but no line break."""
    marks = _CANDIDATE.finditer(text)
    return [mark.end() for mark in marks if mark.end() < len(text) and _ends_sentence(text, mark)]


def split_sentences(text: str) -> Iterator[str]:
    """Yield the sentences, each with the white space after it, so that they add up to `text`."""
    starts = sentence_starts(text)
    for start, end in zip([0, *starts], [*starts, len(text)], strict=True):
        yield text[start:end]


def word_spans(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each word, without invisible characters at its edges."""
    # No pattern can name the combining marks, so "a" stands for them and "i" for the invisible.
    in_words = filter(is_word_character, set(text))
    shape = text.translate({ord(sign): "i" if sign in INVISIBLE else "a" for sign in in_words})
    return [word.span() for word in re.finditer(r"a(?:[ai]*a)?|[^\si]", shape)]


# Articles, pronouns, prepositions, conjunctions, auxiliaries and particles. Model-written.
STOP_WORDS = frozenset(
    """
    ab aber alle allem allen aller alles als also am an andere anderen anderer ans auch auf
    aufgrund aus außer bei beide beiden beim bereits bin bis bist bzw da dabei dadurch dafür daher
    damit danach dann daran darauf darin darüber das dass davon dazu daß dem den denen denn der
    deren des deshalb dessen dich die dies diese diesem diesen dieser dieses dir doch dort du
    durch darf dürfen ein eine einem einen einer eines einige einigen er es etwa etwas euch falls
    für ganz gegen gegenüber gewesen habe haben hat hatte hatten hier hinter hätte ich ihm ihn
    ihnen ihr ihre ihrem ihren ihrer ihres im immer in indem innerhalb ins ist jede jedem jeden
    jeder jedes jedoch jetzt kann kein keine keinem keinen keiner keines konnte konnten können
    könnte man mehr mein meine meinem meinen meiner mich mir mit muss musste muß müssen nach
    nachdem neben nicht nichts noch nun nur ob obwohl oder ohne schon sehr sei seien sein seine
    seinem seinen seiner seines seit selbst sich sie sind so solche soll sollen sollte sollten
    sondern sowie sowohl trotz um und uns unser unsere unserem unseren unserer unter viel viele
    vom von vor war waren warum was weder wegen weil weiter welche welchem welchen welcher
    welches wenn wer werde werden wie wieder will wir wird wo wobei wollen worden wurde wurden
    während wäre würde würden zu zum zur zwar zwischen über
    """.split()  # noqa: SIM905
)
