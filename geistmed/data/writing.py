"""The one way out for documents: any format, whole or not at all, with any loss named."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from geistmed import plugins
from geistmed.claims import claim_file, claim_folder, is_empty
from geistmed.data.document import Document
from geistmed.data.formats import ENTITY_PARTS, PARTS, Writer, WriteSettings
from geistmed.data.reading import named_format
from geistmed.data.sheets import ENTITY_ROWS_HOLD
from geistmed.data.streams import COMPRESSIONS
from geistmed.errors import GeistmedError, count_of
from geistmed.outputs import PathLike, staged_file, staged_folder

log = logging.getLogger(__name__)

# JSON Lines under such a name would be read back as something else.
_UNWRITTEN = (*COMPRESSIONS, ".zip", ".parquet", ".arrow", ".xls", ".xlsm", ".xmi", ".ann")


def _has(document: Document, part: str) -> bool:
    """Say whether a document has one of the writers' `PARTS`."""
    entities = document.entities or ()
    if part in ENTITY_PARTS:
        return any(getattr(entity, part) for entity in entities)
    if part == "scores" and not document.scores:
        scores = [one.score for one in entities] + [one.score for one in document.relations]
        return any(score is not None for score in scores)
    return bool(getattr(document, part))


def _choose_writer(out: Path, wanted: str | None) -> tuple[str, Writer]:
    """Return the format that the user named or, failing that, the one of the file's ending."""
    formats = plugins.load_all("formats")
    writers = {name: form.writer for name, form in formats.items() if form.writer}
    suffix = out.suffix.lower()
    by_ending = next((name for name, writer in writers.items() if suffix in writer.suffixes), None)
    if wanted is None and suffix in _UNWRITTEN:
        raise GeistmedError(f"{suffix} files are not written. Let {out} end in .jsonl.")
    if wanted is None or (wanted, by_ending) == ("csv", "tsv"):
        name = by_ending or "jsonl"
        return name, writers[name]
    if wanted.lower() not in map(str.lower, writers) or not (writer := named_format(wanted).writer):
        raise GeistmedError(
            f"The format '{wanted}' is not written. Choose --out-format from: {', '.join(writers)}."
        )
    return wanted, writer


class Output:
    """A file or folder that documents are written to.

    Make it before any long work: that checks the settings and claims the path.
    """

    def __init__(self, out: PathLike, settings: WriteSettings, inputs: Iterable[PathLike]) -> None:
        self.settings, inputs = settings, list(inputs)
        self.format, self.writer = _choose_writer(Path(out), settings.out_format)
        self._holds = self._held_parts()
        self.writer.check_settings(settings)
        self._companion: Path | None = None
        if self.writer.folder:
            self.path = claim_folder(out, True, inputs)
            if not is_empty(self.path):  # people may have corrected what an earlier run wrote there
                raise GeistmedError(f"{self.path} is not empty. Choose another folder.")
            return
        self.path = claim_file(out, inputs)
        is_pipe = self.path.exists() and not self.path.is_file()
        if self.writer.companion and not is_pipe:
            self._companion = claim_file(self.path.with_suffix(self.writer.companion), inputs)

    def _held_parts(self) -> frozenset[str]:
        rows = self.settings.rows
        if rows == "documents":
            return self.writer.holds
        if rows != "entities":
            raise GeistmedError(f"--rows takes documents or entities, not '{rows}'.")
        if not self.writer.is_table:
            raise GeistmedError(
                f"--rows entities writes a table, which the format {self.format} is not. Let the "
                "output end in .xlsx, .csv or .tsv."
            )
        return ENTITY_ROWS_HOLD

    def require(self, field: str | None) -> None:
        """Refuse the output if it cannot hold this field of a document, a command's result."""
        if field is None or field in self._holds:
            return
        if field in self.writer.holds:
            raise GeistmedError(
                f"The result is each document's {field}, and no entities. Leave out --rows."
            )
        raise GeistmedError(
            f"The format {self.format} cannot hold a document's {field}. Write jsonl, csv, "
            "excel or label-studio."
        )

    def write(self, documents: Iterable[Document]) -> int:
        """Write the documents as they come, and return their number."""
        lost, count = Counter[str](), 0

        def counted() -> Iterator[Document]:
            nonlocal count
            for document in documents:
                lost.update(part for part in PARTS - self._holds if _has(document, part))
                count += 1
                yield document

        staged = staged_folder(self.path, ()) if self.writer.folder else staged_file(self.path)
        with staged as place:
            companion_text = self.writer.write(counted(), place, self.settings)
        if self._companion:
            with staged_file(self._companion) as stream:
                stream.write(companion_text)
            log.info("Set up the project in %s with %s.", self.format, self._companion)
        if lost:
            listed = (
                f"{part} ({count_of(number, 'document')})" for part, number in sorted(lost.items())
            )
            by_entity = self.settings.rows == "entities"
            holder = "A table of entities" if by_entity else f"The format {self.format}"
            log.warning("%s cannot hold, and leaves out: %s.", holder, ", ".join(listed))
        return count
