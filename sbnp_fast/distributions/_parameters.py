"""Turning what a caller passes into a distribution's tensors."""

import torch
from torch import Tensor
from torch.distributions import Distribution

from .._arguments import FLOATING, Parameter, compute_dtype, describe, is_number, number_tensor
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


def is_eager() -> bool:
    """Whether Python may branch on a tensor's values."""
    return not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())


def initialize(
    distribution: Distribution,
    batch_shape: torch.Size,
    event_shape: torch.Size,
    validate_args: bool | None,
    *parameters: Tensor,
) -> None:
    """`Distribution.__init__`, for parameters that must all be positive.

    A minimum settles that several times faster than torch's check, which is left to word the error.
    """
    validate = distribution._validate_args if validate_args is None else validate_args
    if validate and is_eager() and all(p.numel() and p.min().item() > 0 for p in parameters):
        distribution._batch_shape, distribution._event_shape = batch_shape, event_shape
        if validate_args is not None:
            distribution._validate_args = validate_args
    else:
        Distribution.__init__(distribution, batch_shape, event_shape, validate_args)


def surely_in_unit_interval(value: Tensor) -> bool:
    """A quick pass for the values that torch's `_validate_sample` would accept."""
    if not (is_eager() and value.numel() and value.dtype in FLOATING):
        return False
    least, greatest = value.detach().aminmax()
    return least.item() >= 0 and greatest.item() <= 1


def as_value(value: Parameter, like: Tensor) -> Tensor:
    """A method's argument as a tensor."""
    if isinstance(value, Tensor):
        return value
    if not is_number(value):
        raise TypeError(f"value must be a tensor or a real number, got {describe(value)}")
    return number_tensor(value, compute_dtype(like.dtype), like.device)
