"""Relations from the `relations` key of a record, as geistmed or doccano writes it."""

from collections.abc import Mapping, Sequence
from typing import Any

from geistmed.data.document import Relation
from geistmed.data.spans import label_name, score_of, shown, whole_number
from geistmed.errors import GeistmedError

_BY_INDEX, _BY_ID = ("head", "tail"), ("from_id", "to_id")


def is_relation_list(items: Any) -> bool:
    """Tell relations from a user's column of the same name, which travels on as `meta`."""
    if not isinstance(items, list):
        return False
    return not items or any(
        isinstance(item, Mapping) and isinstance(item.get(key), int | float | str)
        for item in items
        for key in ("tail", "to_id")
    )


def _read_relation(item: Any, index_of_id: Mapping[Any, int]) -> Relation:
    try:
        if item.get("from_id") is None:
            head, tail = (whole_number(item[key]) for key in _BY_INDEX)
        else:
            head, tail = (index_of_id[item[key]] for key in _BY_ID)
        label = item["type"] if item.get("label") is None else item["label"]
        if not isinstance(label, str | int) or not str(label).strip():
            raise ValueError
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise GeistmedError(
            f"{shown(item)} is no relation between two of the document's entities. Write "
            '{"label": "dose", "head": 0, "tail": 1}, with indices in its list of entities.'
        ) from None
    return Relation(label_name(str(label)), head, tail, score_of(item))


def read_relations(items: Sequence[Any], spans: Sequence[Any]) -> tuple[Relation, ...]:
    """Read relations that refer to the record's `spans` by index or, as doccano's do, by id."""
    index_of_id = {
        span["id"]: index
        for index, span in enumerate(spans)
        if isinstance(span, Mapping) and isinstance(span.get("id"), int | str)
    }
    return tuple(_read_relation(item, index_of_id) for item in items)
