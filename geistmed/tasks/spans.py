"""Spans that may nest, overlap or have gaps, with attributes such as negation."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from geistmed.data.document import Document, Entity
from geistmed.data.spans import trimmed
from geistmed.tasks import span_outputs as layout
from geistmed.tasks.attributes import Attributes, attribute_classes, attribute_values, is_free_text
from geistmed.tasks.encoding import Encoded, join_windows
from geistmed.tasks.scored_words import word_spans
from geistmed.tasks.span_outputs import FIRST, LEAD, PAIRED, RANK, STOP, WEIGHT
from geistmed.tasks.span_scores import score_spans
from geistmed.tasks.task import IGNORE, Metrics, Task

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

SLACK = 2  # a span may have this many times the words of the longest in training


class SpanTask(Task):
    name = "spans"
    field = "entities"
    auto_class = "AutoModelForTokenClassification"
    metric = "overall_f1"
    takes_pair = False
    reads_spans = True

    def usable(self, documents: Sequence[Document], source: str) -> list[Document]:
        free = [x for x, values in attribute_values(documents).items() if is_free_text(values)]
        if not free:
            return list(documents)
        log.warning(
            "%s: these attributes are free text, and left out: %s.", source, ", ".join(free)
        )

        def without(entity: Entity) -> Entity:
            kept = {name: x for name, x in entity.attributes.items() if name not in free}
            return replace(entity, attributes=kept)

        return [replace(x, entities=tuple(map(without, x.entities or ()))) for x in documents]

    def labels_of(self, document: Document) -> list[str]:
        return [entity.label for entity in document.entities or ()]

    def classes(self, labels: Sequence[str]) -> list[str]:
        return [f"{kind}:{label}" for label in labels for kind in layout.KINDS]

    def prepare(
        self, labels: Sequence[str], documents: Sequence[Document]
    ) -> tuple[list[str], dict[str, Any]]:
        texts = (one.text[x.start : x.end] for one in documents for x in one.entities or ())
        classes = self.classes(labels) + attribute_classes(attribute_values(documents))
        longest = SLACK * max(len(word_spans(text)) for text in texts)
        return classes + layout.PAIR_CLASSES, {"longest_span": longest}

    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        table, parts = layout.document_targets(encoded, class_ids), []
        for window in encoded.windows:
            tokens = window.tokens
            own = table[(table[:, FIRST] >= tokens.start) & (table[:, STOP] <= tokens.stop)]
            own[:, [FIRST, STOP]] += window.lead - tokens.start
            parts.append(own.astype(np.int16) if own.max(initial=0) < 2**15 else own)
        return parts

    def priors(self, targets: Sequence[np.ndarray]) -> np.ndarray:
        yes = sum((own[:, LEAD:] == 1).sum(0) for own in targets)
        asked = sum((own[:, LEAD:] != IGNORE).sum(0) for own in targets)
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

    def decode(self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any) -> Document:
        class_ids = {name: index for index, name in config.id2label.items()}
        outputs = layout.TokenOutputs(encoded.words, join_windows(encoded, logits))
        attributes = Attributes(class_ids)

        def described(entity: Entity) -> Entity:
            held = layout.member_words(outputs.words, entity)  # none in text that was cut
            said = attributes.decode(outputs.mean(held[0], held[-1])) if held else {}
            kept = {x: own for x, own in entity.attributes.items() if x not in attributes.columns}
            return replace(entity, attributes=kept | said)

        found = outputs.spans(layout.label_columns(class_ids), config.longest_span)
        given = encoded.document.entities
        return replace(
            encoded.document,
            entities=tuple(map(described, found)),
            given=given and tuple(map(described, given)),
        )

    def score(
        self, gold: Sequence[Document], predicted: Sequence[Document], final: bool = False
    ) -> Metrics:
        return score_spans(gold, predicted, final)

    def warnings(self, documents: Sequence[Encoded]) -> list[str]:
        inexact = [
            entity
            for one in documents
            for entity in trimmed(one.document).entities or ()
            if not (held := layout.member_words(one.words, entity))
            or layout.as_entity(one.words, held, entity.label, 0.0) != entity
        ]
        if not inexact:
            return []
        return [
            f"{len(inexact)} spans, {sum(bool(x.fragments) for x in inexact)} of them with gaps, "
            "have an edge inside a word. The model learns whole words, and cannot produce them. "
            "Scores still count them as they were given."
        ]


SPANS = SpanTask()
