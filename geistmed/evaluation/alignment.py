"""Which prediction belongs to which gold document."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from os.path import commonprefix

from geistmed.data.document import Document
from geistmed.errors import GeistmedError


def align(gold: Sequence[Document], predicted: Sequence[Document]) -> list[int]:
    """For each gold document, the place of its prediction: the one with the very same text.

    Ids only tell copies of a text apart, since readers number documents that have none.
    """
    found: dict[int, int] = {}
    keys: list[Callable[[Document], Hashable]] = [lambda one: (one.text, one.text_pair)]
    if sorted((x.id, x.text) for x in gold) == sorted((x.id, x.text) for x in predicted):
        keys.insert(0, lambda one: (one.id, one.text, one.text_pair))
    for key in keys:
        free, taken = defaultdict[Hashable, deque[int]](deque), set(found.values())
        for place, document in enumerate(predicted):
            if place not in taken:
                free[key(document)].append(place)
        for place, document in enumerate(gold):
            if place not in found and (places := free[key(document)]):
                found[place] = places.popleft()

    taken = set(found.values())
    missing = [document for place, document in enumerate(gold) if place not in found]
    extra = [document for place, document in enumerate(predicted) if place not in taken]
    if missing or extra:
        raise GeistmedError(f"{_explain(missing, extra)} Both files must hold the same texts.")
    return [found[place] for place in range(len(gold))]


def _explain(missing: Sequence[Document], extra: Sequence[Document]) -> str:
    if not extra:
        return f"{len(missing)} gold documents have no prediction, first {missing[0].origin}."
    if not missing:
        return f"{len(extra)} predictions have no gold document, first {extra[0].origin}."
    first = missing[0]
    other = next((document for document in extra if document.id == first.id), extra[0])
    place = len(commonprefix([first.text, other.text]))  # noqa: RUF071
    where = "in the second text" if first.text == other.text else f"at character {place + 1}"
    return (
        f"{len(missing)} gold documents and {len(extra)} predictions have no counterpart: "
        f"{first.origin} differs from {other.origin} {where}."
    )
