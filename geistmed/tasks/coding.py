"""Codes for a whole document, each with the passages that raised it.

The model is a token classifier with two outputs for each code: how much the code attends to the
token, and the token's vote on it. The votes' weighted mean is added to a lexical model's logit.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from geistmed.cards.task_card import MICRO_AVERAGES, TaskCard
from geistmed.data.document import Document
from geistmed.data.words import sentence_starts, trim
from geistmed.errors import GeistmedError
from geistmed.tasks.encoding import Encoded, Span, join_windows
from geistmed.tasks.lexical import LEXICAL_LIMIT, LexicalTask, count_features
from geistmed.tasks.multilabel import MultilabelTask, with_labels
from geistmed.tasks.scores import Tally, label_columns

MAX_CODES = 5000  # each takes 20 bytes for each token of a document
RANKS = (1, 3, 5, 10)  # the k of precision and recall at k
MAX_PASSAGES, MIN_SHARE = 3, 0.1  # of a code's evidence, which always has its best passage
KINDS = ("attention", "vote")


CARD = TaskCard(
    kind="coder of documents",
    method="Each code attends to the tokens of the whole document, and the result is blended with "
    "a lexical model. A code comes with the passages that speak for it.",
    pipeline="text-classification",
    printing_code="for code, passages in document.evidence.items():\n"
    '    quoted = [document.text[passage["start"] : passage["end"]] for passage in passages]\n'
    "    print(code, round(document.scores[code], 2), quoted)",
    scoring=MICRO_AVERAGES,
    limits=(LEXICAL_LIMIT,),
)


def codes_of(config: Any) -> list[str]:
    count = config.num_labels // len(KINDS)
    return [config.id2label[index].partition(":")[2] for index in range(count)]


def passages(text: str) -> list[Span]:
    """Split a text into its sentences and lines, which add up to the text."""
    starts = {*sentence_starts(text), *(match.end() for match in re.finditer(r"\n\s*", text))}
    return list(pairwise([0, *sorted(starts - {len(text)}), len(text)]))


def attend(outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (tokens, 2 * codes), compute each code's weights for the tokens, and its logit."""
    attention, votes = np.split(outputs, len(KINDS), axis=1)
    weights = softmax(attention, axis=0) if len(outputs) else attention
    return weights, np.einsum("tc,tc->c", weights, votes)


def blend_terms(
    lexical: np.ndarray, attended: np.ndarray, priors: np.ndarray
) -> dict[str, np.ndarray]:
    """Return what a blend weighs, each as (..., codes). `priors` are log odds from training."""
    # Where documents have few codes, one that stands out speaks against the others.
    rivals = logsumexp((lexical + attended) / 2, axis=-1, keepdims=True)
    terms = np.broadcast_arrays(lexical, attended, priors, rivals)
    return dict(zip(("lexical", "attention", "prior", "rivals"), terms, strict=True))


def blended(blend: dict[str, float], terms: dict[str, np.ndarray]) -> np.ndarray:
    return np.sum([blend.get(name, 0) * term for name, term in terms.items()], 0) + blend["bias"]


class CodingTask(LexicalTask, MultilabelTask):
    """A form of `multilabel` that learns by label attention beside a lexical model."""

    name = "coding"
    auto_class = "AutoModelForTokenClassification"
    problem_type = None
    takes_pair = False
    learner = "geistmed.finetuning.learners.coding:CodingLearner"
    card = CARD

    def adopts(self, config: Any) -> bool:
        return False

    def classes(self, labels: Sequence[str]) -> list[str]:
        if len(labels) > MAX_CODES:
            raise GeistmedError(
                f"There are {len(labels):,} codes, and the limit is {MAX_CODES:,}. Leave out the "
                "rarest with --min-label-count."
            )
        return [f"{kind}:{label}" for kind in KINDS for label in labels]

    def decode(
        self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any, top: int | None = None
    ) -> Document:
        return self.decode_tokens(encoded, join_windows(encoded, logits), config, top)

    def decode_tokens(
        self, encoded: Encoded, outputs: np.ndarray, config: Any, top: int | None = None
    ) -> Document:
        """Decode (tokens, 2 * codes), in which the windows are joined already."""
        text, codes, blend = encoded.document.text, codes_of(config), config.blend
        weights, attended = attend(outputs)
        priors = np.array(getattr(config, "code_priors", 0.0))
        terms = blend_terms(self.lexical_logits(encoded.document), attended, priors)
        document = with_labels(encoded.document, blended(blend, terms), codes, config, top)
        if not document.labels:
            return document

        # What each passage adds to a logit, over what the document's average token would.
        spans, chosen = passages(text), list(map(codes.index, document.labels))
        counts = count_features([text[start:end] for start, end in spans])
        added = blend["lexical"] * self.fitted.by_passage(counts)[:, chosen]
        if words := [word for word in encoded.words if word.tokens.start < len(outputs)]:
            votes = outputs[:, len(codes) + np.array(chosen)]
            by_token = blend["attention"] * weights[:, chosen] * (votes - votes.mean(0))
            by_word = np.add.reduceat(by_token, [word.tokens.start for word in words])
            passage_ends, word_starts = [end for _, end in spans], [word.start for word in words]
            np.add.at(added, np.searchsorted(passage_ends, word_starts, "right"), by_word)
        evidence = {
            code: _evidence(text, spans, by_passage)
            for code, by_passage in zip(document.labels, added.T, strict=True)
        }
        return replace(document, evidence=evidence)

    def tally(self, gold: Sequence[Document], predicted: Sequence[Document]) -> Tally:
        tally, labels = super().tally(gold, predicted), list(map(self.labels_of, gold))
        if columns := label_columns(labels, predicted):
            truth, scores = (np.stack(side, axis=1) for side in zip(*columns.values(), strict=True))
            best = np.argsort(-scores, axis=1, kind="stable")[:, : max(RANKS)]
            hits, wanted = np.take_along_axis(truth, best, axis=1).cumsum(1), truth.sum(1)
            for k in (k for k in RANKS if k <= len(columns)):
                tally.shares[f"precision_at_{k}"] = hits[:, k - 1], np.full(len(gold), k)
                tally.shares[f"recall_at_{k}"] = hits[:, k - 1], wanted
        return tally


def _evidence(text: str, spans: Sequence[Span], added: np.ndarray) -> list[dict[str, Any]]:
    """List a code's best passages. A score is the passage's share of all that speaks for it."""
    shares = added.clip(0) / (added.clip(0).sum() or 1)
    evidence: list[dict[str, Any]] = []
    for index in np.argsort(-shares)[:MAX_PASSAGES]:
        if shares[index] >= MIN_SHARE or (shares[index] > 0 and not evidence):
            start, end = trim(text, *spans[index])
            evidence.append({"start": start, "end": end, "score": round(float(shares[index]), 3)})
    return evidence


CODING = CodingTask()
