"""Widening arguments for arithmetic, and rounding results back."""

import math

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


def widen(**arguments: Parameter | None) -> tuple[torch.dtype, list[Tensor]]:
    """The result's dtype, and the arguments as float32 or float64 tensors on one device.

    `u` takes part in promotion, but its shape and value are left to the sampler.
    """
    dtype, device = result_type(arguments)
    wide = compute_dtype(dtype)
    tensors = {}
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            check_device(name, value, device)
            tensors[name] = value.to(device, wide)
        elif value is not None:
            tensors[name] = number_tensor(value, wide, device)
    tensors.pop("u", None)
    broadcast_shape(tensors)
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
    return _clamp_value(v, info.tiny * info.eps, 1 - info.eps / 2).to(dtype)


def round_weight(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """A weight in `dtype`, positive, and with a reciprocal that is finite in float32 or float64."""
    info = torch.finfo(dtype)
    least = max(info.tiny * info.eps, torch.finfo(compute_dtype(dtype)).tiny)
    return _clamp_value(weight, least, math.inf).to(dtype)
