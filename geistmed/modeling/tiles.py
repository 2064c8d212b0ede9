"""Farsight's attention on a CPU, where a call costs nothing, and every mask and copy does.

The kernel behind `scaled_dot_product_attention` also gives each query's log of summed weights,
with which the results for separate keys join into one softmax. So the windows and the far text
are read as plain rectangles of queries and keys, the *tiles*.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .overlap import Windows

KERNEL = "_scaled_dot_product_flash_attention_for_cpu"
# Windows are read in runs of this many slots, whose results the allocator can keep and reuse.
RUN_SLOTS = 4096
MIN_KEYS = 256  # that are worth a thread of their own


def can_tile(config: Any, device: torch.device) -> bool:
    """The kernel has no dropout, and PyTorch does not promise to keep its name."""
    is_there = hasattr(torch.ops.aten, KERNEL) and hasattr(torch.ops.aten, f"{KERNEL}_backward")
    return device.type == "cpu" and not config.attention_probs_dropout_prob and is_there


class Run(NamedTuple):
    """Rows of one size that follow each other: windows, or the shares of a tile's keys."""

    start: int
    rows: int
    size: int

    def of(self, slots: Tensor) -> Tensor:
        """A view: (slots, heads, ...) -> (rows, heads, size, ...)"""
        own = slots[self.start : self.start + self.rows * self.size]
        return own.unflatten(0, (self.rows, self.size)).transpose(1, 2)


class Tile(NamedTuple):
    queries: slice
    keys: slice
    discount: float


def far_tiles(windows: Windows, low: int, high: int) -> Iterator[tuple[range, range]]:
    """Each half of these windows sees what only the other holds, and so on within the halves."""
    if (middle := (low + high) // 2) > low:
        borders, starts, stops = windows.borders, windows.starts, windows.stops
        yield range(borders[middle], borders[high]), range(starts[low], starts[middle])
        yield range(borders[low], borders[middle]), range(stops[middle - 1], stops[high - 1])
        yield from far_tiles(windows, low, middle)
        yield from far_tiles(windows, middle, high)


class Tiles:
    """For all long documents of a batch. `home` has each of their tokens' slot."""

    def __init__(
        self, documents: Sequence[Windows], discounts: Sequence[float], home: Tensor
    ) -> None:
        self.home = home
        self.runs: list[Run] = []
        self.far: list[Tile] = []
        slot = token = 0
        for size, alike in groupby(size for one in documents for size in one.sizes):
            count, most = len(list(alike)), max(RUN_SLOTS // size, 1)
            for done in range(0, count, most):
                self.runs.append(Run(slot + done * size, min(count - done, most), size))
            slot += count * size
        for one, discount in zip(documents, discounts, strict=True):
            for sides in far_tiles(one, 0, len(one.sizes)):
                queries, keys = (slice(token + x.start, token + x.stop) for x in sides)
                self.far.append(Tile(queries, keys, discount))
            token += len(one.home)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, heads: Tensor, bias: Tensor | None
    ) -> Tensor:
        """All (slots, heads, dim). `bias` has a number for each of the far `heads`."""
        return TiledAttention.apply(query, key, value, bias, heads, self)


class TiledAttention(torch.autograd.Function):
    """Given the joined result, the kernel's backward pass is exact for each tile by itself."""

    @staticmethod
    def forward(ctx: Any, *given: Any) -> Tensor:
        *inputs, bias, heads, tiles = given
        kernel, query = getattr(torch.ops.aten, KERNEL), inputs[0]
        exact = torch.promote_types(query.dtype, torch.float32)
        context, score = query.new_empty(query.shape), query.new_empty(query.shape[:2], dtype=exact)
        for run in tiles.runs:
            run.of(context)[:], run.of(score)[:] = kernel(*map(run.of, inputs))
        far: list[Tensor] = []
        if bias is not None:
            homes = (tiles.home[None, None], heads[None, :, None])  # picks (1, heads, tokens)
            query, key, value, local = (x[homes] for x in (*inputs, context))
            # To a softmax, lowering the window's scores is the same as raising the others.
            window = score[homes] - bias[:, None]
            seen, total = local.to(exact, copy=True), window.clone()
            for rows, keys, discount in tiles.far:
                part, own = kernel(query[:, :, rows], key[:, :, keys], value[:, :, keys])
                own = own - discount
                total[:, :, rows] = torch.logaddexp(total[:, :, rows], own)
                seen[:, :, rows].lerp_(part.to(exact), (own - total[:, :, rows]).exp()[..., None])
            context[homes], score[homes] = seen.to(context.dtype), total + bias[:, None]
            by_bias = (window - total).exp()[..., None] * (seen - local)  # the derivative
            far = [total, by_bias]
        ctx.save_for_backward(*inputs, context, score, heads, *far)
        ctx.tiles = tiles
        return context

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        kernel, tiles = getattr(torch.ops.aten, f"{KERNEL}_backward"), ctx.tiles
        query, key, value, context, score, heads, *far = ctx.saved_tensors
        inputs = (gradient.contiguous(), query, key, value, context)
        sums = [x.new_empty(x.shape) for x in (query, key, value)]
        for run in tiles.runs:
            parts = kernel(*map(run.of, (*inputs, score)), 0.0, False)
            for whole, part in zip(sums, parts, strict=True):
                run.of(whole).copy_(part)
        if not far:
            return *sums, None, None, None

        homes, (total, by_bias) = (tiles.home[None, None], heads[None, :, None]), far
        gradient, query, key, value, context = (x[homes] for x in inputs)
        far_sums = [x[homes].to(total.dtype) for x in sums]
        for rows, every, discount in tiles.far:
            for keys in shares(every, len(heads)):
                asked = (x[:, :, rows] for x in (gradient, query, context, total + discount))
                own = [x.expand(keys.rows, *x.shape[1:]) for x in asked]
                held = [keys.of(x[0].transpose(0, 1)) for x in (key, value)]
                by_query, *by_keys = kernel(*own[:2], *held, *own[2:], 0.0, False)
                far_sums[0][:, :, rows] += by_query.sum(0, dtype=total.dtype)
                for whole, part in zip(far_sums[1:], by_keys, strict=True):
                    keys.of(whole[0].transpose(0, 1)).add_(part)
        for whole, part in zip(sums, far_sums, strict=True):
            whole[homes] = part.to(whole.dtype)
        return *sums, (gradient * by_bias).sum((0, 2, 3)), None, None


def shares(keys: slice, heads: int) -> list[Run]:
    """The backward kernel gives a head just one thread, unless its keys come as several rows."""
    length, threads = keys.stop - keys.start, torch.get_num_threads()
    rows = max(min(threads // math.gcd(threads, heads), length // MIN_KEYS), 1)
    size, rest = divmod(length, rows)
    return [Run(keys.start, rows, size), *([Run(keys.stop - rest, 1, rest)] if rest else [])]
