"""Nyströmformer (Xiong et al. 2021), by default on top of exact sliding-window attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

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
from .layers import OwnRate, StartsAtZero
from .layouts import Blocks, FullAttention
from .nystrom import NystromAttention, ValueConvolution
from .window import WindowAttention, block_width


class GeistmedNystromformerConfig(LongConfig):
    """The settings of a Nyströmformer, beside those of `LongConfig`.

    With `attention_window=0` this is the published model: no window and no gate.

    Args:
        num_landmarks: 0 means exact attention, which stock checkpoints use at every length if
            their `num_landmarks` equals their `segment_means_seq_len`.
        conv_kernel_size: The length of the value convolution, or None.
        scale_inverse_per_head: Stock checkpoints were trained with one scale for all heads.
    """

    model_type = "geistmed-nystromformer"

    num_landmarks: int = 64
    conv_kernel_size: int | None = 65
    scale_inverse_per_head: bool = True

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if self.conv_kernel_size is not None and self.conv_kernel_size % 2 == 0:
            raise ValueError(f"conv_kernel_size must be odd, and not {self.conv_kernel_size}.")


class Gate(nn.Module, StartsAtZero, OwnRate):
    """The share of Nyström attention that each head adds. Ungated, it ruins a pretrained model."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(heads, 1))

    def forward(self, context: Tensor) -> Tensor:
        return context * self.weight.to(context.dtype)


@dataclass
class NystromformerPlan:
    """The layout of a batch's long documents, with one attention for each window size."""

    blocks: Blocks
    whole_document: NystromAttention | FullAttention
    windows: dict[int, WindowAttention]


class NystromformerAttention(SelfAttention):
    """Sliding-window attention, plus gated attention through landmarks and a value convolution."""

    def __init__(self, config: GeistmedNystromformerConfig, layer: int) -> None:
        super().__init__(config, layer)
        size = config.conv_kernel_size
        self.conv = ValueConvolution(self.heads, size) if size else None
        self.gate = Gate(self.heads) if self.window else None

    @classmethod
    def plan(
        cls,
        config: GeistmedNystromformerConfig,
        lengths: Sequence[int],
        is_global: Tensor,
        dtype: torch.dtype,
    ) -> NystromformerPlan:
        sizes, device = set(config.layer_windows), is_global.device
        gap = (config.conv_kernel_size or 0) // 2
        blocks = Blocks(lengths, block_width(min(sizes)), device, gap)
        landmarks, per_head = config.num_landmarks, config.scale_inverse_per_head
        whole_document = (
            NystromAttention(lengths, landmarks, per_head, device, dtype)
            if landmarks
            else FullAttention(lengths, device, dtype)
        )
        windows = {size: WindowAttention(blocks, size, dtype) for size in sizes - {0}}
        return NystromformerPlan(blocks, whole_document, windows)

    def attend_long(
        self, hidden: Tensor, query: Tensor, key: Tensor, value: Tensor, plan: NystromformerPlan
    ) -> Tensor:
        context = plan.whole_document.attend(query, key, value)
        if self.gate is not None:
            local = plan.windows[self.window].attend(query, key, value, self.dropout)
            context = local + self.gate(context)
        if self.conv is not None:
            context = context + self.conv(value, plan.blocks)
        return context


class GeistmedNystromformerFamily(LongPreTrainedModel):
    config_class = GeistmedNystromformerConfig
    attention_class = NystromformerAttention


class GeistmedNystromformerModel(GeistmedNystromformerFamily, LongModel):
    pass


GeistmedNystromformerFamily.encoder_class = GeistmedNystromformerModel


class GeistmedNystromformerForMaskedLM(GeistmedNystromformerFamily, LongForMaskedLM):
    pass


class GeistmedNystromformerForSequenceClassification(
    GeistmedNystromformerFamily, LongForSequenceClassification
):
    pass


class GeistmedNystromformerForTokenClassification(
    GeistmedNystromformerFamily, LongForTokenClassification
):
    pass


class GeistmedNystromformerForQuestionAnswering(
    GeistmedNystromformerFamily, LongForQuestionAnswering
):
    pass


class GeistmedNystromformerForMultipleChoice(GeistmedNystromformerFamily, LongForMultipleChoice):
    pass
