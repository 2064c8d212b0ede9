"""JSON Lines."""

import json
from collections.abc import Iterator
from pathlib import Path

from geistmed.data.document import Document, Entity


def JSONL(file: Path) -> Iterator[Document]:
    with file.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                row = json.loads(line)
                spans = row.get("entities")
                yield Document(
                    str(row.get("id", number)),
                    row["text"],
                    row.get("text_pair"),
                    None if spans is None else tuple(Entity(**span) for span in spans),
                    row.get("label"),
                    tuple(row["labels"]) if "labels" in row else None,
                    origin=f"{file}, line {number}",
                )
