"""Gold and predicted documents, read for scoring and matched with each other."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from typing import NamedTuple

from geistmed.data.document import Document, Entity
from geistmed.data.formats import ReadSettings
from geistmed.data.locations import Data, describe, source_files
from geistmed.data.readers.conll import CONLL, GERMEVAL2014, read_levels
from geistmed.data.reading import detect_format, named_format, read_documents
from geistmed.data.spans import tagged_entities, token_spans
from geistmed.errors import GeistmedError, count_of
from geistmed.tasks.scores import packed
from geistmed.tasks.task import Task, with_entities

log = logging.getLogger(__name__)


class Chunk(NamedTuple):
    """An entity as GermEval 2014 scores it."""

    label: str
    level: int  # 0 is the outer
    start: int  # characters
    end: int
    changes: tuple[tuple[int, str], ...] = ()  # where the type changes within it, and to what


def chunks_of_tags(tokens: Sequence[str], levels: Sequence[Sequence[str]]) -> set[Chunk]:
    """Find the chunks, whose offsets are into the tokens joined by spaces.

    Unlike in CoNLL's scoring, an `I` of another type starts no chunk but spoils the one it is in.
    """
    chunks: list[Chunk] = []
    for level, tags in enumerate(levels):
        start, before = 0, "O"
        for token, tag in zip(tokens, tags, strict=True):
            end, label = start + len(token), tag[2:]
            if tag[0] in "IEL" and before[0] in "BI":
                change = () if label == before[2:] else ((start, label),)
                chunks[-1] = chunks[-1]._replace(end=end, changes=chunks[-1].changes + change)
            elif tag != "O":
                chunks.append(Chunk(label, level, start, end))
            start, before = end + 1, tag
    return set(chunks)


def chunks_of_entities(entities: Iterable[Entity]) -> set[Chunk]:
    """Put an entity inside another on the inner level, and the second of two with one span."""
    chunks, reach = set(), 0
    for entity in sorted(dict.fromkeys(entities), key=lambda span: (span.start, -span.end)):
        chunks.add(Chunk(entity.label, int(entity.end <= reach), entity.start, entity.end))
        reach = max(reach, entity.end)
    return chunks


@dataclass(frozen=True)
class LabelledSet:
    """The gold documents of a comparison, or the predicted ones.

    Attributes:
        documents: The documents, as the task learns them.
        chunks: Each document's entities with their levels, if it comes from a file of tags.
    """

    documents: list[Document]
    chunks: list[set[Chunk]] | None = None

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
        chunks = [chunks_of_tags(tokens, levels[:2]) for tokens, levels in sentences]
        return cls(documents, chunks)

    def in_order(self, indices: Sequence[int]) -> "LabelledSet":
        chunks = self.chunks and [self.chunks[index] for index in indices]
        return LabelledSet([self.documents[index] for index in indices], chunks)

    def levelled_chunks(self) -> list[set[Chunk]]:
        """Return the entities with their levels. Without tags, those follow from nesting."""
        return self.chunks or [
            chunks_of_entities(document.entities or ()) for document in self.documents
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
