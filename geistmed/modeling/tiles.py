"""Farsight's attention on a CPU, where a kernel call costs little, and masks and copies much.

The kernel behind `scaled_dot_product_attention` also returns each query's log-sum-exp, the log of
its summed weights. With that, the results for separate sets of keys join into one softmax. So the
windows and the far text are read as plain rectangles of queries and keys, the *tiles*.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .overlap import Slots, Windows

KERNEL = "_scaled_dot_product_flash_attention_for_cpu"
# Windows are read in runs of this many slots, whose results the allocator can keep and reuse.
RUN_SLOTS = 4096
MIN_KEYS = 256  # the fewest keys that are worth a thread of their own


def can_tile(config: Any, device: torch.device) -> bool:
    """Return whether tiles can be used. The kernel has no dropout, and is not a public function."""
    has_kernel = hasattr(torch.ops.aten, KERNEL) and hasattr(torch.ops.aten, f"{KERNEL}_backward")
    return device.type == "cpu" and not config.attention_probs_dropout_prob and has_kernel


class Run(NamedTuple):
    """Rows of one size that follow each other: windows, or the shares of a tile's keys."""

    start: int
    rows: int
    size: int

    def view(self, slots: Tensor) -> Tensor:
        """Return this run's part of (slots, heads, ...) as a view of (rows, heads, size, ...)."""
        part = slots[self.start : self.start + self.rows * self.size]
        return part.unflatten(0, (self.rows, self.size)).transpose(1, 2)


class Tile(NamedTuple):
    """Tokens that all see the same far tokens, and what their document takes off the biases."""

    queries: slice
    keys: slice
    discount: float


def far_tiles(windows: Windows, low: int, high: int) -> Iterator[tuple[range, range]]:
    """Yield the queries and keys of the tiles among the windows from `low` up to `high`.

    Each half of these windows sees what only the other holds, and so on within the halves.
    """
    if (middle := (low + high) // 2) > low:
        borders, starts, stops = windows.borders, windows.starts, windows.stops
        yield range(borders[middle], borders[high]), range(starts[low], starts[middle])
        yield range(borders[low], borders[middle]), range(stops[middle - 1], stops[high - 1])
        yield from far_tiles(windows, low, middle)
        yield from far_tiles(windows, middle, high)


class Tiles:
    """The runs of windows and the far tiles of a batch's long documents."""

    def __init__(self, slots: Slots, discounts: Sequence[float]) -> None:
        documents, self.home = slots.documents, slots.home
        self.threads = torch.get_num_threads()  # asked here, since a compiler cannot trace that
        self.runs: list[Run] = []
        self.far: list[Tile] = []
        first_slot = first_token = 0
        for size, same_size in groupby(slots.sizes):
            count, per_run = len(list(same_size)), max(RUN_SLOTS // size, 1)
            for done in range(0, count, per_run):
                self.runs.append(Run(first_slot + done * size, min(count - done, per_run), size))
            first_slot += count * size
        for windows, discount in zip(documents, discounts, strict=True):
            for sides in far_tiles(windows, 0, len(windows.sizes)):
                queries, keys = (
                    slice(first_token + side.start, first_token + side.stop) for side in sides
                )
                self.far.append(Tile(queries, keys, discount))
            first_token += windows.length

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, far_heads: Tensor, bias: Tensor | None
    ) -> Tensor:
        """Attend with tensors of (slots, heads, dim). `bias` has a number for each far head."""
        return TiledAttention.apply(query, key, value, bias, far_heads, self)

    def far_homes(self, far_heads: Tensor) -> tuple[Tensor, Tensor]:
        """Return the index that picks (1, far heads, tokens, ...) from (slots, heads, ...)."""
        return self.home[None, None], far_heads[None, :, None]


class TiledAttention(torch.autograd.Function):
    """Attention over tiles. Given the joined result, each tile's backward pass is exact alone."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *projections, bias, far_heads, tiles = arguments
        kernel, query = getattr(torch.ops.aten, KERNEL), projections[0]
        precise = torch.promote_types(query.dtype, torch.float32)
        context = query.new_empty(query.shape)
        log_sum = query.new_empty(query.shape[:2], dtype=precise)
        for run in tiles.runs:
            run.view(context)[:], run.view(log_sum)[:] = kernel(*map(run.view, projections))
        for_backward: list[Tensor] = []
        if bias is not None:
            homes = tiles.far_homes(far_heads)
            query, key, value, local = (part[homes] for part in (*projections, context))
            # To a softmax, lowering the window's scores is the same as raising the others.
            window_log_sum = log_sum[homes] - bias[:, None]
            joined, joined_log_sum = local.to(precise, copy=True), window_log_sum.clone()
            for rows, keys, discount in tiles.far:
                tile, tile_log_sum = kernel(query[:, :, rows], key[:, :, keys], value[:, :, keys])
                tile_log_sum = tile_log_sum - discount
                total = torch.logaddexp(joined_log_sum[:, :, rows], tile_log_sum)
                joined[:, :, rows].lerp_(tile.to(precise), (tile_log_sum - total).exp()[..., None])
                joined_log_sum[:, :, rows] = total
            context[homes] = joined.to(context.dtype)
            log_sum[homes] = joined_log_sum + bias[:, None]
            window_share = (window_log_sum - joined_log_sum).exp()[..., None]
            bias_derivative = window_share * (joined - local)
            for_backward = [joined_log_sum, bias_derivative]
        ctx.save_for_backward(*projections, context, log_sum, far_heads, *for_backward)
        ctx.tiles = tiles
        return context

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        kernel, tiles = getattr(torch.ops.aten, f"{KERNEL}_backward"), ctx.tiles
        query, key, value, context, log_sum, far_heads, *of_far_heads = ctx.saved_tensors
        inputs = (upstream.contiguous(), query, key, value, context)
        gradients = [part.new_empty(part.shape) for part in (query, key, value)]
        for run in tiles.runs:
            run_gradients = kernel(*map(run.view, (*inputs, log_sum)), 0.0, False)
            for gradient, run_gradient in zip(gradients, run_gradients, strict=True):
                run.view(gradient).copy_(run_gradient)
        if not of_far_heads:
            return *gradients, None, None, None

        homes, (log_sum, bias_derivative) = tiles.far_homes(far_heads), of_far_heads
        upstream, query, key, value, context = (part[homes] for part in inputs)
        far_gradients = [gradient[homes].to(log_sum.dtype) for gradient in gradients]
        for rows, keys, discount in tiles.far:
            of_queries = [
                part[:, :, rows] for part in (upstream, query, context, log_sum + discount)
            ]
            for share in shares(keys, len(far_heads), tiles.threads):
                repeated = [part.expand(share.rows, *part.shape[1:]) for part in of_queries]
                of_keys = [share.view(part[0].transpose(0, 1)) for part in (key, value)]
                by_query, *by_keys = kernel(*repeated[:2], *of_keys, *repeated[2:], 0.0, False)
                far_gradients[0][:, :, rows] += by_query.sum(0, dtype=log_sum.dtype)
                for gradient, share_gradient in zip(far_gradients[1:], by_keys, strict=True):
                    share.view(gradient[0].transpose(0, 1)).add_(share_gradient)
        for gradient, far_gradient in zip(gradients, far_gradients, strict=True):
            gradient[homes] = far_gradient.to(gradient.dtype)
        return *gradients, (upstream * bias_derivative).sum((0, 2, 3)), None, None


def shares(keys: slice, heads: int, threads: int) -> list[Run]:
    """Split a tile's keys into rows, since the backward kernel gives a head one thread per row."""
    length = keys.stop - keys.start
    rows = max(min(threads // math.gcd(threads, heads), length // MIN_KEYS), 1)
    size, rest = divmod(length, rows)
    runs = [Run(keys.start, rows, size)]
    if rest:
        runs.append(Run(keys.stop - rest, 1, rest))
    return runs
