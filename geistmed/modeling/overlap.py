"""A long document as the overlapping windows that its source would read it in."""

from collections.abc import Sequence
from itertools import pairwise

import torch


def repeated_ends(length: int, separators: Sequence[int], size: int) -> tuple[int, int]:
    """How many of a document's first and last tokens stand in every window.

    That is one of each, and also the shorter text of a pair if it fits half a window. A question
    or a hypothesis then meets every part of the other text, as it did in the source's training.
    """
    inner = [place for place in separators if 0 < place < length - 1]
    if not inner or inner[-1] - inner[0] >= len(inner):  # a pair has one run of separators
        return 1, 1
    ends = min((inner[-1] + 1, 1), (1, length - inner[0]), key=sum)
    return ends if sum(ends) <= size // 2 else (1, 1)


class Windows:
    """One document's windows, laid end to end. A *slot* is a place in one of them.

    A token can have several slots. Its *home* is the one with the most text around it.
    """

    def __init__(
        self, length: int, size: int, overlap: int, ends: tuple[int, int], device: torch.device
    ) -> None:
        first, stop = ends[0], length - ends[1]
        room = size - sum(ends)
        self.stride = room - overlap
        self.starts = range(first, max(stop - overlap, first + 1), self.stride)
        self.stops = [min(start + room, stop) for start in self.starts]
        self.sizes = [min(room, stop - start) + sum(ends) for start in self.starts]
        self.borders = [0, *(start + overlap // 2 for start in self.starts[1:]), length]
        self.homes = [high - low for low, high in pairwise(self.borders)]  # how many in each window

        token = torch.arange(length, device=device)
        start = torch.tensor(self.starts, device=device)[:, None]
        repeated = (token < first) | (token >= stop)
        self.holds = repeated | ((start <= token) & (token < start + room))  # (windows, tokens)
        self.window, self.token = self.holds.nonzero(as_tuple=True)  # (slots,)
        own = torch.repeat_interleave(torch.tensor(self.homes, device=device))  # (tokens,)
        self.home = (own[self.token] == self.window).nonzero()[:, 0]  # (tokens,) into the slots
