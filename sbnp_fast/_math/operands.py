"""Widening arguments for arithmetic, and rounding results back."""

import math
import sys

import torch
from torch import Tensor

from .._arguments import (
    Parameter,
    broadcast_shape,
    check_device,
    compute_dtype,
    number_tensor,
    result_type,
)


def widen(**arguments: Parameter) -> tuple[torch.dtype, list[Tensor]]:
    """The result's dtype, and the arguments as float32 or float64 tensors on one device.

    The shape of `u` is left to the sampler.
    """
    dtype, device = result_type(arguments)
    wide = compute_dtype(dtype)
    tensors = {}
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            check_device(name, value, device)
            tensors[name] = value.to(device, wide)
        else:
            tensors[name] = number_tensor(value, wide, device)
    broadcast_shape({name: x for name, x in tensors.items() if name != "u"})
    return dtype, list(tensors.values())


def positive(parameter: Tensor, is_log: bool = False) -> Tensor:
    """The parameter itself, or NaN where it is not positive and finite."""
    if is_log:
        parameter = parameter.exp()
    return parameter * torch.where((parameter > 0) & (parameter < math.inf), 1.0, math.nan).to(
        parameter.dtype
    )


def log_of_fraction(x: Tensor) -> Tensor:
    """x itself, or NaN where it is positive."""
    return torch.where(x > 0, math.nan, x)


def _clamp_value(x: Tensor, low: float, high: float) -> Tensor:
    """Clamps the value and keeps the gradient."""
    return x.detach().clamp(low, high) + (x - x.detach())


def round_fraction(v: Tensor, dtype: torch.dtype) -> Tensor:
    """v in `dtype`, one step inside (0, 1) where it would round to an end."""
    info = torch.finfo(dtype)
    flushes = sys.float_info.min / 2 == 0  # after torch.set_flush_denormal(True)
    least = least_weight(dtype) if flushes else info.tiny * info.eps
    return _clamp_value(v, least, 1 - info.eps / 2).to(dtype)


def least_weight(dtype: torch.dtype) -> float:
    """Positive in `dtype`, and with a reciprocal that is finite in float32 or float64."""
    info = torch.finfo(dtype)
    return max(info.tiny * info.eps, torch.finfo(compute_dtype(dtype)).tiny)


def round_weight(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """A weight in `dtype`, raised to the least one."""
    return _clamp_value(weight, least_weight(dtype), math.inf).to(dtype)
