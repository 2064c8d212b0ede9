"""Documents as the rows of a table, in which a list or an object is a cell of JSON."""

import json
import tempfile
from collections.abc import Iterable, Iterator

from geistmed.data.document import Document
from geistmed.data.layout.columns import meta_columns

FIRST = ("id", "text", "text_pair", "label", "labels", "entities")
LAST = ("scores", "evidence")


def cells_of(document: Document) -> dict[str, str]:
    fields = document.to_dict()
    fields |= meta_columns(fields.pop("meta", {}))
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in fields.items()
    }


def table_of(documents: Iterable[Document]) -> Iterator[list[str]]:
    """The header, then the rows. They wait in a nameless file until all columns are known."""
    seen = dict.fromkeys(("id", "text"))
    with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
        for cells in map(cells_of, documents):
            seen |= dict.fromkeys(cells)
            waiting.write(json.dumps(cells) + "\n")
        names = [name for name in FIRST if name in seen]
        names += sorted((name for name in seen if name not in FIRST), key=LAST.__contains__)
        yield names
        waiting.seek(0)
        for cells in map(json.loads, waiting):
            yield [cells.get(name, "") for name in names]
