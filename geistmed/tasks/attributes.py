"""What is said of a span, such as that it is negated: which attributes are learned, and how."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from geistmed.data.document import Document, Entity

PREFIX = "attribute:"
# More than this is free text, such as a comment, which must not get into a model's config.
MAX_VALUES, MAX_WORDS, MAX_CHARACTERS = 20, 3, 40

Value = bool | str | None  # None for a span that lacks an attribute of several values


def attribute_values(documents: Sequence[Document]) -> dict[str, list[Value]]:
    """List each attribute's values. One that is only true or false is false where absent."""
    return _values([entity for document in documents for entity in document.entities or ()])


def _values(entities: Sequence[Entity]) -> dict[str, list[Value]]:
    values: dict[str, list[Value]] = {}
    for name in sorted({name for entity in entities for name in entity.attributes}):
        seen = {entity.attributes.get(name) for entity in entities}
        values[name] = [False, True] if seen <= {None, False, True} else sorted(seen, key=repr)
    return values


def values_by_label(documents: Sequence[Document]) -> dict[str, dict[str, list[Value]]]:
    """List for each label the attributes that its spans have, with their values."""
    by_label = defaultdict(list)
    for document in documents:
        for entity in document.entities or ():
            by_label[entity.label].append(entity)
    return {label: _values(by_label[label]) for label in sorted(by_label)}


def is_free_text(values: Sequence[Value]) -> bool:
    """Say whether an attribute has too many values, or too long ones, to be learned."""
    texts = [value for value in values if isinstance(value, str)]
    is_long = any(len(text.split()) > MAX_WORDS or len(text) > MAX_CHARACTERS for text in texts)
    return is_long or len(texts) > MAX_VALUES


def attribute_classes(values: Mapping[str, Sequence[Value]]) -> list[str]:
    """Name a model's outputs for these attributes' values."""
    pairs = ([name, value] for name in values for value in values[name])
    return [PREFIX + json.dumps(pair, ensure_ascii=False) for pair in pairs]


class Attributes:
    """A model's outputs for attributes: one for each value of each."""

    def __init__(self, class_ids: Mapping[str, int]) -> None:
        self.columns: dict[str, dict[Value, int]] = defaultdict(dict)
        for text, column in class_ids.items():
            if text.startswith(PREFIX):
                name, value = json.loads(text.removeprefix(PREFIX))
                self.columns[name][value] = column

    def targets(self, entity: Entity) -> dict[int, bool]:
        """Say for each output whether the entity has that value."""
        return {
            column: value == entity.attributes.get(name, None if None in by_value else False)
            for name, by_value in self.columns.items()
            for value, column in by_value.items()
        }

    def decode(
        self, logits: np.ndarray, allowed: Mapping[str, Sequence[Value]] | None = None
    ) -> dict[str, bool | str]:
        """Choose each attribute's value from the mean of a span's tokens' `logits`.

        `allowed` has the attributes and values of the span's label, if the model knows them.
        """
        chosen = {}
        for name, values in (self.columns if allowed is None else allowed).items():
            by_value = self.columns[name]
            # What is false among one label's spans may be absent among those of all labels.
            choices = [
                value for value in by_value if value in values or (not value and False in values)
            ]
            if (best := max(choices, key=lambda value: logits[by_value[value]])) is not None:
                chosen[name] = best
        return chosen


def stated(entity: Entity) -> list[str]:
    """Name a span's attributes that are not false, such as "negated" or "certainty=possible"."""
    pairs = sorted(entity.attributes.items())
    return [name if value is True else f"{name}={value}" for name, value in pairs if value]
