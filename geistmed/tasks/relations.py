"""Spans with their attributes and the relations between them, such as a drug's dose.

As for spans, all outputs are linear in a token's vector. Each span has the mean of its tokens'
outputs, and the logit that a head and a tail are related is the sum of four terms:

    type       an output for this relation between spans of these two labels
    features   the `FEATURES` of the pair, such as its distance, each weighed by an output
    between    an output that is averaged over the tokens between the two spans
    product    the head's vector times the tail's, which tells who belongs to whom

The first two use the mean of the head's and the tail's output. Their biases start as a logistic
regression on the training pairs, so the encoder only has to learn where that is wrong.
"""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from geistmed.cards.task_card import MICRO_AVERAGES
from geistmed.data.document import Document, Relation
from geistmed.data.spans import trimmed
from geistmed.data.words import word_spans
from geistmed.errors import GeistmedError, count_of
from geistmed.tasks.encoding import Encoded, Word, join_windows
from geistmed.tasks.scores import Items, Tally
from geistmed.tasks.span_scores import relation_items, tally_spans
from geistmed.tasks.spans import (
    LEAD,
    LIKELY,
    PAIR_CLASSES,
    PAIRED,
    RANK,
    SLACK,
    WEIGHT,
    SpanTask,
    class_ids_of,
    label_columns,
    member_words,
    running_sums,
)
from geistmed.tasks.task import IGNORE, sigmoid

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

# What is known of a pair without the encoder, and the weight that it has before any data is seen.
# A rival is another span that could take the head's or the tail's place.
FEATURES = {
    "tail_first": 0.0,
    "adjacent": 1.0,
    "log_distance": -0.5,
    "rival_heads_between": -1.0,
    "rival_tails_between": 0.0,
    "line_breaks": -1.0,  # many tokenizers hide them from the encoder
    "full_stops": -1.0,
    "commas": -0.5,
    "nearest_head": 1.0,
    "least_separated_head": 1.0,
    "least_separated_tail": 1.0,
}
# Line breaks, full stops and commas, the strongest first. A decimal comma separates nothing.
SEPARATORS = [re.compile(pattern) for pattern in (r"\r\n?|\n", r"[.!?](?=\s)", r";|,(?!\d)")]
MAX_COUNT = 2  # of the separators or rivals between two spans; more say nothing new
NEIGHBOURS = 8  # a span is paired with this many fitting spans to each side
MIN_REACH = 32  # words between a head and its tail, however near they all were in training
RELATION_WEIGHT = 2  # of a pair in the loss, beside 1 for each decision about a word
PAIRS_AT_ONCE = 4096  # scoring a pair takes over a kilobyte
PRIOR_STRENGTH = 1.0  # the ridge penalty that holds the regression near the weights above
# A dozen outputs add up to the type's and the features' terms. Undamped, their random start and
# each training step would move a pair's logit several times as far as a word's.
DAMPING = 0.5

# Each relation label has these outputs, side by side.
BLOCK = [*FEATURES, "between", *(f"{end}:{n}" for end in ("head", "tail") for n in range(RANK))]
BETWEEN = len(FEATURES)
TYPE_PREFIX = "relation:"

# The columns of a table of pairs. Places are tokens, and `*_OUTPUT` are indices of outputs.
HEAD_FIRST, HEAD_STOP, TAIL_FIRST, TAIL_STOP, TYPE_OUTPUT, BLOCK_OUTPUT = range(FEATURES_AT := 6)
PLACES, PAIR_WIDTH = slice(TYPE_OUTPUT), FEATURES_AT + len(FEATURES)
# Pairs share the table of targets with the spans. Their rows have this mark in the column
# `PAIRED`, and after the leading columns their truth and their row in the table of pairs.
RELATED = 2
TRUTH, PAIR = LEAD, slice(LEAD + 1, LEAD + 1 + PAIR_WIDTH)


class RelationType(NamedTuple):
    """A relation's label, with the labels of the spans that it may link."""

    label: str
    head_label: str
    tail_label: str


class Pairs(NamedTuple):
    """The candidates for a document's relations.

    Attributes:
        links: The label of each, and the indices of its head and tail among the entities.
        distances: The number of words between the two spans.
        table: A row for each, from which `pair_logits` computes its logit.
    """

    links: list[tuple[str, int, int]]
    distances: np.ndarray
    table: np.ndarray


def relation_classes(types: Iterable[RelationType]) -> list[str]:
    """Name the outputs for these types of relations."""
    ordered = sorted(set(types))
    labels = dict.fromkeys(kind.label for kind in ordered)
    return [
        *(TYPE_PREFIX + json.dumps(kind, ensure_ascii=False) for kind in ordered),
        *(f"{name}:{label}" for label in labels for name in BLOCK),
    ]


def type_outputs(class_ids: Mapping[str, int]) -> dict[RelationType, int]:
    """Return the types of relations that a model knows, each with the index of its output."""
    return {
        RelationType(*json.loads(name.removeprefix(TYPE_PREFIX))): index
        for name, index in class_ids.items()
        if name.startswith(TYPE_PREFIX)
    }


class _Spans:
    """The spans of a document that have words, numbered in the order of the text."""

    def __init__(self, document: Document, words: Sequence[Word]) -> None:
        placed = sorted(
            (members[0], members[-1], entity.label, index)
            for index, entity in enumerate(document.entities or ())
            if (members := member_words(words, entity))
        )
        self.entity_indices = [index for *_, index in placed]
        self.by_label: dict[str, list[int]] = defaultdict(list)
        edges = []
        for number, (first, last, label, _) in enumerate(placed):
            self.by_label[label].append(number)
            tokens = words[first].tokens.start, words[last].tokens.stop
            edges.append((first, last, words[first].start, words[last].end, *tokens))
        columns = np.array(edges, dtype=int).reshape(-1, 6).T
        self.first_word, self.last_word, self.start, self.end, self.first, self.stop = columns
        self.separators = [
            np.array([match.start() for match in pattern.finditer(document.text)], dtype=int)
            for pattern in SEPARATORS
        ]

    def describe(self, heads: np.ndarray, tails: np.ndarray) -> dict[str, np.ndarray]:
        """Pair neighbouring spans, and return the `head`, `tail`, `distance` and `FEATURES`."""
        near = np.concatenate([_neighbours(heads, tails), _neighbours(tails, heads)[:, ::-1]])
        head, tail = np.unique(near[near[:, 0] != near[:, 1]], axis=0).T
        earlier, later = np.minimum(head, tail), np.maximum(head, tail)
        distance = (self.first_word[later] - self.last_word[earlier] - 1).clip(0)
        line_breaks, full_stops, commas = (
            _count_within(places, self.end[earlier], self.start[later])
            for places in self.separators
        )
        separation = (line_breaks, full_stops, commas, distance)
        return {
            "head": head,
            "tail": tail,
            "distance": distance,
            "tail_first": tail < head,
            "adjacent": distance == 0,
            "log_distance": np.log2(distance + 1).round(),
            "rival_heads_between": _count_within(heads, earlier + 1, later).clip(max=MAX_COUNT),
            "rival_tails_between": _count_within(tails, earlier + 1, later).clip(max=MAX_COUNT),
            "line_breaks": line_breaks.clip(max=MAX_COUNT),
            "full_stops": full_stops.clip(max=MAX_COUNT),
            "commas": commas.clip(max=MAX_COUNT),
            "nearest_head": _is_least(tail, [distance]),
            "least_separated_head": _is_least(tail, separation),
            "least_separated_tail": _is_least(head, separation),
        }


def _neighbours(spans: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Pair each of the sorted `spans` with the `NEIGHBOURS` nearest `others` on each side."""
    places = np.searchsorted(others, spans)[:, None] + np.arange(-NEIGHBOURS, NEIGHBOURS)
    exists = (places >= 0) & (places < len(others))
    return np.column_stack([spans[exists.nonzero()[0]], others[places[exists]]])


def _count_within(places: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    return (np.searchsorted(places, stop) - np.searchsorted(places, start)).clip(0)


def _is_least(groups: np.ndarray, keys: Sequence[np.ndarray]) -> np.ndarray:
    """Mark in each group the member with the least keys. A tie goes to the first."""
    order = np.lexsort([*reversed(keys), groups])
    is_least = np.zeros(len(groups), dtype=bool)
    is_least[order[np.unique(groups[order], return_index=True)[1]]] = True
    return is_least


def find_pairs(document: Document, words: Sequence[Word], class_ids: Mapping[str, int]) -> Pairs:
    """Pair the spans whose labels fit a known type. Their number is linear in that of the spans."""
    spans = _Spans(document, words)
    # By the label of the relation and of its tail, the type's output for each possible head.
    outputs_by_head: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for kind, output in type_outputs(class_ids).items():
        fitting = dict.fromkeys(spans.by_label[kind.head_label], output)
        outputs_by_head[kind.label, kind.tail_label] |= fitting

    links: list[tuple[str, int, int]] = []
    distances, tables = [np.empty(0, int)], [np.empty((0, PAIR_WIDTH), np.int32)]
    for (label, tail_label), by_head in outputs_by_head.items():
        if not (by_head and spans.by_label[tail_label]):
            continue
        pairs = spans.describe(np.array(sorted(by_head)), np.array(spans.by_label[tail_label]))
        heads, tails = pairs["head"], pairs["tail"]
        columns = [
            *(spans.first[heads], spans.stop[heads], spans.first[tails], spans.stop[tails]),
            np.array([by_head[head] for head in heads.tolist()]),
            np.full(len(heads), class_ids[f"{BLOCK[0]}:{label}"]),
            *(pairs[name] for name in FEATURES),
        ]
        tables.append(np.column_stack(columns).astype(np.int32))
        distances.append(pairs["distance"])
        links += [
            (label, spans.entity_indices[head], spans.entity_indices[tail])
            for head, tail in zip(heads.tolist(), tails.tolist(), strict=True)
        ]
    return Pairs(links, np.concatenate(distances), np.concatenate(tables))


def moved(table: np.ndarray, tokens: int | np.ndarray) -> np.ndarray:
    """Copy a table of pairs, with each pair's places so many tokens later."""
    table = table.astype(np.int64)
    table[:, PLACES] += np.reshape(tokens, (-1, 1))
    return table


def pair_logits(sums: Any, table: np.ndarray, as_array: Callable[[np.ndarray], Any]) -> Any:
    """Compute each pair's logit, in numpy or in torch.

    Args:
        sums: For each token, and for one more, the sum of the outputs of all tokens before it.
        table: The pairs.
        as_array: Turns a numpy array into one of the same kind as `sums`.
    """
    outputs = np.column_stack(
        [table[:, BLOCK_OUTPUT, None] + np.arange(len(BLOCK)), table[:, TYPE_OUTPUT]]
    )

    def mean(first: np.ndarray, stop: np.ndarray) -> Any:
        total = sums[stop[:, None], outputs] - sums[first[:, None], outputs]
        return total / as_array((stop - first).clip(1)[:, None])

    head_first, head_stop, tail_first, tail_stop = table[:, PLACES].T
    head, tail = mean(head_first, head_stop), mean(tail_first, tail_stop)
    gap_stop = np.maximum(head_first, tail_first)
    between = mean(np.minimum.reduce([head_stop, tail_stop, gap_stop]), gap_stop)
    both, vectors = DAMPING * (head + tail) / 2, BETWEEN + 1
    features = (both[:, :BETWEEN] * as_array(table[:, FEATURES_AT:])).sum(-1)
    product = (head[:, vectors : vectors + RANK] * tail[:, vectors + RANK : -1]).sum(-1)
    return both[:, -1] + features + between[:, BETWEEN] + product


def pair_probabilities(
    encoded: Encoded, logits: Sequence[np.ndarray], table: np.ndarray
) -> np.ndarray:
    """Score each pair as in training: within one window, that with the most context around it.

    Only where no window holds both spans do their outputs come from different ones.
    """

    def score(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        sums, blocks = running_sums(outputs), np.array_split(rows, len(rows) // PAIRS_AT_ONCE + 1)
        return sigmoid(np.concatenate([pair_logits(sums, block, np.asarray) for block in blocks]))

    probabilities, context = np.empty(len(table)), np.full(len(table), -1)
    for number, held, margin in held_by_windows(encoded, table):
        window, is_better = encoded.windows[number], margin > context[held]
        chosen = held[is_better]
        context[chosen] = margin[is_better]
        rows = moved(table[chosen], window.lead - window.tokens.start)
        probabilities[chosen] = score(logits[number], rows)
    if (is_split := context < 0).any():
        probabilities[is_split] = score(join_windows(encoded, logits), table[is_split])
    return probabilities


def held_by_windows(
    encoded: Encoded, table: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each window's number, the pairs that it holds, and their distances from its edges."""
    first, stop = table[:, PLACES].min(1), table[:, PLACES].max(1)
    order = np.argsort(first)
    firsts = first[order]
    for number, window in enumerate(encoded.windows):
        tokens = window.tokens
        starting = order[slice(*np.searchsorted(firsts, [tokens.start, tokens.stop]))]
        held = starting[stop[starting] <= tokens.stop]
        yield number, held, np.minimum(first[held] - tokens.start, tokens.stop - stop[held])


def starting_biases(table: np.ndarray, truths: np.ndarray, size: int) -> np.ndarray:
    """Fit the biases of the types and features to the training pairs. The others are 0."""
    from scipy import optimize, sparse  # not at the top: slow, and predicting needs neither

    outputs = np.column_stack(
        [table[:, TYPE_OUTPUT], table[:, BLOCK_OUTPUT, None] + np.arange(len(FEATURES))]
    )
    values = np.column_stack([np.ones(len(table)), table[:, FEATURES_AT:]])
    rows = np.repeat(np.arange(len(table)), outputs.shape[1])
    design = sparse.csr_array((values.ravel(), (rows, outputs.ravel())), (len(table), size))
    expected = np.zeros(size)
    expected[outputs[:, 1:]] = list(FEATURES.values())

    def loss_and_gradient(biases: np.ndarray) -> tuple[float, np.ndarray]:
        logits, change = design @ biases, biases - expected
        loss = (np.logaddexp(0, logits) - truths * logits).sum()
        gradient = design.T @ (sigmoid(logits) - truths)
        return loss + PRIOR_STRENGTH * (change @ change) / 2, gradient + PRIOR_STRENGTH * change

    return optimize.minimize(loss_and_gradient, expected, jac=True, method="L-BFGS-B").x / DAMPING


RELATION_CARD = replace(
    SpanTask.card,
    kind="relation extractor",
    main_scores=("relation_f1", "f1"),
    purpose="It finds spans in a text, labels them, and finds the relations between them.",
    method="It reads a text once. It then scores each pair of neighbouring spans whose labels "
    "were related in training, from their tokens' outputs and from what stands between them.",
    printing_code="spans = document.entities\n"
    "for span in spans:\n"
    "    print(span.label, span.text, span.attributes)\n"
    "for link in document.relations:\n"
    "    print(link.label, spans[link.head].text, spans[link.tail].text)",
    scoring="An entity counts if its span and its label are both right, and a relation if its "
    'label and both of its entities are. Scores named "given" are measured on the gold spans.\n'
    + MICRO_AVERAGES,
    limits=(
        "It can miss entities, and can relate the wrong ones, such as a dose and another drug.",
        "It does not relate spans that are much further apart than any in its training data.",
    ),
)


def _links(document: Document) -> set[tuple[str, int, int]]:
    return {(relation.label, relation.head, relation.tail) for relation in document.relations}


def _longest_distances(documents: Iterable[Document]) -> dict[RelationType, int]:
    """Return each type of relation, with the most words that stand between its head and tail."""
    distances: dict[RelationType, int] = {}
    for document in documents:
        entities = document.entities or ()
        for relation in document.relations:
            head, tail = entities[relation.head], entities[relation.tail]
            if head != tail:
                kind = RelationType(relation.label, head.label, tail.label)
                between = document.text[min(head.end, tail.end) : max(head.start, tail.start)]
                distances[kind] = max(distances.get(kind, 0), len(word_spans(between)))
    return distances


@cache
def _warn_once_of_label(label: str) -> None:
    log.warning("The model does not know the label %s, so such spans get no relations.", label)


class RelationTask(SpanTask):
    """The task that finds spans, their attributes, and the relations between them."""

    name = "relations"
    official_metrics = ()
    card = RELATION_CARD

    def usable(self, documents: Sequence[Document], source: str) -> list[Document]:
        return [
            replace(spans, relations=document.relations).edit_entities(merge=True)
            for document, spans in zip(documents, super().usable(documents, source), strict=True)
        ]

    def items(self, document: Document) -> Items:
        return {*super().items(document), *relation_items(trimmed(document))}

    def prepare(
        self, labels: Sequence[str], documents: Sequence[Document]
    ) -> tuple[list[str], dict[str, Any]]:
        distances = _longest_distances(documents)
        types = [kind for kind in distances if {kind.head_label, kind.tail_label} <= set(labels)]
        if not types:
            raise GeistmedError(
                "The training data has no relations between the spans to learn. Add some, or "
                "give --task spans."
            )
        classes, settings = super().prepare(labels, documents)
        before_pairs = -len(PAIR_CLASSES)  # the spans' own vectors stay the last outputs
        classes[before_pairs:before_pairs] = relation_classes(types)
        reach = max(MIN_REACH, *(SLACK * distances[kind] for kind in types))
        return classes, settings | {"relation_reach": reach}

    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        pairs = find_pairs(encoded.document, encoded.words, class_ids)
        gold = _links(encoded.document)
        truths = np.array([link in gold for link in pairs.links], dtype=bool)
        weight = RELATION_WEIGHT * (LEAD + len(label_columns(class_ids)))  # as a word's is scaled
        targets = super().targets(encoded, class_ids)
        for number, held, _ in held_by_windows(encoded, pairs.table):
            window, span_rows = encoded.windows[number], targets[number]
            table = moved(pairs.table[held], window.lead - window.tokens.start)
            rows = np.full((len(held), span_rows.shape[1]), IGNORE, span_rows.dtype)
            rows[:, PAIRED], rows[:, WEIGHT] = RELATED, weight
            rows[:, TRUTH], rows[:, PAIR] = truths[held], table
            targets[number] = np.concatenate([span_rows, rows])
        return targets

    def priors(self, targets: Sequence[np.ndarray]) -> np.ndarray:
        # Outputs that no span's row asks about get 0.5 here, which is a bias of 0.
        shares = super().priors([rows[rows[:, PAIRED] != RELATED] for rows in targets])
        pairs = np.concatenate([rows[rows[:, PAIRED] == RELATED, : PAIR.stop] for rows in targets])
        biases = starting_biases(pairs[:, PAIR].astype(int), pairs[:, TRUTH], len(shares))
        return np.where(biases != 0, sigmoid(biases), shares)

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        from torch.nn import functional

        is_pair = labels[..., PAIRED] == RELATED
        span_loss = super().loss(logits, labels.masked_fill(is_pair[..., None], IGNORE))
        rows, windows = labels[is_pair], is_pair.nonzero()[:, 0].cpu().numpy()
        sums = functional.pad(logits.cumsum(1), (0, 0, 1, 0))
        table = moved(rows[:, PAIR].cpu().numpy(), windows * sums.shape[1])
        scores = pair_logits(sums.flatten(0, 1), table, logits.new_tensor)
        return span_loss + functional.binary_cross_entropy_with_logits(
            scores, rows[:, TRUTH].float(), rows[:, WEIGHT].float(), reduction="sum"
        )

    def decode(
        self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any, keep_spans: bool = False
    ) -> Document:
        """Find spans and relate them, or with `keep_spans` relate the document's own.

        Given relations stay only if the model does not know their label.
        """
        document = super().decode(encoded, logits, config, keep_spans)
        class_ids = class_ids_of(config)
        for label in sorted({*self.labels_of(document)} - label_columns(class_ids).keys()):
            _warn_once_of_label(label)

        pairs = find_pairs(document, encoded.words, class_ids)
        is_read = pairs.table[:, PLACES].max(1) <= encoded.windows[-1].tokens.stop  # or truncated
        asked = np.flatnonzero(is_read & (pairs.distances <= config.relation_reach))
        scores = pair_probabilities(encoded, logits, pairs.table[asked])
        known = {kind.label for kind in type_outputs(class_ids)}
        relations = [relation for relation in document.relations if relation.label not in known]
        for index, score in zip(asked.tolist(), scores.tolist(), strict=True):
            if score >= LIKELY:
                relations.append(Relation(*pairs.links[index], round(score, 4)))
        relations.sort(key=lambda relation: (relation.head, relation.tail, relation.label))
        return replace(document, relations=tuple(relations))

    def tally(self, gold: Sequence[Document], predicted: Sequence[Document]) -> Tally:
        return tally_spans(gold, predicted, with_relations=True)

    def warnings(self, documents: Sequence[Encoded]) -> list[str]:
        types = _longest_distances(encoded.document for encoded in documents)
        class_ids = {name: index for index, name in enumerate(relation_classes(types))}
        unpaired = split = 0
        for encoded in documents:
            pairs = find_pairs(encoded.document, encoded.words, class_ids)
            windows = held_by_windows(encoded, pairs.table)
            in_a_window = {pairs.links[index] for _, held, _ in windows for index in held.tolist()}
            gold = _links(encoded.document)
            unpaired += len(gold.difference(pairs.links))
            split += len(gold.intersection(pairs.links) - in_a_window)
        counted = {
            f"a span to itself, or two with {NEIGHBOURS} or more other possible heads and "
            "as many tails between them. The model cannot produce such relations, and scores "
            "count them as missed.": unpaired,
            "spans that no window holds together, which the model does not learn from. A larger "
            "--max-length would help.": split,
        }
        warnings = [
            f"{count_of(count, 'relation links', 'relations link')} {text}"
            for text, count in counted.items()
            if count
        ]
        return super().warnings(documents) + warnings


RELATIONS = RelationTask()
