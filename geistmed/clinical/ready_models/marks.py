"""The shipped letters, which are model-written and model-labelled, and the marks in their files.

A line `---` separates the letters of a file. A mark is `[text](LABEL)`, and belongs to one of two
layers: identifiers, or findings. After a finding's label may follow `negative`, `speculated` and
`family`. A dose or frequency belongs to the drug before it, or with `next` to the drug after it.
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
    "findings": ("DRUG", "DOSE", "FREQUENCY", "DIAGNOSIS"),
}
_ATTRIBUTES: dict[str, dict[str, bool | str]] = {
    "negative": {"factuality": "negative"},
    "speculated": {"factuality": "speculated"},
    "family": {"family": True},
    "next": {},
}
_MARK = re.compile(r"\[([^\[\]]+)\]\(([A-Z_]+(?: [a-z]+)*)\)")


def example_letters(layer: str = "deid") -> list[Document]:
    """Returns the German clinical letters that come with geistmed, as labelled documents.

        letters = example_letters("findings")
        letters[0].entities[0].label  # "DIAGNOSIS"

    The letters are model-written and model-labelled, and their people are invented.

    Args:
        layer: Which labels the letters carry. `deid` gives names, dates, places and other
            identifiers. `findings` gives diagnoses with their attributes, and drugs with
            relations to their doses and frequencies.
    """
    if layer not in LAYERS:
        raise GeistmedError(f"The letters have no layer '{layer}'. Choose from {listed(LAYERS)}.")
    return [parse_letter(name, marked, layer) for name, marked in marked_letters()]


def marked_letters() -> Iterator[tuple[str, str]]:
    """Yields the id of each shipped letter, and its text with the marks."""
    folder = files("geistmed.clinical.ready_models").joinpath("letters")
    for name in sorted(file.name for file in folder.iterdir() if file.name.endswith(".txt")):
        letters = folder.joinpath(name).read_text("utf-8").split("\n---\n")
        for number, marked in enumerate(letters, 1):
            yield f"{name.removesuffix('.txt')}-{number}", marked.strip()


def parse_letter(name: str, marked: str, layer: str) -> Document:
    """Returns a letter's plain text, with the marks of one layer as entities and relations."""
    text, *parts = _MARK.split(marked)
    entities: list[Entity] = []
    looks_ahead: list[bool] = []
    for mention, tag, following in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        label, *flags = tag.split()
        if not any(label in labels for labels in LAYERS.values()) or flags - _ATTRIBUTES.keys():
            raise ValueError(f"The letter {name} has the unknown mark '{tag}'.")
        if label in LAYERS[layer]:
            attributes = {key: value for flag in flags for key, value in _ATTRIBUTES[flag].items()}
            end = len(text) + len(mention)
            entities.append(Entity(len(text), end, label, attributes=attributes))
            looks_ahead.append("next" in flags)
        text += mention + following
    relations = tuple(_drug_relations(name, entities, looks_ahead))
    return Document(name, text, entities=tuple(entities), relations=relations)


def _drug_relations(
    name: str, entities: Sequence[Entity], looks_ahead: Sequence[bool]
) -> Iterator[Relation]:
    drugs = [index for index, entity in enumerate(entities) if entity.label == "DRUG"]
    for index, entity in enumerate(entities):
        if entity.label not in ("DOSE", "FREQUENCY"):
            continue
        if looks_ahead[index]:
            drug = min((drug for drug in drugs if drug > index), default=None)
        else:
            drug = max((drug for drug in drugs if drug < index), default=None)
        if drug is None:
            raise ValueError(f"The letter {name} has a {entity.label} that belongs to no drug.")
        yield Relation(entity.label.lower(), head=drug, tail=index)
