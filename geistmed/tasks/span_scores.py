"""Scores for spans that nest, have gaps, carry attributes and are related to each other."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from geistmed.data.document import Document, Entity, Relation
from geistmed.data.spans import trimmed
from geistmed.tasks.attributes import stated
from geistmed.tasks.scores import Counts, Figures, Items, Metrics, Tally, without_macro

Spans = list[Entity]


@dataclass(frozen=True)
class JudgedDocument(Document):
    """A prediction that also holds the gold spans, with what the model said of them.

    Attributes:
        gold_spans: The gold spans, with predicted attributes.
        gold_span_relations: The predicted relations between `gold_spans`.
        possible_spans: The spans at the lowest threshold, among which validation chooses.
    """

    gold_spans: tuple[Entity, ...] = ()
    gold_span_relations: tuple[Relation, ...] = ()
    possible_spans: tuple[Entity, ...] = ()


def _identity(entity: Entity) -> tuple[object, ...]:
    """Return what must be equal for a predicted span to be right."""
    return entity.label, *entity.parts


def _overlap(first: Entity, second: Entity) -> bool:
    return any(
        start < other_end and other_start < end
        for start, end in first.parts
        for other_start, other_end in second.parts
    )


def _end_first(entity: Entity) -> tuple[int, Entity]:
    return entity.end, entity


def paired_by_overlap(gold: Spans, predicted: Spans) -> Items:
    """Count a prediction as a gold span of its label that it touches, and each gold span once.

    Taking the earliest ends first makes as many pairs as there can be among spans without gaps.
    """
    unreached = sorted(set(gold), reverse=True)  # the one that starts first is the last
    # By label, the unpaired gold spans that start before the prediction's end, in order of end.
    reached: dict[str, Spans] = defaultdict(list)
    items = set()
    for entity in sorted(set(predicted), key=_end_first):
        while unreached and unreached[-1].start < entity.end:
            span = unreached.pop()
            insort(reached[span.label], span, key=_end_first)
        spans = reached[entity.label]
        for index in range(
            bisect_right(spans, entity.start, key=lambda span: span.end), len(spans)
        ):
            if _overlap(entity, spans[index]):
                items.add(_identity(spans.pop(index)))
                break
        else:
            items.add((*_identity(entity), "unpaired"))
    return items


def inner(spans: Spans) -> set[Entity]:
    """Return the spans that lie within another. Of two on the very same words, both do."""
    ordered = sorted(set(spans), key=lambda span: (span.start, -span.end))
    nested, reach = set(), 0
    for entity, following in zip(ordered, [*ordered[1:], None], strict=False):
        is_twin = following and (following.start, following.end) == (entity.start, entity.end)
        if entity.end <= reach or is_twin:
            nested.add(entity)
        reach = max(reach, entity.end)
    return nested


def _nested(gold: Spans, predicted: Spans) -> tuple[Items, Items]:
    """Return the gold and the predicted spans that lie within another.

    A gold span that is found counts as nested or not as in the gold data, even if the span around
    it was missed.
    """
    gold_inner = inner(gold)
    predicted_inner = (gold_inner & set(predicted)) | (inner(predicted) - set(gold))
    return set(map(_identity, gold_inner)), set(map(_identity, predicted_inner))


def _attribute_items(document: Document) -> Items:
    """Return each attribute that is not false, with the span that has it."""
    spans = _spans(document)
    return {(statement, _identity(entity)) for entity in spans for statement in stated(entity)}


def relation_items(document: Document) -> Items:
    """Return each relation as its label and the labels and offsets of its head and its tail."""
    keys = list(map(_identity, _spans(document)))
    return {(link.label, keys[link.head], keys[link.tail]) for link in document.relations}


def _spans(document: Document) -> Spans:
    return list(document.entities or ())


def _on_gold_spans(
    items_of: Callable[[Document], Items], gold: Document, predicted: Document
) -> tuple[Items, Items]:
    """Return the gold and the predicted items that concern only spans which both documents have.

    Without a model at hand, those are the gold spans that were also found.
    """
    if isinstance(predicted, JudgedDocument):
        spans, relations = predicted.gold_spans, predicted.gold_span_relations
        predicted = trimmed(Document("", predicted.text, entities=spans, relations=relations))
    shared = set(map(_identity, _spans(gold))) & set(map(_identity, _spans(predicted)))
    gold_items, predicted_items = (
        {item for item in items_of(document) if shared.issuperset(item[1:])}
        for document in (gold, predicted)
    )
    return gold_items, predicted_items


@dataclass
class SpanTally(Tally):
    """The counts of the spans, and of their `layers`: "attribute" and "relation".

    A layer is scored end to end, and as `given_*` on the gold spans. `overall_f1` is the mean of
    the spans' F1 and of the layers' `given_f1`, so that a missed span is not counted twice.
    """

    layers: dict[str, Tally] = field(default_factory=dict)

    def figures(self, weights: np.ndarray) -> tuple[Figures, dict[str, Figures]]:
        overall, by_label = super().figures(weights)
        f1_by_layer, of_layers = [overall["f1"]], dict[str, Any]()
        for layer, tally in self.layers.items():
            figures, _ = tally.figures(weights)
            of_layers |= {f"{layer}_{name}": values for name, values in figures.items()}
            is_in_sample = tally.counts.wanted.sum(0) @ weights > 0
            f1_by_layer.append(np.where(is_in_sample, figures["given_f1"], np.nan))
        overall["overall_f1"] = np.nanmean(f1_by_layer, axis=0)
        return without_macro(overall | of_layers), by_label

    def scores(self, final: bool = False) -> Metrics:
        return super().scores(final) | {
            f"per_{layer}": tally.scores(final)["per_label"] for layer, tally in self.layers.items()
        }


def tally_spans(
    gold: Sequence[Document], predicted: Sequence[Document], with_relations: bool = False
) -> SpanTally:
    """Count the spans, and whichever of attributes and relations the gold documents have."""
    gold, predicted = list(map(trimmed, gold)), list(map(trimmed, predicted))
    gold_spans, predicted_spans = list(map(_spans, gold)), list(map(_spans, predicted))
    gold_keys = [set(map(_identity, spans)) for spans in gold_spans]
    predicted_keys = [set(map(_identity, spans)) for spans in predicted_spans]
    by_overlap = list(map(paired_by_overlap, gold_spans, predicted_spans))
    others = {"overlap_": Counts(gold_keys, by_overlap)}
    if any(map(inner, gold_spans)):
        others["nested_"] = Counts(*zip(*map(_nested, gold_spans, predicted_spans), strict=True))
    tally = SpanTally(Counts(gold_keys, predicted_keys), others=others)

    layers: dict[str, Callable[[Document], Items]] = {"attribute": _attribute_items}
    if with_relations:
        layers["relation"] = relation_items
    for layer, items_of in layers.items():
        if any(gold_items := list(map(items_of, gold))):
            end_to_end = Counts(gold_items, list(map(items_of, predicted)))
            judged = map(partial(_on_gold_spans, items_of), gold, predicted)
            given = Counts(*zip(*judged, strict=True))
            tally.layers[layer] = Tally(end_to_end, others={"given_": given})
    return tally
