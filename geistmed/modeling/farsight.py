"""Farsight: the source's own windows inside one model, and a few heads that see past them."""

import math
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from .attention import Plan, SelfAttention
from .configuration import LongConfig
from .encoder import LongModel, LongPreTrainedModel
from .far import FarAttention
from .flex import FlexFar, uses_flex
from .heads import (
    LongForMaskedLM,
    LongForMultipleChoice,
    LongForQuestionAnswering,
    LongForSequenceClassification,
    LongForTokenClassification,
)
from .layers import OwnRate, StartsAtZero
from .layouts import FullAttention
from .overlap import Windows, repeated_ends
from .packing import Packing
from .tiles import Tiles, can_tile


class GeistmedFarsightConfig(LongConfig):
    """`attention_window` is a window's length, with its copies of the first and the last token.

    Args:
        window_overlap: The tokens that neighbouring windows share. A quarter of one unless given.
        far_heads: For each layer, the heads that also see outside their window. None unless given.
        far_tokens: How many tokens outside a window the biases were set for. See `far_discount`.
        sep_token_id: Tells the two texts of a pair apart.
    """

    model_type = "geistmed-farsight"
    tiles_positions = False

    window_overlap: int | None = None
    far_heads: list[list[int]] | None = None
    far_tokens: int | None = None
    sep_token_id: int | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        size = self.attention_window
        if not isinstance(size, int) or not 4 <= size <= self.position_period:
            raise ValueError(
                f"A farsight window must be one number from 4 to the source's "
                f"{self.position_period} tokens, and not {size}."
            )
        if self.window_overlap is None:
            self.window_overlap = size // 4
        if not 0 <= self.window_overlap < size // 2:
            raise ValueError("window_overlap must be less than half of attention_window.")
        if self.far_heads is None:
            self.far_heads = [[] for _ in range(self.num_hidden_layers)]
        heads = set(range(self.num_attention_heads))
        known = all(len(heads.intersection(own)) == len(own) for own in self.far_heads)
        if len(self.far_heads) != self.num_hidden_layers or not known:
            raise ValueError("far_heads must list each layer's heads from 0, and each head once.")
        if self.far_tokens is not None and self.far_tokens < 1:
            raise ValueError(f"far_tokens must be at least 1, and not {self.far_tokens}.")

    def far_discount(self, length: int) -> float:
        """What is taken off the biases, so that more far text gets no larger share of a softmax."""
        if self.far_tokens is None:
            return 0.0
        return math.log(max((length - self.layer_windows[0]) / self.far_tokens, 1))


class FarBias(nn.Module, StartsAtZero, OwnRate):
    """What each far head of a layer adds to its scores for tokens outside the window."""

    def __init__(self, biases: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(biases)

    def forward(self, discount: float = 0.0) -> Tensor:
        """(heads,)"""
        return self.weight.to(torch.promote_types(self.weight.dtype, torch.float32)) - discount


class FarsightPlan:
    """The slots of a batch. A short document is its own window, and has a slot for each token."""

    def __init__(
        self, config: Any, packing: Packing, separators: Tensor, dtype: torch.dtype
    ) -> None:
        device, short, size = separators.device, sum(packing.short), config.attention_window
        documents = []
        for marks in separators[short:].split(packing.long):
            ends = repeated_ends(len(marks), marks.nonzero()[:, 0].tolist(), size)
            documents.append(Windows(len(marks), size, config.window_overlap, ends, device))
        self.local = FullAttention([x for one in documents for x in one.sizes], device, dtype)
        self.slots = [len(one.token) for one in documents]
        self.discounts = [config.far_discount(length) for length in packing.long]
        self.windows = [len(one.sizes) for one in documents]

        def joined(parts: list[Tensor], sizes: list[int]) -> Tensor:
            starts = accumulate(sizes, initial=short)
            shifted = (part + start for part, start in zip(parts, starts, strict=False))
            return torch.cat([torch.arange(short, device=device), *shifted])

        self.token = joined([one.token for one in documents], packing.long)  # (slots,)
        self.home = joined([one.home for one in documents], self.slots)  # (tokens,)
        self.long_home = self.home[short:] - short
        self.position = torch.cat([packing.position[:short], self.local.position])  # (slots,)
        self.first = (self.local.position == 0).nonzero()[:, 0] + short  # (windows,)
        self.heads = [torch.tensor(own, device=device) for own in config.far_heads]

        self.tiles: Tiles | None = None
        self.far: list[FarAttention | FlexFar] = []
        if can_tile(config, device) and not uses_flex(config):
            self.tiles = Tiles(documents, self.discounts, self.long_home)
        elif any(config.far_heads):
            self.far = [
                FlexFar(one) if uses_flex(config) else FarAttention(one, dtype) for one in documents
            ]


class FarsightAttention(SelfAttention):
    def __init__(self, config: Any, layer: int) -> None:
        super().__init__(config, layer)
        self.index, far = layer, config.far_heads[layer]
        self.far_bias = FarBias(torch.zeros(len(far))) if far else None

    def attend_long(
        self, hidden: Tensor, query: Tensor, key: Tensor, value: Tensor, plan: FarsightPlan
    ) -> Tensor:
        heads = plan.heads[self.index]
        if plan.tiles is not None:
            bias = None if self.far_bias is None else self.far_bias()
            return plan.tiles.attend(query, key, value, heads, bias)
        context = plan.local.attend(query, key, value, self.dropout)
        if self.far_bias is None:
            return context
        inputs = (x.index_select(1, heads).split(plan.slots) for x in (query, key, value, context))
        seen = [
            far.attend(*own, self.far_bias(discount))
            for far, discount, *own in zip(plan.far, plan.discounts, *inputs, strict=True)
        ]
        # Only the backward pass needs the windows' result as it was.
        put = context.index_put if context.requires_grad else context.index_put_
        return put((plan.long_home[:, None], heads), torch.cat(seen).to(context.dtype))


class GeistmedFarsightFamily(LongPreTrainedModel):
    config_class = GeistmedFarsightConfig
    attention_class = FarsightAttention


class GeistmedFarsightModel(GeistmedFarsightFamily, LongModel):
    def set_far_heads(self, biases: Tensor) -> None:
        """`biases` is (layers, heads). A head with minus infinity stays in its window."""
        self.config.far_heads = [own.isfinite().nonzero()[:, 0].tolist() for own in biases]
        layers: Any = self.encoder.layer
        for layer, own, heads in zip(layers, biases, self.config.far_heads, strict=True):
            layer.attention.self.far_bias = FarBias(own[heads].to(self.device)) if heads else None

    def _plan_long(
        self, packing: Packing, given: Tensor, global_mask: Tensor | None, dtype: torch.dtype
    ) -> FarsightPlan:
        separators = torch.zeros_like(packing.position, dtype=torch.bool)
        if given.ndim == 2 and self.config.sep_token_id is not None:
            separators = packing.pack(given) == self.config.sep_token_id
        return FarsightPlan(self.config, packing, separators, dtype)

    def _encode(
        self, tokens: tuple[Tensor, Tensor, Tensor], packing: Packing, plan: Plan, keep_all: bool
    ) -> tuple[list[Tensor], Tensor]:
        if (laid := plan.long) is None:
            return super()._encode(tokens, packing, plan, keep_all)
        words, token_type, position = (x[laid.token] for x in tokens)
        position = position - packing.position[laid.token] + laid.position
        states = self.encoder(self.embeddings(words, token_type, position), plan, keep_all)
        # Every window's first token sums up that window, as the source has learned.
        firsts = states[-1][laid.first].split(laid.windows)
        short = states[-1][packing.first[: len(packing.short)]]
        summary = torch.cat([short, torch.stack([own.mean(0) for own in firsts])])
        return [state.index_select(0, laid.home) for state in states], summary


GeistmedFarsightFamily.encoder_class = GeistmedFarsightModel


class GeistmedFarsightForMaskedLM(GeistmedFarsightFamily, LongForMaskedLM):
    pass


class GeistmedFarsightForSequenceClassification(
    GeistmedFarsightFamily, LongForSequenceClassification
):
    pass


class GeistmedFarsightForTokenClassification(GeistmedFarsightFamily, LongForTokenClassification):
    pass


class GeistmedFarsightForQuestionAnswering(GeistmedFarsightFamily, LongForQuestionAnswering):
    pass


class GeistmedFarsightForMultipleChoice(GeistmedFarsightFamily, LongForMultipleChoice):
    pass
