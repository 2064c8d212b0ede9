"""What a span model says of each token, and how spans follow from it.

All outputs are linear in a token's vector, so the model is any encoder's own token classifier.
A run of words is a span of some label with the product of four probabilities:

    inside   the least, among its words, of lying in a span of that label
    start    that its first word starts one, as it must if the word before lies in none
    end      that its last word ends one, as it must if the word after lies in none
    span     that this start and this end belong together, which tells nested spans apart

Each is learned only where those before it leave it open. So where spans neither nest nor touch,
`inside` is all there is to learn, and a small set will do.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from geistmed.data.document import Entity
from geistmed.data.spans import entity_of
from geistmed.tasks.attributes import Attributes
from geistmed.tasks.encoding import Encoded, Word
from geistmed.tasks.tags import touched_words
from geistmed.tasks.task import IGNORE, sigmoid

# "gap" is the probability that a word between a span's first and last is no part of it.
KINDS = ("inside", "start", "end", "gap", "span")
RANK = 8  # the last 2 * RANK outputs: a start's vector and an end's, whose product adds to "span"
PAIR_CLASSES = [f"pair:{number}" for number in range(2 * RANK)]
# A row of targets is about a run of tokens. These columns come before those of the outputs.
FIRST, STOP, PAIRED, WEIGHT = range(LEAD := 4)
ATTRIBUTE_WEIGHT = 4  # a span is one decision among those for all the words around it
# A span that is more likely than not may overlap others. A weaker one needs free words.
LIKELY, POSSIBLE = 0.5, 0.15

Columns = dict[str, int]  # by kind


def label_columns(class_ids: Mapping[str, int]) -> dict[str, Columns]:
    """Return the labels that a model knows, each with the index of its output of each kind."""
    labels = [name.removeprefix("inside:") for name in class_ids if name.startswith("inside:")]
    return {label: {kind: class_ids[f"{kind}:{label}"] for kind in KINDS} for label in labels}


def member_words(words: Sequence[Word], entity: Entity) -> list[int]:
    """Return the indices of the words that an entity touches, without those in its gaps."""
    return sorted({index for part in entity.parts for index in touched_words(words, *part)})


def as_entity(words: Sequence[Word], members: Sequence[int], label: str, score: float) -> Entity:
    """Make the entity of these words. Where they are not neighbours, it has a gap."""
    runs = np.split(members, np.flatnonzero(np.diff(members) > 1) + 1)
    parts = [(words[run[0]].start, words[run[-1]].end) for run in runs]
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


def running_sums(outputs: np.ndarray) -> np.ndarray:
    """Return for each token, and for one more, the sum of the outputs of all tokens before it."""
    sums = np.zeros((len(outputs) + 1, outputs.shape[1]))
    for column in range(outputs.shape[1]):  # All at once, numpy would first make a copy in float64.
        outputs[:, column].cumsum(dtype=float, out=sums[1:, column])
    return sums


class TokenOutputs:
    """The outputs for all tokens of one document, from which its spans are decoded."""

    def __init__(self, words: Sequence[Word], logits: np.ndarray) -> None:
        self.words = [word for word in words if word.tokens.stop <= len(logits)]
        self.logits, self.sums = logits, running_sums(logits)
        self.first = np.array([word.tokens.start for word in self.words], dtype=int)
        self.stop = np.array([word.tokens.stop for word in self.words], dtype=int)

    def mean(self, first: int | np.ndarray, last: int | np.ndarray) -> np.ndarray:
        """Average the outputs over the tokens from one word to another."""
        low, high = self.first[first], self.stop[last]
        return (self.sums[high] - self.sums[low]) / np.expand_dims(high - low, -1)

    def _by_word(self, column: int) -> np.ndarray:
        """Return each word's probability for one output."""
        sums = self.sums[:, column]
        return sigmoid((sums[self.stop] - sums[self.first]) / (self.stop - self.first))

    def spans(
        self, labels: Mapping[str, Columns], longest: int, least_score: float = POSSIBLE
    ) -> list[Entity]:
        """Return the likely spans of up to `longest` words, and possible ones on free words."""
        candidates = self._candidates(labels, longest, least_score)
        taken, entities = np.zeros(len(self.words), dtype=bool), []
        for score, label, members in sorted(candidates, reverse=True):
            if score >= LIKELY or not taken[members].any():
                taken[members] = True
                entities.append(as_entity(self.words, members, label, round(score, 4)))
        return sorted(entities)

    def _candidates(
        self, labels: Mapping[str, Columns], longest: int, least_score: float
    ) -> Iterator[tuple[float, str, list[int]]]:
        """Yield the score, the label and the words of each span with at least that score."""
        indices = np.arange(len(self.words))
        for label, columns in labels.items():
            inside, start, end, gap = (self._by_word(columns[kind]) for kind in KINDS[:4])
            before, after = _neighbours(inside)
            start, end = 1 - before * (1 - start), 1 - after * (1 - end)
            for first in np.flatnonzero(inside * start >= least_score).tolist():
                ahead = indices[first : first + longest]
                scores = start[first] * np.minimum.accumulate(inside[ahead]) * end[ahead]
                ahead, scores = ahead[scores >= least_score], scores[scores >= least_score]
                query = self.logits[self.first[first], -2 * RANK : -RANK]
                pairs = self.logits[self.stop[ahead] - 1, -RANK:] @ query
                scores *= sigmoid(self.mean(first, ahead)[:, columns["span"]] + pairs)
                for last, score in zip(ahead.tolist(), scores.tolist(), strict=True):
                    if score >= least_score:
                        between = (word for word in range(first + 1, last) if gap[word] < 0.5)
                        yield score, label, sorted({first, *between, last})
