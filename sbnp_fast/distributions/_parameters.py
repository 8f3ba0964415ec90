"""Turning what a caller passes into a distribution's tensors."""

import numbers

import torch
from torch import Tensor

from .._arguments import FLOATING, Parameter, describe
from ..reference.operands import widen


def broadcast_parameters(**parameters: Parameter) -> list[Tensor]:
    """The parameters as floating-point tensors of one shape, dtype and device."""
    first = next(iter(parameters.values()))
    if isinstance(first, Tensor) and first.dtype in FLOATING:
        ready = [
            p
            for p in parameters.values()
            if isinstance(p, Tensor)
            and (p.shape, p.dtype, p.device) == (first.shape, first.dtype, first.device)
        ]
        if len(ready) == len(parameters):
            return ready
    dtype, tensors = widen(**parameters)
    return list(torch.broadcast_tensors(*[p.to(dtype) for p in tensors]))


def as_value(value: Parameter, like: Tensor) -> Tensor:
    """A method's argument as a tensor."""
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"value must be a tensor or a real number, got {describe(value)}")
    return like.new_full((), float(value))
