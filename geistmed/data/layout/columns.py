"""Which column, or which key of a record, holds what."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from geistmed.data.formats import Annotation, ReadSettings, wanted_field
from geistmed.errors import GeistmedError

_LABEL = ("label", "labels", "gold_label", "class", "category", "klasse", "kategorie")

# The usual names, the likeliest first.
NAMES = {
    "id": ("id", "doc_id", "document_id"),
    "text": ("text", "premise", "sentence1", "sentence", "prämisse", "satz"),
    "text_pair": ("text_pair", "hypothesis", "sentence2", "hypothese"),
    "entities": ("entities", "spans", "label", "labels"),
    "label": _LABEL,
    "labels": ("labels", *_LABEL),
    "tokens": ("tokens", "words"),
    "tags": ("ner_tags", "tags", "ner", "labels", "label"),
    "scores": ("scores",),
    "evidence": ("evidence",),
}
_ANNOTATION_KEYS = {"entities", "spans", "label", "labels"}
_SENTENCE = re.compile(r"(\S+\s+){3,}\S+[.!]")  # a question may head a form's column
MAX_NAME_CHARACTERS = 60
MAX_TITLE_ROWS = 20  # above a header
META = "meta."  # before the name of one of the user's columns that we would take for our own

Row = list[str]


@dataclass(frozen=True)
class Columns:
    """The place of each role's column in a row, from 0, or None if there is no such column."""

    names: tuple[str, ...]  # empty strings without a header
    id: int | None = None
    text: int | None = None
    text_pair: int | None = None
    entities: int | None = None
    label: int | None = None
    labels: int | None = None
    tokens: int | None = None
    tags: int | None = None
    scores: int | None = None
    evidence: int | None = None
    group: int | None = None
    flags: tuple[int, ...] = ()  # a column for each label, which holds 1 or x where it applies

    @property
    def free(self) -> list[int]:
        """The places of the columns that have no role yet."""
        taken = {getattr(self, role) for role in (*NAMES, "group")}
        places = (place for place, name in enumerate(self.names) if not name.startswith(META))
        return [place for place in places if place not in taken]

    @property
    def is_tagged(self) -> bool:
        return self.tokens is not None and self.tags is not None

    def holds(self, field: str) -> bool:
        """Say whether a document's field can be read, from one column or from several."""
        is_spread = self.is_tagged if field == "entities" else bool(self.flags)
        return is_spread or getattr(self, field) is not None

    def with_flags(self, places: Sequence[int]) -> "Columns":
        """Take these columns for one label each, if there are several and they have names."""
        return replace(self, flags=tuple(places)) if any(self.names) and len(places) > 1 else self


@lru_cache(maxsize=64)
def meta_places(columns: Columns, field: str | None) -> list[tuple[str, int]]:
    """List the name, or else the number, and the place of each column that goes into `meta`."""
    roles = ["text", "text_pair", "scores", "evidence", *filter(None, [field])]
    roles += ["tokens", "tags"] if columns.is_tagged or columns.text is None else []
    used = {*(getattr(columns, role) for role in roles), *columns.flags}
    places = []
    for place, name in enumerate(columns.names):
        is_plain_id = place == columns.id and is_usual_name(name)
        is_read = place in used or fold(name) in _ANNOTATION_KEYS or is_plain_id
        if place == columns.group or not is_read:
            places.append((name.removeprefix(META) or str(place + 1), place))
    return places


def fold(name: str) -> str:
    """Normalise a column's name, so that `Text Pair`, ` text-pair` and `TEXT_PAIR` are equal."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def listed(names: Sequence[str]) -> str:
    """Return a sentence that names the columns, for a message."""
    if not any(names):
        return f"There is no header, and the columns have the numbers 1 to {len(names)}."
    return f"The columns are: {', '.join(name[:40] for name in names[:20] if name)}."


def find_column(given: str, names: Sequence[str], where: str) -> int:
    """Return the place of a column that is given by name, in any case, or by number from 1."""
    given, folded = str(given), [fold(name) for name in names]
    if given.strip() and fold(given) in folded:
        return names.index(given) if given in names else folded.index(fold(given))
    if given.isdecimal() and 1 <= int(given) <= len(names):
        return int(given) - 1
    raise GeistmedError(f"{where}: there is no column '{given}'. {listed(names)}")


def named_columns(
    names: Sequence[str], settings: ReadSettings, annotation: Annotation | None, where: str
) -> Columns:
    """Find the columns that the user chose, and those that have a usual name."""
    folded, field = [fold(name) for name in names], wanted_field(annotation)
    chosen: dict[str, Any] = {}
    if settings.text_column is not None:
        chosen["text"] = find_column(settings.text_column, names, where)
    if settings.label_column is not None and annotation is not None:
        place = find_column(settings.label_column, names, where)
        roles = ("entities", "tags") if field == "entities" else (field or "label",)
        chosen |= dict.fromkeys(roles, place)
    if (group := settings.group_column) is not None and fold(group) in folded:
        chosen["group"] = folded.index(fold(group))
    elif group is not None and group.isdecimal() and 0 < int(group) <= len(names):
        chosen["group"] = int(group) - 1
    free = {name: place for place, name in enumerate(folded) if place not in chosen.values()}
    recognised: dict[str, Any] = {}
    for role, usual_names in NAMES.items():
        name = next((usual for usual in usual_names if usual in free), None)
        if name and role not in chosen:
            recognised[role] = free[name]
            if folded.count(name) > 1 and role in ("text", field):
                raise GeistmedError(
                    f"{where}: two columns are called '{names[free[name]]}'. Give the number of "
                    f"one as --{'text' if role == 'text' else 'label'}-column."
                )
    return Columns(tuple(names), **recognised | chosen)


def is_usual_name(name: str) -> bool:
    return any(fold(name) in usual for usual in NAMES.values())


def is_header(row: Sequence[str]) -> bool:
    """Say whether one cell is a usual name for a text or its label, and none is a text."""
    if any(len(cell) > MAX_NAME_CHARACTERS or _SENTENCE.fullmatch(cell) for cell in row):
        return False
    names = {fold(cell) for cell in row} - {""}
    if len(row) == 1:
        return names == {"text"}
    return not names.isdisjoint((*NAMES["text"], *NAMES["tokens"], "label", "labels", "entities"))


def meta_columns(meta: Mapping[str, Any]) -> dict[str, Any]:
    """Name a document's `meta` for a flat record, so that each column reads back as `meta`."""
    return {
        (META if is_usual_name(name) or name.startswith("meta") else "") + name: value
        for name, value in meta.items()
    }
