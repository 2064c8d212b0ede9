"""A long document as the overlapping windows that its source model would read it in.

The windows are laid end to end, and a *slot* is a place in one of them. A token in an overlap has
several slots. Its *home* is the slot with the most text around it, and gives the token's vector.
A far head lets a home see its window and, in the same softmax, all homes outside it.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from .layouts import Blocks, Grid, Rows, additive_mask, fused_attention, number_tokens


def repeated_ends(length: int, separators: Sequence[int], size: int) -> tuple[int, int]:
    """Return how many of a document's first tokens, and of its last, stand in every window.

    That is one of each, and also the shorter text of a pair if it fits half a window. A question
    or a hypothesis then meets every part of the other text, as it did in the source's training.
    """
    inner = [position for position in separators if 0 < position < length - 1]
    is_pair = bool(inner) and inner[-1] - inner[0] + 1 == len(inner)  # one run of separators
    if not is_pair:
        return 1, 1
    with_first_text, with_second_text = (inner[-1] + 1, 1), (1, length - inner[0])
    ends = min(with_first_text, with_second_text, key=sum)
    return ends if sum(ends) <= size // 2 else (1, 1)


class Windows:
    """The windows of one document.

    Attributes:
        starts: For each window, the first token of its text between the repeated ends.
        stops: For each window, the token after that text.
        sizes: For each window, its number of slots.
        borders: The tokens from `borders[i]` up to `borders[i + 1]` have their home in window i.
    """

    def __init__(self, length: int, size: int, overlap: int, ends: tuple[int, int]) -> None:
        self.length = length
        first, stop = ends[0], length - ends[1]
        room = size - sum(ends)
        self.starts = range(first, max(stop - overlap, first + 1), room - overlap)
        self.stops = [min(start + room, stop) for start in self.starts]
        self.sizes = [min(room, stop - start) + sum(ends) for start in self.starts]
        self.borders = [0, *(start + overlap // 2 for start in self.starts[1:]), length]


class Slots:
    """The windows of several documents. Tokens and slots count on through all of them.

    Attributes:
        sizes: For each window, its number of slots.
        home_counts: For each window, its number of homes.
        token: (slots,), the token that a slot holds.
        home: (tokens,), the slot that is a token's home.
    """

    def __init__(self, documents: Sequence[Windows], device: torch.device) -> None:
        self.documents = documents
        self.sizes = [size for windows in documents for size in windows.sizes]
        held, homes = [], []  # runs of tokens and of slots, each as its start and its length
        first_token = first_slot = 0
        for windows in documents:
            opening, closing = windows.starts[0], windows.stops[-1]
            each = zip(windows.starts, windows.stops, pairwise(windows.borders), strict=True)
            for start, stop, (low, high) in each:
                parts = ((0, opening), (start, stop), (closing, windows.length))
                held += [(first_token + begin, end - begin) for begin, end in parts]
                homes.append((first_slot + opening + low - start, high - low))
                first_slot += sum(end - begin for begin, end in parts)
            first_token += windows.length
        self.home_counts = [count for _, count in homes]
        self.token, self.home = _spell_out(held, device), _spell_out(homes, device)


def _spell_out(runs: list[tuple[int, int]], device: torch.device) -> Tensor:
    """Return all numbers of these runs, which are given by their starts and lengths."""
    starts, lengths = torch.tensor(runs, device=device).unbind(1)
    run, place = number_tokens(lengths)
    return starts[run] + place


def _blocks_of_homes(windows: Windows, width: int) -> list[tuple[int, tuple[int, int, int, int]]]:
    """Return each block's number of homes, and the bounds of the far text before and after it."""
    each = zip(windows.starts, windows.stops, pairwise(windows.borders), strict=True)
    return [
        (min(width, high - first), (windows.starts[0], start, stop, windows.stops[-1]))
        for start, stop, (low, high) in each
        for first in range(low, high, width)
    ]


class FarAttention:
    """The far heads' attention on any device, as one fused call for all documents.

    A document's windows share its homes as keys, and a mask hides those inside the window. The
    window, which has been attended to already, takes part as one *stand-in* key. Its score is the
    log of the window's summed weights, less the head's bias. Extra columns carry that score in
    and the stand-in's share out, so that no mask needs a gradient for each query and key.
    """

    def __init__(
        self, slots: Slots, discounts: Sequence[float], most_heads: int, dtype: torch.dtype
    ) -> None:
        self.home, device, documents = slots.home, slots.home.device, slots.documents
        self.keys = Rows([windows.length for windows in documents], device, dtype)
        self.discount = torch.tensor(discounts, device=device)[self.keys.document, None, None]
        # Only homes look far. The other slots are there as context, and would cost a third more.
        width = max(windows.starts.step for windows in documents)
        self.homes = Blocks(slots.home_counts, width, device)
        self.windows = Rows(slots.sizes, device, torch.float32)
        self.block_window = self.homes.block_document  # (blocks,) where a block's queries lie
        inside = self.windows.real[self.block_window]
        self.inside_mask = additive_mask(inside[:, None, None], torch.float32)

        # Each document gets as many blocks of queries as the longest, and uses the last of them.
        by_document = [_blocks_of_homes(windows, width) for windows in documents]
        most = max(map(len, by_document))
        lengths, starts, bounds = [], [], []
        for blocks in by_document:
            bounds += [(0, 0, 0, 0)] * (most - len(blocks))
            for count, far in blocks:
                lengths.append(count)
                starts.append(len(bounds) * width)
                bounds.append(far)
        self.queries = Grid(lengths, starts, width, device)
        first, start, stop, last = torch.tensor(bounds, device=device).T[..., None]
        token = torch.arange(self.keys.width, device=device)
        is_far = ((first <= token) & (token < start)) | ((stop <= token) & (token < last))
        seen = pad(is_far, (0, 1), value=True).view(len(documents), most, 1, -1)  # and the stand-in
        self.mask = additive_mask(seen.repeat(most_heads, 1, 1, 1), dtype)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, local: Tensor, bias: Tensor
    ) -> Tensor:
        """Return the homes' context, (tokens, heads, dim), from inputs of (slots, heads, dim).

        `local` is the result of attention within the windows, and `bias` is (heads,).
        """
        heads, dim = query.shape[1:]
        extra_columns = 2 if query.is_cpu else 8  # CUDA's kernels need a multiple of 8
        query = query.index_select(0, self.home) * dim**-0.5
        score = self._window_score(query, key) + self.discount - bias[:, None]  # (tokens, heads, 1)
        # Half precision would round the score too coarsely, so a second column holds the rest.
        rounded = score.to(query.dtype)
        rest = pad((score - rounded).detach().to(query.dtype), (0, extra_columns - 2))
        query = self.queries.spread(torch.cat([query, rounded, rest], -1))
        # The kernel's batch is (heads * documents), and its heads are the blocks.
        query = query.movedim(2, 0).reshape(heads * self.keys.rows, -1, *query.shape[1::2])

        def homes_and_stand_in(slots: Tensor) -> Tensor:
            homes = self.keys.spread(slots.index_select(0, self.home)).movedim(2, 0)
            joined = pad(homes, (0, extra_columns, 0, 1))
            joined[..., -1, dim:] = 1
            return joined.flatten(0, 1)[:, None].expand(-1, query.shape[1], -1, -1)

        key, value = homes_and_stand_in(key), homes_and_stand_in(value)
        attended = fused_attention(query, key, value, self.mask[: len(query)], scale=1.0)
        attended = attended.reshape(heads, -1, *attended.shape[2:]).movedim(0, 2)
        attended = self.queries.collect(attended)
        far_context, window_share = attended[..., :dim], attended[..., -1:]
        return torch.addcmul(far_context, window_share, local.index_select(0, self.home))

    def _window_score(self, query: Tensor, key: Tensor) -> Tensor:
        """Return the log of each home's summed weights within its window, (tokens, heads, 1)."""
        key = self.windows.by_head(key).index_select(0, self.block_window)
        with torch.autocast(query.device.type, enabled=False):
            scores = (self.homes.by_head(query).float() @ key.float().mT).add_(self.inside_mask)
            return self.homes.collect(scores.logsumexp(-1, keepdim=True).transpose(1, 2))
