"""Where a batch's tokens lie: packed end to end, and in the rectangles that fused attention needs.

A layout is built once for a batch and shared by all layers. Whatever the batch holds, using one
takes a fixed number of kernel calls.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

# Documents share a row only up to this width, since that needs a (width, width) mask.
MAX_SHARED_WIDTH = 512
# The memory-efficient kernel copies a mask, in every layer, unless its rows start at such steps.
ALIGNMENT = 16


def number_tokens(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return each token's document and its position in it, for documents laid end to end."""
    document = torch.repeat_interleave(lengths)
    start = lengths.cumsum(0) - lengths
    return document, torch.arange(len(document), device=lengths.device) - start[document]


class Packing:
    """Where the real tokens of a batch are. Short documents come first, then the long ones.

    Building it waits for the device, so that the layers never have to.
    """

    def __init__(self, real: Tensor, full_attention_limit: int) -> None:
        self.shape = real.shape  # (batch, width)
        lengths = real.sum(1)
        rows = torch.argsort((lengths > full_attention_limit).int(), stable=True)
        row, column = real[rows].nonzero(as_tuple=True)
        self.index = rows[row] * real.shape[1] + column  # (tokens,) into the flattened batch
        # Rows of padding alone are among the short ones, and are no documents.
        in_order = lengths[rows]
        self.document, self.position = number_tokens(in_order[in_order > 0])  # (tokens,)
        self.first = (self.position == 0).nonzero()[:, 0]  # (documents,) into the tokens
        self.has_no_padding = len(self.index) == real.numel()

        sizes: list[int] = lengths.tolist()
        self.longest = max(sizes)
        # The lengths of the short documents, and of the long ones.
        self.short = [size for size in sizes if 0 < size <= full_attention_limit]
        self.long = [size for size in sizes if size > full_attention_limit]

    def pack(self, padded: Tensor) -> Tensor:
        """Turn (batch or 1, width, ...) into (tokens, ...)."""
        flat = padded.expand(*self.shape, *padded.shape[2:]).flatten(0, 1)
        return flat if self.has_no_padding else flat.index_select(0, self.index)

    def unpack(self, packed: Tensor, fill: float = 0.0) -> Tensor:
        """Turn (tokens, ...) into (batch, width, ...), with `fill` at the padding."""
        if not self.has_no_padding:
            padded = packed.new_full((self.shape.numel(), *packed.shape[1:]), fill)
            packed = padded.index_copy_(0, self.index, packed)
        return packed.unflatten(0, self.shape)

    def by_row(self, documents: Tensor) -> Tensor:
        """Turn (documents, hidden) into (batch, hidden). A row of padding alone gets zeros."""
        rows = self.index[self.first] // self.shape[1]
        return documents.new_zeros(self.shape[0], documents.shape[1]).index_copy(0, rows, documents)


def additive_mask(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    """Return an attention mask of 0 where `allowed` is true, and minus infinity elsewhere.

    The kernel would convert a boolean mask, and keep the copy, in every layer.
    """
    *rows, keys = allowed.shape
    padded = allowed.new_zeros((*rows, keys + -keys % ALIGNMENT), dtype=dtype)
    return padded[..., :keys].masked_fill_(~allowed, -torch.inf)


def fused_attention(query: Tensor, *inputs: Any, **options: Any) -> Tensor:
    """Call `scaled_dot_product_attention` without cuDNN, which plans anew for each shape."""
    if not query.is_cuda or torch.compiler.is_compiling():
        return scaled_dot_product_attention(query, *inputs, **options)
    with sdpa_kernel(kernels_without_cudnn()):
        return scaled_dot_product_attention(query, *inputs, **options)


def kernels_without_cudnn() -> list[SDPBackend]:
    """Return the attention kernels that are switched on, with cuDNN's only if it is alone."""
    enabled = {
        SDPBackend.FLASH_ATTENTION: torch.backends.cuda.flash_sdp_enabled(),
        SDPBackend.EFFICIENT_ATTENTION: torch.backends.cuda.mem_efficient_sdp_enabled(),
        SDPBackend.MATH: torch.backends.cuda.math_sdp_enabled(),
    }
    return [kernel for kernel, is_on in enabled.items() if is_on] or [SDPBackend.CUDNN_ATTENTION]


class Grid:
    """Documents placed in rows of equal width, each from a given slot onwards."""

    def __init__(
        self, lengths: Sequence[int], starts: Sequence[int], width: int, device: torch.device
    ) -> None:
        self.width = width
        self.rows = -(-(starts[-1] + lengths[-1]) // width)
        self.lengths = torch.tensor(lengths, device=device)
        self.document, self.position = number_tokens(self.lengths)  # (tokens,)
        self.slot = torch.tensor(starts, device=device)[self.document] + self.position
        self.is_full = sum(lengths) == self.rows * width

        # An empty slot repeats token 0: any finite value will do, as the masks hide it.
        self.token = self.slot.new_zeros(self.rows * width)
        self.token[self.slot] = torch.arange(len(self.slot), device=device)
        owner = torch.full_like(self.token, -1)
        owner[self.slot] = self.document
        self.owner = owner.view(self.rows, width)  # a slot's document, or -1
        self.real = self.owner >= 0

    def spread(self, tokens: Tensor) -> Tensor:
        """Turn (tokens, ...) into (rows, width, ...)."""
        slots = tokens if self.is_full else tokens.index_select(0, self.token)
        return slots.unflatten(0, (self.rows, self.width))

    def collect(self, rows: Tensor) -> Tensor:
        """Turn (rows, width, ...) back into (tokens, ...)."""
        slots = rows.flatten(0, 1)
        return slots if self.is_full else slots.index_select(0, self.slot)

    def by_head(self, tokens: Tensor) -> Tensor:
        """Turn (tokens, heads, dim) into (rows, heads, width, dim), as attention takes it."""
        return self.spread(tokens).transpose(1, 2)


class Rows(Grid):
    """Documents in a row each. `mask` hides the rows' empty ends as keys, if there are any."""

    def __init__(self, lengths: Sequence[int], device: torch.device, dtype: torch.dtype) -> None:
        width = max(lengths)
        super().__init__(lengths, range(0, len(lengths) * width, width), width, device)
        self.mask = None if self.is_full else additive_mask(self.real[:, None, None], dtype)


class FullAttention(Grid):
    """Attention in which a token sees its whole document. Small documents share a row."""

    def __init__(self, lengths: Sequence[int], device: torch.device, dtype: torch.dtype) -> None:
        width = max(lengths)
        starts, next_slot = [], 0
        for length in lengths:
            if width > MAX_SHARED_WIDTH or next_slot % width + length > width:
                next_slot += -next_slot % width
            starts.append(next_slot)
            next_slot += length
        super().__init__(lengths, starts, width, device)

        self.mask = None
        if self.rows < len(lengths):
            self.mask = additive_mask(
                self.owner[:, None, :, None] == self.owner[:, None, None, :], dtype
            )
        elif not self.is_full:
            self.mask = additive_mask(self.real[:, None, None, :], dtype)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float = 0.0) -> Tensor:
        """Return the attention's result. Inputs and result are (tokens, heads, dim)."""
        context = fused_attention(*map(self.by_head, (query, key, value)), self.mask, dropout)
        return self.collect(context.transpose(1, 2))


class Blocks(Grid):
    """Long documents cut into blocks. Each starts a new one, at least `gap` slots later."""

    def __init__(
        self, lengths: Sequence[int], width: int, device: torch.device, gap: int = 0
    ) -> None:
        starts, next_slot = [], 0
        for length in lengths:
            starts.append(next_slot)
            next_slot += length + gap
            next_slot += -next_slot % width
        super().__init__(lengths, starts, width, device)
        # (blocks,) A block that is all gap counts to the document before it.
        self.block_document = self.owner[:, 0].cummax(0).values
