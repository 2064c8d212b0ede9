"""The Nyström approximation of attention, and its value convolution, on packed documents."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from .layers import StartsAtZero
from .layouts import Blocks, Rows, additive_mask, fused_attention

INVERSE_ITERATIONS = 6


def pseudo_inverse(matrix: Tensor, per_head: bool) -> Tensor:
    """Invert (documents, heads, landmarks, landmarks) by the iteration of Razavi et al. (2014)."""
    scale = matrix.sum(-2, keepdim=True).amax(-1 if per_head else (-3, -1), keepdim=True)
    flat, inverse = matrix.flatten(0, 1), (matrix.mT / scale).flatten(0, 1)
    for _ in range(INVERSE_ITERATIONS):
        # Z (13 - P (15 - P (7 - P))) / 4 with P = A Z, in one kernel call for each bracket.
        product = torch.bmm(flat, inverse)
        inner = torch.baddbmm(product, product, product, beta=7, alpha=-1)
        outer = torch.baddbmm(product, product, inner, beta=15, alpha=-1)
        inverse = torch.baddbmm(inverse, inverse, outer, beta=13 / 4, alpha=-1 / 4)
    return inverse.view_as(matrix)


class NystromAttention:
    """Attention by way of landmarks: the means of equal segments of a document's real tokens.

    A document with fewer tokens than landmarks has one landmark for each token.
    """

    def __init__(
        self,
        lengths: Sequence[int],
        landmarks: int,
        per_head: bool,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.rows = rows = Rows(lengths, device, dtype)
        self.landmarks, self.per_head = landmarks, per_head
        length = rows.lengths[rows.document]  # (tokens,)
        segment = rows.position * length.clamp(max=landmarks) // length
        self.segment = rows.document * landmarks + segment  # (tokens,)
        sizes = torch.bincount(self.segment, minlength=len(lengths) * landmarks)
        self.sizes = sizes.clamp(min=1)[:, None, None]
        self.real = (sizes > 0).view(-1, 1, 1, landmarks)  # (documents, 1, 1, landmarks)
        self.mask = additive_mask(self.real, dtype) if min(lengths) < landmarks else None

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Return the attention's result. Inputs and result are (tokens, heads, dim)."""
        rows, dtype = self.rows, query.dtype
        query_means, key_means = self._means(query), self._means(key)
        query, key, value = map(rows.by_head, (query, key, value))
        summary = fused_attention(query_means.to(dtype), key, value, rows.mask)

        # The iteration amplifies rounding errors, so it never runs in half precision.
        with torch.autocast(query.device.type, enabled=False):
            scores = query_means @ key_means.mT * query.shape[-1] ** -0.5
            among_landmarks = scores.where(self.real, -torch.inf).softmax(-1) * self.real.mT
            mixed = pseudo_inverse(among_landmarks, self.per_head) @ summary.to(scores.dtype)

        context = fused_attention(query, key_means.to(dtype), mixed.to(dtype), self.mask)
        return rows.collect(context.transpose(1, 2))

    def _means(self, tokens: Tensor) -> Tensor:
        """Turn (tokens, heads, dim) into (documents, heads, landmarks, dim)."""
        tokens = tokens.to(torch.promote_types(tokens.dtype, torch.float32))
        sums = tokens.new_zeros((len(self.sizes), *tokens.shape[1:]))
        means = sums.index_add(0, self.segment, tokens) / self.sizes
        return means.unflatten(0, (-1, self.landmarks)).transpose(1, 2)


class ValueConvolution(nn.Module, StartsAtZero):
    """A convolution of the values along the tokens, with one filter for each head.

    It is a product with a banded matrix, so that it runs on the blocks that attention uses.
    """

    def __init__(self, heads: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(heads, 1, size, 1))  # as stock's `Conv2d`

    def forward(self, value: Tensor, blocks: Blocks) -> Tensor:
        """Convolve (tokens, heads, dim). `blocks` must keep documents half a filter apart."""
        size, width = self.weight.shape[2], blocks.width
        reach = width + size - 1
        # Rows of `reach + 1` read as rows of `reach` shift the filter by one place in each row.
        band = pad(self.weight[..., 0], (0, width)).expand(-1, width, -1).flatten(1)
        band = band[:, : width * reach].unflatten(1, (width, reach))  # (heads, block, reach)

        stream = (blocks.spread(value) * blocks.real[:, :, None, None]).flatten(0, 1)
        stream = pad(stream, (0, 0, 0, 0, size // 2, size // 2))
        pieces = stream.unfold(0, reach, width).mT  # (blocks, heads, reach, dim)
        return blocks.collect((band @ pieces).transpose(1, 2))
