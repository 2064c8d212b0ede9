"""Matching each gold document with its prediction."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from os.path import commonprefix

from geistmed.data.document import Document
from geistmed.errors import GeistmedError, count_of


def _ids_and_texts(documents: Sequence[Document]) -> list[tuple[str, str]]:
    return sorted((document.id, document.text) for document in documents)


def align(gold: Sequence[Document], predicted: Sequence[Document]) -> list[int]:
    """Return for each gold document the index of the prediction with the very same text.

    Ids only tell copies of a text apart, since readers number the documents that have none.
    """
    keys: list[Callable[[Document], Hashable]] = [lambda document: tuple(document.texts)]
    if _ids_and_texts(gold) == _ids_and_texts(predicted):
        keys.insert(0, lambda document: (document.id, *document.texts))
    matches: dict[int, int] = {}
    for key in keys:
        unmatched, taken = defaultdict[Hashable, deque[int]](deque), set(matches.values())
        for index, document in enumerate(predicted):
            if index not in taken:
                unmatched[key(document)].append(index)
        for index, document in enumerate(gold):
            if index not in matches and (candidates := unmatched[key(document)]):
                matches[index] = candidates.popleft()

    taken = set(matches.values())
    missing = [document for index, document in enumerate(gold) if index not in matches]
    extra = [document for index, document in enumerate(predicted) if index not in taken]
    if missing or extra:
        raise GeistmedError(f"{_explain(missing, extra)} Both sides must hold the same texts.")
    return [matches[index] for index in range(len(gold))]


def _explain(missing: Sequence[Document], extra: Sequence[Document]) -> str:
    if not extra:
        lacking = count_of(len(missing), "gold document has", "gold documents have")
        return f"{lacking} no prediction, first {missing[0].origin}."
    if not missing:
        lacking = count_of(len(extra), "prediction has", "predictions have")
        return f"{lacking} no gold document, first {extra[0].origin}."
    gold = missing[0]
    prediction = next((document for document in extra if document.id == gold.id), extra[0])
    shared = len(commonprefix([gold.text, prediction.text]))  # noqa: RUF071
    where = "in the second text" if gold.text == prediction.text else f"at character {shared + 1}"
    return (
        f"{count_of(len(missing), 'gold document')} and {count_of(len(extra), 'prediction')} "
        f"have no counterpart: {gold.origin} differs from {prediction.origin} {where}."
    )
