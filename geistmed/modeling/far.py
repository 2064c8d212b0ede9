"""Far heads: one softmax over a token's own window and the homes of all tokens outside it."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .layouts import Blocks, Grid, additive_mask, fused_attention
from .overlap import Windows


class FarAttention:
    """For one document: one fused call, in which all windows share the keys.

    The window, which has been attended to already, takes part as one *stand-in* key. Its score
    is the log of the window's summed weights, less the head's bias. Extra columns carry that
    score in and the stand-in's share out, so that gradients reach the bias through the kernel,
    which would give none to a mask.
    """

    def __init__(self, windows: Windows, dtype: torch.dtype) -> None:
        device, size = windows.home.device, windows.sizes[0]
        self.home = windows.home
        self.windows = Grid(windows.sizes, range(0, size * len(windows.sizes), size), size, device)
        # Only homes look far. The other slots are there as context, and would cost a third more.
        self.blocks = Blocks(windows.homes, windows.stride, device)
        self.own = self.blocks.block_document  # (blocks,) the window of each block's queries
        self.inside = additive_mask(self.windows.real[self.own, None, None], torch.float32)
        outside = pad(~windows.holds[self.own], (0, 1), value=True)  # and the stand-in
        self.outside = additive_mask(outside[:, None, None], dtype)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, local: Tensor, bias: Tensor
    ) -> Tensor:
        """From (slots, heads, dim) to (tokens, heads, dim). `local` is the windows' result."""
        dim = query.shape[-1]
        extra = 2 if query.is_cpu else 8  # CUDA's kernels need a multiple of 8
        query = self.blocks.spread(query[self.home] * dim**-0.5).transpose(1, 2)
        score = self._window_score(query, key) - bias[:, None, None]  # (blocks, heads, block, 1)
        # Half precision would round the score too coarsely, so a second column holds the rest.
        rounded = score.to(query.dtype)
        rest = pad((score - rounded).detach().to(query.dtype), (0, extra - 2))
        query = torch.cat([query, rounded, rest], -1)

        stand_in = pad(key.new_ones(1, key.shape[1], extra), (dim, 0))
        key, value = (
            torch.cat([pad(x[self.home], (0, extra)), stand_in]).transpose(0, 1).contiguous()
            for x in (key, value)
        )
        key, value = (x.expand(len(query), -1, -1, -1) for x in (key, value))
        seen = fused_attention(query, key, value, self.outside, scale=1.0)
        seen = self.blocks.collect(seen.transpose(1, 2))  # (tokens, heads, dim + extra)
        return torch.addcmul(seen[..., :dim], seen[..., -1:], local[self.home])

    def _window_score(self, query: Tensor, key: Tensor) -> Tensor:
        key = self.windows.spread(key)[self.own].transpose(1, 2)  # (blocks, heads, window, dim)
        with torch.autocast(query.device.type, enabled=False):
            scores = (query.float() @ key.float().mT).add_(self.inside)
            return scores.logsumexp(-1, keepdim=True)
