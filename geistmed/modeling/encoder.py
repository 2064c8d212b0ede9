"""The encoder that all families share. A family supplies its attention."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, initialization
from transformers.modeling_outputs import BaseModelOutputWithPooling
from transformers.utils import can_return_tuple

from .attention import Plan, SelfAttention, keep_in_graph
from .configuration import LongConfig
from .layers import Dense, Embeddings, LayerStack, StartsAtZero
from .layouts import FullAttention, Packing


@dataclass
class PackedOutput(BaseModelOutputWithPooling):
    """The encoder's output for the heads: (tokens, hidden) states, and how to pad them again."""

    packing: Packing | None = None


class LongPreTrainedModel(PreTrainedModel):
    """The base of a family's classes, which name its config, its attention and its encoder."""

    config: LongConfig
    attention_class: ClassVar[type[SelfAttention]]
    encoder_class: ClassVar[type[PreTrainedModel]]

    base_model_prefix = "bert"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = True
    _supports_sdpa = True
    _no_split_modules = ["EncoderLayer"]  # noqa: RUF012

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, StartsAtZero):
            for parameter in module.parameters(recurse=False):
                initialization.zeros_(parameter)
        else:
            super()._init_weights(module)


class LongModel(LongPreTrainedModel):
    """BERT's encoder for long documents. It drops the padding, and works on real tokens alone."""

    def __init__(self, config: LongConfig) -> None:
        super().__init__(config)
        size = config.hidden_size
        self.embeddings = Embeddings(config)
        self.encoder = LayerStack(config, self.attention_class)
        self.pooler = Dense(size, size, config.pooler_act) if config.add_pooler else None
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings.word_embeddings

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.embeddings.word_embeddings = value

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        global_attention_mask: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        _packed: bool = False,
        **kwargs: Any,
    ) -> BaseModelOutputWithPooling:
        """Encode a batch. Hidden states are zero at padding.

        Positions count a row's real tokens from 0, wherever its padding is. In a Longformer,
        the first token is global unless `global_attention_mask` says otherwise.
        """
        inputs = input_ids if input_ids is not None else inputs_embeds
        if inputs is None or (input_ids is not None and inputs_embeds is not None):
            raise ValueError("Pass exactly one of input_ids and inputs_embeds.")
        if output_attentions:
            raise ValueError("Fused attention forms no attention weights, so none can be returned.")
        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states
        packing, plan = self._plan(inputs, attention_mask, global_attention_mask)

        words = packing.pack(inputs)
        if input_ids is not None:
            words = self.embeddings.word_embeddings(words)
        position = packing.position if position_ids is None else packing.pack(position_ids)
        token_type = (
            torch.zeros_like(position) if token_type_ids is None else packing.pack(token_type_ids)
        )
        tokens = (words, token_type, position)
        states, summary = self._encode(tokens, packing, plan, output_hidden_states)

        hidden, pooled = states[-1], None
        if self.pooler is not None:
            pooled = self.pooler(packing.by_row(summary))
            hidden = keep_in_graph(hidden, self.pooler.parameters())
        all_states: Any = tuple(map(packing.unpack, states)) if output_hidden_states else None
        if _packed:
            return PackedOutput(hidden, pooled, all_states, packing=packing)
        return BaseModelOutputWithPooling(packing.unpack(states[-1]), pooled, all_states)

    def _encode(
        self, tokens: tuple[Tensor, Tensor, Tensor], packing: Packing, plan: Plan, keep_all: bool
    ) -> tuple[list[Tensor], Tensor]:
        """Return the hidden states, each (tokens, hidden), and each document's pooler input."""
        states = self.encoder(self.embeddings(*tokens), plan, keep_all)
        return states, states[-1][packing.first]

    @torch.compiler.disable  # shapes depend on the data here, and nowhere else
    def _plan(
        self, inputs: Tensor, attention_mask: Tensor | None, global_mask: Tensor | None
    ) -> tuple[Packing, Plan]:
        """Check the batch, and lay it out once for all layers."""
        config, device = self.config, inputs.device
        if attention_mask is None:
            attention_mask = torch.ones(inputs.shape[:2], dtype=torch.bool, device=device)
        if attention_mask.shape != inputs.shape[:2]:
            raise ValueError(
                f"attention_mask must be (batch, length) = {tuple(inputs.shape[:2])}, "
                f"not {tuple(attention_mask.shape)}."
            )
        packing = Packing(attention_mask.bool(), config.full_attention_limit)
        if packing.longest > config.max_position_embeddings:
            raise ValueError(
                f"The input has {packing.longest} tokens, but this model reads at most "
                f"{config.max_position_embeddings}. Split the text, or lengthen the model with "
                "`geistmed convert --max-length`."
            )

        # Autocast would otherwise convert the masks again in every layer.
        autocast = torch.is_autocast_enabled(device.type)
        dtype = torch.get_autocast_dtype(device.type) if autocast else self.dtype
        plan = Plan(sum(packing.short), None, None)
        if packing.short:
            plan.short = FullAttention(packing.short, device, dtype)
        if packing.long:
            plan.long = self._plan_long(packing, inputs, global_mask, dtype)
        return packing, plan

    def _plan_long(
        self, packing: Packing, inputs: Tensor, global_mask: Tensor | None, dtype: torch.dtype
    ) -> Any:
        is_global = packing.position == 0 if global_mask is None else packing.pack(global_mask)
        is_global = is_global[sum(packing.short) :].bool()
        return self.attention_class.plan(self.config, packing.long, is_global, dtype)
