"""Gold and predicted documents, read for scoring and matched with each other."""

import logging
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from os.path import commonprefix
from pathlib import Path
from typing import NamedTuple

from geistmed.data.document import Document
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


@dataclass(frozen=True)
class TaggedSentence(Document):
    """A sentence from a file of tags, whose columns say on which level each entity lies."""

    chunks: frozenset[Chunk] = frozenset()


def _chunks_of_tags(tokens: Sequence[str], levels: Sequence[Sequence[str]]) -> frozenset[Chunk]:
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
    return frozenset(chunks)


def chunks_of(document: Document) -> frozenset[Chunk]:
    """Return the entities with their levels.

    Without tags, an entity inside another is on the inner level, as is the second on one span.
    """
    if isinstance(document, TaggedSentence):
        return document.chunks
    chunks, reach, entities = set(), 0, dict.fromkeys(document.entities or ())
    for entity in sorted(entities, key=lambda span: (span.start, -span.end)):
        chunks.add(Chunk(entity.label, int(entity.end <= reach), entity.start, entity.end))
        reach = max(reach, entity.end)
    return frozenset(chunks)


def read_scored(data: Data, settings: ReadSettings, task: Task) -> list[Document]:
    """Read labelled documents as the task learns them."""
    if not (documents := packed(read_documents(data, settings, task.annotation))):
        raise GeistmedError(f"{describe(data)} holds no documents.")
    return task.usable(documents, describe(data))


def with_levels(
    documents: list[Document],
    data: Data,
    settings: ReadSettings,
    task: Task,
    metric: str | None,
    is_gold: bool = True,
) -> list[Document]:
    """Add what only a file's columns of tags tell. The result is for scoring, not for a model."""
    if task.field != "entities" or not (file := _tag_file(data, settings, task)):
        return documents
    # GermEval's script reads one file, with two columns of gold and two of predictions.
    if has_both := not is_gold and len(next(read_levels(file))[1]) == 4:
        log.info("%s: the predictions are the last two columns of tags.", file)
    elif metric != "germeval2014":
        return documents
    sentences: list[Document] = []
    for document, (tokens, levels) in zip(documents, read_levels(file), strict=True):
        if has_both:
            spans, levels = token_spans(tokens, document.text), levels[2:]
            entities = [entity for tags in levels for entity in tagged_entities(spans, tags)]
            document = with_entities(document, entities)
        chunks = _chunks_of_tags(tokens, levels[:2])
        sentences.append(TaggedSentence(**vars(document), chunks=chunks))
    return sentences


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
    data: Data,
    gold_data: Data,
    gold: list[Document],
    settings: ReadSettings,
    task: Task,
    metric: str | None = None,
) -> list[Document]:
    """Read predictions in the order of the gold documents.

    The settings are those of the gold data, and apply only to predictions of the same kind.
    """
    files, gold_files = source_files(data), source_files(gold_data)
    is_alike = {file.suffix for file in files} == {file.suffix for file in gold_files}
    settings = settings if is_alike else ReadSettings()
    try:
        predicted = read_scored(data, settings, task)
    except GeistmedError:
        if files or not is_alike:
            raise
        # In memory, no ending tells a table with the gold columns from a model's own output.
        predicted = read_scored(data, ReadSettings(), task)
    predicted = with_levels(predicted, data, settings, task, metric, is_gold=False)
    if files and files == gold_files and gold == predicted:
        log.warning("Gold and predictions are the same labels of the same file.")
    return align(gold, predicted)


def align(gold: Sequence[Document], predicted: Sequence[Document]) -> list[Document]:
    """Return for each gold document the prediction with the very same text.

    Ids only tell copies of a text apart, and only if both sides agree on all of them, since
    readers number the documents that have none.
    """
    wanted, given = ([(one.id, *one.texts) for one in side] for side in (gold, predicted))
    compared = slice(0 if sorted(wanted) == sorted(given) else 1, None)
    unmatched = defaultdict[tuple[str, ...], deque[Document]](deque)
    for key, document in zip(given, predicted, strict=True):
        unmatched[key[compared]].append(document)
    matches, missing = [], []
    for key, document in zip(wanted, gold, strict=True):
        if candidates := unmatched[key[compared]]:
            matches.append(candidates.popleft())
        else:
            missing.append(document)
    if (extra := list(chain(*unmatched.values()))) or missing:
        raise GeistmedError(f"{_explain(missing, extra)} Both sides must hold the same texts.")
    return matches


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
