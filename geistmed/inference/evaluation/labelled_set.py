"""Gold or predicted documents, read for scoring."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from geistmed.data.detection import detect_format, named_format
from geistmed.data.document import Document
from geistmed.data.formats import ReadSettings
from geistmed.data.locations import Data, describe, source_files
from geistmed.data.readers.conll import CONLL, GERMEVAL2014, read_levels
from geistmed.data.reading import read_documents
from geistmed.data.spans import tagged_entities, token_spans
from geistmed.errors import GeistmedError
from geistmed.inference.evaluation.alignment import align
from geistmed.tasks import germeval
from geistmed.tasks.label_scores import packed
from geistmed.tasks.task import Task, with_entities

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledSet:
    """The gold documents of a comparison, or the predicted ones.

    Attributes:
        documents: The documents, as the task learns them.
        chunks: Each document's entities with their levels, if it comes from a file of tags.
    """

    documents: list[Document]
    chunks: list[set[germeval.Chunk]] | None = None

    @classmethod
    def read(
        cls, data: Data, settings: ReadSettings, task: Task, is_gold: bool = True
    ) -> "LabelledSet":
        if not (documents := packed(read_documents(data, settings, task.annotation))):
            raise GeistmedError(f"{describe(data)} holds no documents.")
        documents = task.usable(documents, describe(data))
        if task.field != "entities" or not (file := _tag_file(data, settings, task)):
            return cls(documents)
        sentences = list(read_levels(file))
        # GermEval's script reads one file, with two columns of gold and two of predictions.
        if not is_gold and len(sentences[0][1]) == 4:
            log.info("%s: the predictions are the last two columns of tags.", file)
            for index, (tokens, levels) in enumerate(sentences):
                del levels[:2]
                spans = token_spans(tokens, documents[index].text)
                entities = [entity for tags in levels for entity in tagged_entities(spans, tags)]
                documents[index] = with_entities(documents[index], entities)
        chunks = [germeval.chunks_of_tags(tokens, levels[:2]) for tokens, levels in sentences]
        return cls(documents, chunks)

    def in_order(self, indices: Sequence[int]) -> "LabelledSet":
        chunks = self.chunks and [self.chunks[index] for index in indices]
        return LabelledSet([self.documents[index] for index in indices], chunks)

    def levelled_chunks(self) -> list[set[germeval.Chunk]]:
        """Return the entities with their levels. Without tags, those follow from nesting."""
        return self.chunks or [
            germeval.chunks_of_entities(document.entities or ()) for document in self.documents
        ]


def _tag_file(data: Data, settings: ReadSettings, task: Task) -> Path | None:
    """Return the file if the data is one file of tags, whose columns the user has not chosen."""
    files = source_files(data)
    if len(files) != 1 or settings.label_column or settings.text_column:
        return None
    if settings.format:
        file_format = named_format(settings.format)
    else:
        file_format = detect_format(files[0], settings, task.annotation)
    return files[0] if file_format in (CONLL, GERMEVAL2014) else None


def read_predictions(
    data: Data, gold_data: Data, gold: LabelledSet, settings: ReadSettings, task: Task
) -> LabelledSet:
    """Read predictions in the order of the gold documents.

    The settings are those of the gold data, and apply only to predictions of the same kind.
    """
    files, gold_files = source_files(data), source_files(gold_data)
    is_alike = {file.suffix for file in files} == {file.suffix for file in gold_files}
    try:
        predicted = LabelledSet.read(data, settings if is_alike else ReadSettings(), task, False)
    except GeistmedError:
        if files or not is_alike:
            raise
        # In memory, no ending tells a table with the gold columns from a model's own output.
        predicted = LabelledSet.read(data, ReadSettings(), task, False)
    if files and files == gold_files and gold == predicted:
        log.warning("Gold and predictions are the same labels of the same file.")
    return predicted.in_order(align(gold.documents, predicted.documents))
