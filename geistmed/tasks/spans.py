"""Spans that may nest, overlap or have gaps, with attributes such as negation."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from geistmed.data.checks import check_text
from geistmed.data.document import Document, Entity
from geistmed.data.spans import trimmed
from geistmed.errors import count_of
from geistmed.tasks import span_outputs as layout
from geistmed.tasks.attributes import (
    Attributes,
    attribute_classes,
    attribute_values,
    is_free_text,
    values_by_label,
)
from geistmed.tasks.encoding import Encoded, join_windows
from geistmed.tasks.ner import ENTITY_CARD
from geistmed.tasks.scored_words import word_spans
from geistmed.tasks.scores import Tally
from geistmed.tasks.span_edges import unseen_edges, without_edges
from geistmed.tasks.span_outputs import FIRST, LEAD, PAIRED, RANK, STOP, WEIGHT
from geistmed.tasks.span_scores import JudgedDocument, tally_spans
from geistmed.tasks.task import IGNORE, Metrics, Task, with_entities

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

MAX_CHARACTERS = 1_000_000  # Decoding holds dozens of outputs for each token of a document.
SLACK = 2  # a span may have this many times the words of the longest in training
THRESHOLDS = (layout.POSSIBLE, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)  # that validation tries
F1_NOISE = 0.01  # a few letters cannot rank thresholds whose F1 is closer than this


def least_span_score(config: Any) -> float:
    """Return the score from which a model keeps a span: the user's, or else the tuned one."""
    tuned = getattr(config, "tuned_span_score", layout.POSSIBLE)
    return getattr(config, "min_span_score", tuned)


def _spans(
    text: str, outputs: layout.TokenOutputs, config: Any, least_score: float
) -> list[Entity]:
    labels = layout.label_columns({name: index for index, name in config.id2label.items()})
    spans = outputs.spans(labels, config.longest_span, least_score)
    unseen = getattr(config, "unseen_span_edges", {})
    return sorted({without_edges(text, span, unseen) for span in spans})


class SpanTask(Task):
    """Finds spans and their attributes. `span_outputs` describes the model's outputs."""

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
        return [f"{kind}:{label}" for label in labels for kind in layout.KINDS]

    def labels_in(self, classes: Sequence[str]) -> list[str]:
        return list(layout.label_columns({name: index for index, name in enumerate(classes)}))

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
        return classes + layout.PAIR_CLASSES, {
            "longest_span": longest,
            "label_attributes": values_by_label(documents),
            "unseen_span_edges": unseen_edges(documents),
        }

    def examples_of_head(self, config: Any) -> list[Document]:
        """A few corrected letters do not show every status, and the model must not lose any."""
        entities = []
        for label, attributes in getattr(config, "label_attributes", {}).items():
            for number in range(max(map(len, attributes.values()), default=0)):
                values = {name: known[number % len(known)] for name, known in attributes.items()}
                stated = {name: value for name, value in values.items() if value is not None}
                entities.append(Entity(0, 1, label, attributes=stated))
        return [Document("known", "x", entities=tuple(entities))]

    def targets(self, encoded: Encoded, class_ids: dict[str, int]) -> list[np.ndarray]:
        table, by_window = layout.document_targets(encoded, class_ids), []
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
        class_ids = {name: index for index, name in config.id2label.items()}
        outputs = layout.TokenOutputs(encoded.words, join_windows(encoded, logits))
        attributes = Attributes(class_ids)

        def described(entity: Entity) -> Entity:
            words = layout.member_words(outputs.words, entity)  # none in text that was cut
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
        spans = _spans(document.text, outputs, config, least_span_score(config))
        return with_entities(document, list(map(described, spans)))

    def decode_for_scoring(
        self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any
    ) -> Document:
        # What the model does not know would otherwise stay as given, and count as right.
        bare = [replace(entity, attributes={}) for entity in encoded.document.entities or ()]
        given = replace(encoded, document=with_entities(encoded.document, bare))
        judged = self.decode(given, logits, config, keep_spans=True)
        outputs = layout.TokenOutputs(encoded.words, join_windows(encoded, logits))
        return JudgedDocument(
            **vars(self.decode(encoded, logits, config)),
            gold_spans=judged.entities or (),
            gold_span_relations=judged.relations,
            possible_spans=tuple(_spans(encoded.document.text, outputs, config, layout.POSSIBLE)),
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

    def score(
        self, gold: Sequence[Document], predicted: Sequence[Document], final: bool = False
    ) -> Metrics:
        return self.tally(gold, predicted).scores(final)

    def warnings(self, documents: Sequence[Encoded]) -> list[str]:
        inexact = [
            entity
            for encoded in documents
            for entity in trimmed(encoded.document).entities or ()
            if not (members := layout.member_words(encoded.words, entity))
            or layout.as_entity(encoded.words, members, entity.label, 0.0) != entity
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
