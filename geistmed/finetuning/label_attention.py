"""Training a coding head on the stored token vectors of a frozen encoder."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, linear

from geistmed import progress
from geistmed.errors import DivergedError
from geistmed.finetuning.settings import Choice
from geistmed.outputs import writing
from geistmed.runtime.hardware import Hardware
from geistmed.signals import stop_if_signalled
from geistmed.training.job import Schedule
from geistmed.training.loop import rate_factor

# Attention that sharpens before the votes mean anything settles on the wrong words.
VOTE_RATE_FACTOR = 4
DECAY = 1.2  # weight decay x rate x steps, so that a long run is held back no more than a short
# This share of the steps sees a random half of each document, so that a few words are not learned
# by heart. The last ones see it whole, for the codes that do rest on one word.
HALVED = 2 / 3


class States:
    """Each text's (tokens, hidden) in a nameless file, at 1.5 KB a token for a base model."""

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

    def __getitem__(self, text: str) -> Tensor:
        start, shape = self.places[text]
        self.file.seek(start)
        stored = np.empty(shape, np.float16)
        self.file.readinto(stored.data)
        return torch.from_numpy(stored)

    def standard(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Each dimension's mean and deviation. A few of BERT's are far larger than the rest."""
        tokens = max(sum(self.places[text][1][0] for text in texts), 1)
        mean, square = torch.from_numpy(sum(self.moments[x].astype(float) for x in texts) / tokens)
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
    states: States, texts: Sequence[str], truth: np.ndarray, choice: Choice, hardware: Hardware
) -> nn.Linear:
    """A linear map for the vectors as they are: their standardization is folded into it."""
    torch.manual_seed(choice.seed)
    mean, deviation = (x.to(hardware.kind) for x in states.standard(texts))
    attention, votes = (nn.Parameter(mean.new_zeros(truth.shape[1], len(mean))) for _ in range(2))
    # Added to every code's attention: a rare code learns from the others where to look.
    common = nn.Parameter(torch.zeros_like(mean))
    bias = nn.Parameter(torch.from_numpy(log_odds(truth)).to(mean))

    steps = choice.epochs * -(-len(texts) // choice.batch_size)
    schedule = Schedule(steps, round(choice.warmup * steps), choice.batch_size, 0, steps)
    groups: list[dict[str, Any]] = [
        {"params": [attention, common]},
        {"params": [votes], "lr": VOTE_RATE_FACTOR * choice.lr},
        {"params": [bias], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(
        groups, choice.lr, weight_decay=DECAY / steps / choice.lr, fused=True
    )
    rate = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(schedule, step))
    epochs = (torch.randperm(len(texts)).split(choice.batch_size) for _ in range(choice.epochs))
    batches = progress.track((x.tolist() for own in epochs for x in own), "Training", steps)
    for step, batch in enumerate(batches):
        stop_if_signalled()
        read = (states[texts[x]] for x in batch)
        seen = map(_half, read) if step < HALVED * steps else read
        with hardware.autocast():
            weight = torch.cat([attention + common, votes]).to(hardware.half or mean.dtype)
            vectors = (own.to(mean).sub_(mean).div_(deviation) for own in seen)
            logits = torch.stack([attended(linear(own, weight)) for own in vectors]) + bias
        targets = torch.from_numpy(truth[batch]).to(logits)
        binary_cross_entropy_with_logits(logits, targets).backward()
        optimizer.step()
        optimizer.zero_grad()
        rate.step()
    weight = torch.cat([attention + common, votes]).detach() / deviation
    if not weight.isfinite().all():
        raise DivergedError("The training diverged. Use a lower --lr.")
    head = nn.Linear(len(mean), len(weight))
    head.weight.data, head.bias.data = weight, torch.cat([0 * bias, bias]).detach() - weight @ mean
    return head.requires_grad_(False)
