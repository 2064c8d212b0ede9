"""The shipped letters, which are model-written and model-labelled, and the marks in their files.

`letters/README.md` explains the marks. Each belongs to one of two layers: identifiers, or findings.
"""

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files

from geistmed.data.document import Document, Entity, Relation
from geistmed.errors import GeistmedError, listed

LAYERS = {
    "deid": (
        *("NAME_PATIENT", "NAME_DOCTOR", "NAME_RELATIVE", "NAME_TITLE", "NAME_USERNAME"),
        *("DATE", "AGE", "ID", "PROFESSION"),
        *("CONTACT_PHONE", "CONTACT_FAX", "CONTACT_EMAIL", "CONTACT_URL"),
        *("LOCATION_STREET", "LOCATION_ZIP", "LOCATION_CITY", "LOCATION_COUNTRY"),
        *("LOCATION_HOSPITAL", "LOCATION_ORGANIZATION"),
    ),
    "findings": ("DRUG", "DOSE", "FREQUENCY", "DIAGNOSIS", "MEASUREMENT", "VALUE"),
}
# The attributes that each flag of a label gives. A later flag's overrule an earlier one's.
_FLAGS: dict[str, dict[str, dict[str, bool | str]]] = {
    "DIAGNOSIS": {
        "": {"status": "present"},
        "past": {"status": "past"},
        "speculated": {"status": "suspected", "factuality": "speculated"},
        "negative": {"status": "absent", "factuality": "negative"},
        "hypothetical": {"status": "hypothetical"},
        "family": {"status": "family", "family": True},
    },
    "DRUG": {
        "": {"status": "current"},
        **{status: {"status": status} for status in ("stopped", "given", "allergy", "not_taken")},
        **{place: {"medication_list": place} for place in ("admission", "discharge")},
    },
}
_HEADS = {"DOSE": "DRUG", "FREQUENCY": "DRUG", "VALUE": "MEASUREMENT"}  # what each belongs to
_MARK = re.compile(r"\[([^\[\]]+)\]\(([A-Z_]+(?: [a-z_]+| [+-]\d)*)\)")


def example_letters(layer: str = "deid") -> list[Document]:
    """Return the German clinical letters that come with geistmed, as labelled documents.

        letters = example_letters("findings")
        letters[0].entities[0].label  # "DIAGNOSIS"

    The letters are model-written and model-labelled, and their people are invented.

    Args:
        layer: Which labels the letters carry. `deid` gives names, dates, places and other
            identifiers. `findings` gives diagnoses and drugs with their statuses, the drugs' doses
            and frequencies, and measurements with their values.
    """
    if layer not in LAYERS:
        raise GeistmedError(f"The letters have no layer '{layer}'. Choose from {listed(LAYERS)}.")
    return [parse_letter(name, marked, layer) for name, marked in marked_letters()]


def marked_letters() -> Iterator[tuple[str, str]]:
    """Yield the id of each shipped letter, and its text with the marks."""
    folder = files("geistmed.clinical.ready_models").joinpath("letters")
    for name in sorted(file.name for file in folder.iterdir() if file.name.endswith(".txt")):
        letters = folder.joinpath(name).read_text("utf-8").split("\n---\n")
        for number, marked in enumerate(letters, 1):
            yield f"{name.removesuffix('.txt')}-{number}", marked.strip()


def parse_letter(name: str, marked: str, layer: str) -> Document:
    """Return a letter's plain text, with the marks of one layer as entities and relations."""
    text, *parts = _MARK.split(marked)
    entities: list[Entity] = []
    flags_of_entities: list[list[str]] = []
    for mention, tag, following in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        label, *flags = tag.split()
        if not _is_known(label, flags):
            raise ValueError(f"The letter {name} has the unknown mark '{tag}'.")
        if label in LAYERS[layer]:
            attributes: dict[str, bool | str] = {}
            for flag, given in _FLAGS.get(label, {}).items():
                attributes |= given if flag in ("", *flags) else {}
            entities.append(
                Entity(len(text), len(text) + len(mention), label, attributes=attributes)
            )
            flags_of_entities.append(flags)
        text += mention + following
    relations = tuple(_relations(name, entities, flags_of_entities))
    return Document(name, text, entities=tuple(entities), relations=relations)


def _is_known(label: str, flags: Sequence[str]) -> bool:
    if label in _HEADS:
        return all(re.fullmatch("next|[+-][1-9]", flag) for flag in flags)
    is_label = any(label in labels for labels in LAYERS.values())
    return is_label and set(flags) <= _FLAGS.get(label, {}).keys()


def _relations(
    name: str, entities: Sequence[Entity], flags_of_entities: Sequence[Sequence[str]]
) -> Iterator[Relation]:
    for tail, (entity, flags) in enumerate(zip(entities, flags_of_entities, strict=True)):
        if entity.label not in _HEADS:
            continue
        heads = [head for head, other in enumerate(entities) if other.label == _HEADS[entity.label]]
        before = sum(head < tail for head in heads)
        for step in [1 if flag == "next" else int(flag) for flag in flags] or [-1]:
            place = before + step - (step > 0)
            if not 0 <= place < len(heads):
                raise ValueError(f"The letter {name} has a {entity.label} that belongs to nothing.")
            yield Relation(entity.label.lower(), head=heads[place], tail=tail)
