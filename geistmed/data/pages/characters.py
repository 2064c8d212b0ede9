"""Characters whose meaning depends on their font or position, spelled as plain Unicode."""

import logging
import re
import unicodedata
from functools import cache

from geistmed.errors import GeistmedError, count_of

log = logging.getLogger(__name__)

UNKNOWN = "\ufffd"
NEEDS_OCR = "A scan needs OCR first, such as `ocrmypdf --redo-ocr` gives."
_RETYPE = "Type them in an ordinary font."
# With fewer letters than these, a page with a small or a large picture has no text of its own.
STAMP_LETTERS, CAPTION_LETTERS = 10, 200

_SYMBOL_FONT = re.compile(r"(?:open|star)?(symbol)(?:mt)?|(webdings|wingdings[23]?)(?:regular)?")
PRIVATE_USE = re.compile("[\ue000-\uf8ff]")
# Symbol fonts have many shapes of one sign. Most are rare characters that no tokenizer knows.
_USUAL_SIGNS = {
    r"GREEK SMALL LETTER MU": "\N{MICRO SIGN}",
    r".*WHITE SQUARE": "☐",
    r"BALLOT BOX WITH .*X|X IN A RECTANGLE BOX": "☒",
    r"BALLOT BOX WITH .*CHECK": "☑",
    r".*CHECK MARK": "✓",
    r"BALLOT .*X": "✗",
    r"WIDE-HEADED RIGHTWARDS .*ARROW": "→",
    r"WIDE-HEADED LEFTWARDS .*ARROW": "←",
    r"WIDE-HEADED UPWARDS .*ARROW": "↑",
    r"WIDE-HEADED DOWNWARDS .*ARROW": "↓",
}
_SCRIPT_CHARACTERS = "0123456789+-\N{MINUS SIGN}\N{EN DASH}=()"
_RAISED = str.maketrans(_SCRIPT_CHARACTERS, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾")
_LOWERED = str.maketrans(_SCRIPT_CHARACTERS, "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₌₍₎")


def check_box(is_ticked: bool) -> str:
    return "☒" if is_ticked else "☐"


def _usual_sign(character: str) -> str:
    name = unicodedata.name(character, "")
    usual = (sign for pattern, sign in _USUAL_SIGNS.items() if re.fullmatch(pattern, name))
    return next(usual, character)


@cache
def _symbol_table(font: str) -> dict[int, str]:
    """Map a symbol font's codes, also as Word's private characters, to what they show."""
    if not (match := _SYMBOL_FONT.fullmatch(re.sub(r"[\s,-]", "", font.lower()))):
        return {}
    from mammoth.docx.dingbats import dingbats

    family = match[1] or match[2]
    # LibreOffice's OpenSymbol is a Unicode font that has Symbol's private characters as well.
    offsets = [0xF000] if match[0].startswith(("open", "star")) else [0, 0xF000]
    return {
        offset + code: _usual_sign(chr(shown))
        for (name, code), shown in dingbats.items()
        if name.lower().replace(" ", "") == family
        for offset in offsets
    }


def in_font(text: str, font: str) -> str:
    """Return what `text` shows in a font: `m` is `µ` in Symbol, and stays `m` in Arial."""
    return text.translate(table) if (table := _symbol_table(font)) else text


def as_script(text: str, is_raised: bool) -> str:
    """Spell a superscript or subscript so that it does not merge with a number before it."""
    core = text.strip()
    if set(core) <= set(_SCRIPT_CHARACTERS):
        return text.translate(_RAISED if is_raised else _LOWERED)
    if is_raised and any(map(str.isalnum, core)):
        return text.replace(core, f"^{core}")
    return text  # `HbA1c` and `®` are written like this anyway


def checked(text: str, struck: int, where: str, remedy: str = _RETYPE) -> str:
    """Warn of the `struck` characters that a text lacks, and check those of unknown meaning.

    One in a word is refused, with the `remedy`. One that stands alone is an icon.
    """
    if struck:
        are = count_of(struck, "struck-through character is", "struck-through characters are")
        log.warning("%s: %s left out.", where, are)
    text = PRIVATE_USE.sub(UNKNOWN, text)
    if UNKNOWN not in text:
        return text
    if word := next((word for word in text.split() if UNKNOWN in word and word[1:]), None):
        raise GeistmedError(
            f"{where} has a font that does not say what its characters are, as in "
            f"'{word[:30]}'. {remedy}"
        )
    log.warning("%s: a symbol of unknown meaning is read as %s.", where, UNKNOWN)
    return text


def count_letters(text: str) -> int:
    return sum(map(str.isalpha, text))
