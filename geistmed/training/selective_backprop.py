"""Selective backpropagation: the backward pass leaves out most rows that the model has learned.

The backward pass is two thirds of a step, and late in a tagger's training most passages add next
to nothing to the gradient. `sample_rows` keeps such a row only now and then, with a weight that
makes up for the other times, so the expected gradient stays the same (importance sampling, as in
Katharopoulos and Fleuret 2018). `skipping_zero_gradients` turns the dropped rows into saved time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from geistmed.training.cpu_tuning import replacing_forward

# A row is always kept from this sum of its logits' absolute gradients. Under a softmax, that is
# reached once half of one token's probability lies on wrong tags.
ALWAYS_KEPT = 1.0


def sample_rows(gradient: Tensor, total: Tensor) -> Tensor:
    """Return the logits' gradient with some of its small rows set to zero, and the rest enlarged.

    Args:
        gradient: Of shape (rows, tokens, outputs).
        total: The number by which the summed loss was divided.
    """
    chance = (gradient.abs().sum((1, 2)) * total / ALWAYS_KEPT).clamp(max=1)
    weight = torch.where(torch.rand_like(chance) < chance, 1 / chance, 0)
    return gradient * weight[:, None, None]


class _Linear(torch.autograd.Function):
    """A linear map of (tokens, features) that multiplies back only the tokens with a gradient."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs if weight.requires_grad else None, weight)
        return functional.linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        wants_inputs, wants_weight, wants_bias = context.needs_input_grad
        tokens = ((gradient.amax(1) != 0) | (gradient.amin(1) != 0)).nonzero()[:, 0]
        skips = len(tokens) < len(gradient)
        kept = gradient[tokens] if skips else gradient

        inputs_gradient = weight_gradient = None
        if wants_inputs:
            inputs_gradient = kept @ weight
            if skips:
                zeros = gradient.new_zeros(len(gradient), weight.shape[1])
                inputs_gradient = zeros.index_copy_(0, tokens, inputs_gradient)
        if wants_weight:
            weight_gradient = kept.T @ (inputs[tokens] if skips else inputs)
        return inputs_gradient, weight_gradient, kept.sum(0) if wants_bias else None


def _linear(module: nn.Linear, inputs: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        return functional.linear(inputs, module.weight, module.bias)
    # Reshaped out here, since some models write into the result, which a view from within forbids.
    tensors: list[Tensor | None] = [
        inputs.reshape(-1, inputs.shape[-1]),
        module.weight,
        module.bias,
    ]
    if torch.is_autocast_enabled("cpu"):  # which does not reach into a backward pass of our own
        dtype = torch.get_autocast_dtype("cpu")
        tensors = [None if tensor is None else tensor.to(dtype) for tensor in tensors]
    outputs = _Linear.apply(*tensors)
    return outputs.view(*inputs.shape[:-1], outputs.shape[1])


@contextmanager
def skipping_zero_gradients(model: nn.Module) -> Iterator[None]:
    """Let a model on the CPU spend no matrix products on dropped rows or on padding.

    Its gradients stay the same. A GPU would lose more by waiting for the list of tokens.
    """
    modules = [module for module in model.modules() if type(module) is nn.Linear]
    with replacing_forward(modules, _linear):
        yield
