"""Named entities. An entity is a run of whole words."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from geistmed.cards.task_card import MICRO_AVERAGES, TaskCard
from geistmed.data.document import Document, Entity
from geistmed.data.words import trim, word_spans
from geistmed.errors import count_of
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.scores import Counts, Tally
from geistmed.tasks.tags import (
    OUTSIDE,
    best_path,
    count_transitions,
    find_runs,
    gaps_between,
    is_tag,
    labelled_words,
    place_entities,
    read_words,
    tags_of,
)
from geistmed.tasks.task import IGNORE, Task, softmax, with_entities

STANDALONE_CODE = r"""
TAGS = [tag.partition("-")[::2] for _, tag in sorted(model.config.id2label.items())]
COUNTS = getattr(model.config, "entity_transitions", None) or {}
BREAKS = set("\t\n\v\f\r\x85\u2028\u2029")


def step_score(gap, before, after):
    # How usual it was in training that one tag followed the other over such a gap.
    (prefix, label), (next_prefix, next_label) = before, after
    goes_on, is_same = next_prefix in "IEL", label == next_label
    if goes_on and ("B", next_label) in TAGS and not (prefix in "BI" and is_same):
        return -torch.inf
    if not (label and COUNTS):
        return 0.0
    step = "same_entity" if goes_on else "same_label" if is_same else "other_label"
    count = COUNTS[gap][step if next_label else "outside"]
    return torch.tensor((count + 1) / (max(COUNTS[gap].values()) + 1)).log().item()


STEPS = {
    gap: torch.tensor([[step_score(gap, before, after) for after in TAGS] for before in TAGS])
    for gap in ("nothing", "space", "line_break")
}


def predict(text):
    words, logits = read(text)
    if not words:
        return []
    # The likeliest sequence of tags (Viterbi), from each word's first token.
    scores = torch.tensor([step_score("space", ("O", ""), tag) for tag in TAGS]).double()
    scores, choices = scores + logits[words[0][0]], []
    for (_, _, end), (token, start, _) in zip(words, words[1:]):
        between = set(text[end:start])
        gap = "line_break" if between & BREAKS else "space" if between else "nothing"
        scores, choice = (scores[:, None] + STEPS[gap]).max(0)
        scores += logits[token]
        choices.append(choice)
    path = [int(scores.argmax())]
    for choice in reversed(choices):
        path.append(int(choice[path[-1]]))

    entities, is_open = [], False
    for (_, start, end), index in zip(words, reversed(path)):
        prefix, label = TAGS[index]
        if prefix in "IEL" and is_open and entities[-1]["label"] == label:
            entities[-1]["end"] = end
        elif label:
            entities.append({"start": start, "end": end, "label": label})
        is_open = prefix in "BI"
    return [{**entity, "text": text[entity["start"] : entity["end"]]} for entity in entities]


print(predict("Frau Öztürk wurde am 12.03.2024 in Köln entlassen."))""".lstrip()

ENTITY_CARD = TaskCard(
    kind="named-entity recognizer",
    standalone_code=STANDALONE_CODE,
    printing_code="for entity in document.entities:\n"
    "    print(entity.label, entity.text, entity.attributes)",
    scoring=f"An entity counts if its span and its label are both right.\n{MICRO_AVERAGES}",
    limits=(
        "It can miss entities. If it marks identifying details, removing those does not make a "
        "text anonymous.",
    ),
)


class WordScores(NamedTuple):
    """The start and end of each word that a tagger tags, and each label's probability for each."""

    words: list[tuple[int, int]]
    by_label: dict[str, np.ndarray]


@dataclass(frozen=True)
class TaggedDocument(Document):
    """A tagger's prediction that also holds its words' probabilities, for scores such as AUROC."""

    word_scores: WordScores | None = field(default=None, compare=False)


class EntityTask(Task):
    """The task that gives each word a BIO tag."""

    name = "ner"
    field = "entities"
    auto_class = "AutoModelForTokenClassification"
    metric = "f1"
    trial_metric = "token_f1"
    official_metrics = ("germeval2014", "medbert")
    takes_pair = False
    swaps_mentions = True
    decode_options = frozenset({"min_probability"})
    card = replace(
        ENTITY_CARD,
        printing_code="for entity in document.entities:\n    print(entity.label, entity.text)",
    )

    def labels_of(self, document: Document) -> list[str]:
        return [entity.label for entity in document.entities or ()]

    def classes(self, labels: Sequence[str]) -> list[str]:
        return [OUTSIDE, *(f"{prefix}-{label}" for label in labels for prefix in "BI")]

    def labels_in(self, classes: Sequence[str]) -> list[str]:
        return [tag.removeprefix("B-") for tag in classes if tag.startswith("B-")]

    def adopts(self, config: Any) -> bool:
        return all(map(is_tag, config.id2label.values()))

    def prepare(
        self, labels: Sequence[str], documents: Sequence[Document]
    ) -> tuple[list[str], dict[str, Any]]:
        return self.classes(labels), {"entity_transitions": count_transitions(documents)}

    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        # Every piece gets a tag, so that the stock pipeline's aggregation works too.
        tags = np.full(encoded.length, class_ids[OUTSIDE])
        entities = encoded.document.entities or ()
        known = [entity for entity in entities if f"B-{entity.label}" in class_ids]
        for entity, words in place_entities(encoded.words, known).items():
            start = encoded.words[words[0]].tokens.start
            tags[start : encoded.words[words[-1]].tokens.stop] = class_ids[f"I-{entity.label}"]
            tags[start] = class_ids[f"B-{entity.label}"]

        rows = [np.full(len(window.input_ids), IGNORE) for window in encoded.windows]
        for row, window in zip(rows, encoded.windows, strict=True):
            held = tags[window.tokens.start : window.tokens.stop]
            row[window.lead : window.lead + len(held)] = held
        return rows

    def decode(
        self,
        encoded: Encoded,
        logits: Sequence[np.ndarray],
        config: Any,
        min_probability: float | None = None,
    ) -> Document:
        """Find the likeliest tags. An entity's score is the mean probability of its words' tags.

        With `min_probability`, every word that is at least so likely to be in some entity is put
        into one, and the score is the mean of that probability.
        """
        tags, (words, by_word) = tags_of(config), read_words(encoded, logits)
        if not words:
            return with_entities(encoded.document, [])
        log_probabilities = by_word - np.logaddexp.reduce(by_word, axis=1, keepdims=True)
        if min_probability is None:
            transitions = getattr(config, "entity_transitions", None)
            gaps = gaps_between(encoded.document.text, words)
            path = best_path(log_probabilities, tags, transitions, gaps)
            confidence = np.exp(log_probabilities[np.arange(len(path)), path])
        else:
            is_outside = np.array([prefix == OUTSIDE for prefix, _ in tags])
            confidence = np.exp(log_probabilities[:, ~is_outside]).sum(1)
            is_ruled_out = np.outer(confidence >= min_probability, is_outside)
            path = best_path(np.where(is_ruled_out, -np.inf, log_probabilities), tags)
        entities = [
            Entity(
                words[run[0]].start,
                words[run[-1]].end,
                label,
                score=round(float(confidence[run].mean()), 4),
            )
            for run, label in find_runs([tags[index] for index in path])
        ]
        return with_entities(encoded.document, entities)

    def decode_for_scoring(
        self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any
    ) -> Document:
        """Decode, and keep each word's probability of each label. Words that were cut get 0."""
        document, (_, by_word) = self.decode(encoded, logits, config), read_words(encoded, logits)
        by_tag = np.zeros((len(encoded.words), config.num_labels), dtype=np.float32)
        by_tag[: len(by_word)] = softmax(by_word)
        by_label: dict[str, np.ndarray] = {}
        for index, tag in config.id2label.items():
            if label := tag.partition("-")[2]:
                by_label[label] = by_label.get(label, 0) + by_tag[:, index]
        scores = WordScores([(word.start, word.end) for word in encoded.words], by_label)
        return TaggedDocument(**vars(document), word_scores=scores)

    def tally(self, gold: Sequence[Document], predicted: Sequence[Document]) -> Tally:
        gold_words, predicted_words, right, lengths = [], [], [], []
        for wanted, marked in zip(gold, predicted, strict=True):
            words = word_spans(wanted.text)
            gold_words.append(labelled_words(words, wanted))
            predicted_words.append(labelled_words(words, marked))
            wrong = {index for _, index in gold_words[-1] ^ predicted_words[-1]}
            right.append(len(words) - len(wrong))
            lengths.append(len(words))
        by_word = {"token_": Counts(gold_words, predicted_words)}
        shares = {"accuracy": (np.array(right), np.array(lengths))}
        return replace(super().tally(gold, predicted), shares=shares, others=by_word)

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
            "overlapping a longer one or covering no token, left out of training": overlapping,
            "with an edge inside a word, widened to that word for training": inexact,
        }
        return [
            f"{count_of(count, 'span')} {problem}. Scores still count spans as they were given."
            for problem, count in problems.items()
            if count
        ]


NER = EntityTask()
