"""Sliding-window attention, with global keys, through the fused kernel."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .layouts import Blocks, additive_mask, fused_attention


def block_width(window: int) -> int:
    """Return the number of queries that attend together.

    Small blocks waste fewer keys outside the window, and large ones make the backward pass cheaper.
    """
    widest = 128 if torch.is_grad_enabled() else 64
    return min(widest, max(window // 2, 8)) if window else widest


class GlobalTokens:
    """The global tokens of each document, padded to the same count."""

    def __init__(self, blocks: Blocks, is_global: Tensor) -> None:
        self.is_global = is_global  # (tokens,)
        self.token = is_global.nonzero()[:, 0]  # (globals,)
        counts = torch.bincount(blocks.document[self.token], minlength=len(blocks.lengths))
        self.count = int(counts.max())
        self.real = torch.arange(self.count, device=counts.device) < counts[:, None]
        self.slot = self.real.flatten().nonzero()[:, 0]  # (globals,) into the flattened table
        self.table = self.token.new_zeros(self.real.shape)  # (documents, count)
        self.table[self.real] = self.token

    def pick(self, tokens: Tensor) -> Tensor:
        """Turn (tokens, ...) into (documents, count, ...)."""
        return tokens.index_select(0, self.table.flatten()).unflatten(0, self.table.shape)


class Neighbourhoods(torch.autograd.Function):
    """A view of every run of `span` neighbouring groups, which overlap and are not copied.

    It turns (groups, size, ...) into (groups - span + 1, span * size, ...).
    `Tensor.unfold` does the same, but its backward pass visits every element on its own.
    """

    @staticmethod
    def forward(ctx: Any, groups: Tensor, span: int) -> Tensor:
        ctx.span = span
        count, size, *rest = groups.shape
        return groups.as_strided((count - span + 1, span * size, *rest), groups.stride())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        parts = gradient.chunk(ctx.span, dim=1)
        count = len(gradient)
        total = gradient.new_zeros((count + ctx.span - 1, *parts[0].shape[1:]))
        for offset, part in enumerate(parts):
            total[offset : offset + count] += part
        return total, None


class WindowAttention:
    """Attention to `window // 2` tokens on either side, and to the document's global tokens.

    The keys form one stream of groups: a block's tokens, then its document's global tokens. The
    keys of a block of queries are then a run of neighbouring groups, which is a view of the
    stream. The mask keeps the band and the middle group's copy of the global tokens.
    """

    def __init__(
        self,
        blocks: Blocks,
        window: int,
        dtype: torch.dtype,
        global_tokens: GlobalTokens | None = None,
    ) -> None:
        self.blocks = blocks
        width, reach = blocks.width, window // 2
        margin = -(-reach // width)
        self.span = 2 * margin + 1

        token = blocks.token.view(blocks.rows, width)
        owner = blocks.owner
        if global_tokens is not None:
            document = blocks.block_document
            # A global token inside the window must not count twice.
            local_owner = owner.masked_fill(global_tokens.is_global[token], -1)
            global_owner = torch.where(global_tokens.real[document], document[:, None], -1)
            token = torch.cat([token, global_tokens.table[document]], dim=1)
            owner = torch.cat([local_owner, global_owner], dim=1)
        self.size = token.shape[1]
        self.token = pad(token, (0, 0, margin, margin)).flatten()
        key_owner = pad(owner, (0, 0, margin, margin), value=-1).flatten()
        key_owner = key_owner.unfold(0, self.span * self.size, self.size)  # (blocks, keys)

        keys = torch.arange(self.span * self.size, device=token.device)
        group, place = keys // self.size - margin, keys % self.size
        distance = group * width + place - torch.arange(width, device=token.device)[:, None]
        band = torch.where(place < width, distance.abs() <= reach, group == 0)  # (block, keys)
        allowed = band & (key_owner == blocks.block_document[:, None])[:, None, :]
        # An empty slot's result is dropped, but with no key at all it could be NaN.
        allowed |= ~blocks.real[:, :, None]
        self.mask = additive_mask(allowed[:, None], dtype)  # (blocks, 1, block, keys)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        """Return the attention's result. Inputs and result are (tokens, heads, dim)."""
        if not query.is_cpu or torch.compiler.is_compiling():
            return self._attend(query, key, value, dropout)
        # One head's keys stay in a CPU's cache from block to block, and need no fresh pages.
        heads = zip(*(part.split(1, dim=1) for part in (query, key, value)), strict=True)
        contexts = [self._attend(query, key, value, dropout) for query, key, value in heads]
        return torch.cat(contexts, dim=1)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        query = self.blocks.by_head(query)  # (blocks, heads, block, dim)
        context = fused_attention(
            query, self._neighbours(key), self._neighbours(value), self.mask, dropout
        )
        return self.blocks.collect(context.transpose(1, 2))

    def _neighbours(self, tokens: Tensor) -> Tensor:
        """Turn (tokens, heads, dim) into each block's keys, (blocks, heads, keys, dim)."""
        stream = tokens.index_select(0, self.token).unflatten(0, (-1, self.size))
        return Neighbourhoods.apply(stream, self.span).transpose(1, 2)
