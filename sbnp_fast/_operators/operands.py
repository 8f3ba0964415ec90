"""Turns a call's tensors and numbers into an operator's inputs."""

import torch
from torch import Tensor

from .._arguments import FLOATING, Parameter, compute_dtype, result_type

_KERNEL_DEVICES = ("cpu", "cuda", "meta")
_CPU = torch.device("cpu")


def operands(
    arguments: dict[str, Parameter],
) -> tuple[list[Tensor], torch.dtype, torch.device, bool]:
    """The arguments as tensors; the result's dtype and device; whether that device has kernels.

    Kernels read each floating dtype in place. Shapes and devices are theirs to check.
    """
    values = list(arguments.values())
    first = values[0]
    # The usual call needs no promotion, and this runs on every call.
    usual = isinstance(first, Tensor) and first.dim() and not torch._C._is_any_autocast_enabled()
    if usual:
        dtype, device = first.dtype, first.device  # type: ignore[union-attr]
        usual = dtype in FLOATING
        for x in values:
            if (x.dtype != dtype) if isinstance(x, Tensor) else type(x) not in (float, int):
                usual = False
    if not usual:
        dtype, device = result_type(arguments)
    tensors = []
    for x in values:
        if not isinstance(x, Tensor):
            # A kernel takes a CPU scalar by value, but one in a compiled graph rules out CUDA graphs.
            home = device if torch.compiler.is_compiling() else _CPU
            x = torch.scalar_tensor(x, dtype=compute_dtype(dtype), device=home)  # type: ignore[arg-type]
        elif not (usual or x.is_floating_point()):
            x = x.to(compute_dtype(dtype))
        tensors.append(x)
    return tensors, dtype, device, device == _CPU or device.type in _KERNEL_DEVICES
