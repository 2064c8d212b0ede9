"""Farsight: the source model's overlapping windows, and a few attention heads that see past them.

`overlap` lays out the windows, and explains slots and homes. The far heads' attention has two
implementations with the same results: `FarAttention` there for any device, and `tiles` for a CPU.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .attention import Plan, SelfAttention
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
from .layouts import FullAttention, Packing
from .overlap import FarAttention, Slots, Windows, repeated_ends
from .tiles import Tiles, can_tile


class GeistmedFarsightConfig(LongConfig):
    """The settings of a farsight model, beside those of `LongConfig`.

    Args:
        attention_window: A window's length, with its copies of the first and the last token.
        window_overlap: The tokens that neighbouring windows share. A quarter of one unless given.
        far_heads: For each layer, the heads that also see outside their window. None unless given.
        far_tokens: How many tokens outside a window the biases were set for. See `far_discount`.
        sep_token_id: The separator token, which tells the two texts of a pair apart.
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
        are_valid = all(len(heads.intersection(listed)) == len(listed) for listed in self.far_heads)
        if len(self.far_heads) != self.num_hidden_layers or not are_valid:
            raise ValueError("far_heads must list each layer's heads from 0, and each head once.")
        if self.far_tokens is not None and self.far_tokens < 1:
            raise ValueError(f"far_tokens must be at least 1, and not {self.far_tokens}.")

    def far_discount(self, length: int) -> float:
        """Return what comes off the biases, so that more far text gets no more of the softmax."""
        if self.far_tokens is None:
            return 0.0
        return math.log(max((length - self.layer_windows[0]) / self.far_tokens, 1))


class FarBias(nn.Module, StartsAtZero, OwnRate):
    """The bias that each far head of a layer adds to its attention scores outside the window."""

    def __init__(self, biases: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(biases)

    def forward(self) -> Tensor:
        """Return the biases, (far heads,), in at least single precision."""
        return self.weight.to(torch.promote_types(self.weight.dtype, torch.float32))


class FarsightPlan:
    """The slots of a batch. A short document is its own window, and has a slot for each token.

    Attributes:
        token: (slots,), the packed token that a slot holds.
        position: (slots,), a slot's position in its window.
        home: (tokens,), the slot that is a token's home.
        long_home: The same for the long documents alone, counted from their first slot.
        first_slots: (windows,), the first slot of each window of the long documents.
    """

    def __init__(
        self, config: Any, packing: Packing, is_separator: Tensor, dtype: torch.dtype
    ) -> None:
        device, size = is_separator.device, config.attention_window
        short_tokens = sum(packing.short)
        separators: list[list[int]] = [[] for _ in packing.long]
        where = torch.stack([packing.document - len(packing.short), packing.position], 1)
        for document, position in where[short_tokens:][is_separator[short_tokens:]].tolist():
            separators[document].append(position)
        documents = [
            Windows(length, size, config.window_overlap, repeated_ends(length, places, size))
            for length, places in zip(packing.long, separators, strict=True)
        ]
        slots = Slots(documents, device)
        self.local = FullAttention(slots.sizes, device, dtype)
        self.window_counts = [len(windows.sizes) for windows in documents]

        short = torch.arange(short_tokens, device=device)
        self.token = torch.cat([short, slots.token + short_tokens])
        self.position = torch.cat([packing.position[:short_tokens], self.local.position])
        self.home, self.long_home = torch.cat([short, slots.home + short_tokens]), slots.home
        self.first_slots = (self.local.position == 0).nonzero()[:, 0] + short_tokens
        self.far_heads = [torch.tensor(heads, device=device) for heads in config.far_heads]

        discounts = [config.far_discount(length) for length in packing.long]
        self.far: Tiles | FarAttention | None = None
        if can_tile(config, device):
            self.far = Tiles(slots, discounts)
        elif most_heads := max(map(len, config.far_heads)):
            self.far = FarAttention(slots, discounts, most_heads, dtype)


class FarsightAttention(SelfAttention):
    """Full attention within each window, which the layer's far heads extend to the far text."""

    def __init__(self, config: Any, layer: int) -> None:
        super().__init__(config, layer)
        self.index = layer
        far_heads = config.far_heads[layer]
        self.far_bias = FarBias(torch.zeros(len(far_heads))) if far_heads else None

    def attend_long(
        self, hidden: Tensor, query: Tensor, key: Tensor, value: Tensor, plan: FarsightPlan
    ) -> Tensor:
        far_heads = plan.far_heads[self.index]
        bias = None if self.far_bias is None else self.far_bias()
        if isinstance(plan.far, Tiles):
            return plan.far.attend(query, key, value, far_heads, bias)
        context = plan.local.attend(query, key, value, self.dropout)
        if plan.far is None or bias is None:
            return context
        query, key, value, local = (
            part.index_select(1, far_heads) for part in (query, key, value, context)
        )
        far_context = plan.far.attend(query, key, value, local, bias)
        # Only the backward pass needs the windows' result as it was.
        put = context.index_put if context.requires_grad else context.index_put_
        return put((plan.long_home[:, None], far_heads), far_context.to(context.dtype))


class GeistmedFarsightFamily(LongPreTrainedModel):
    config_class = GeistmedFarsightConfig
    attention_class = FarsightAttention


class GeistmedFarsightModel(GeistmedFarsightFamily, LongModel):
    """The farsight encoder. Its layers work on slots, and it returns the vectors of the homes."""

    def set_far_heads(self, biases: Tensor) -> None:
        """Choose the far heads by (layers, heads) biases. Minus infinity keeps a head local."""
        self.config.far_heads = [row.isfinite().nonzero()[:, 0].tolist() for row in biases]
        layers: Any = self.encoder.layer
        for layer, row, heads in zip(layers, biases, self.config.far_heads, strict=True):
            layer.attention.self.far_bias = FarBias(row[heads].to(self.device)) if heads else None

    def _plan_long(
        self, packing: Packing, inputs: Tensor, global_mask: Tensor | None, dtype: torch.dtype
    ) -> FarsightPlan:
        is_separator = torch.zeros_like(packing.position, dtype=torch.bool)
        if inputs.ndim == 2 and self.config.sep_token_id is not None:  # ids, not embeddings
            is_separator = packing.pack(inputs) == self.config.sep_token_id
        return FarsightPlan(self.config, packing, is_separator, dtype)

    def _encode(
        self, tokens: tuple[Tensor, Tensor, Tensor], packing: Packing, plan: Plan, keep_all: bool
    ) -> tuple[list[Tensor], Tensor]:
        if (slots := plan.long) is None:
            return super()._encode(tokens, packing, plan, keep_all)
        words, token_type, position = (part.index_select(0, slots.token) for part in tokens)
        position = position - packing.position[slots.token] + slots.position
        states = self.encoder(self.embeddings(words, token_type, position), plan, keep_all)
        # Every window's first token sums up that window, as the source has learned.
        first_tokens = states[-1][slots.first_slots].split(slots.window_counts)
        long_summaries = torch.stack([vectors.mean(0) for vectors in first_tokens])
        short_summaries = states[-1][packing.first[: len(packing.short)]]
        at_homes = [state.index_select(0, slots.home) for state in states]
        return at_homes, torch.cat([short_summaries, long_summaries])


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
