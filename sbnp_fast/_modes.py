"""How torch is running the current call."""

import torch
from torch.compiler import is_compiling

from ._torch_private import is_jit_tracing, under_torch_func


def is_traced() -> bool:
    """By torch.compile, torch.export or torch.jit.trace."""
    return is_compiling() or is_jit_tracing()


def is_eager() -> bool:
    """Whether Python may branch on a tensor's values."""
    return not (is_traced() or under_torch_func())


def can_read(x: torch.Tensor) -> bool:
    """Values cannot be looked at while a graph is being recorded."""
    return not (is_compiling() or (x.is_cuda and torch.cuda.is_current_stream_capturing()))
