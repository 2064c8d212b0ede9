"""What a word is: a run of letters and digits, or one other visible character."""

import unicodedata

# The soft hyphen and the zero-width characters, which may stand inside a word.
INVISIBLE = "\u00ad\u200b\u200c\u200d\u2060\ufeff"


def is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def is_word_character(character: str) -> bool:
    return character.isalnum() or is_mark(character) or character in INVISIBLE


def is_blank(character: str) -> bool:
    return character.isspace() or character in INVISIBLE


def trim(text: str, start: int, end: int) -> tuple[int, int]:
    """The span without blanks at its edges, and with the combining marks of its last letter."""
    while start < end and is_blank(text[start]):
        start += 1
    while start < end and is_blank(text[end - 1]):
        end -= 1
    while start < end < len(text) and is_mark(text[end]):
        end += 1
    return start, end


def cuts_a_word(text: str, start: int, end: int) -> bool:
    edges = (text[at - 1 : at + 1] for at in (start, end) if 0 < at < len(text))
    return any(all(map(is_word_character, edge)) for edge in edges)
