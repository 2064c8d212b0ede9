"""Mending the edges of a model's spans, so that each is a whole name that can get a code."""

import re
from dataclasses import replace
from functools import cache

from geistmed.clinical.ready_models.word_lists import word_list
from geistmed.data.document import Document, Entity

_NAMES = ("DIAGNOSIS", "DRUG", "MEASUREMENT")
_LOOK_AROUND = 40  # characters
_CORE = re.compile(r"(?s)\w(?:.*[\w)])?(?:(?<=\b[a-z]{2})\.|(?<=\b[a-z]{3})\.|(?<=comp)\.)?")
# The other parts of a word with hyphens, such as "AV-" before "Block".
_LEFT, _RIGHT = re.compile(r"(?:\w+-)+\Z"), re.compile(r"(?:-[^\W\d]\w*)+")
# What cannot be a diagnosis by itself: an adjective, also abbreviated, or the "M." of "Morbus".
_OPENING = re.compile(r"[a-zäöüß]+\.? |M\. ?")
# A gap that keeps a condition and its site together, as in "Fraktur" and "des Radius".
_SITE = re.compile(r" (?:de[rs]|im|am|in der|an der) ")
_SURE = 0.7  # the score from which "Uterus myomatosus" stays, though its only noun is an organ
_CAPITALIZED, _FEWEST_NOUNS = re.compile(r"\b[A-ZÄÖÜ][a-zäöü]"), 0.1  # a share of the words
_NUMERAL = re.compile("[IVX]+|Grad")


def mended(page: Document) -> Document:
    """Returns the prediction with whole names. Pieces become one span, and bare anatomy goes."""
    spans = page.entities or ()
    edited: list[Entity | None] = list(spans)
    for label in _NAMES:
        name, pieces = None, []
        for number in sorted(range(len(spans)), key=spans.__getitem__):
            if spans[number].label != label or spans[number].fragments:
                continue
            edited[number] = piece = _whole(page.text, spans[number])
            if piece is None:
                continue
            if name is None or not _continues(page.text, name, piece):
                name, pieces = piece, [number]
                continue
            longer = max(name, piece, key=lambda span: span.end - span.start)
            name = replace(longer, start=min(name.start, piece.start), end=max(name.end, piece.end))
            pieces.append(number)
            for joined in pieces:
                edited[joined] = name
    whole = page.edit_entities(edited, merge=True)
    has_case = len(_CAPITALIZED.findall(page.text)) > _FEWEST_NOUNS * len(page.text.split())

    def is_junk(span: Entity) -> bool:
        is_unsure = span.label == "DIAGNOSIS" and (span.score or 1) < _SURE
        return is_unsure and not _names_a_condition(span.text, has_case)

    return whole.edit_entities(None if is_junk(span) else span for span in whole.entities or ())


def _names_a_condition(text: str, has_case: bool) -> bool:
    """A condition has a noun that is no part of the body, which "des linken Leberlappens" lacks."""
    words = re.findall(r"[^\W\d_]{2,}", text)
    nouns = (word for word in words if not (has_case and word.islower()))
    return any(_stem(noun) not in _anatomy() and not _NUMERAL.fullmatch(noun) for noun in nouns)


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(e?[ns]|e)\Z", "", word.casefold())


@cache
def _anatomy() -> frozenset[str]:
    return frozenset(_stem(part) for part in word_list("body_part"))


def _whole(text: str, span: Entity) -> Entity | None:
    if not (core := _CORE.search(text, span.start, span.end)):
        return None
    start, end = core.span()
    if span.label == "DIAGNOSIS":  # After a drug, a hyphen may lead to its form or its dose.
        if left := _LEFT.search(text, max(start - _LOOK_AROUND, 0), start):
            start = left.start()
        if right := _RIGHT.match(text, end):
            end = right.end()
    return replace(span, start=start, end=end)


def _continues(text: str, name: Entity, piece: Entity) -> bool:
    if piece.start <= name.end or text[name.end : piece.start] == "-":
        return True
    is_opened = _OPENING.fullmatch(text, name.start, piece.start)
    is_its_site = _SITE.match(text, name.end) and piece.start <= name.end + len(" in der ")
    is_its_site = is_its_site and not _names_a_condition(text[piece.start : piece.end], True)
    return name.label == "DIAGNOSIS" and bool(is_opened or is_its_site)
