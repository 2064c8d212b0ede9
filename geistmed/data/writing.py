"""The one way out for documents."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from geistmed import plugins
from geistmed.claims import claim_file, claim_folder, is_empty
from geistmed.data.detection import named_format
from geistmed.data.document import Document
from geistmed.data.formats import Writer, WriteSettings
from geistmed.data.streams import COMPRESSIONS
from geistmed.errors import GeistmedError
from geistmed.outputs import PathLike, staged_file, staged_folder

log = logging.getLogger(__name__)

# JSON Lines under such a name would be read back as something else.
_UNWRITTEN = (*COMPRESSIONS, ".zip", ".parquet", ".arrow", ".xls", ".xlsm", ".xmi", ".ann")


def _parts(document: Document) -> set[str]:
    entities = document.entities or ()
    names = ("text_pair", "entities", "label", "labels", "scores", "evidence", "meta")
    parts = {name for name in names if getattr(document, name)}
    parts |= {name for name in ("fragments", "attributes") for x in entities if getattr(x, name)}
    return parts | {"scores" for entity in entities if entity.score is not None}


def _choose(out: Path, wanted: str | None) -> tuple[str, Writer]:
    writers = {name: x.writer for name, x in plugins.load_all("formats").items() if x.writer}
    choices, suffix = f"Choose --out-format from: {', '.join(writers)}.", out.suffix.lower()
    owner = next((name for name, writer in writers.items() if suffix in writer.suffixes), None)
    if wanted is None:
        if suffix in _UNWRITTEN:
            raise GeistmedError(f"{suffix} files are not written. Let {out} end in .jsonl.")
        return owner or "jsonl", writers[owner or "jsonl"]
    if wanted.lower() not in map(str.lower, writers) or not (writer := named_format(wanted).writer):
        raise GeistmedError(f"The format '{wanted}' is not written. {choices}")
    return ("tsv", writers["tsv"]) if (wanted, owner) == ("csv", "tsv") else (wanted, writer)


class Output:
    """Claimed when it is made, which is before any long work."""

    def __init__(self, out: PathLike, settings: WriteSettings, inputs: Iterable[PathLike]) -> None:
        self.settings = settings
        self.format, self.writer = _choose(Path(out), settings.out_format)
        if not self.writer.folder:
            self.path = claim_file(out, inputs)
            return
        self.path = claim_folder(out, True, inputs)
        if not is_empty(self.path):  # people may have corrected what an earlier run wrote there
            raise GeistmedError(f"{self.path} is not empty. Choose another folder.")

    def require(self, field: str | None) -> None:
        if field is not None and field not in self.writer.holds:
            raise GeistmedError(
                f"The format {self.format} cannot hold a document's {field}. Write jsonl, csv, "
                "excel or label-studio."
            )

    def write(self, documents: Iterable[Document]) -> int:
        lost, count = Counter[str](), 0

        def watched() -> Iterator[Document]:
            nonlocal count
            for document in documents:
                self.writer.check(document)
                lost.update(_parts(document) - self.writer.holds)
                count += 1
                yield document

        with (
            staged_folder(self.path, ()) if self.writer.folder else staged_file(self.path) as place
        ):
            self.writer.write(watched(), place, self.settings)
        if lost:
            listed = ", ".join(f"{part} ({own:,} documents)" for part, own in sorted(lost.items()))
            log.warning("The format %s cannot hold, and leaves out: %s.", self.format, listed)
        return count
