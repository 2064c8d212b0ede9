"""Spans with their attributes and the relations between them, such as a drug's dose."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from geistmed.cards.task_card import MICRO_AVERAGES
from geistmed.data.document import Document, Relation
from geistmed.errors import GeistmedError, count_of
from geistmed.tasks import relation_outputs as layout
from geistmed.tasks.encoding import Encoded
from geistmed.tasks.relation_outputs import PAIR_WIDTH, PLACES, RelationType
from geistmed.tasks.scored_words import word_spans
from geistmed.tasks.scores import Items, Tally
from geistmed.tasks.span_outputs import LEAD, LIKELY, PAIR_CLASSES, PAIRED, WEIGHT, label_columns
from geistmed.tasks.span_scores import relation_items, tally_spans
from geistmed.tasks.spans import SLACK, SpanTask
from geistmed.tasks.task import IGNORE, sigmoid

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

MIN_REACH = 32  # words between a head and its tail, however near they all were in training
RELATION_WEIGHT = 2  # of a pair in the loss, beside 1 for each decision about a word
# Pairs share the table of targets with the spans. Their rows have this mark in the column
# `PAIRED`, and after the leading columns their truth and their row in the table of pairs.
RELATED = 2
TRUTH, PAIR = LEAD, slice(LEAD + 1, LEAD + 1 + PAIR_WIDTH)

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
    """Finds spans, attributes and relations. `relation_outputs` describes the further outputs."""

    name = "relations"
    official_metrics = ()
    card = RELATION_CARD

    def usable(self, documents: Sequence[Document], source: str) -> list[Document]:
        return [
            replace(spans, relations=document.relations).edit_entities(merge=True)
            for document, spans in zip(documents, super().usable(documents, source), strict=True)
        ]

    def items(self, document: Document) -> Items:
        return {*super().items(document), *relation_items(document)}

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
        classes[before_pairs:before_pairs] = layout.relation_classes(types)
        reach = max(MIN_REACH, *(SLACK * distances[kind] for kind in types))
        return classes, settings | {"relation_reach": reach}

    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        pairs = layout.find_pairs(encoded.document, encoded.words, class_ids)
        gold = _links(encoded.document)
        truths = np.array([link in gold for link in pairs.links], dtype=bool)
        weight = RELATION_WEIGHT * (LEAD + len(label_columns(class_ids)))  # as a word's is scaled
        targets = super().targets(encoded, class_ids)
        for number, held, _ in layout.held_by_windows(encoded, pairs.table):
            window, span_rows = encoded.windows[number], targets[number]
            table = layout.moved(pairs.table[held], window.lead - window.tokens.start)
            rows = np.full((len(held), span_rows.shape[1]), IGNORE, span_rows.dtype)
            rows[:, PAIRED], rows[:, WEIGHT] = RELATED, weight
            rows[:, TRUTH], rows[:, PAIR] = truths[held], table
            targets[number] = np.concatenate([span_rows, rows])
        return targets

    def priors(self, targets: Sequence[np.ndarray]) -> np.ndarray:
        # Outputs that no span's row asks about get 0.5 here, which is a bias of 0.
        shares = super().priors([rows[rows[:, PAIRED] != RELATED] for rows in targets])
        pairs = np.concatenate([rows[rows[:, PAIRED] == RELATED, : PAIR.stop] for rows in targets])
        biases = layout.starting_biases(pairs[:, PAIR].astype(int), pairs[:, TRUTH], len(shares))
        return np.where(biases != 0, sigmoid(biases), shares)

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        from torch.nn import functional

        is_pair = labels[..., PAIRED] == RELATED
        span_loss = super().loss(logits, labels.masked_fill(is_pair[..., None], IGNORE))
        rows, windows = labels[is_pair], is_pair.nonzero()[:, 0].cpu().numpy()
        sums = functional.pad(logits.cumsum(1), (0, 0, 1, 0))
        table = layout.moved(rows[:, PAIR].cpu().numpy(), windows * sums.shape[1])
        scores = layout.pair_logits(sums.flatten(0, 1), table, logits.new_tensor)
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
        class_ids = {name: index for index, name in config.id2label.items()}
        for label in sorted({*self.labels_of(document)} - label_columns(class_ids).keys()):
            _warn_once_of_label(label)

        pairs = layout.find_pairs(document, encoded.words, class_ids)
        is_read = pairs.table[:, PLACES].max(1) <= encoded.windows[-1].tokens.stop  # or truncated
        asked = np.flatnonzero(is_read & (pairs.distances <= config.relation_reach))
        scores = layout.pair_probabilities(encoded, logits, pairs.table[asked])
        known = {kind.label for kind in layout.type_outputs(class_ids)}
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
        class_ids = {name: index for index, name in enumerate(layout.relation_classes(types))}
        unpaired = split = 0
        for encoded in documents:
            pairs = layout.find_pairs(encoded.document, encoded.words, class_ids)
            windows = layout.held_by_windows(encoded, pairs.table)
            in_a_window = {pairs.links[index] for _, held, _ in windows for index in held.tolist()}
            gold = _links(encoded.document)
            unpaired += len(gold.difference(pairs.links))
            split += len(gold.intersection(pairs.links) - in_a_window)
        counted = {
            f"a span to itself, or two with {layout.NEIGHBOURS} or more other possible heads and "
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
