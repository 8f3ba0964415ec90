"""How torch is running the current call."""

from torch.compiler import is_compiling

from ._torch_private import is_jit_tracing, under_torch_func


def is_traced() -> bool:
    """By torch.compile, torch.export or torch.jit.trace."""
    return is_compiling() or is_jit_tracing()


def is_eager() -> bool:
    """Whether Python may branch on a tensor's values."""
    return not (is_compiling() or is_jit_tracing() or under_torch_func())
