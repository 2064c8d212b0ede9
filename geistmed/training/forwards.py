"""Giving some of a model's modules another `forward` for a while."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import nn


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
