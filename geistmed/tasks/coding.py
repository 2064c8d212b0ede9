"""Codes for a whole document, each with the passages that raised it.

The model is a token classifier with two outputs for each code: how much the code attends to the
token, and the token's vote on it. The votes' weighted mean is added to a lexical model's logit.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from geistmed.data.document import Document
from geistmed.data.sentences import sentence_starts
from geistmed.data.words import trim
from geistmed.errors import GeistmedError
from geistmed.tasks.encoding import Encoded, Span, join_windows
from geistmed.tasks.label_scores import label_columns
from geistmed.tasks.lexical import Lexical, count_features
from geistmed.tasks.multilabel import MultilabelTask, labelled
from geistmed.tasks.scores import Tally

MAX_CODES = 5000  # each takes 20 bytes for each token of a document
RANKS = (1, 3, 5, 10)  # the k of precision and recall at k
MAX_PASSAGES, MIN_SHARE = 3, 0.1  # of a code's evidence, which always has its best passage
KINDS = ("attention", "vote")


def codes_of(config: Any) -> list[str]:
    return [config.id2label[x].partition(":")[2] for x in range(config.num_labels // len(KINDS))]


def passages(text: str) -> list[Span]:
    """Sentences and lines, which add up to the text."""
    starts = {*sentence_starts(text), *(found.end() for found in re.finditer(r"\n\s*", text))}
    return list(pairwise([0, *sorted(starts - {len(text)}), len(text)]))


def attend(outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (tokens, 2 * codes), each code's weights for the tokens and its logit."""
    attention, votes = np.split(outputs, len(KINDS), axis=1)
    weights = softmax(attention, axis=0) if len(outputs) else attention
    return weights, np.einsum("tc,tc->c", weights, votes)


def terms(lexical: np.ndarray, attended: np.ndarray, priors: np.ndarray) -> dict[str, np.ndarray]:
    """What a blend weighs, each as (..., codes). `priors` are the codes' log odds in training."""
    # Where documents have few codes, one that stands out speaks against the others.
    rivals = logsumexp((lexical + attended) / 2, axis=-1, keepdims=True)
    each = np.broadcast_arrays(lexical, attended, priors, rivals)
    return dict(zip(("lexical", "attention", "prior", "rivals"), each, strict=True))


def blended(blend: dict[str, float], own: dict[str, np.ndarray]) -> np.ndarray:
    return np.sum([blend.get(name, 0) * term for name, term in own.items()], 0) + blend["bias"]


class CodingTask(MultilabelTask):
    name = "coding"
    auto_class = "AutoModelForTokenClassification"
    problem_type = None
    takes_pair = False

    def __init__(self, lexical: Lexical | None = None) -> None:
        self.lexical = lexical

    def opened(self, folder: Path) -> "CodingTask":
        return CodingTask(Lexical.read(folder))

    def save(self, folder: Path) -> None:
        assert self.lexical is not None
        self.lexical.write(folder)

    def classes(self, labels: Sequence[str]) -> list[str]:
        if len(labels) > MAX_CODES:
            raise GeistmedError(
                f"There are {len(labels):,} codes, and the limit is {MAX_CODES:,}. Leave out the "
                "rarest with --min-label-count."
            )
        return [f"{kind}:{label}" for kind in KINDS for label in labels]

    def decode(self, encoded: Encoded, logits: Sequence[np.ndarray], config: Any) -> Document:
        return self.decode_tokens(encoded, join_windows(encoded, logits), config)

    def decode_tokens(self, encoded: Encoded, outputs: np.ndarray, config: Any) -> Document:
        assert self.lexical is not None
        text, codes, parts = (
            encoded.document.text,
            codes_of(config),
            passages(encoded.document.text),
        )
        weights, attended = attend(outputs)
        lexical = self.lexical.logits(count_features([text]))[0]
        blend, priors = config.blend, np.array(getattr(config, "code_priors", 0.0))
        logits = blended(blend, terms(lexical, attended, priors))
        document = labelled(encoded.document, logits, config, codes)
        if not document.labels:
            return document

        # What each passage adds to a logit, over what the document's average token would.
        chosen = list(map(codes.index, document.labels))
        counts = count_features([text[start:end] for start, end in parts])
        added = blend["lexical"] * self.lexical.by_passage(counts)[:, chosen]
        words = [word for word in encoded.words if word.tokens.start < len(outputs)]
        if words:
            votes = outputs[:, len(codes) + np.array(chosen)]
            by_token = blend["attention"] * weights[:, chosen] * (votes - votes.mean(0))
            by_word = np.add.reduceat(by_token, [word.tokens.start for word in words])
            ends = [end for _, end in parts]
            np.add.at(added, np.searchsorted(ends, [x.start for x in words], "right"), by_word)
        found = zip(document.labels, added.T, strict=True)
        return replace(document, evidence={x: _evidence(text, parts, own) for x, own in found})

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


def _evidence(text: str, parts: Sequence[Span], added: np.ndarray) -> list[dict[str, Any]]:
    """The best first. A score is the passage's share of all that speaks for the code."""
    shares = added.clip(0) / (added.clip(0).sum() or 1)
    best = [x for x in np.argsort(-shares)[:MAX_PASSAGES] if shares[x] > 0]
    best = best[:1] + [x for x in best[1:] if shares[x] >= MIN_SHARE]
    spans = ((*trim(text, *parts[x]), round(float(shares[x]), 3)) for x in best)
    return [{"start": start, "end": end, "score": score} for start, end, score in spans]


CODING = CodingTask()
