"""Spans that may nest, overlap or have gaps, with attributes such as negation.

All outputs are linear in a token's vector, so the model is any encoder's own token classifier.
A run of words is a span of some label with the product of four probabilities:

    inside   the least, among its words, of lying in a span of that label
    start    that its first word starts one, as it must if the word before lies in none
    end      that its last word ends one, as it must if the word after lies in none
    span     that this start and this end belong together, which tells nested spans apart

Each is learned only where those before it leave it open. So where spans neither nest nor touch,
`inside` is all there is to learn, and a small set will do.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from geistmed.data.checks import check_text
from geistmed.data.document import Document, Entity
from geistmed.data.spans import entity_of, trimmed
from geistmed.data.words import word_spans
from geistmed.errors import count_of
from geistmed.tasks.attributes import (
    Attributes,
    attribute_classes,
    attribute_values,
    is_free_text,
    values_by_label,
)
from geistmed.tasks.encoding import Encoded, Word, join_windows
from geistmed.tasks.ner import ENTITY_CARD
from geistmed.tasks.scores import Tally
from geistmed.tasks.span_scores import JudgedDocument, tally_spans
from geistmed.tasks.tags import touched_words
from geistmed.tasks.task import IGNORE, Task, sigmoid, with_entities

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

# "gap" is the probability that a word between a span's first and last is no part of it.
KINDS = ("inside", "start", "end", "gap", "span")
RANK = 8  # the last 2 * RANK outputs: a start's vector and an end's, whose product adds to "span"
PAIR_CLASSES = [f"pair:{number}" for number in range(2 * RANK)]
# A row of targets is about a run of tokens. These columns come before those of the outputs.
FIRST, STOP, PAIRED, WEIGHT = range(LEAD := 4)
ATTRIBUTE_WEIGHT = 4  # a span is one decision among those for all the words around it
LIKELY = 0.5  # from this score on, a span may overlap others. A weaker one needs free words.
POSSIBLE = 0.15  # no span scores less, unless the user asks for it
MAX_CHARACTERS = 1_000_000  # Decoding holds dozens of outputs for each token of a document.
SLACK = 2  # a span may have this many times the words of the longest in training
THRESHOLDS = (POSSIBLE, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)  # that validation tries
F1_NOISE = 0.01  # a few letters cannot rank thresholds whose F1 is closer than this
# Words that join spans, and that a model therefore takes for their edges when it is unsure. The
# list is fixed, so that no word of the training text gets into a model's config.
JOINING = (":", ";", ",", "am", "an", "bei", "der", "des", "im", "in", "mit", "oder", "und", "von")
# The config entries with which a model decodes by its outputs alone.
UNTUNED = {"min_span_score": POSSIBLE, "label_attributes": {}, "unseen_span_edges": {}}

Columns = dict[str, int]  # by kind


def class_ids_of(config: Any) -> dict[str, int]:
    return {name: index for index, name in config.id2label.items()}


def label_columns(class_ids: Mapping[str, int]) -> dict[str, Columns]:
    """Return the labels that a model knows, each with the index of its output of each kind."""
    labels = [name.removeprefix("inside:") for name in class_ids if name.startswith("inside:")]
    return {label: {kind: class_ids[f"{kind}:{label}"] for kind in KINDS} for label in labels}


def member_words(words: Sequence[Word], entity: Entity) -> list[int]:
    """Return the indices of the words that an entity touches, without those in its gaps."""
    return sorted({index for part in entity.parts for index in touched_words(words, *part)})


def as_entity(words: Sequence[Word], members: Sequence[int], label: str, score: float) -> Entity:
    """Make the entity of these words. Where they are not neighbours, it has a gap."""
    parts = [(words[members[0]].start, words[members[0]].end)]
    for before, index in pairwise(members):
        start = parts.pop()[0] if index == before + 1 else words[index].start
        parts.append((start, words[index].end))
    return entity_of(parts, label, score=score)


def _neighbours(by_word: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of each word's left and right neighbours, with 0 beyond the text."""
    padded = np.pad(by_word, 1)
    return padded[:-2], padded[2:]


def document_targets(encoded: Encoded, class_ids: Mapping[str, int]) -> np.ndarray:
    """Make a row of targets for each word, each pairing of a start with an end, and each span."""
    words, labels, attributes = encoded.words, label_columns(class_ids), Attributes(class_ids)
    size = len(class_ids) - len(PAIR_CLASSES)
    spans: dict[str, list[list[int]]] = {label: [] for label in labels}
    rows: list[tuple[int, int, int, int, dict[int, bool]]] = []
    for entity in encoded.document.entities or ():
        if entity.label in labels and (members := member_words(words, entity)):
            spans[entity.label].append(members)
            rows.append(
                (members[0], members[-1], False, ATTRIBUTE_WEIGHT, attributes.targets(entity))
            )

    by_word = np.full((len(words), size), IGNORE, np.int8)
    for label, of_label in spans.items():
        inside, start, end, gap, span = (labels[label][kind] for kind in KINDS)
        by_word[:, inside] = 0
        for members in of_label:
            by_word[members[0] : members[-1] + 1, [inside, start, end, gap]] = 1, 0, 0, 0
        for members in of_label:
            by_word[members[0], start] = by_word[members[-1], end] = 1
            by_word[sorted(set(range(members[0], members[-1])) - set(members)), gap] = 1
        edges = {(members[0], members[-1]) for members in of_label}
        reach = 2 * max((last - first + 1 for first, last in edges), default=0)
        for first in np.flatnonzero(by_word[:, start] == 1).tolist():
            ahead = by_word[first : first + reach]
            is_end = (ahead[:, end] == 1) & ahead[:, inside].cumprod().astype(bool)
            ends = (first + np.flatnonzero(is_end)).tolist()
            rows += [(first, last, True, 1, {span: (first, last) in edges}) for last in ends]
        before, after = _neighbours(by_word[:, inside])
        by_word[before == 0, start] = by_word[after == 0, end] = IGNORE

    rows = [row for row in rows if row[-1]]
    rows[:0] = [(index, index, False, 1, {}) for index in range(len(words))]
    table = np.full((len(rows), LEAD + size), IGNORE, np.int32)
    table[: len(words), LEAD:] = by_word
    for row, (first, last, paired, weight, truths) in zip(table, rows, strict=True):
        # Training divides by the number of cells, and a word has about this many.
        weight *= LEAD + len(labels)
        row[:LEAD] = words[first].tokens.start, words[last].tokens.stop, paired, weight
        row[[LEAD + column for column in truths]] = list(truths.values())
    return table


def unseen_edges(documents: Iterable[Document]) -> dict[str, list[str]]:
    """List the joining words that no span has as its "first" word, and those none has "last"."""
    seen: dict[str, set[str]] = {"first": set(), "last": set()}
    for document in documents:
        for entity in document.entities or ():
            text = document.text[entity.start : entity.end]
            words = [text[start:end] for start, end in word_spans(text)]
            seen["first"].update(words[:1])
            seen["last"].update(words[-1:])
    return {edge: [word for word in JOINING if word not in seen[edge]] for edge in seen}


def without_edges(text: str, span: Entity, unseen: Mapping[str, Sequence[str]]) -> Entity:
    """Take such words off a span, as the colon of ": 1-0-0". One word always stays."""
    if span.fragments or not unseen:
        return span
    words = [(span.start + a, span.start + b) for a, b in word_spans(text[span.start : span.end])]
    for place, edge in ((0, "first"), (-1, "last")):
        while len(words) > 1 and text[slice(*words[place])] in unseen[edge]:
            del words[place]
    return replace(span, start=words[0][0], end=words[-1][1]) if words else span


def running_sums(outputs: np.ndarray) -> np.ndarray:
    """Return for each token, and for one more, the sum of the outputs of all tokens before it."""
    sums = np.zeros((len(outputs) + 1, outputs.shape[1]))
    sums[1:] = outputs
    return sums.cumsum(0, out=sums)  # in place, since a long document has many outputs


class TokenOutputs:
    """The outputs for all tokens of one document, from which its spans are decoded."""

    def __init__(self, words: Sequence[Word], logits: np.ndarray) -> None:
        self.words = [word for word in words if word.tokens.stop <= len(logits)]
        self.logits, self.sums = logits, running_sums(logits)
        self.first = np.array([word.tokens.start for word in self.words], dtype=int)
        self.stop = np.array([word.tokens.stop for word in self.words], dtype=int)

    def mean(self, first: int, last: int) -> np.ndarray:
        """Average all outputs over the tokens from one word to another."""
        low, high = self.first[first], self.stop[last]
        return (self.sums[high] - self.sums[low]) / (high - low)

    def _means(self, column: int, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Average one output over each of many runs of words."""
        low, high = self.first[first], self.stop[last]
        return (self.sums[high, column] - self.sums[low, column]) / (high - low)

    def spans(self, text: str, config: Any, least_score: float) -> list[Entity]:
        """Return the likely spans, and on free words the others that have the least score."""
        candidates = [
            (score, label, members)
            for label, columns in label_columns(class_ids_of(config)).items()
            for score, members in self._candidates(columns, config.longest_span, least_score)
        ]
        taken, spans = set[int](), []
        for score, label, members in sorted(candidates, reverse=True):
            if score >= LIKELY or taken.isdisjoint(members):
                taken.update(members)
                spans.append(as_entity(self.words, members, label, round(score, 4)))
        unseen = getattr(config, "unseen_span_edges", {})
        return sorted({without_edges(text, span, unseen) for span in sorted(spans)})

    def _candidates(
        self, columns: Columns, longest: int, least_score: float
    ) -> Iterator[tuple[float, list[int]]]:
        """Yield the score and the words of a label's spans. All starts grow by a word at once."""
        first = np.arange(len(self.words))
        inside, start, end, gap = (
            sigmoid(self._means(columns[kind], first, first)) for kind in KINDS[:4]
        )
        before, after = _neighbours(inside)
        start, end = 1 - before * (1 - start), 1 - after * (1 - end)
        least_inside = inside
        for length in range(longest):
            goes_on = (start[first] * least_inside >= least_score) & (first + length < len(inside))
            if not goes_on.any():
                return
            first, last = first[goes_on], first[goes_on] + length
            least_inside = np.minimum(least_inside[goes_on], inside[last])
            queries = self.logits[self.first[first], -2 * RANK : -RANK]
            pairs = (queries * self.logits[self.stop[last] - 1, -RANK:]).sum(1)
            together = sigmoid(self._means(columns["span"], first, last) + pairs)
            scores = start[first] * least_inside * end[last] * together
            is_kept = scores >= least_score
            for word, score in zip(first[is_kept].tolist(), scores[is_kept].tolist(), strict=True):
                between = (other for other in range(word + 1, word + length) if gap[other] < 0.5)
                yield score, sorted({word, *between, word + length})


def least_span_score(config: Any) -> float:
    """Return the score from which a model keeps a span: the user's, or else the tuned one."""
    tuned = getattr(config, "tuned_span_score", POSSIBLE)
    return getattr(config, "min_span_score", tuned)


class SpanTask(Task):
    """The task that finds spans and their attributes."""

    name = "spans"
    field = "entities"
    auto_class = "AutoModelForTokenClassification"
    metric = "overall_f1"
    takes_pair = False
    official_metrics: tuple[str, ...] = ("germeval2014",)
    swaps_mentions = True
    decode_options = frozenset({"keep_spans"})
    card = replace(ENTITY_CARD, kind="span extractor", standalone_code="", standalone_note="")

    def check(self, document: Document) -> None:
        super().check(document)
        check_text(document, MAX_CHARACTERS)

    def usable(self, documents: Sequence[Document], source: str) -> list[Document]:
        values = attribute_values(documents)
        if free_text := [name for name in values if is_free_text(values[name])]:
            names = ", ".join(free_text)
            log.warning("%s: these attributes are free text, and left out: %s.", source, names)

        def learned_part(entity: Entity) -> Entity:
            if not (free_text or entity.code or entity.candidates):
                return entity  # a copy of each would take a third of the time of scoring
            kept = {
                name: value for name, value in entity.attributes.items() if name not in free_text
            }
            return replace(entity, attributes=kept, code=None, candidates=())

        return [
            with_entities(document, list(map(learned_part, document.entities or ())))
            for document in documents
        ]

    def labels_of(self, document: Document) -> list[str]:
        return [entity.label for entity in document.entities or ()]

    def classes(self, labels: Sequence[str]) -> list[str]:
        return [f"{kind}:{label}" for label in labels for kind in KINDS]

    def labels_in(self, classes: Sequence[str]) -> list[str]:
        return list(label_columns({name: index for index, name in enumerate(classes)}))

    def prepare(
        self, labels: Sequence[str], documents: Sequence[Document]
    ) -> tuple[list[str], dict[str, Any]]:
        texts = (
            document.text[entity.start : entity.end]
            for document in documents
            for entity in document.entities or ()
        )
        classes = self.classes(labels) + attribute_classes(attribute_values(documents))
        longest = SLACK * max(len(word_spans(text)) for text in texts)
        return classes + PAIR_CLASSES, {
            "longest_span": longest,
            "label_attributes": values_by_label(documents),
            "unseen_span_edges": unseen_edges(documents),
        }

    def examples_of_head(self, config: Any) -> list[Document]:
        """Make up a span for every status, since a few corrected letters do not show them all."""
        entities = []
        for label, attributes in getattr(config, "label_attributes", {}).items():
            for number in range(max(map(len, attributes.values()), default=0)):
                values = {name: known[number % len(known)] for name, known in attributes.items()}
                stated = {name: value for name, value in values.items() if value is not None}
                entities.append(Entity(0, 1, label, attributes=stated))
        return [Document("known", "x", entities=tuple(entities))]

    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        table, by_window = document_targets(encoded, class_ids), []
        for window in encoded.windows:
            tokens = window.tokens
            rows = table[(table[:, FIRST] >= tokens.start) & (table[:, STOP] <= tokens.stop)]
            rows[:, [FIRST, STOP]] += window.lead - tokens.start
            by_window.append(rows.astype(np.int16) if rows.max(initial=0) < 2**15 else rows)
        return by_window

    def priors(self, targets: Sequence[np.ndarray]) -> np.ndarray:
        yes = sum((rows[:, LEAD:] == 1).sum(0) for rows in targets)
        asked = sum((rows[:, LEAD:] != IGNORE).sum(0) for rows in targets)
        return np.append((yes + 0.5) / (asked + 1), [0.5] * 2 * RANK)

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        from torch.nn import functional

        window, place = (labels[..., WEIGHT] != IGNORE).nonzero(as_tuple=True)
        rows = labels[window, place].long()
        first, stop, truths = rows[:, FIRST], rows[:, STOP], rows[:, LEAD:]
        sums = functional.pad(logits[..., : -2 * RANK].cumsum(1), (0, 0, 1, 0))
        means = (sums[window, stop] - sums[window, first]) / (stop - first)[:, None]
        pairs = logits[window, first, -2 * RANK : -RANK] * logits[window, stop - 1, -RANK:]
        scores = means + (pairs.sum(-1) * rows[:, PAIRED])[:, None]
        weights = (truths != IGNORE) * rows[:, WEIGHT, None]
        return functional.binary_cross_entropy_with_logits(
            scores, (truths == 1).float(), weights.float(), reduction="sum"
        )

    def decode(
        self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any, keep_spans: bool = False
    ) -> Document:
        """Find spans, or with `keep_spans` give the document's own spans their attributes."""
        outputs = TokenOutputs(encoded.words, join_windows(encoded, logits))
        attributes = Attributes(class_ids_of(config))

        def described(entity: Entity) -> Entity:
            words = member_words(outputs.words, entity)  # none in text that was cut
            allowed = getattr(config, "label_attributes", {}).get(entity.label)
            predicted = (
                attributes.decode(outputs.mean(words[0], words[-1]), allowed) if words else {}
            )
            others = {
                name: value
                for name, value in entity.attributes.items()
                if name not in attributes.columns
            }
            return replace(entity, attributes=others | predicted)

        document = encoded.document
        if keep_spans:
            return document.edit_entities(map(described, document.entities or ()))
        spans = outputs.spans(document.text, config, least_span_score(config))
        return with_entities(document, list(map(described, spans)))

    def decode_for_scoring(
        self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any
    ) -> Document:
        # What the model does not know would otherwise stay as given, and count as right.
        bare = [replace(entity, attributes={}) for entity in encoded.document.entities or ()]
        given = replace(encoded, document=with_entities(encoded.document, bare))
        judged = self.decode(given, logits, config, keep_spans=True)
        outputs = TokenOutputs(encoded.words, join_windows(encoded, logits))
        return JudgedDocument(
            **vars(self.decode(encoded, logits, config)),
            gold_spans=judged.entities or (),
            gold_span_relations=judged.relations,
            possible_spans=tuple(outputs.spans(encoded.document.text, config, POSSIBLE)),
        )

    def calibrate(
        self, gold: Sequence[Document], predicted: Sequence[Document], config: Any
    ) -> bool:
        """Choose the least score of a span for the best F1, unless the user has given one."""
        wanted = [SpanTask.items(self, document) for document in gold]
        if hasattr(config, "min_span_score") or not any(wanted):
            return False
        scores, is_right = [], []
        for items, document in zip(wanted, predicted, strict=True):
            assert isinstance(document, JudgedDocument)
            scores += [span.score for span in document.possible_spans]
            is_right += [(span.label, *span.parts) in items for span in document.possible_spans]
        is_kept = np.array(scores) >= np.array(THRESHOLDS)[:, None]  # (thresholds, spans)
        hits = (is_kept & np.array(is_right, dtype=bool)).sum(1)
        f1 = 2 * hits / (is_kept.sum(1) + sum(map(len, wanted)))
        # If scores are probabilities, half the best F1 is the best threshold (Lipton et al. 2014).
        equally_good = np.array(THRESHOLDS)[f1 >= f1.max() - F1_NOISE].tolist()
        config.tuned_span_score = min(equally_good, key=lambda least: abs(least - f1.max() / 2))
        return True

    def tally(self, gold: Sequence[Document], predicted: Sequence[Document]) -> Tally:
        return tally_spans(gold, predicted)

    def warnings(self, documents: Sequence[Encoded]) -> list[str]:
        inexact = [
            entity
            for encoded in documents
            for entity in trimmed(encoded.document).entities or ()
            if not (members := member_words(encoded.words, entity))
            or as_entity(encoded.words, members, entity.label, 0.0) != entity
        ]
        if not inexact:
            return []
        with_gaps = sum(bool(entity.fragments) for entity in inexact)
        return [
            f"{count_of(len(inexact), 'span has', 'spans have')} an edge inside a word "
            f"({with_gaps} with gaps). The model learns whole words, and cannot produce such "
            "spans. Scores still count them as they were given."
        ]


SPANS = SpanTask()
