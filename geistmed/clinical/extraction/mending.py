"""Mending a model's spans into whole names, and sorting out those that nothing bears out."""

import re
from dataclasses import replace
from functools import cache

from geistmed.clinical.ready_models.word_lists import word_list
from geistmed.data.document import Document, Entity

# The labels whose spans are names, each with the word lists that hold such names.
_LISTS = {
    "DIAGNOSIS": ("disease", "imaging_diagnosis", "complaint"),
    "DRUG": ("substance", "brand_name"),
    "MEASUREMENT": ("measured",),
}
_LOOK_AROUND = 40  # characters
# A span without the separators around it. The dot of an abbreviation such as "bds." stays.
_CORE = re.compile(r"(?s)\w(?:.*[^\s.,;:/(-])?(?:(?<![a-zäöüß]{5})\.)?")
# The other parts of a word with hyphens, such as "AV-" before "Block", or the "M." of "Morbus".
_LEFT, _RIGHT = re.compile(r"(?:(?:\w+-)+|\bM\. ?)\Z"), re.compile(r"(?:-[^\W\d]\w*)+")
# What cannot be a diagnosis by itself: an adjective, also abbreviated, or the "M." of "Morbus".
_OPENING = re.compile(r"[a-zäöüß]+\.? |M\. ?")
# A gap that keeps a condition and its site together, as in "Fraktur" and "des Radius".
_SITE = re.compile(r" (?:de[rs]|im|am|in der|an der) ")
_SURE = 0.7  # the score from which "Uterus myomatosus" stays, though its only noun is an organ
_SURE_OF_EDGES = 0.95  # the score from which a span is left as it is
_CAPITALIZED, _FEWEST_NOUNS = re.compile(r"\b[A-ZÄÖÜ][a-zäöü]"), 0.1  # a share of the words
# The `gap` after a noun or a side, at which another condition begins.
_NEXT_CONDITION = re.compile(
    r"(?:[A-ZÄÖÜ]\w{5,}|\b(?:bds|links|rechts))(?P<gap>\.? *\n+|\. | bei )(?=[A-ZÄÖÜ])"
)
_DECIMAL = re.compile(r"(?<![\d.,])\d+[.,]\d+(?![.,]?\d)")
# The start of a site whose noun the span lacks, as in "Erguss im linken".
_DANGLING = re.compile(r"(?: (?:de[mnrs]|i[mn]|am|an|mit|und|(?:link|recht)en))+\Z")
_NUMERAL = re.compile("[IVX]+|Grad")


def mended(page: Document) -> Document:
    """Return the prediction with whole names. Pieces become one span, and bare anatomy goes."""
    parted = [_parts(page.text, span) for span in page.entities or ()]
    page = page.edit_entities(
        [*(one[0] for one in parted), *(p for one in parted for p in one[1:])]
    )
    spans = page.entities or ()
    edited: list[Entity | None] = [_whole_number(page.text, span) for span in spans]
    for label in _LISTS:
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
            start, end = min(name.start, piece.start), max(name.end, piece.end)
            name = replace(longer, start=start, end=end, score=max(_score(name), _score(piece)))
            pieces.append(number)
            for joined in pieces:
                edited[joined] = name
    whole = page.edit_entities(edited, merge=True)
    has_case = len(_CAPITALIZED.findall(page.text)) > _FEWEST_NOUNS * len(page.text.split())

    def is_junk(span: Entity) -> bool:
        is_unsure = span.label == "DIAGNOSIS" and _score(span) < _SURE
        return is_unsure and not _names_a_condition(span.text, has_case)

    return whole.edit_entities(None if is_junk(span) else span for span in whole.entities or ())


def confirmed(page: Document, least_score: float) -> Document:
    """Keep a span below the model's threshold only if it has a code, or is a name that we know.

    Text that is unlike the model's own lowers its scores, but not what such a second source says.
    """

    def is_kept(span: Entity) -> bool:
        is_known = _spelling(span.text) in _known_names(span.label)
        return _score(span) >= least_score or bool(span.code) or is_known

    return page.edit_entities(span if is_kept(span) else None for span in page.entities or ())


def _score(span: Entity) -> float:
    return 1.0 if span.score is None else span.score


def _spelling(name: str) -> str:
    return " ".join(map(_stem, name.split()))


@cache
def _known_names(label: str) -> frozenset[str]:
    return frozenset(_spelling(name) for one in _LISTS.get(label, ()) for name in word_list(one))


def _names_a_condition(text: str, has_case: bool) -> bool:
    # A condition has a noun that is no part of the body, which "des linken Leberlappens" lacks.
    words = re.findall(r"[^\W\d_]{2,}", text)
    nouns = (word for word in words if not (has_case and word.islower()))
    return any(_stem(noun) not in _anatomy() and not _NUMERAL.fullmatch(noun) for noun in nouns)


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(e?[ns]|e)\Z", "", word.casefold())


@cache
def _anatomy() -> frozenset[str]:
    return frozenset(_stem(part) for part in word_list("body_part"))


def _parts(text: str, span: Entity) -> list[Entity]:
    """Part a diagnosis that runs on into the next line, sentence or condition."""
    if span.label != "DIAGNOSIS" or span.fragments or _score(span) >= _SURE_OF_EDGES:
        return [span]
    gaps = _NEXT_CONDITION.finditer(text, span.start, span.end)
    edges = [span.start, *(edge for gap in gaps for edge in gap.span("gap")), span.end]
    return [replace(span, start=a, end=b) for a, b in zip(edges[::2], edges[1::2], strict=True)]


def _whole_number(text: str, span: Entity) -> Entity:
    # A dose or value that began or ended within "2,5" would be another number.
    if span.label not in ("DOSE", "VALUE") or span.fragments:
        return span
    start, end = span.start, span.end
    for number in _DECIMAL.finditer(text, max(start - _LOOK_AROUND, 0), end + _LOOK_AROUND):
        if number.start() < end and start < number.end():
            start, end = min(start, number.start()), max(end, number.end())
    return replace(span, start=start, end=end)


def _whole(text: str, span: Entity) -> Entity | None:
    if _score(span) >= _SURE_OF_EDGES:
        return span
    dangling = _DANGLING.search(text, span.start, span.end)
    if not (core := _CORE.search(text, span.start, dangling.start() if dangling else span.end)):
        return None
    start, end = core.span()
    if span.label == "DIAGNOSIS":  # After a drug, a hyphen may lead to its form or its dose.
        if left := _LEFT.search(text, max(start - _LOOK_AROUND, 0), start):
            start = left.start()
        if right := _RIGHT.match(text, end):
            end = right.end()
    return replace(span, start=start, end=end)


def _continues(text: str, name: Entity, piece: Entity) -> bool:
    if min(_score(name), _score(piece)) >= _SURE_OF_EDGES:
        return False
    if piece.start <= name.end or text[name.end : piece.start] == "-":
        return True
    is_opened = _OPENING.fullmatch(text, name.start, piece.start)
    is_its_site = _SITE.match(text, name.end) and piece.start <= name.end + len(" in der ")
    is_its_site = is_its_site and not _names_a_condition(text[piece.start : piece.end], True)
    return name.label == "DIAGNOSIS" and bool(is_opened or is_its_site)
