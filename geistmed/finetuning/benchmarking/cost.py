"""Timing a model on a few documents, for its speed and for an estimate of its training."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from geistmed.finetuning.learner import Learner
from geistmed.finetuning.learners.encoder import EncoderLearner
from geistmed.finetuning.learners.loop import LoopLearner
from geistmed.grouping import groups_of
from geistmed.inference.inference import compute_logits
from geistmed.tasks.encoding import Encoded
from geistmed.training.hardware import PASS_TOKENS

MIN_TIMINGS, MAX_TIMINGS, SECONDS = 2, 5, 5.0  # a timing is repeated while that is cheap
TRAINING_FACTOR = 3  # a backward pass costs about twice a forward one


def _tokens(documents: Iterable[Encoded]) -> int:
    return sum(len(window.input_ids) for encoded in documents for window in encoded.windows)


def _seconds_per_token(network: Any, learner: EncoderLearner, documents: list[Encoded]) -> float:
    """Time the network as `predict` runs it, on a sample from all over the documents.

    The best timing counts. The first pass sets up kernels, and other programs only slow one down.
    """
    hardware = learner.training_hardware
    budget = PASS_TOKENS[hardware.kind]
    spread_out = documents[:: max(_tokens(documents) // budget, 1)]
    sample = next(groups_of(spread_out, lambda encoded: _tokens([encoded]), budget))
    timings: list[float] = []
    while len(timings) < MIN_TIMINGS or (len(timings) < MAX_TIMINGS and sum(timings) < SECONDS):
        started = time.perf_counter()
        list(compute_logits(network, learner.encoder, sample, hardware))
        timings.append(time.perf_counter() - started)
    return min(timings) / _tokens(sample)


@dataclass(frozen=True)
class Cost:
    """What a model takes on a task. For a learner without a network, nothing is known."""

    documents_per_second: float | None = None
    seconds_per_run: float = 0.0

    @classmethod
    def measure(cls, learner: Learner, epochs: int) -> "Cost":
        """Time test and training texts apart, since a token's cost depends on its row's length."""
        if not isinstance(learner, EncoderLearner):
            return cls()
        network = learner.head.load()
        learner.training_hardware.hold(network)
        train, validation, test = (
            learner.encoded[role] for role in ("train", "validation", "test")
        )
        reading = _seconds_per_token(network, learner, test)
        if isinstance(learner, LoopLearner):
            rows = [replace(train[0], windows=[window]) for window, _ in learner.rows.typical]
            epoch = TRAINING_FACTOR * _tokens(rows) * _seconds_per_token(network, learner, rows)
            seconds = epochs * (epoch + _tokens(validation) * reading)
        else:  # a frozen encoder reads each text once
            seconds = _tokens(train + validation) * _seconds_per_token(network, learner, train)
        testing = _tokens(test) * reading
        return cls(len(test) / testing, seconds + testing)
