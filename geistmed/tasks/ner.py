"""Named entities. An entity is a run of whole words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from geistmed.data.document import Document, Entity
from geistmed.data.spans import trimmed
from geistmed.data.words import trim
from geistmed.tasks.encoding import Encoded, join_windows
from geistmed.tasks.scored_words import labelled_words, word_spans
from geistmed.tasks.scores import Counts, Tally
from geistmed.tasks.tags import OUTSIDE, best_path, find_runs, place_entities, split_tag
from geistmed.tasks.task import IGNORE, Metrics, Task


class EntityTask(Task):
    name = "ner"
    field = "entities"
    auto_class = "AutoModelForTokenClassification"
    metric = "f1"
    trial_metric = "token_f1"
    takes_pair = False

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
        tokens = join_windows(encoded, logits)
        first = [word.tokens.start for word in encoded.words if word.tokens.start < len(tokens)]
        if len(merged := tokens[first]):
            log_probabilities = merged - np.logaddexp.reduce(merged, axis=1, keepdims=True)
            path = best_path(log_probabilities, tags)
            confidence = np.exp(log_probabilities[np.arange(len(path)), path])
            for words, label in find_runs([tags[index] for index in path]):
                start, end = encoded.words[words[0]].start, encoded.words[words[-1]].end
                entities.append(
                    Entity(start, end, label, round(float(confidence[words].mean()), 4))
                )
        return replace(encoded.document, entities=tuple(entities))

    def score(
        self, gold: Sequence[Document], predicted: Sequence[Document], final: bool = False
    ) -> Metrics:
        true, guessed = (
            [{(e.label, e.start, e.end) for e in trimmed(one).entities or ()} for one in side]
            for side in (gold, predicted)
        )
        true_words, guessed_words, right = [], [], []
        for document, one, other in zip(gold, true, guessed, strict=True):
            words = word_spans(document.text)
            true_words.append(labelled_words(words, one))
            guessed_words.append(labelled_words(words, other))
            wrong = {index for _, index in true_words[-1] ^ guessed_words[-1]}
            right.append((len(words) - len(wrong), len(words)))
        by_word = {"token_": Counts(true_words, guessed_words)}
        return Tally(Counts(true, guessed), right, by_word).scores(final)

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
