"""Replacements for the parts of a training step on which torch loses most time on a CPU.

In bf16 the matrix products are so fast that three other things take a third of a step: page faults
for tensors that were freed a moment ago, the fused attention kernel, and dropout's random numbers.
"""

import ctypes
import platform
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from geistmed.hub.models import encoder_layers

# Plain attention stores a weight for each query and key, so longer rows keep the fused kernel.
MAX_PLAIN_KEYS = 1024

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # the parameters of glibc's `mallopt`
MEGABYTE = 2**20


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Let glibc reuse freed tensors in the next step, and not return them to the system."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 32 * MEGABYTE)
    libc.mallopt(M_TRIM_THRESHOLD, 2047 * MEGABYTE)
    try:
        yield
    finally:
        # These two thresholds are where glibc moves them by itself in a program with large arrays.
        libc.mallopt(M_TRIM_THRESHOLD, 64 * MEGABYTE)
        libc.malloc_trim(0)


def dropout(tensor: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Do what `functional.dropout` does, with four decisions from each random number."""
    if inplace or not training or not 0 < p < 1:
        return functional.dropout(tensor, p, training, inplace)
    random = torch.empty(-(-tensor.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    draws = random.view(torch.int16)[: tensor.numel()].view(tensor.shape)
    is_kept = draws >= int(p * 2**16) - 2**15
    return tensor * is_kept.to(tensor.dtype).mul_(1 / (1 - p))


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Do what `scaled_dot_product_attention` does, with two plain matrix products."""
    if is_causal or enable_gqa or key.shape[-2] > MAX_PLAIN_KEYS:
        return functional.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.where(attn_mask, 0.0, -torch.inf)
        # Finite, since a query that may see no key at all would otherwise give NaN.
        scores += attn_mask.to(scores.dtype).clamp(min=torch.finfo(scores.dtype).min / 2)
    return dropout(scores.softmax(-1), dropout_p) @ value


REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    functional.dropout: dropout,
    functional.scaled_dot_product_attention: attention,
}


@contextmanager
def replacing_forward(
    modules: Collection[nn.Module], forward: Callable[..., Any]
) -> Iterator[None]:
    """Let each module call `forward(module, ...)`. Its class and other instances stay unchanged."""
    for module in modules:
        vars(module)["forward"] = partial(forward, module)
    try:
        yield
    finally:
        for module in modules:
            # The package `kernels` may have reset it already, as in EuroBERT's normalizations.
            vars(module).pop("forward", None)


class _Replacing(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))


def _forward(part: nn.Module, *args: Any, **kwargs: Any) -> Any:
    with _Replacing() if part.training else nullcontext():
        return type(part).forward(part, *args, **kwargs)


@contextmanager
def faster_bf16_layers(model: nn.Module) -> Iterator[None]:
    """Let a model's layers train with this module's `attention` and `dropout`.

    The switch lies in each layer's parts, so that activation checkpointing, which wraps the whole
    layer, repeats the same computation.
    """
    parts = {
        part
        for layer in encoder_layers(model)
        for part in layer.children()
        if not isinstance(part, nn.Linear)
    }
    with replacing_forward(parts, _forward):
        yield
