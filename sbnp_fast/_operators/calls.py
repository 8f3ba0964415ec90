"""Calls an operator on tensors and numbers. At small sizes this is much of an op's time."""

from typing import Any

import torch
from torch import Tensor

from .._arguments import FLOATING, Parameter, compute_dtype, noise_key, number_tensor, result_type
from .operator import Operator

_CPU = torch.device("cpu")


def _operands(
    arguments: dict[str, Parameter], traced: bool
) -> tuple[list[Tensor], torch.dtype, torch.device]:
    """The arguments as tensors, and the result's dtype and device.

    Kernels read each floating dtype in place, and check shapes and devices themselves.
    """
    values: list[Any] = [*arguments.values()]
    first = values[0]
    # The usual call needs no promotion: tensors of one floating dtype, and perhaps numbers.
    usual = isinstance(first, Tensor) and first.ndim and not torch._C._is_any_autocast_enabled()
    if usual:
        dtype, device = first.dtype, first.device
        usual, has_numbers = dtype in FLOATING, False
        for x in values[1:]:
            if type(x) in (float, int):
                has_numbers = True
            elif not isinstance(x, Tensor) or x.dtype != dtype:
                usual = False
        if usual and not has_numbers:
            return values, dtype, device
    if not usual:
        dtype, device = result_type(arguments)
    for index, x in enumerate(values):
        if isinstance(x, Tensor):
            if not (usual or x.is_floating_point()):
                values[index] = x.to(compute_dtype(dtype))
        elif traced:  # a CPU scalar in a compiled graph would rule out CUDA graphs
            values[index] = number_tensor(x, compute_dtype(dtype), device)
        else:  # a kernel takes it by value
            values[index] = torch.scalar_tensor(float(x), dtype=torch.float64, device=_CPU)
    return values, dtype, device


def _has_kernels(device: torch.device) -> bool:
    return device == _CPU or device.type in ("cuda", "cpu", "meta")


def call(operator: Operator, arguments: dict[str, Parameter], *options: Any) -> Any:
    traced = torch.compiler.is_compiling()
    tensors, dtype, device = _operands(arguments, traced)
    if _has_kernels(device):
        return operator(tensors, (*options, dtype), traced)
    return operator.definition(*tensors, *options, dtype)


def call_with_noise(
    operator: Operator,
    parameters: dict[str, Parameter],
    u: Tensor | None,
    generator: torch.Generator | None,
    *options: Any,
) -> Any:
    """The operator's last tensor is the caller's `u`, or else a fresh key."""
    traced = torch.compiler.is_compiling()
    tensors, dtype, device = _operands(parameters if u is None else {**parameters, "u": u}, traced)
    key = noise_key(u, generator, device)
    if key is not None:
        tensors.append(key)
    if _has_kernels(device):
        return operator(tensors, (*options, dtype), traced)
    return operator.definition(*tensors, *options, dtype)
