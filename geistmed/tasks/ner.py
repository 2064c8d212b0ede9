"""Named entities. An entity is a run of whole words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from geistmed.data.document import Document, Entity
from geistmed.data.words import trim
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.scores import summarize
from geistmed.tasks.tags import OUTSIDE, best_path, find_runs, place_entities, split_tag
from geistmed.tasks.task import IGNORE, Metrics, Task


def word_logits(encoded: Encoded, logits: Sequence[np.ndarray]) -> np.ndarray:
    """(words, classes): each word's first piece, from the window with the most context for it."""
    first = np.array([word.tokens.start for word in encoded.words])
    merged = np.zeros((len(first), logits[0].shape[-1]), dtype=np.float32)
    context = np.full(len(first), -1)
    for window, own in zip(encoded.windows, logits, strict=True):
        start, stop = window.tokens.start, window.tokens.stop
        inside = np.arange(*np.searchsorted(first, (start, stop)))
        margin = np.minimum(first[inside] - start, stop - 1 - first[inside])
        better = margin > context[inside]
        inside = inside[better]
        context[inside] = margin[better]
        merged[inside] = own[first[inside] - start + window.lead]
    return merged[context >= 0]  # only truncation leaves words unread, and those come last


class EntityTask(Task):
    name = "ner"
    auto_class = "AutoModelForTokenClassification"
    metric = "f1"

    def labels_of(self, document: Document) -> list[str]:
        return [entity.label for entity in document.entities or ()]

    def classes(self, labels: Sequence[str]) -> list[str]:
        return [OUTSIDE, *(f"{prefix}-{label}" for label in labels for prefix in "BI")]

    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        # Every piece gets a tag, so that the stock pipeline's aggregation works too.
        tags = np.full(encoded.length, IGNORE)
        for word in encoded.words:
            tags[word.tokens] = class_ids[OUTSIDE]
        known = [e for e in encoded.document.entities or () if f"B-{e.label}" in class_ids]
        for entity, words in place_entities(encoded.words, known).items():
            start = encoded.words[words[0]].tokens.start
            tags[start : encoded.words[words[-1]].tokens.stop] = class_ids[f"I-{entity.label}"]
            tags[start] = class_ids[f"B-{entity.label}"]

        rows = [np.full(len(window.input_ids), IGNORE) for window in encoded.windows]
        for row, window in zip(rows, encoded.windows, strict=True):
            held = tags[window.tokens.start : window.tokens.stop]
            row[window.lead : window.lead + len(held)] = held
        return rows

    def decode(self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any) -> Document:
        tags = [split_tag(config.id2label[index]) for index in range(config.num_labels)]
        entities = []
        if len(merged := word_logits(encoded, logits)):
            log_probabilities = merged - np.logaddexp.reduce(merged, axis=1, keepdims=True)
            path = best_path(log_probabilities, tags)
            confidence = np.exp(log_probabilities[np.arange(len(path)), path])
            for words, label in find_runs([tags[index] for index in path]):
                start, end = encoded.words[words[0]].start, encoded.words[words[-1]].end
                entities.append(
                    Entity(start, end, label, round(float(confidence[words].mean()), 4))
                )
        return replace(encoded.document, entities=tuple(entities))

    def score(self, gold: Sequence[Document], predicted: Sequence[Document]) -> Metrics:
        hits, found, wanted = Counter[str](), Counter[str](), Counter[str]()
        for truth, guess in zip(gold, predicted, strict=True):
            true, guessed = set(truth.entities or ()), set(guess.entities or ())
            for counter, entities in ((hits, true & guessed), (found, guessed), (wanted, true)):
                counter.update(entity.label for entity in entities)
        return summarize(hits, found, wanted)

    def warnings(self, documents: Sequence[Encoded]) -> list[str]:
        overlapping = inexact = 0
        for encoded in documents:
            entities, words = set(encoded.document.entities or ()), encoded.words
            placed = place_entities(words, entities)
            overlapping += len(entities) - len(placed)
            inexact += sum(
                (words[held[0]].start, words[held[-1]].end)
                != trim(encoded.document.text, entity.start, entity.end)
                for entity, held in placed.items()
            )
        problems = {
            "overlap a longer one or cover no token, and are left out of training": overlapping,
            "start or end inside a word, and are widened to it for training": inexact,
        }
        return [
            f"{count} spans {problem}. Scores still count them as they were given."
            for problem, count in problems.items()
            if count
        ]


NER = EntityTask()
