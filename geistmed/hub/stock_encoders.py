"""What geistmed asks of an encoder that transformers provides, and what it mends in some."""

from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from geistmed.errors import GeistmedError

# The attention classes that convolve over padding too, each with the part whose output they take.
CONVOLVED = {"ConvBertSelfAttention": "conv_out_layer", "NystromformerSelfAttention": "value"}
TRIAL_LENGTHS = (7, 4)


def mend(model: Any) -> None:
    """Give a Longformer its global token, and keep padding out of convolutions."""
    if "global_attention_mask" in signature(model.base_model.forward).parameters:
        model.base_model.register_forward_pre_hook(_first_token_is_global, with_kwargs=True)
    for module in model.modules():
        if part := CONVOLVED.get(type(module).__name__):
            padding = _ZeroPadding()
            module.register_forward_pre_hook(padding.in_inputs)
            module.get_submodule(part).register_forward_hook(padding.in_outputs)


def _first_token_is_global(_: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Make the first token global, as in our models. Most stock Longformer heads would not."""
    if kwargs.get("global_attention_mask") is None:
        mask = torch.zeros_like(args[0] if args else kwargs["input_ids"])
        mask[:, 0] = 1
        kwargs["global_attention_mask"] = mask


class _ZeroPadding:
    """Hooks that show a convolution zeros after a padded row's end, as after an unpadded one's."""

    is_real: Tensor | None = None  # (rows, tokens, 1), only while the attention runs

    def in_inputs(self, _: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        hidden, mask, *others = args  # the mask is additive: (rows, 1, queries, keys)
        self.is_real = None if mask is None else mask[:, 0, 0, :, None] == 0
        return (hidden if self.is_real is None else hidden * self.is_real, mask, *others)

    def in_outputs(self, _: nn.Module, args: tuple[Any, ...], outputs: Tensor) -> Tensor:
        is_real, self.is_real = self.is_real, None
        return outputs if is_real is None else outputs * is_real


def check_runs(model: Any, name: str) -> None:
    """Refuse an encoder that cannot read a padded batch of token ids, by trying one."""
    config = model.config
    if config.model_type == "nystromformer" and (
        config.num_landmarks != config.segment_means_seq_len
    ):
        raise GeistmedError(
            f"{name} is a stock Nyströmformer, which reads only rows of exactly "
            f"{config.segment_means_seq_len} tokens. Run `geistmed convert` on it, and use the "
            "result, which reads any length."
        )
    if reason := trial_failure(model):
        raise GeistmedError(
            f"{name} is a '{config.model_type}' model that cannot read a batch of plain text "
            f"({reason}). Choose another encoder."
        )


def trial_failure(model: Any) -> str | None:
    """Run a model on a short padded batch, and return why that failed, if it did."""
    mask = (torch.arange(max(TRIAL_LENGTHS)) < torch.tensor(TRIAL_LENGTHS)[:, None]).long()
    mask = mask.to(model.device)
    try:
        # Some encoders draw random numbers even here, which must not move a seeded run.
        with torch.no_grad(), torch.random.fork_rng([]):
            model(input_ids=mask * (model.config.vocab_size - 1), attention_mask=mask)
    except Exception as error:  # each class fails in its own way
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None


def check_positions(model: Any, name: str) -> None:
    """Refuse a model that got a table of positions, though its config asks for another kind.

    transformers ignores that setting in BERT's class, and would compute something else than was
    trained. A class without such a table, as ModernBERT's, has its own kind whatever it says.
    """
    kind = getattr(model.config, "position_embedding_type", None) or "absolute"
    if kind != "absolute" and position_table(model) is not None:
        raise GeistmedError(
            f"{name} has relative positions ({kind}), which transformers no longer computes for "
            f"a '{model.config.model_type}' model."
        )


def position_table(model: Any) -> Any:
    """Return the embeddings of absolute positions, or None."""
    return getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
