"""What a writer supplies, and the settings that it is given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from geistmed.data.document import Document

ENTITY_PARTS = ("fragments", "attributes", "code", "code_system", "candidates")
# All that a document can have besides its id and its text.
PARTS = frozenset(
    ("text_pair", "entities", "relations", "label", "labels", "scores", "evidence", "meta")
).union(ENTITY_PARTS)


@dataclass(frozen=True, kw_only=True)
class WriteSettings:
    """How to write documents. The settings of every command that writes them inherit from this.

        WriteSettings(out_format="csv", rows="entities")

    Attributes:
        out_format: jsonl, csv, tsv, excel, brat, cas or label-studio. By default the output's
            ending chooses it.
        cas_layer: For cas, the layer and feature that hold the labels, as LAYER.FEATURE. By
            default they go to INCEpTION's layer for named entities.
        rows: What a row is in CSV and Excel: documents or entities.
    """

    out_format: str | None = None
    cas_layer: str | None = None
    rows: str = "documents"


@dataclass(frozen=True, kw_only=True)
class Writer:
    """How a format is written.

        def write(documents, stream, settings):
            for document in documents:
                stream.write(f"__label__{document.label} {' '.join(document.text.split())}\\n")

        Writer(write=write, suffixes=(".ft",), holds=frozenset({"label"}))

    Attributes:
        write: Takes the documents as a stream, a place, and the `WriteSettings`. The place is a
            text stream, whose `buffer` takes bytes, or for a `folder` the path of an empty one.
        suffixes: The endings that choose this format where `--out-format` is not given.
        folder: The output is a folder of files.
        holds: Those of `PARTS` that the format keeps. The user is told of any other that is lost.
        check_settings: Refuses `WriteSettings` that the format cannot follow, before any long work.
        is_table: The writer follows `WriteSettings.rows`.
        companion: The ending of a second file, which sets up the tool that opens the first.
            `write` then returns that file's text.
    """

    write: Callable[[Iterable[Document], Any, WriteSettings], Any]
    suffixes: tuple[str, ...] = ()
    folder: bool = False
    holds: frozenset[str] = PARTS
    check_settings: Callable[[WriteSettings], object] = lambda settings: None
    is_table: bool = False
    companion: str = ""
