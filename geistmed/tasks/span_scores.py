"""Scores for spans that nest, have gaps and carry attributes."""

from collections.abc import Sequence

from geistmed.data.document import Document, Entity
from geistmed.data.spans import trimmed
from geistmed.tasks.attributes import stated
from geistmed.tasks.scores import Counts, Figures, Tally
from geistmed.tasks.task import Items, Metrics

Spans = list[Entity]


def _key(entity: Entity) -> tuple[object, ...]:
    return entity.label, *entity.parts


def _overlap(one: Entity, other: Entity) -> bool:
    return any(a < d and c < b for a, b in one.parts for c, d in other.parts)


def paired_by_overlap(gold: Spans, predicted: Spans) -> Items:
    """A prediction counts as a gold span of its label that it touches, and each gold span once.

    Taking the earliest ends first makes as many pairs as there can be among spans without gaps.
    """
    free: dict[str, Spans] = {}
    for entity in sorted(set(gold), key=lambda x: (x.end, x)):
        free.setdefault(entity.label, []).append(entity)
    items = set()
    for entity in sorted(set(predicted), key=lambda x: (x.end, x)):
        own = free.get(entity.label, [])
        if match := next((other for other in own if _overlap(entity, other)), None):
            own.remove(match)
        items.add(_key(match) if match else (*_key(entity), "unpaired"))
    return items


def inner(spans: Spans) -> set[Entity]:
    """Those that lie within another. Of two on the very same words, both do."""
    found, order, reach = set(), sorted(set(spans), key=lambda x: (x.start, -x.end)), 0
    for entity, following in zip(order, [*order[1:], None], strict=False):
        is_twin = following and (following.start, following.end) == (entity.start, entity.end)
        if entity.end <= reach or is_twin:
            found.add(entity)
        reach = max(reach, entity.end)
    return found


def _nested(gold: Spans, predicted: Spans) -> tuple[Items, Items]:
    """A gold span that is found counts as the gold data has it, whatever became of its outer."""
    true = inner(gold)
    found = (true & set(predicted)) | (inner(predicted) - set(gold))
    return set(map(_key, true)), set(map(_key, found))


def _statements(spans: Spans) -> Items:
    return {(said, *_key(entity)) for entity in spans for said in stated(entity)}


def _micro(figures: Figures) -> Figures:
    return {name: x for name, x in figures.items() if "_macro_" not in name}


def _spans(document: Document, given: bool = False) -> Spans:
    if given and document.given is not None:
        document = Document("", document.text, entities=document.given)
    return list(trimmed(document).entities or ())


def score_spans(gold: Sequence[Document], predicted: Sequence[Document], final: bool) -> Metrics:
    true, found = list(map(_spans, gold)), list(map(_spans, predicted))
    exact = [[set(map(_key, own)) for own in side] for side in (true, found)]
    others = {"overlap_": Counts(exact[0], list(map(paired_by_overlap, true, found)))}
    if any(map(inner, true)):
        others["nested_"] = Counts(*zip(*map(_nested, true, found), strict=True))
    metrics = Tally(Counts(*exact), others=others, revise=_micro).scores(final)
    metrics["overall_f1"] = metrics["f1"]
    if not any(map(_statements, true)):
        return metrics

    # Without a model at hand, only the gold spans that were also found have a verdict.
    given = [_spans(document, given=True) for document in predicted]
    judged = [
        [_statements([x for x in own if x in shared]) for own in both]
        for both in zip(true, given, strict=True)
        for shared in [set(both[0]) & set(both[1])]
    ]
    whole = Counts(list(map(_statements, true)), list(map(_statements, found)))
    own = Tally(whole, others={"given_": Counts(*zip(*judged, strict=True))}).scores(final)
    metrics["per_attribute"], intervals = own.pop("per_label"), own.pop("intervals", {})
    for name in (name for name in own if "macro_" not in name):
        metrics[f"attribute_{name}"] = own[name]
        if name in intervals:
            metrics["intervals"][f"attribute_{name}"] = intervals[name]
    metrics["overall_f1"] = (metrics["f1"] + own["given_f1"]) / 2
    return metrics
