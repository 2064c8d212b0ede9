"""CoNLL-U: a sentence is a document, and its entities are tags in the last column."""

import re
from collections.abc import Iterator
from typing import Any

from geistmed.data.document import Document
from geistmed.data.formats import Annotation, Format, Read, ReadSettings, wanted_field
from geistmed.data.spans import TAG, check_tag, tagged_entities, token_spans
from geistmed.data.streams import File, head, open_text, suffix_of
from geistmed.errors import GeistmedError, require_extra

OWN_SUFFIXES = (".conllu", ".conllup")
_FIRST_WORD = re.compile(r"^1\t(?:[^\t\n]+\t){5}(?:\d+|_)(?:\t[^\t\n]+){3}$", re.MULTILINE)


def _tag(word: Any, key: str | None) -> str:
    """Return a word's entity tag from its last column, or from a column of CoNLL-U Plus.

    Without a `key` such as `name`, `NE` or `ner`, the first value that is a tag counts.
    """
    extra_columns = {name: word[name] for name in word if ":" in name or name in ("ner", "ne")}
    fields = (word.get("misc") or {}) | extra_columns
    if key is not None:
        tag = {name.lower(): value for name, value in fields.items()}.get(key.lower())
        return "O" if tag in (None, "_") else check_tag(tag)
    values = (value or name for name, value in fields.items())
    return next((value for value in values if value != "O" and TAG.fullmatch(value)), "O")


def _document(sentence: Any, key: str | None, is_tagged: bool, origin: str) -> Document:
    tokens: list[str] = []
    tags: list[str] = []
    spaced, last_id = "", 0
    for word in sentence:
        # An id is a number, a range such as 3-4, or one such as 3.1 for a word that is implied.
        first, sign, last = word["id"] if isinstance(word["id"], tuple) else (word["id"], "-", 0)
        if sign != "-":
            continue
        if first > last_id:  # "zum" stands in the text, and not its "zu" and "dem"
            tokens.append(word["form"])
            tags.append(_tag(word, key))
            has_space = (word.get("misc") or {}).get("SpaceAfter") != "No"
            spaced += word["form"] + (" " if has_space else "")
            last_id = last or first
        elif tags[-1] == "O":
            tags[-1] = _tag(word, key)
    text = sentence.metadata.get("text") or ""
    text = text if "".join(text.split()) == "".join(spaced.split()) else spaced.rstrip()
    entities = tuple(tagged_entities(token_spans(tokens, text), tags)) if is_tagged else None
    return Document(sentence.metadata.get("sent_id") or "", text, entities=entities, origin=origin)


def _read(file: File, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Read]:
    require_extra("annotation", "conllu")
    from conllu import parse_incr
    from conllu.exceptions import ParseException
    from conllu.parser import DEFAULT_FIELDS

    is_tagged = bool(re.search(r"[\t=|][BISU]-\w", head(file)))
    if wanted_field(annotation) == "entities" and not is_tagged:
        raise GeistmedError(f"{file} has no entity tags, such as `name=B-PER` in its last column.")
    declared = re.match(r"#\s*global\.columns\s*=(.*)", head(file))
    columns = declared[1].lower().split() if declared else DEFAULT_FIELDS
    key = settings.label_column if annotation else None
    number = 0
    try:
        with open_text(file) as stream:
            for number, sentence in enumerate(filter(None, parse_incr(stream, columns)), 1):
                yield _document(sentence, key, is_tagged, f"{file}, sentence {number}")
    except (ParseException, KeyError, TypeError, IndexError) as error:
        raise GeistmedError(
            f"{file}, after sentence {number}: this is no CoNLL-U ({error}). Repair the sentence."
        ) from error


def _recognises(file: File, settings: ReadSettings, annotation: Annotation | None) -> bool:
    top = head(file)[:5000].replace("\r", "")
    return suffix_of(file) in OWN_SUFFIXES or (top[:1] in "#1" and bool(_FIRST_WORD.search(top)))


CONLLU = Format(read=_read, suffixes=(*OWN_SUFFIXES, ".conll", ".txt", ""), recognises=_recognises)
