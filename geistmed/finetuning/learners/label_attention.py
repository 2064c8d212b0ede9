"""Training a coding head on the stored token vectors of a frozen encoder."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, linear

from geistmed import progress
from geistmed.errors import DivergedError
from geistmed.finetuning.settings import Hyperparameters
from geistmed.outputs import writing
from geistmed.processes import stop_if_signalled
from geistmed.training.hardware import Hardware
from geistmed.training.job import Schedule
from geistmed.training.loop import rate_factor

# Attention that sharpens before the votes mean anything settles on the wrong words.
VOTE_RATE_FACTOR = 4
DECAY = 1.2  # weight decay x rate x steps, so that a long run is held back no more than a short
# This share of the steps sees a random half of each document, so that a few words are not learned
# by heart. The last ones see it whole, for the codes that do rest on one word.
HALVED = 2 / 3


class TokenVectors:
    """Holds each text's (tokens, hidden) in a nameless file: 1.5 KB a token for a base model."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.file = folder, tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.places: dict[str, tuple[int, tuple[int, ...]]] = {}
        self.moments: dict[str, np.ndarray] = {}  # the sums of the vectors, and of their squares

    def add(self, text: str, states: np.ndarray) -> None:
        self.moments[text] = np.stack([states.sum(0), np.square(states).sum(0)])
        with writing(self.folder):
            self.places[text] = self.file.seek(0, 2), states.shape
            self.file.write(states.astype(np.float16).tobytes())
            self.file.flush()

    def __contains__(self, text: str) -> bool:
        return text in self.places

    def __getitem__(self, text: str) -> Tensor:
        start, shape = self.places[text]
        self.file.seek(start)
        stored = np.empty(shape, np.float16)
        self.file.readinto(stored.data)
        return torch.from_numpy(stored)

    def standard(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return each dimension's mean and deviation. A few of BERT's dwarf the rest."""
        tokens = max(sum(self.places[text][1][0] for text in texts), 1)
        sums = sum(self.moments[text].astype(float) for text in texts)
        mean, square = torch.from_numpy(sums / tokens)
        return mean.float(), (square - mean**2).clamp(min=1e-6).sqrt().float()


def attended(outputs: Tensor) -> Tensor:
    """(tokens, 2 * codes) -> (codes,), as `tasks.coding.attend` does."""
    attention, votes = outputs.T.float().contiguous().chunk(2)
    return (attention.softmax(1) * votes).sum(1)


def log_odds(truth: np.ndarray) -> np.ndarray:
    """(documents, codes) -> (codes,), finite also for a code that all or none have."""
    return np.log((truth.sum(0) + 0.5) / ((~truth).sum(0) + 0.5))


def _half(vectors: Tensor) -> Tensor:
    return vectors[torch.randperm(len(vectors))[len(vectors) // 2 :]]


def fit_head(
    stored: TokenVectors,
    texts: Sequence[str],
    truth: np.ndarray,
    hyperparameters: Hyperparameters,
    hardware: Hardware,
) -> nn.Linear:
    """Train the head on standardized vectors, and return it as a linear map of the raw ones."""
    if hardware.half == torch.float16:  # without loss scaling, small gradients would become zero
        hardware = replace(hardware, half=None)
    torch.manual_seed(hyperparameters.seed)
    mean, deviation = (moment.to(hardware.kind) for moment in stored.standard(texts))
    attention, votes = (nn.Parameter(mean.new_zeros(truth.shape[1], len(mean))) for _ in range(2))
    # Added to every code's attention: a rare code learns from the others where to look.
    common = nn.Parameter(torch.zeros_like(mean))
    bias = nn.Parameter(torch.from_numpy(log_odds(truth)).to(mean))

    steps = hyperparameters.epochs * -(-len(texts) // hyperparameters.batch_size)
    schedule = Schedule(
        steps, round(hyperparameters.warmup * steps), hyperparameters.batch_size, 0, steps
    )
    groups: list[dict[str, Any]] = [
        {"params": [attention, common]},
        {"params": [votes], "lr": VOTE_RATE_FACTOR * hyperparameters.lr},
        {"params": [bias], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(
        groups, hyperparameters.lr, weight_decay=DECAY / steps / hyperparameters.lr, fused=True
    )
    rate = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(schedule, step))
    epochs = (
        torch.randperm(len(texts)).split(hyperparameters.batch_size)
        for _ in range(hyperparameters.epochs)
    )
    batches = progress.track(
        (batch.tolist() for epoch in epochs for batch in epoch), "Training", steps
    )
    for step, batch in enumerate(batches):
        stop_if_signalled()
        whole = (stored[texts[index]] for index in batch)
        documents = map(_half, whole) if step < HALVED * steps else whole
        with hardware.autocast():
            weight = torch.cat([attention + common, votes]).to(hardware.half or mean.dtype)
            standardized = (vectors.to(mean).sub_(mean).div_(deviation) for vectors in documents)
            by_document = [attended(linear(vectors, weight)) for vectors in standardized]
            logits = torch.stack(by_document) + bias
        targets = torch.from_numpy(truth[batch]).to(logits)
        binary_cross_entropy_with_logits(logits, targets).backward()
        optimizer.step()
        optimizer.zero_grad()
        rate.step()
    weight = torch.cat([attention + common, votes]).detach() / deviation
    if not weight.isfinite().all():
        raise DivergedError("The training diverged. Use a lower --lr.")
    head = nn.Linear(len(mean), len(weight))
    head.weight.data = weight
    head.bias.data = torch.cat([torch.zeros_like(bias), bias]).detach() - weight @ mean
    return head.requires_grad_(False)
