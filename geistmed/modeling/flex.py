"""The long families' attention through `flex_attention`: `attn_implementation="flex_attention"`.

A block mask lets the kernel skip what a token cannot see, so the packed tokens need no layout.
On a GPU it is compiled. On a CPU it runs uncompiled, in quadratic memory, and serves as a check.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .layouts import Blocks
from .overlap import Windows


def uses_flex(config: Any) -> bool:
    return config._attn_implementation == "flex_attention"


@cache
def _kernels(compiled: bool) -> list[Any]:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    own: list[Any] = [create_block_mask, flex_attention]
    return [torch.compile(one, dynamic=True) for one in own] if compiled else own


class Flex:
    def __init__(
        self, sees: Callable[[Tensor, Tensor], Tensor], queries: Tensor, keys: Tensor
    ) -> None:
        """`sees` takes a query's and a key's number. The tensors have an entry for each."""
        create, self.kernel = _kernels(queries.is_cuda)
        self.mask = create(
            lambda b, h, q, k: sees(q, k), None, None, len(queries), len(keys), queries.device
        )

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, score: Any = None) -> Tensor:
        """All (tokens, heads, dim)."""
        inputs = (x.transpose(0, 1)[None] for x in (query, key, value))
        return self.kernel(*inputs, score, self.mask)[0].transpose(0, 1)


class FlexWindow:
    """As `WindowAttention`."""

    def __init__(self, blocks: Blocks, window: int, is_global: Tensor | None = None) -> None:
        document = blocks.document
        shared = torch.zeros_like(document, dtype=torch.bool) if is_global is None else is_global

        def sees(query: Tensor, key: Tensor) -> Tensor:
            is_near = (query - key).abs() <= window // 2
            return (document[query] == document[key]) & (is_near | shared[key])

        self.flex = Flex(sees, document, document)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
        if dropout:
            raise ValueError("flex_attention has no dropout. Set attention_probs_dropout_prob=0.")
        return self.flex(query, key, value)


class FlexFar:
    """As `FarAttention`: homes ask, and all slots answer that are in the window or a far home."""

    def __init__(self, windows: Windows) -> None:
        self.home, self.of_slot, self.of_token = (
            windows.home,
            windows.window,
            windows.window[windows.home],
        )
        is_home = windows.home[windows.token] == torch.arange(
            len(windows.token), device=self.home.device
        )
        seen = is_home & ~windows.holds[:, windows.token]  # (windows, slots)
        seen[self.of_slot, torch.arange(len(is_home), device=seen.device)] = True
        own = self.of_token
        self.flex = Flex(lambda query, key: seen[own[query], key], own, self.of_slot)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, local: Tensor, bias: Tensor
    ) -> Tensor:
        of_token, of_slot = self.of_token, self.of_slot

        def score(plain: Tensor, row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return torch.where(of_token[query] == of_slot[key], plain, plain + bias[head])

        return self.flex(query[self.home], key, value, score)
