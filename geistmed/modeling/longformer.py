"""Longformer (Beltagy et al. 2020): sliding-window attention, and a few global tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .attention import SelfAttention
from .configuration import LongConfig
from .encoder import LongModel, LongPreTrainedModel
from .heads import (
    LongForMaskedLM,
    LongForMultipleChoice,
    LongForQuestionAnswering,
    LongForSequenceClassification,
    LongForTokenClassification,
)
from .layers import StartsAtZero
from .layouts import Blocks, Rows, fused_attention
from .window import GlobalTokens, WindowAttention, block_width


class GeistmedLongformerConfig(LongConfig):
    """The settings of a Longformer, which are those of `LongConfig`."""

    model_type = "geistmed-longformer"

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if 0 in self.layer_windows:
            raise ValueError("A Longformer needs a window of at least 2 tokens.")


class GlobalProjection(nn.Linear, StartsAtZero):
    """A global projection, held as its difference from the local one.

    A copy would go stale in training on short documents, which use only the local one.
    """


@dataclass
class LongformerPlan:
    """The layout of a batch's long documents, with one attention for each window size."""

    documents: Rows
    global_tokens: GlobalTokens
    windows: dict[int, WindowAttention]


class LongformerAttention(SelfAttention):
    """Sliding-window attention for all tokens, and global attention for the global ones."""

    def __init__(self, config: LongConfig, layer: int) -> None:
        super().__init__(config, layer)
        self.query_global = GlobalProjection(config.hidden_size, config.hidden_size)
        self.key_global = GlobalProjection(config.hidden_size, config.hidden_size)
        self.value_global = GlobalProjection(config.hidden_size, config.hidden_size)

    @classmethod
    def plan(
        cls, config: LongConfig, lengths: Sequence[int], is_global: Tensor, dtype: torch.dtype
    ) -> LongformerPlan:
        sizes = set(config.layer_windows)
        blocks = Blocks(lengths, block_width(min(sizes)), is_global.device)
        global_tokens = GlobalTokens(blocks, is_global)
        windows = {size: WindowAttention(blocks, size, dtype, global_tokens) for size in sizes}
        return LongformerPlan(Rows(lengths, is_global.device, dtype), global_tokens, windows)

    def attend_long(
        self, hidden: Tensor, query: Tensor, key: Tensor, value: Tensor, plan: LongformerPlan
    ) -> Tensor:
        context = plan.windows[self.window].attend(query, key, value, self.dropout)
        documents, global_tokens = plan.documents, plan.global_tokens
        if global_tokens.count == 0:
            return context

        own_query = self.split_heads(self.query_global(global_tokens.pick(hidden)))
        # (documents, heads, globals, dim), like the global context
        global_query = (global_tokens.pick(query) + own_query).transpose(1, 2)
        if self._can_fold(global_tokens.count):
            global_context = self._attend_folded(global_query, hidden, documents)
        else:
            key = documents.by_head(key + self.split_heads(self.key_global(hidden)))
            value = documents.by_head(value + self.split_heads(self.value_global(hidden)))
            global_context = fused_attention(global_query, key, value, documents.mask, self.dropout)
        by_slot = global_context.transpose(1, 2).flatten(0, 1).to(context.dtype)
        # Only the backward pass needs the window's result as it was.
        put = context.index_put if context.requires_grad else context.index_put_
        return put((global_tokens.token,), by_slot.index_select(0, global_tokens.slot))

    def _can_fold(self, count: int) -> bool:
        """Return whether folding pays and is right: a LoRA or int8 layer must be called."""
        projections = (self.key, self.value, self.key_global, self.value_global)
        are_plain = all(type(layer) in (nn.Linear, GlobalProjection) for layer in projections)
        return are_plain and 2 * count <= self.dim

    def _attend_folded(self, global_query: Tensor, hidden: Tensor, documents: Rows) -> Tensor:
        """Apply the key and value matrices to the few global tokens, not to every token.

        The key bias moves all of a query's scores alike, so the softmax does not see it.
        """
        by_head = (self.heads, self.dim)
        key_weight = (self.key.weight + self.key_global.weight).unflatten(0, by_head)
        value_weight = (self.value.weight + self.value_global.weight).unflatten(0, by_head)
        value_bias = (self.value.bias + self.value_global.bias).view(self.heads, 1, self.dim)

        folded = torch.einsum("nhgd,hde->nhge", global_query * self.dim**-0.5, key_weight)
        tokens = documents.spread(hidden.to(folded.dtype))  # (documents, longest, hidden)
        scores = folded.flatten(1, 2) @ tokens.mT  # (documents, heads * globals, longest)
        if documents.mask is not None:
            scores = scores + documents.mask[:, 0]
        weights = functional.dropout(scores.softmax(-1), self.dropout)
        mixed = (weights @ tokens).view_as(folded)
        mass = weights.sum(-1).view(*folded.shape[:3], 1)  # which dropout moves from 1
        return torch.einsum("nhge,hde->nhgd", mixed, value_weight) + mass * value_bias


class GeistmedLongformerFamily(LongPreTrainedModel):
    config_class = GeistmedLongformerConfig
    attention_class = LongformerAttention


class GeistmedLongformerModel(GeistmedLongformerFamily, LongModel):
    pass


GeistmedLongformerFamily.encoder_class = GeistmedLongformerModel


class GeistmedLongformerForMaskedLM(GeistmedLongformerFamily, LongForMaskedLM):
    pass


class GeistmedLongformerForSequenceClassification(
    GeistmedLongformerFamily, LongForSequenceClassification
):
    pass


class GeistmedLongformerForTokenClassification(
    GeistmedLongformerFamily, LongForTokenClassification
):
    pass


class GeistmedLongformerForQuestionAnswering(GeistmedLongformerFamily, LongForQuestionAnswering):
    pass


class GeistmedLongformerForMultipleChoice(GeistmedLongformerFamily, LongForMultipleChoice):
    pass
