"""Letting a tagger see the page: line breaks, tabs, ticked boxes, and words in capitals.

Most tokenizers drop white space, have no piece for `☒`, and shatter `VORHOFFLIMMERN`. Rules in the
tokenizer's normalizer mend that, so they are saved with it, and offsets stay those of the text.
They use only pieces that the vocabulary has, so an adapter still fits its source's embeddings.
"""

from string import ascii_uppercase

from tokenizers import Regex, Tokenizer, normalizers

from geistmed.data.view import COLUMN_GAP

# Signs that mean the same, and the stand-ins for them. The first that a vocabulary has is taken.
STAND_INS = {
    "\n\r\v\f\x85\u2028\u2029": (" · ", " ¶ ", " • ", " ; "),
    "\t": (" | ", " ~ ", " , "),
    "☒☑⊠✓✔✗✘": (" ■ ", " x "),
    "☐❏❑": (" □ ", " _ "),
    "Ø∅⌀": (" ø ", " kein "),
    "½": (" 1/2 ",),
    "¼": (" 1/4 ",),
    "¾": (" 3/4 ",),
    "\u00b5": ("\u03bc", "u"),  # the micro sign, and the Greek letter
    "²": ("2",),
    "³": ("3",),
    "≥": (">",),
    "≤": ("<",),
    "±": ("+-",),
    "↑": (" + ",),
    "↓": (" - ",),
}
CAPITALS_SIGN = "^"  # follows a word that was in capitals, so that an acronym can be told apart
SHORTEST, LONGEST = 4, 60  # letters of such a word; vocabularies know shorter ones as they are
_WORD_END = "\ue000"  # marks such a word between the rules


def sees_the_page(backend: Tokenizer) -> bool:
    """Say whether a tokenizer has the rules of `show_the_page`."""
    return (
        backend.normalizer is not None and _WORD_END in backend.normalizer.__getstate__().decode()
    )


def show_the_page(backend: Tokenizer) -> None:
    """Add a rule for each sign that the tokenizer loses, and rules for words in capitals."""
    if sees_the_page(backend):
        return
    rules = [normalizers.NFC(), *_rules_for_capitals(backend)]
    if _is_lost(backend, "\t"):
        rules.append(normalizers.Replace(Regex(rf"(?<=\S){COLUMN_GAP} *(?=\S)"), "\t"))
    for signs, stand_ins in STAND_INS.items():
        lost = "".join(sign for sign in signs if _is_lost(backend, sign))
        stand_in = next((text for text in stand_ins if not _is_lost(backend, text)), None)
        if lost and stand_in:
            windows_line_break = "\r\n|" if "\n" in lost else ""
            rules.append(normalizers.Replace(Regex(f"{windows_line_break}[{lost}]"), stand_in))
    backend.normalizer = normalizers.Sequence([*rules, *_steps(backend.normalizer)])


def _rules_for_capitals(backend: Tokenizer) -> list[normalizers.Normalizer]:
    # A rule can only put in fixed text, so each letter has its own.
    if _ids(backend, "BEFUND") == _ids(backend, "befund"):
        return [normalizers.Replace(_WORD_END, "")]
    word = rf"(?<!\p{{L}})[\p{{Lu}}ß]{{{SHORTEST},{LONGEST}}}\K(?!\p{{L}})"
    in_word = rf"(?=\p{{L}}{{0,{LONGEST}}}{_WORD_END})"
    return [
        normalizers.Replace(Regex(word), _WORD_END),
        *(
            normalizers.Replace(Regex(rf"(?<=\p{{L}}){letter}{in_word}"), letter.lower())
            for letter in f"{ascii_uppercase}ÄÖÜÉ"
        ),
        normalizers.Replace(_WORD_END, CAPITALS_SIGN if _stands_alone(backend) else ""),
    ]


def _stands_alone(backend: Tokenizer) -> bool:
    """If the sign and a comma were one piece, the comma would count as part of the word."""
    with_sign = _ids(backend, f"a{CAPITALS_SIGN}")
    return not _is_lost(backend, CAPITALS_SIGN) and all(
        _ids(backend, f"a{CAPITALS_SIGN}{following}")[: len(with_sign)] == with_sign
        for following in ".,:;)-/"
    )


def _steps(normalizer: normalizers.Normalizer | None) -> list[normalizers.Normalizer]:
    if isinstance(normalizer, normalizers.Sequence):
        return [step for index in range(len(normalizer)) for step in _steps(normalizer[index])]
    return [] if normalizer is None else [normalizer]


def _ids(backend: Tokenizer, text: str) -> list[int]:
    return backend.encode(text, add_special_tokens=False).ids


def _is_lost(backend: Tokenizer, text: str) -> bool:
    """Say whether the text reads like a space, or like a sign that no vocabulary has."""
    blank, unknown = _ids(backend, "a a"), _ids(backend, "a \U000130c0 a")
    unknown_id = [token for token in unknown if token not in blank][-1:]
    has_unknown_id = len(unknown) <= len(blank) + 2  # and does not spell such a sign in bytes
    is_unknown = has_unknown_id and bool({*unknown_id} & {*_ids(backend, f"a {text} a")})
    return _ids(backend, f"a{text}a") in (blank, _ids(backend, "aa")) or is_unknown
